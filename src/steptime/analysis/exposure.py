"""Charging each instant of a rank's step to the one thing that it was waiting for."""

import numpy as np
import polars as pl

from steptime.arrays import Array, ranges
from steptime.tables import DIMENSION, KIND

DIMENSIONS, KINDS = DIMENSION.categories.to_list(), KIND.categories.to_list()
BREAKDOWN = [
    "compute_s",
    *(f"exposed_{name}_s" for name in DIMENSIONS),
    "host_s",
    "bubble_s",
]


def breakdown_s(spans: pl.DataFrame, exposed_s: Array, first: Array) -> Array:
    """Part × rank, given each rank's first span. The bubble is left at 0."""
    part = np.where(_is(spans, "host", "memory"), len(BREAKDOWN) - 2, _order(spans) + 1)
    rank = np.repeat(np.arange(len(first)), np.diff(first, append=len(spans)))
    charged_s = exposed_s * ~_is(spans, "idle")
    sums_s = np.bincount(
        part * len(first) + rank, charged_s, len(BREAKDOWN) * len(first)
    )
    return sums_s.reshape(len(BREAKDOWN), -1)


def _is(spans: pl.DataFrame, *kinds: str) -> Array:
    is_named = np.array([kind in kinds for kind in KINDS])
    return is_named[spans["kind"].to_physical().to_numpy()]


def _order(spans: pl.DataFrame) -> Array:
    """Each span's dimension as a number, or -1."""
    return spans["dimension"].to_physical().cast(pl.Int64).fill_null(-1).to_numpy()


def exposure_s(spans: pl.DataFrame) -> Array:
    """The time in which each span was the most urgent on its rank.

    Compute comes first, and then communication in the order of the dimensions, with the
    host just before the pipeline. Waiting for another stage to send or to arrive is the
    pipeline's bubble: it ranks just after pipeline transfers, and is charged to no span.
    Waiting for another stage to receive holds nothing up.
    """
    order = _order(spans)
    urgency = 2 * np.where(_is(spans, "idle"), len(DIMENSIONS), order)
    urgency[_is(spans, "host", "memory")] = 2 * DIMENSIONS.index("pp") - 1
    is_transfer = order == DIMENSIONS.index("pp")
    receives = np.flatnonzero(is_transfer & ~_is(spans, "send"))
    start_s, joined_s, end_s = (
        spans[c].to_numpy() for c in ("start_s", "joined_s", "end_s")
    )

    span = np.concatenate([np.arange(len(spans)), receives])
    begin_s = np.concatenate(
        [np.where(is_transfer, joined_s, start_s), start_s[receives]]
    )
    stop_s = np.concatenate([end_s, joined_s[receives]])
    urgency = np.concatenate([urgency, urgency[receives] + 1])

    exposed_s = np.zeros(len(span))
    rank = spans["rank"].to_numpy()[span]
    order = np.lexsort((urgency, rank))
    for mine in np.split(order, np.flatnonzero(np.diff(rank[order])) + 1):
        edges_s, at = np.unique([begin_s[mine], stop_s[mine]], return_inverse=True)
        piece, claimant = ranges(*at.reshape(2, -1))
        owner = np.full(len(edges_s) - 1, len(mine))
        np.minimum.at(owner, piece, claimant)
        exposed_s[mine] = np.bincount(owner, np.diff(edges_s), len(mine) + 1)[:-1]
    return exposed_s[: len(spans)]
