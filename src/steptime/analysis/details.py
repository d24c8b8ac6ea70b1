"""The details stage: all that explains one simulated scenario."""

import polars as pl

from steptime.analysis.critical_path import critical_path
from steptime.analysis.diagnosis import diagnose
from steptime.analysis.exposure import exposure_s
from steptime.analysis.metrics import rank_shares
from steptime.analysis.steps import IS_COMPUTE, marks_of
from steptime.settings.base import Settings
from steptime.simulation.binding import place_flows, rank_factors
from steptime.tables import MATRIX, Tables, conform

# Of the ranks whose spans are known, the matrix has these first, and one of each class.
MATRIX_RANKS = 1024


def detail(_: Settings, tables: Tables) -> Tables:
    spans = (
        tables["spans"]
        .with_columns(exposed_s=exposure_s(tables["spans"]))
        .join(tables["op_calls"], on="op", how="left", maintain_order="left")
        .join(tables["bottlenecks"], on="call", how="left", maintain_order="left")
    )
    factor = tables["ops"]["factor"].fill_null(-1).to_numpy()[spans["op"]] + 1
    share = rank_factors(tables)[spans["rank"], factor]
    # As a profiler would record it, where experts are loaded unevenly.
    spans = spans.with_columns((pl.col("size_bytes") * share).round().cast(pl.Int64))
    outcomes, work = tables["outcomes"], tables["work"].to_dicts()
    ranks = tables["ranks"].with_columns(
        outcomes["same_as"],
        *rank_shares(outcomes, work).drop("rank"),
        stage=pl.col("role") - pl.col("role").min().over("job"),
    )
    matrix = _matrix(spans, ranks, tables)
    return diagnose(spans, marks_of(spans), ranks, tables["members"], matrix) | {
        "link_metrics": _links(tables),
        "critical_path": critical_path(spans.filter(job=0), work[0]["start_s"]),
        "passes": _passes(spans, ranks.with_columns(outcomes["finish_s"])),
        **{name: tables[name] for name in tables if name.startswith("sharding")},
        "placement": ranks["rank", "job", "stage", "host", "rail", "same_as"],
    }


def _links(tables: Tables) -> pl.DataFrame:
    loads, total_s = tables["link_loads"], tables["outcomes"]["finish_s"].max()
    capacity_bytes = pl.col("bandwidth_bytes_per_s") * total_s
    return (
        tables["links"][loads["link"]]
        .drop("latency_s")
        .with_columns(
            pl.lit(tables["nodes"]["name"]).gather(pl.col(end)).alias(end)
            for end in ("source", "destination")
        )
        .with_columns(loads["carried_bytes"])
        .with_columns(utilisation=pl.col("carried_bytes") / capacity_bytes)
    )


def _matrix(spans: pl.DataFrame, ranks: pl.DataFrame, tables: Tables) -> pl.DataFrame:
    """What each rank sends to each other, and how long its calls that do so take."""
    placed = place_flows(tables)
    source, destination = placed.ranks[0], placed.ranks[-1]
    domain, graphs = ranks["domain"].to_numpy(), tables["graphs"]
    parties = tables["parties"]["call", "graph"][placed.party]
    is_listed = (ranks["rank"] < MATRIX_RANKS) | (ranks["weight"] > 0)
    runs = (
        spans.drop_nulls("call")
        .group_by("rank", "call", "job", "group", "collective", maintain_order=True)
        .agg(
            runs=pl.sum("repeats"), time_s=(pl.col("end_s") - pl.col("joined_s")).sum()
        )
    )
    pairs = (
        pl.DataFrame(
            {
                "call": parties["call"],
                "source": source,
                "destination": destination,
                "is_near": domain[source] == domain[destination],
                "size_bytes": graphs["steps"][parties["graph"]] * placed.size_bytes,
            }
        )
        .filter(is_listed.to_numpy()[source] & (source != destination))
        .group_by("call", "source", "destination", "is_near", maintain_order=True)
        .agg(pl.sum("size_bytes"))
        .join(
            ranks["rank", "same_as"],
            left_on="source",
            right_on="rank",
            maintain_order="left",
        )
        .join(
            runs,
            left_on=["same_as", "call"],
            right_on=["rank", "call"],
            maintain_order="left",
        )
        .group_by(
            "job",
            pl.col("group").alias("group_name"),
            "collective",
            "source",
            "destination",
            transport=pl.when("is_near")
            .then(pl.lit("nvlink"))
            .otherwise(pl.lit("network")),
            maintain_order=True,
        )
        .agg(
            pl.sum("time_s"),
            size_bytes=(pl.col("size_bytes") * pl.col("runs")).sum().round(),
        )
    )
    return conform(MATRIX, pairs)


def _passes(spans: pl.DataFrame, ranks: pl.DataFrame) -> pl.DataFrame:
    """Each stage's passes over a micro-batch, on the last to finish of its ranks."""
    shown = (
        ranks.filter(pl.col("weight") > 0)
        .sort("finish_s", "rank", descending=[True, False])
        .unique("role", keep="first")
    )
    phase = pl.col("phase")
    is_backward = phase.is_in(["recompute", "input_grad", "weight_grad"])
    turn = pl.struct(
        "rank", "iteration", "micro_batch", pl.when(~is_backward).then(phase)
    )
    has_both = (phase == "input_grad").any() & (phase == "weight_grad").any()
    return (
        spans.filter(IS_COMPUTE)
        .join(shown["rank", "stage"], on="rank", maintain_order="left")
        .group_by(turn.rle_id().alias("turn"), maintain_order=True)
        .agg(
            pl.first("job", "stage", "rank", "iteration", "micro_batch", "start_s"),
            pl.last("end_s"),
            phase=pl.when(has_both)
            .then(pl.lit("backward"))
            .otherwise(phase.last().cast(pl.String)),
        )
        .drop("turn")
    )
