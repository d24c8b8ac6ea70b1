"""Where a tensor's slices are, and the steps from one such layout to another.

Splits are powers of two, so a mesh axis is a run of the bits of a device's number, and
a set of devices that communicate is a mask of the bits in which they differ.
"""

import itertools
import math
from functools import lru_cache
from typing import Literal, NamedTuple

from steptime.sharding.graph import Operand
from steptime.vocabulary import Collective

Splits = tuple[int, ...]  # for each axis of an operator
# For each dimension, the bit above its run and the run's length; (0, 0) if it is whole.
Layout = tuple[tuple[int, int], ...]


class Placement(NamedTuple):
    layout: Layout
    partial: int = 0  # the mask of devices whose values are still to be added up


class Step(NamedTuple):
    kind: Literal["slice", "all_to_all", "all_gather"]
    mask: int
    is_leading: bool  # It starts from the first dimension, and so needs no transposing.


class Exchange(NamedTuple):
    collective: Collective
    mask: int
    share: float  # of the whole tensor: the size, as nccl-tests means it


def placement_of(operand: Operand, splits: Splits, devices: int) -> Placement:
    """The first axis is outermost in the mesh, and any replicas are innermost.

    Axes that the operand lacks leave partial sums: of an output, or an input's gradient.
    """
    top, runs, partial = devices.bit_length() - 1, {}, 0
    for axis, split in enumerate(splits):
        if width := split.bit_length() - 1:
            runs[axis] = (top, width)
            partial |= 0 if axis in operand.axes else _mask(top, width)
            top -= width
    layout = ((0, 0) if a is None else runs.get(a, (0, 0)) for a in operand.axes)
    return Placement(tuple(layout), partial)


def dimension_splits(operand: Operand, splits: Splits) -> tuple[int, ...]:
    return tuple(1 if axis is None else splits[axis] for axis in operand.axes)


def slice_bytes(operand: Operand, splits: Splits) -> int:
    return operand.size_bytes // math.prod(dimension_splits(operand, splits))


def slice_elements(operand: Operand, splits: Splits) -> int:
    return slice_bytes(operand, splits) // operand.tensor.element_bytes


def slices(layout: Layout) -> int:
    return 1 << sum(width for _, width in layout)


def members(mask: int) -> int:
    return 1 << mask.bit_count()


@lru_cache(maxsize=2**17)
def redistribution(source: Layout, target: Layout) -> tuple[tuple[Step, ...], bool]:
    """The steps, and whether the tensor must be reshaped for them."""
    pieces = _common_pieces(source, target)
    held, wanted = [piece[1] for piece in pieces], [piece[2] for piece in pieces]
    steps: list[Step] = []

    def release(at: int, kind: Literal["all_to_all", "all_gather"]) -> None:
        steps.append(Step(kind, held[at], at == 0 and pieces[0][0] == 0))
        held[at] = 0

    while held != wanted:
        before = len(steps)
        for at, mask in enumerate(wanted):
            if mask and not held[at] and mask not in held:
                steps.append(Step("slice", mask, False))
                held[at] = mask
        for at, mask in enumerate(wanted):
            if mask and not held[at] and mask in held:
                release(held.index(mask), "all_to_all")
                held[at] = mask
        for at, mask in enumerate(held):
            if mask and mask not in wanted:
                release(at, "all_gather")
        if len(steps) == before:  # The axes that are left wait for each other.
            stuck = (at for at, mask in enumerate(held) if mask not in (0, wanted[at]))
            release(next(stuck), "all_gather")
    is_reshaped = len({piece[0] for piece in pieces}) < len(pieces)
    return tuple(steps), is_reshaped and bool(steps)


@lru_cache(maxsize=2**17)
def exchanges(source: Placement, target: Layout) -> tuple[Exchange, ...]:
    """The collectives that a library would run for those steps.

    A sum that is sliced at once is scattered, and steps of one kind in a row are one.
    """
    share, partial = 1 / slices(source.layout), source.partial
    found = []
    steps = redistribution(source.layout, target)[0]
    runs = [
        (kind, sum(step.mask for step in run))
        for kind, run in itertools.groupby(steps, key=lambda step: step.kind)
    ]
    if runs and runs[0][0] == "slice":
        sliced = runs.pop(0)[1]
        share /= members(sliced)
        if scattered := sliced & partial:
            found.append(
                Exchange("reduce_scatter", scattered, share * members(scattered))
            )
            partial ^= scattered
    if partial:
        found.append(Exchange("all_reduce", partial, share))
    for kind, mask in runs:
        if kind == "slice":
            share /= members(mask)
            continue
        share *= members(mask) if kind == "all_gather" else 1
        found.append(Exchange(kind, mask, share))
    return tuple(found)


def _mask(top: int, width: int) -> int:
    return ((1 << width) - 1) << (top - width)


def _common_pieces(source: Layout, target: Layout) -> list[tuple[int, int, int]]:
    """Cut the mesh and the dimensions until each piece of one lies on one of the other.

    A piece is its dimension, and its mask in the source and in the target, or 0.
    """
    runs = [(at, *run) for each in (source, target) for at, run in enumerate(each)]
    runs = [run for run in runs if run[2]]
    mesh_cuts = {cut for _, top, width in runs for cut in (top, top - width)}
    depths: list[set[int]] = [{0} for _ in source]
    count = 0
    while count < (count := len(mesh_cuts) + sum(map(len, depths))):
        for at, top, width in runs:
            depths[at].update([top - c for c in mesh_cuts if top - width <= c < top])
            mesh_cuts.update([top - depth for depth in depths[at] if depth < width])
    return [
        (
            at,
            _mask(one[0] - start, end - start) if start < one[1] else 0,
            _mask(other[0] - start, end - start) if start < other[1] else 0,
        )
        for at, (one, other) in enumerate(zip(source, target, strict=True))
        for start, end in itertools.pairwise(sorted(depths[at]))
    ]
