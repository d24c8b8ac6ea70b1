"""Reading an ONNX file as an operator graph. Only the shapes of weights are read."""

import graphlib
import itertools
import math
from collections import Counter

import onnx
from google.protobuf.message import DecodeError
from onnx import helper

from steptime import limits
from steptime.errors import InputError, suggest
from steptime.files.plain import read_bytes
from steptime.sharding.graph import REPETITION, Graph, Tensor, check_operators
from steptime.sharding.onnx_operators import KNOWN, Node, formula_of
from steptime.sharding.onnx_shapes import Shapes
from steptime.study.workloads import OnnxWorkload

# Their outputs are known before the model runs, whatever their inputs are.
STATIC = {"Constant", "Shape", "Size"}
MOST_RANK = 16
MOST_ELEMENTS = 2**50
TYPES = set(helper.get_all_tensor_dtypes())


def read_onnx(workload: OnnxWorkload) -> Graph:
    mend = "save its weights as external data, which are not read"
    content = read_bytes(workload.onnx, limits.FILE_BYTES, mend)
    try:
        model = _decoded(content)
        _sort(model.graph)
        _bind(model.graph, workload.dimensions)
        return OnnxGraph(model)
    except InputError as error:
        raise InputError(f"{workload.onnx}: {error}") from None


def _decoded(content: bytes) -> onnx.ModelProto:
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError as error:
        problem = f"cut short, or not an ONNX model ({error})"
        raise InputError(f"{problem}; export it again") from None
    if not model.graph.node or not model.opset_import:
        raise InputError("has no nodes or no operator set; export it again")
    check_operators(len(model.graph.node))
    return model


def _sort(graph: onnx.GraphProto) -> None:
    """Give each node a name of its own, and put it after those that it reads."""
    uses = Counter(node.name for node in graph.node)
    given = {each.name for each in graph.input} | {""}
    given |= {each.name for each in graph.initializer}
    makers: dict[str, int] = {}
    for at, node in enumerate(graph.node):
        # Protobuf hands over a name that is not UTF-8 as bytes.
        if not (node.name and isinstance(node.name, str)) or uses[node.name] > 1:
            node.name = f"{node.name or node.op_type}#{at}"
        for name in filter(None, node.output):
            if name in given or makers.setdefault(name, at) != at:
                raise InputError(
                    f"node {node.name!r}: {name!r} is made twice; rename one"
                )
    parents = {}
    for at, node in enumerate(graph.node):
        for name in node.input:
            if name not in makers and name not in given:
                problem = f"reads {name!r}, which nothing makes"
                raise InputError(f"node {node.name!r}: {problem}; export it again")
        parents[at] = [makers[name] for name in node.input if name in makers]
    if all(parent < at for at, each in parents.items() for parent in each):
        return
    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        name = graph.node[error.args[1][0]].name
        raise InputError(f"node {name!r}: is on a cycle; unroll the loop") from None
    turn = {graph.node[at].name: turn for turn, at in enumerate(order)}
    graph.node.sort(key=lambda node: turn[node.name])


def _bind(graph: onnx.GraphProto, sizes: dict[str, int]) -> None:
    values = [*graph.input, *graph.output, *graph.value_info]
    dims = [dim for value in values for dim in value.type.tensor_type.shape.dim]
    names = sorted({str(dim.dim_param) for dim in dims} - {""})
    for name in sorted(sizes.keys() - names):
        hint = suggest(name, names) if names else "remove it"
        raise InputError(f"workload.dimensions: no dimension is named {name!r}; {hint}")
    for dim in dims:
        if dim.dim_param in sizes:
            dim.dim_value = sizes[dim.dim_param]


class OnnxGraph(Graph):
    """Floating-point initializers, but for scalars, are taken for parameters."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        stored = {each.name: each for each in model.graph.initializer}
        self._weights = {name for name, each in stored.items() if _is_weight(each)}
        self._varying = {each.name for each in model.graph.input} - stored.keys()
        self._varying |= self._weights
        runs = [self._is_run(node) for node in model.graph.node]
        running = itertools.compress(model.graph.node, runs)
        self._reads = Counter(name for node in running for name in node.input)
        self._shapes = Shapes(model)
        self._tensors: dict[str, Tensor] = {}
        read = {*self._reads, *(each.name for each in model.graph.output)}
        for node, is_run in zip(model.graph.node, runs, strict=True):
            try:
                self._shapes.infer(node)
                if is_run:
                    self._add_node(node, read)
            except InputError as error:
                raise InputError(f"node {node.name!r}: {error}") from None
        if not self._operators:
            raise InputError("computes only constants; export a model with inputs")

    def _is_run(self, node: onnx.NodeProto) -> bool:
        if node.op_type == "Identity" and self._weights.intersection(node.input):
            # PyTorch writes a parameter so when its values equal another's.
            self._weights.update(node.output)
            self._varying.update(node.output)
            return False
        # A branch or a loop reads tensors that are not among its inputs.
        has_body = any(each.HasField("g") for each in node.attribute)
        is_constant = self._varying.isdisjoint(node.input) and not has_body
        if node.op_type in STATIC or is_constant:
            return False
        if node.op_type not in KNOWN or node.domain not in ("", "ai.onnx"):
            title = f"{node.domain}.{node.op_type}".lstrip(".")
            raise InputError(
                f"node {node.name!r}: the operator {title} is not known; export the "
                "model with it decomposed into standard ones, such as MatMul and Add"
            )
        self._varying.update(filter(None, node.output))
        return True

    def _add_node(self, node: onnx.NodeProto, read: set[str]) -> None:
        number = REPETITION.search(node.name)
        self.layer = int(number[0]) if number else None
        names = list(filter(None, node.input))
        attributes = {
            each.name: helper.get_attribute_value(each) for each in node.attribute
        }
        # Of the others, later outputs are statistics and masks for the backward pass.
        outputs = node.output if node.op_type == "Split" else node.output[:1]
        for at, name in enumerate(outputs):
            if len(outputs) > 1 and name not in read:
                continue
            inputs, output = list(map(self._tensor, names)), self._typed(name)
            shapes = [tensor.shape for tensor in inputs]
            kind, words, result = formula_of(
                Node(
                    node.op_type, shapes, output.shape, attributes, self._shapes.version
                )
            )
            self._tensors[name] = self.add(
                f"{node.name}:{at}" if len(outputs) > 1 else node.name,
                kind,
                f"{','.join(words)}->{result}",
                *inputs[: len(words)],
                shape=output.shape,
                like=output,
            )

    def _tensor(self, name: str) -> Tensor:
        if name not in self._tensors:
            is_weight = name in self._weights
            tensor = self._typed(name)._replace(
                is_parameter=is_weight, has_gradient=is_weight
            )
            if is_weight and self._reads[name] > 1:
                layer, self.layer = self.layer, None
                tensor, self.layer = self.shared(str(name), tensor), layer
            self._tensors[name] = tensor
        return self._tensors[name]

    def _typed(self, name: str) -> Tensor:
        kind = self._shapes.types.get(name, onnx.TypeProto()).tensor_type
        if not kind.HasField("shape") or kind.elem_type not in TYPES:
            raise InputError(
                f"the shape or type of {name!r} cannot be inferred; export the model "
                "with fixed shapes and its constants folded"
            )
        for dim in kind.shape.dim:
            if dim.dim_value < 1:
                mend = "export the model with fixed shapes"
                if dim.dim_param and not str(dim.dim_param).startswith("unk__"):
                    mend = f"give its size as workload.dimensions.{dim.dim_param}"
                raise InputError(f"{name!r} has a dynamic or empty dimension; {mend}")
        shape = tuple(dim.dim_value for dim in kind.shape.dim)
        mend = f"make {name!r} smaller"
        limits.check_limit(len(shape), MOST_RANK, "dimensions", mend)
        limits.check_limit(math.prod(shape), MOST_ELEMENTS, "elements", mend)
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        return Tensor(shape, dtype.itemsize, is_boolean=dtype.kind == "b")


def _is_weight(tensor: onnx.TensorProto) -> bool:
    if tensor.data_type not in TYPES or math.prod(tensor.dims) <= 1:
        return False
    return "float" in helper.tensor_dtype_to_np_dtype(tensor.data_type).name
