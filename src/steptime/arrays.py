"""Array idioms that NumPy has no single call for."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]


def record_type(**fields: str) -> np.dtype[np.void]:
    return np.dtype(list(fields.items()), align=True)


def records(dtype: np.dtype[np.void], count: int, **fields: ArrayLike) -> Array:
    """`count` records, with zero in each field that is not given."""
    result: Array = np.zeros(count, dtype)
    for name, values in fields.items():
        result[name] = values
    return result


def offsets(counts: ArrayLike) -> Array:
    """Where each run of the given lengths starts, and at last where they all end."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def bounds(sorted_ids: Array, count: int) -> Array:
    """The `offsets` of the runs of 0, 1, … `count` - 1 in `sorted_ids`."""
    return offsets(np.bincount(sorted_ids, minlength=count))


def ranges(starts: Array, stops: Array) -> tuple[Array, Array]:
    """Every value of the ranges laid end to end, and which range each came from."""
    counts = stops - starts
    origin = np.repeat(np.arange(len(counts)), counts)
    return np.arange(len(origin)) + (starts - offsets(counts)[:-1])[origin], origin


def scramble(values: Array) -> Array:
    """The SplitMix64 finaliser: a one-to-one map that leaves no pattern in the bits."""
    bits = values + np.uint64(0x9E3779B97F4A7C15)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def fingerprint(*columns: ArrayLike) -> Array:
    """A 64-bit hash of each row. Floats that differ only by rounding hash alike."""
    result: Array = np.zeros(1, np.uint64)
    for column in map(np.asarray, columns):
        if column.dtype.kind == "f":
            column = (column.astype(np.float64).view(np.int64) + 2**11) >> 12
        result = scramble(result ^ column.astype(np.uint64))
    return result


def classes(keys: Array) -> tuple[Array, Array]:
    """Number equal keys by first appearance: each key's class, and each class's first."""
    # `np.unique` would need a stable sort for this, which is several times slower.
    order = np.argsort(keys)
    opens = np.ones(len(keys), bool)
    opens[1:] = np.diff(keys[order]) != 0
    first = np.minimum.reduceat(order, np.flatnonzero(opens))
    by_appearance, kind = np.argsort(first), np.empty_like(order)
    kind[order] = np.argsort(by_appearance)[np.cumsum(opens) - 1]
    return kind, first[by_appearance]


def refine(
    colours: Array, source: Array, target: Array, labels: Array, max_rounds: int = 64
) -> Array:
    """Split the colours of a graph's vertices until alike ones see alike neighbours.

    A vertex sees the `source` and the label of each edge that it is the `target` of.
    If the colours are still splitting after `max_rounds`, each vertex gets its own.
    """
    count = 0
    for _ in range(max_rounds):
        previous, count = count, 1 + int(np.count_nonzero(np.diff(np.sort(colours))))
        if count in (previous, len(colours)):
            return colours
        seen = np.zeros_like(colours)
        np.add.at(seen, target, scramble(colours[source] ^ labels))
        colours = scramble(colours) + seen
    return np.arange(len(colours))
