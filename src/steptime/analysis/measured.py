"""The stage that reads a measured run, and gives the tables that a simulated one has."""

import polars as pl

from steptime.analysis.diagnosis import diagnose
from steptime.analysis.exposure import exposure_s
from steptime.analysis.metrics import JOBS, SUMMARY, job_figures, rank_figures
from steptime.analysis.steps import IS_COMMUNICATION, LENGTH_S, STEP, step_metrics
from steptime.analysis.totals import collective_totals
from steptime.profiles.reader import read_profiles
from steptime.study.reporting import MeasuredRun
from steptime.tables import MATRIX, Tables, conform, from_rows


def analyze(run: MeasuredRun, _: Tables) -> Tables:
    recorded = read_profiles(run.profile)
    steps = step_metrics(recorded["spans"], recorded["marks"])
    # A device may run several models. The one that it spends longest on is the training.
    main = (
        steps.group_by("rank", "job", maintain_order=True)
        .agg(pl.sum("step_s"))
        .sort("step_s", descending=True, maintain_order=True)
        .unique("rank", keep="first")
    )
    spans, marks = (
        recorded[name]
        .join(main, on=["rank", "job"], how="semi", maintain_order="left")
        .with_columns(job=pl.lit(0, pl.Int32))
        for name in ("spans", "marks")
    )
    spans = _with_joins(spans.join(marks, on=STEP, how="semi", maintain_order="left"))
    spans = spans.with_columns(exposed_s=exposure_s(spans), turn="tag")
    ranks = marks.group_by("rank", "job", maintain_order=True).agg(
        same_as=pl.first("rank"),
        host=pl.lit(None, pl.Int32),
        weight=1.0,
        iterations=pl.len(),
        finish_s=pl.max("end_s"),
        step_s=LENGTH_S.mean(),
    )
    job = {
        "job": 0,
        "name": "main",
        "gpus": len(ranks),
        "step_time_s": ranks["step_s"].max(),
    }
    rank_metrics = rank_figures(spans, spans["exposed_s"].to_numpy(), ranks, [job])
    job |= job_figures(job, rank_metrics)
    members = (
        spans.filter(IS_COMMUNICATION)["job", "group", "rank"]
        .unique(maintain_order=True)
        .with_columns(communicator=0, position=pl.lit(None, pl.Int32))
    )
    return (
        diagnose(spans, marks, ranks, members, _matrix(spans))
        | recorded
        | {
            "steps": steps,
            "summary": from_rows(SUMMARY, [job]),
            "job_metrics": from_rows(JOBS, [job]),
            "rank_metrics": rank_metrics,
            "collective_metrics": collective_totals(
                spans, ranks["rank", "weight", "iterations"]
            ),
        }
    )


def _with_joins(spans: pl.DataFrame) -> pl.DataFrame:
    """Members end together, and the last to arrive waits for no one.

    This needs no common clock, which the hosts of a real cluster lack.
    """
    joined_s = pl.col("end_s") - LENGTH_S.min().over("group", "tag")
    is_unknown = (
        pl.col("tag").is_not_null() & (pl.col("joined_s") == pl.col("start_s")).all()
    )
    return spans.with_columns(
        joined_s=pl.when(is_unknown)
        .then(pl.max_horizontal(joined_s, "start_s"))
        .otherwise("joined_s")
    )


def _matrix(spans: pl.DataFrame) -> pl.DataFrame:
    """A trace does not say how a collective was routed, so this has only sends."""
    receives = spans.filter(kind="receive").select("group", "tag", destination="rank")
    pairs = (
        spans.filter(kind="send")
        .join(receives, on=["group", "tag"], maintain_order="left")
        .group_by(
            "job",
            "collective",
            "destination",
            group_name="group",
            source="rank",
            maintain_order=True,
        )
        .agg(pl.sum("size_bytes"), time_s=(pl.col("end_s") - pl.col("joined_s")).sum())
    )
    return conform(MATRIX, pairs.with_columns(transport=pl.lit("any link")))
