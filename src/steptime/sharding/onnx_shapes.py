"""The shape of every tensor of an ONNX graph, inferred a node at a time.

Exporters compute shapes within the graph, by arithmetic that ONNX's own inference does
not follow. So small constants are worked out on the way.
"""

import math
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, TypeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnx.shape_inference import infer_node_outputs

from steptime.errors import InputError

SMALL_ELEMENTS = 64
ARITHMETIC = (
    "Add Cast Ceil Concat Constant ConstantOfShape Div Equal Expand Floor Gather Identity "
    "Max Min Mod Mul Neg Range ReduceProd Reshape Slice Split Squeeze Sub Transpose "
    "Unsqueeze Where"
)


class Shapes:
    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        standard = (
            o.version for o in model.opset_import if o.domain in ("", "ai.onnx")
        )
        self.version = min(max(standard, default=1), onnx.defs.onnx_opset_version())
        declared = [*graph.value_info, *graph.output, *graph.input]
        self.types = {each.name: each.type for each in declared}
        self._values: dict[str, TensorProto] = {}
        for each in graph.initializer:
            self.types[each.name] = helper.make_tensor_type_proto(
                each.data_type, each.dims
            )
            if math.prod(each.dims) <= SMALL_ELEMENTS and _is_inline(each):
                self._values[each.name] = each

    def shape(self, name: str) -> tuple[int, ...] | None:
        """None unless every dimension is known."""
        kind = self.types.get(name, TypeProto()).tensor_type
        is_known = all(dim.HasField("dim_value") for dim in kind.shape.dim)
        if kind.HasField("shape") and is_known:
            return tuple(dim.dim_value for dim in kind.shape.dim)
        return None

    def infer(self, node: NodeProto) -> None:
        """What cannot be inferred stays as the file declares it, if it does."""
        names = list(filter(None, node.input))
        if node.domain not in ("", "ai.onnx") or not set(names) <= self.types.keys():
            return
        try:
            found = infer_node_outputs(
                onnx.defs.get_schema(node.op_type, self.version),
                node,
                {name: self.types[name] for name in names} | {"": TypeProto()},
                {name: self._values[name] for name in names if name in self._values},
                opset_imports=[helper.make_opsetid("", self.version)],
            )
            for name, kind in found.items():
                declared, self.types[name] = self.types.get(name), kind
                if declared and self.shape(name) is None:
                    self.types[name] = declared
            for name, value in zip(
                node.output, self._folded(node, names), strict=False
            ):
                self._values[name] = numpy_helper.from_array(np.asarray(value), name)
        # The library raises errors of a dozen kinds for a malformed node.
        except Exception as error:
            problem = [*str(error).strip().splitlines(), type(error).__name__][0]
            shapes = [self.shape(name) for name in names]
            raise InputError(
                f"{node.op_type} cannot take inputs of {shapes} ({problem}); mend the node"
            ) from None

    def _folded(self, node: NodeProto, names: list[str]) -> list[Any]:
        """The node's outputs, if they are small constants."""
        if node.op_type in ("Shape", "Size") and (shape := self.shape(names[0])):
            # A view of one element has the shape, and takes no memory.
            inputs: dict[str, Any] = {names[0]: np.broadcast_to(np.int8(0), shape)}
        elif node.op_type in ARITHMETIC.split() and set(names) <= self._values.keys():
            inputs = {name: numpy_helper.to_array(self._values[name]) for name in names}
        else:
            return []
        sizes = [self.shape(name) for name in node.output]
        if any(each is None or math.prod(each) > SMALL_ELEMENTS for each in sizes):
            return []
        if not all(_is_inline(each.t) for each in node.attribute):
            return []
        with np.errstate(all="ignore"):
            return list(
                ReferenceEvaluator(node, opsets={"": self.version}).run(None, inputs)
            )


def _is_inline(tensor: TensorProto) -> bool:
    """No other file is ever opened."""
    return tensor.data_location != TensorProto.EXTERNAL
