"""The recursive search: each round halves one axis of every operator, greedily."""

from collections import defaultdict
from collections.abc import Sequence

from steptime import limits
from steptime.sharding.graph import Form, Operand, Operator, edges_of
from steptime.sharding.layouts import Splits, slice_bytes, slice_elements

DISAGREEMENT = 16  # for each element of a slice that two neighbours cut differently
# Replication costs the square of so many times the cheapest cut, over the second number.
REPLICATION = 1.5, 350

Cut = int | None  # an axis, or a dimension; none is replication


def halve_recursively(
    operators: Sequence[Operator], devices: int, coef: float, fixed: dict[int, Splits]
) -> list[Splits]:
    limits.check_limit(
        devices, limits.RECURSIVE_DEVICES, "devices", "use fewer in a recursive search"
    )
    readers = defaultdict(list)
    for source, target, slot in edges_of(operators):
        readers[source].append((target, operators[target].form.inputs[slot]))
    strategies: list[Splits] = [(1,) * len(each.form.sizes) for each in operators]
    for _ in range(devices.bit_length() - 1):
        cuts: dict[int, Cut] = {}
        for at in reversed(range(len(operators))):
            form, splits = operators[at].form, strategies[at]
            wanted = [_dimension(read, cuts[reader]) for reader, read in readers[at]]
            penalty = DISAGREEMENT * slice_elements(form.output, splits)
            totals = {
                cut: cost
                + penalty * sum(w != _dimension(form.output, cut) for w in wanted)
                for cut, cost in cut_costs(form, splits, coef, fixed.get(at)).items()
            }
            cuts[at] = min(totals, key=totals.__getitem__)
            strategies[at] = tuple(
                split * (1 + (axis == cuts[at])) for axis, split in enumerate(splits)
            )
    return strategies


def cut_costs(
    form: Form, splits: Splits, coef: float, goal: Splits | None = None
) -> dict[Cut, float]:
    """Rows come before columns, and those before the inner axis; the first wins a tie."""
    even = [
        axis
        for axis, size in enumerate(goal or form.sizes)
        if size // splits[axis] % 2 == 0
    ]
    if form.kind != "matmul" or goal:
        return dict.fromkeys(even, 0) or {None: 0}
    left, right = form.inputs[:2]
    # Halving an axis leaves whole the one operand that lacks it.
    whole = {
        axis: operand
        for operand in (left, right, form.output)
        for axis in range(len(splits))
        if axis not in operand.axes
    }
    costs: dict[Cut, float] = {}
    for axis in even:
        operand = whole.get(axis)
        rival = left if operand is form.output else form.output
        if operand is None:
            costs[axis] = 0
        elif operand is right:
            costs[axis] = coef * slice_elements(right, splits) / 2
        elif not any(splits[a] > 1 for a, each in whole.items() if each is rival):
            costs[axis] = slice_elements(operand, splits) / 2
    factor, divisor = REPLICATION
    return costs | {None: (factor * min(costs.values(), default=0)) ** 2 / divisor}


def rough_memory_bytes(
    operators: Sequence[Operator], strategies: Sequence[Splits], devices: int
) -> float:
    """What MindSpore holds against the capacity after this search."""
    return sum(
        slice_bytes(operand, splits) / devices
        for operator, splits in zip(operators, strategies, strict=True)
        for operand in operator.form.inputs[:2]
    )


def _dimension(operand: Operand, cut: Cut) -> Cut:
    return operand.axes.index(cut) if cut is not None and cut in operand.axes else None
