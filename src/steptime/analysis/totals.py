"""Spans added up by kind of work: by collective, and by layer."""

import numpy as np
import polars as pl

from steptime.analysis.steps import IS_COMMUNICATION, IS_COMPUTE
from steptime.tables import COLLECTIVE, Tables, collected
from steptime.vocabulary import bus_factor

_READY_S, _START_S, _JOINED_S, _END_S = map(
    pl.col, ("ready_s", "start_s", "joined_s", "end_s")
)
_MOVED_BYTES = pl.col("size_bytes") * pl.col("repeats")
_BANDWIDTHS = {
    f"{name}_bandwidth_bytes_per_s": pl.when(pl.col("transfer_s") > 0).then(
        pl.col(column) / pl.col("transfer_s")
    )
    for name, column in [("algorithm", "moved_bytes"), ("bus", "bus_bytes")]
}


def layer_totals(spans: pl.DataFrame, shares: pl.DataFrame) -> pl.DataFrame:
    key = ["job", "layer", "name", "phase"]
    totals = _per_rank(
        spans.filter(~pl.col("kind").is_in(["host", "idle", "memory"])),
        shares,
        key,
        compute_s=(_END_S - _START_S) * IS_COMPUTE,
        communication_s=(_END_S - _READY_S) * ~IS_COMPUTE,
        queued_s=(_JOINED_S - _READY_S) * ~IS_COMPUTE,
        exposed_s=pl.col("exposed_s") * ~IS_COMPUTE,
    )
    return totals.select(
        *key,
        "dimension",
        "collective",
        "compute_s",
        "communication_s",
        "queued_s",
        "exposed_s",
        size_bytes=pl.col("moved_bytes").round().cast(pl.Int64),
        **_BANDWIDTHS,
    ).sort("job", "layer", "phase", nulls_last=True, maintain_order=True)


def collective_totals(spans: pl.DataFrame, shares: pl.DataFrame) -> pl.DataFrame:
    key = ["job", "group", "dimension", "collective", "members", "size_bytes"]
    talking = spans.filter(IS_COMMUNICATION)
    return _per_rank(talking, shares, key, calls=pl.col("repeats")).select(
        pl.col(key[0]),
        pl.col("group").alias("group_name"),
        *key[2:],
        "calls",
        time_s=pl.col("transfer_s") / pl.col("calls"),
        **_BANDWIDTHS,
    )


def with_choices(collectives: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """Add the algorithm, the protocol and the channels that the library chose."""
    key = ["job", "group_name", "dimension", "collective", "members", "size_bytes"]
    parties = tables["parties"]
    calls = tables["calls"][parties["call"]].rename({"group": "group_name"})
    graphs = tables["graphs"]["members", "algorithm", "protocol", "channels"]
    choices = calls[[name for name in key if name in calls]].hstack(
        graphs[parties["graph"]]
    )
    return collectives.join(
        choices.unique(key, keep="first"), on=key, maintain_order="left"
    )


def _per_rank(
    spans: pl.DataFrame, shares: pl.DataFrame, key: list[str], **values: pl.Expr
) -> pl.DataFrame:
    """Each value's sum over a rank's step, as a mean over the ranks with such spans.

    `shares` has each rank's `weight`, and its `iterations`.
    """
    labels = [
        name for name in ("dimension", "collective", "members") if name not in key
    ]
    values |= {
        "moved_bytes": _MOVED_BYTES,
        "transfer_s": (_END_S - _JOINED_S) * ~IS_COMPUTE,
    }
    weight, summed = pl.col("weight"), pl.col(*values, "bus_bytes")
    labelled = [pl.col(name).first(ignore_nulls=True) for name in labels]
    return (
        spans.lazy()
        .select(
            "rank", *key, *labels, **values, bus_bytes=_MOVED_BYTES * bus_factors(spans)
        )
        .group_by("rank", *key, maintain_order=True)
        .agg(summed.sum(), *labelled)
        .join(shares.lazy(), on="rank", maintain_order="left")
        .with_columns(summed * weight / pl.col("iterations"))
        .group_by(key, maintain_order=True)
        .agg(summed.sum(), weight.sum(), *labelled)
        .with_columns(summed / weight)
        .pipe(collected)
    )


def bus_factors(spans: pl.DataFrame) -> pl.Series:
    members = spans["members"].fill_null(1).to_numpy()
    sizes, size = np.unique(members, return_inverse=True)
    factors = [
        [bus_factor(name, count) for count in sizes.tolist()]
        for name in COLLECTIVE.categories
    ]
    collective = spans["collective"].to_physical().fill_null(0).to_numpy()
    return pl.Series(np.array(factors)[collective, size])
