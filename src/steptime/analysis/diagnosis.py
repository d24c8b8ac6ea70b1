"""The analysis that simulated and measured runs share."""

import itertools

import polars as pl

from steptime.analysis import outliers, suspects
from steptime.analysis.advice import advise
from steptime.analysis.findings import findings_table
from steptime.analysis.steps import step_metrics
from steptime.analysis.totals import layer_totals
from steptime.tables import Tables


def diagnose(
    spans: pl.DataFrame,
    marks: pl.DataFrame,
    ranks: pl.DataFrame,
    members: pl.DataFrame,
    matrix: pl.DataFrame,
) -> Tables:
    """`spans` have their `exposed_s`, and a `turn` that the members of a call share.

    `ranks` has every rank's job, `same_as`, `host`, `weight` and `iterations`.
    """
    members = members.join(ranks["rank", "same_as", "host"], on="rank").with_columns(
        hosts=pl.col("host").n_unique().over("job", "group", "communicator")
    )
    collectives = spans.filter(kind="collective").join(
        members["group", "rank", "communicator"],
        on=["group", "rank"],
        maintain_order="left",
    )
    steps = step_metrics(spans, marks)
    programs = suspects.with_programs(spans)["rank", "program"].unique()
    senders = ranks.join(programs, left_on="same_as", right_on="rank").select(
        "program", source="rank"
    )
    findings = itertools.chain(
        suspects.slow_gpus(spans, ranks),
        suspects.slow_links(spans, members),
        outliers.uneven_ranks(steps.join(programs, on="rank", maintain_order="left")),
        outliers.uneven_bandwidths(
            matrix.join(senders, on="source", how="left", maintain_order="left")
        ),
        outliers.erratic_collectives(collectives),
    )
    first = pl.col("rank").is_in(ranks.filter(job=0)["rank"].implode())
    return {
        "steps": steps,
        "layer_metrics": layer_totals(spans, ranks["rank", "weight", "iterations"]),
        "findings": findings_table(findings),
        "votes": outliers.votes(collectives),
        "advice": advise(
            spans.filter(first), marks.filter(first), ranks["rank", "weight"]
        ),
        "matrix": matrix,
    }
