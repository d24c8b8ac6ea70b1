"""The ways in which an operator may be split."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

from steptime import limits
from steptime.errors import InputError, InvalidScenario, suggest
from steptime.sharding.graph import VIEWS, Form, Operator
from steptime.sharding.layouts import Splits, dimension_splits
from steptime.study.sharding import Sharding

FEWER = "use fewer devices, or search_mode: recursive_programming"


def candidates(operator: Operator, search: Sharding, devices: int) -> list[Splits]:
    """Those that split the earlier axes further come first, and so win ties."""
    form = operator.form
    found: list[Splits] = [()]
    for size in form.sizes:
        found = [
            (*splits, 1 << power)
            for splits in found
            for power in reversed(
                range(math.gcd(size, devices // math.prod(splits)).bit_length())
            )
        ]
        limits.check_limit(
            len(found), limits.STRATEGIES, f"strategies for {operator.name}", FEWER
        )
    mends = []
    if form.kind == "matmul" and search.tensor_slice_alignment_enable:
        multiple = search.tensor_slice_alignment_size
        found = [splits for splits in found if _is_aligned(form, splits, multiple)]
        mends.append("lower tensor_slice_alignment_size")
    if search.fully_use_device and form.kind not in VIEWS:
        # Others than a product may stay whole, or go as far as their sizes allow.
        used = {devices} if form.kind == "matmul" else {1, max(map(math.prod, found))}
        found = [splits for splits in found if math.prod(splits) in used]
        mends.append("set fully_use_device to false")
    if not found:
        raise InvalidScenario(
            f"search: {operator.name} has no strategy for {devices} devices; "
            + ", or ".join(mends)
        )
    return found


def _is_aligned(form: Form, splits: Splits, multiple: int) -> bool:
    return not any(
        size // split % multiple
        for operand in form.inputs[:2]
        for size, split in zip(
            operand.tensor.shape[-2:],
            dimension_splits(operand, splits)[-2:],
            strict=True,
        )
    )


def fixed_strategies(
    operators: Sequence[Operator], search: Sharding, devices: int
) -> dict[int, Splits]:
    """By operator. Where patterns overlap, the later one holds."""
    fixed, names = {}, [operator.name for operator in operators]
    for pattern, given in search.strategies.items():
        place = f"search.strategies: {pattern!r}"
        matches = [at for at, name in enumerate(names) if fnmatchcase(name, pattern)]
        if not matches:
            hint = suggest(pattern, names)[:200]
            raise InputError(f"{place} matches no operator; {hint}")
        for at in matches:
            form = operators[at].form
            splits = _as_splits(form, given)
            if splits is None or devices % math.prod(splits):
                shapes = [list(operand.tensor.shape) for operand in form.inputs]
                raise InvalidScenario(
                    f"{place} does not suit {names[at]}, whose inputs are {shapes}; give "
                    "each dimension a power of two that divides it, the same wherever "
                    f"dimensions meet, for at most {devices} slices"
                )
            fixed[at] = splits
    return fixed


def _as_splits(form: Form, given: tuple[tuple[int, ...], ...]) -> Splits | None:
    """Inputs that are left out, such as a bias, follow the others."""
    by_axis = {
        axis: split
        for operand, each in zip(form.inputs, given, strict=False)
        for axis, split in zip(operand.axes, each, strict=False)
    }
    splits = tuple(by_axis.get(axis, 1) for axis in range(len(form.sizes)))
    implied = tuple(dimension_splits(operand, splits) for operand in form.inputs)
    divides = not any(size % s for size, s in zip(form.sizes, splits, strict=True))
    return splits if divides and implied[: len(given)] == given else None
