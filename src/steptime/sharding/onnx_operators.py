"""How the dimensions of each ONNX operator's tensors go together."""

from collections.abc import Callable, Container
from typing import Any, NamedTuple

from steptime.errors import InputError
from steptime.sharding.graph import WHOLE, Kind, spelt

Shape = tuple[int, ...]
# A word for each input that is data, and one for the output.
Formula = tuple[Kind, list[str], str]


class Node(NamedTuple):
    operator: str
    inputs: list[Shape]
    output: Shape
    attributes: dict[str, Any]
    version: int  # of the operator set

    def axis(self, default: int) -> int:
        return self.attributes.get("axis", default) % max(len(self.inputs[0]), 1)


def formula_of(node: Node) -> Formula:
    kind, rule = KNOWN[node.operator]
    try:
        words, result = rule(node)
        shapes = [*node.inputs[: len(words)], node.output]
        if list(map(len, [*words, result])) == list(map(len, shapes)):
            return kind, words, result
    except (IndexError, TypeError, ValueError):
        pass  # Shape inference lets some malformed nodes through.
    raise InputError(
        f"{node.operator} cannot take {node.inputs} to {node.output}; mend its inputs"
    )


Words = tuple[list[str], str]


def _except(rank: int, whole: Container[int]) -> str:
    return "".join(WHOLE if at in whole else c for at, c in enumerate(spelt(rank)))


def _broadcast(shape: Shape, word: str) -> str:
    """Dimensions meet from the right, and one of size 1 is stretched."""
    letters = word[len(word) - len(shape) :]
    return "".join(WHOLE if n == 1 else c for n, c in zip(shape, letters, strict=True))


def _elementwise(node: Node) -> Words:
    word = spelt(len(node.output))
    return [_broadcast(shape, word) for shape in node.inputs], word


def _unary(node: Node) -> Words:
    return _elementwise(node._replace(inputs=node.inputs[:1]))


def _matmul(node: Node) -> Words:
    left, right = node.inputs
    m, n = "m" * (len(left) > 1), "n" * (len(right) > 1)
    batch = spelt(len(node.output) - len(m + n))
    words = [
        f"{_broadcast(left[:-2], batch)}{m}k",
        f"{_broadcast(right[:-2], batch)}k{n}",
    ]
    return words, batch + m + n


def _gemm(node: Node) -> Words:
    left = "km" if node.attributes.get("transA") else "mk"
    right = "nk" if node.attributes.get("transB") else "kn"
    return [left, right, *(_broadcast(bias, "mn") for bias in node.inputs[2:])], "mn"


def _convolution(node: Node) -> Words:
    """Splitting the image would need halos, so it stays whole."""
    image = WHOLE * (len(node.output) - 2)
    k = "k" if node.attributes.get("group", 1) == 1 else WHOLE
    return [f"m{k}{image}", f"n{k}{image}", "n"][: len(node.inputs)], f"mn{image}"


def _per_channel(node: Node) -> Words:
    word = _except(len(node.output), range(2, len(node.output)))
    return [word, *(word[1] for _ in node.inputs[1:])], word


def _softmax(node: Node) -> Words:
    rank, is_old = len(node.output), node.version < 13
    word = _except(rank, range(node.axis(1), rank) if is_old else [node.axis(-1)])
    return [word], word


def _layer_norm(node: Node) -> Words:
    word = _except(len(node.output), range(node.axis(-1), len(node.output)))
    return [word, *(_broadcast(shape, word) for shape in node.inputs[1:])], word


def _reduction(node: Node) -> Words:
    """The axes may be a computed input, so they are told from the shapes."""
    shape, word = node.inputs[0], spelt(len(node.inputs[0]))
    if len(node.output) == len(shape):
        return [word], _broadcast(node.output, word)
    result, at = "", 0
    for size in node.output:
        at = shape.index(size, at) + 1
        result += word[at - 1]
    if axes := node.attributes.get("axes"):
        result = _except(len(shape), [a % len(shape) for a in axes]).replace(WHOLE, "")
    return [word], result


def _gather(node: Node) -> Words:
    word, axis = spelt(len(node.inputs[0])), node.axis(0)
    indices = spelt(len(node.inputs[1])).lower()
    return [word, indices], word[:axis] + indices + word[axis + 1 :]


def _transpose(node: Node) -> Words:
    word = spelt(len(node.output))
    order = node.attributes.get("perm", range(len(word))[::-1])
    return [word], "".join(word[at] for at in order)


def _part(node: Node) -> Words:
    """A dimension that is cut or joined stays whole."""
    shapes = node.inputs if node.operator == "Concat" else node.inputs[:1]
    pairs = enumerate(zip(shapes[0], node.output, strict=True))
    word = _except(len(node.output), [at for at, (old, new) in pairs if old != new])
    return [word] * len(shapes), word


def _reshape(node: Node) -> Words:
    """A split carries over between dimensions that have as many elements before them."""
    starts: list[dict[int, int]] = []
    for shape in (node.inputs[0], node.output):
        before = 1
        starts.append({})
        for at, size in enumerate(shape):
            starts[-1] |= {before: at} if size > 1 else {}
            before *= size
    words = [[WHOLE] * len(shape) for shape in (node.inputs[0], node.output)]
    common = sorted(starts[0].keys() & starts[1].keys())
    for letter, before in zip(spelt(len(common)), common, strict=True):
        for word, start in zip(words, starts, strict=True):
            word[start[before]] = letter
    return ["".join(words[0])], "".join(words[1])


_FAMILIES: list[tuple[Kind, Callable[[Node], Words], str]] = [
    ("matmul", _matmul, "MatMul"),
    ("matmul", _gemm, "Gemm"),
    ("matmul", _convolution, "Conv"),
    ("lookup", _gather, "Gather"),
    (
        "activation",
        _unary,
        "Abs Clip Cos Dropout Elu Erf Exp Gelu HardSigmoid HardSwish LeakyRelu Log Mish "
        "Reciprocal Relu Selu Sigmoid Sin Softplus Sqrt Swish Tanh",
    ),
    ("activation", _elementwise, "Max Min Pow PRelu"),
    ("cast", _unary, "Cast CastLike IsNaN Neg Not"),
    (
        "add",
        _elementwise,
        "Add And Equal Greater GreaterOrEqual Less LessOrEqual Or Sub Sum Where Xor",
    ),
    ("multiply", _elementwise, "Div Mul"),
    ("norm", _layer_norm, "LayerNormalization RMSNormalization"),
    ("norm", _per_channel, "BatchNormalization InstanceNormalization"),
    ("softmax", _softmax, "LogSoftmax Softmax"),
    ("pool", _per_channel, "AveragePool GlobalAveragePool GlobalMaxPool MaxPool"),
    ("sum", _reduction, "ReduceMax ReduceMean ReduceMin ReduceSum"),
    ("copy", _transpose, "Transpose"),
    ("copy", _unary, "Expand"),
    ("copy", _part, "Concat Pad Slice Split Tile"),
    ("reshape", _reshape, "Flatten Identity Reshape Squeeze Unsqueeze"),
]
KNOWN = {
    name: (kind, rule) for kind, rule, names in _FAMILIES for name in names.split()
}
