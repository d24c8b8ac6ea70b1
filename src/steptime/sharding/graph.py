"""Operator graphs. An operator is a space of axes, which its tensors' dimensions span."""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from steptime import limits

Kind = Literal[
    "matmul",
    "attention",
    "lookup",
    "activation",
    "add",
    "multiply",
    "cast",
    "norm",
    "softmax",
    "pool",
    "sum",
    "loss",
    "copy",
    "reshape",
    "shared",
]
ELEMENTWISE = {"activation", "add", "multiply", "cast"}
# These only give a tensor another name.
VIEWS = {"reshape", "shared"}
PRODUCTS = {"matmul", "multiply"}
NONLINEAR = {"attention", "activation", "norm", "softmax", "pool", "loss"}
# In a name such as /layers.7/mlp/MatMul, the number of a loop's repetition.
REPETITION = re.compile(r"(?<=[./_])\d{1,9}(?=[./_])")
WHOLE = "."  # in a formula, a dimension that is never split


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    element_bytes: int
    is_parameter: bool = False
    has_gradient: bool = False
    is_boolean: bool = False
    source: int | None = None  # the operator that makes it


def parameter(shape: tuple[int, ...], element_bytes: int) -> Tensor:
    return Tensor(shape, element_bytes, is_parameter=True, has_gradient=True)


class Operand(NamedTuple):
    """A tensor as one operator sees it."""

    tensor: Tensor  # with no source, so that alike operators have equal forms
    axes: tuple[int | None, ...]
    is_needed: bool = False  # by the backward pass
    is_held: bool = False  # Its memory is charged to this operator.

    @property
    def size_bytes(self) -> int:
        return math.prod(self.tensor.shape) * self.tensor.element_bytes


class Scores(NamedTuple):
    """The work of an attention operator."""

    queries: int
    keys: float  # that each sees
    dim: float


class Form(NamedTuple):
    """All that an operator's strategies and their costs depend on."""

    kind: Kind
    sizes: tuple[int, ...]  # that each axis's split divides; the output's first
    inputs: tuple[Operand, ...]
    output: Operand
    scores: Scores | None = None
    readers: int = 0


class Operator(NamedTuple):
    name: str
    form: Form
    sources: tuple[int | None, ...]
    layer: int | None = None  # which repetition of a loop it is in


class Edge(NamedTuple):
    source: int
    target: int
    slot: int  # among the target's inputs


def edges_of(operators: Sequence[Operator]) -> Iterator[Edge]:
    for target, operator in enumerate(operators):
        for slot, source in enumerate(operator.sources):
            if source is not None:
                yield Edge(source, target, slot)


class Graph:
    """Operators are added in an order in which they can run."""

    def __init__(self) -> None:
        self._operators: list[Operator] = []
        self.layer: int | None = None

    def add(
        self,
        name: str,
        kind: Kind,
        formula: str,
        *inputs: Tensor,
        shape: tuple[int, ...] | None = None,
        like: Tensor | None = None,
        divides: dict[str, int] | None = None,
        scores: Scores | None = None,
    ) -> Tensor:
        """`formula` is as einsum's. Dimensions with one letter are split alike.

        The output has the type of `like`, or of the first input, and by default its
        letters' sizes. A letter's split divides those, and any number in `divides`.
        """
        check_operators(len(self._operators) + 1)
        *words, result = formula.replace("->", ",").split(",")
        extents = defaultdict(list)
        for word, tensor in zip(words, inputs, strict=True):
            for letter, size in zip(word, tensor.shape, strict=True):
                extents[letter].append(size)
        if shape is None:
            shape = tuple(extents[letter][0] for letter in result)
        for letter, size in [
            *zip(result, shape, strict=True),
            *(divides or {}).items(),
        ]:
            extents[letter].append(size)
        letters = list(dict.fromkeys("".join([result, *words]).replace(WHOLE, "")))
        like = like or inputs[0]
        has_gradient = not like.is_boolean and any(t.has_gradient for t in inputs)
        output = Tensor(shape, like.element_bytes, False, has_gradient, like.is_boolean)

        def operand(word: str, tensor: Tensor) -> Operand:
            axes = (None if each == WHOLE else letters.index(each) for each in word)
            return Operand(tensor._replace(source=None), tuple(axes))

        form = Form(
            kind,
            tuple(math.gcd(*extents[letter]) for letter in letters),
            tuple(map(operand, words, inputs)),
            operand(result, output),
            scores,
        )
        sources = tuple(tensor.source for tensor in inputs)
        self._operators.append(Operator(name, form, sources, self.layer))
        return output._replace(source=len(self._operators) - 1)

    def shared(self, name: str, weight: Tensor) -> Tensor:
        """A parameter for several operators, which is then stored and summed once."""
        word = spelt(len(weight.shape))
        return self.add(name, "shared", f"{word}->{word}", weight)

    def operators(self, is_training: bool) -> list[Operator]:
        """The operators, with each tensor that takes memory charged to one of them."""
        operators = self._operators
        readers, needers = [0] * len(operators), [0] * len(operators)
        for maker, reader, slot in edges_of(operators):
            readers[maker] += 1
            needers[maker] += is_training and _needs(operators[reader].form, slot)
        is_shared = [operator.form.kind == "shared" for operator in operators]
        held = {at for at, count in enumerate(needers) if count > 1}
        held = held if is_training else _alive_at_peak(operators)
        finished = []
        for at, operator in enumerate(operators):
            form, inputs = operator.form, []
            for slot, source in enumerate(operator.sources):
                operand = form.inputs[slot]
                if is_training and _needs(form, slot):
                    is_own = source is None or not (source in held or is_shared[source])
                    operand = operand._replace(is_needed=True, is_held=is_own)
                inputs.append(operand)
            output = form.output._replace(is_held=at in held and not is_shared[at])
            form = form._replace(
                inputs=tuple(inputs), output=output, readers=readers[at]
            )
            finished.append(operator._replace(form=form))
        return finished


def spelt(rank: int) -> str:
    """A letter for each dimension."""
    return "".join(chr(ord("A") + at) for at in range(rank))


def check_operators(count: int) -> None:
    limits.check_limit(
        count, limits.OPERATORS, "operators", "shard a part of the model"
    )


def _needs(form: Form, slot: int) -> bool:
    """Whether the backward pass reads this input, other than as a weight."""
    if form.inputs[slot].tensor.is_parameter or not form.output.tensor.has_gradient:
        return False
    if form.kind in PRODUCTS:
        factors = form.inputs[:2] if form.kind == "matmul" else form.inputs
        others = factors[:slot] + factors[slot + 1 :]
        return slot < len(factors) and any(each.tensor.has_gradient for each in others)
    return form.kind in NONLINEAR


def _alive_at_peak(operators: list[Operator]) -> set[int]:
    """The outputs that exist when, unsplit, they take the most memory."""
    last_read = {edge.source: edge.target for edge in edges_of(operators)}
    ends = [last_read.get(at, len(operators) - 1) for at in range(len(operators))]
    changes = [0] * (len(operators) + 1)
    for at, operator in enumerate(operators):
        if operator.form.kind != "shared":
            changes[at] += operator.form.output.size_bytes
            changes[ends[at] + 1] -= operator.form.output.size_bytes
    totals = list(itertools.accumulate(changes))
    peak = totals.index(max(totals))
    return {at for at in range(peak + 1) if ends[at] >= peak}
