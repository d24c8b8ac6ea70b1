"""The metrics stage: the figures that every scenario has."""

from typing import Any

import numpy as np
import polars as pl
from polars import Boolean, Float64, Int32, Int64, String

from steptime.analysis.budget import campaign
from steptime.analysis.exposure import BREAKDOWN, breakdown_s, exposure_s
from steptime.analysis.totals import collective_totals, with_choices
from steptime.arrays import Array, bounds
from steptime.memory import needed_bytes
from steptime.study.stages import MetricsSettings
from steptime.tables import Tables, from_rows, schema, table

JOB_FIGURES = schema(
    step_time_s=Float64,
    **dict.fromkeys(BREAKDOWN, Float64),
    peak_memory_bytes=Int64,
    fits=Boolean,
    is_calibrated=Boolean,
    parameters=Int64,
    mfu=Float64,
    hfu=Float64,
    tokens_per_s=Float64,
    tokens_per_s_per_gpu=Float64,
    gpus=Int64,
    slowdown=Float64,
)
JOBS = schema(job=Int32, name=String, start_s=Float64, alone_s=Float64, **JOB_FIGURES)
# The first job's figures, and the cluster's.
SUMMARY = schema(
    **JOB_FIGURES,
    bus_bandwidth_bytes_per_s=Float64,
    switches=Int64,
    links=Int64,
    ports=Int64,
    cost=Float64,
    days=Float64,
    gpu_hours=Float64,
    goodput=Float64,
    checkpoint_interval_s=Float64,
    error=Float64,
)
RANK_FIGURES = schema(
    job=Int32,
    rank=Int32,
    weight=Float64,
    finish_s=Float64,
    **dict.fromkeys(BREAKDOWN, Float64),
    peak_memory_bytes=Int64,
)

Figures = dict[str, Any]


def measure(settings: MetricsSettings, tables: Tables) -> Tables:
    spans, outcomes = tables["spans"], tables["outcomes"]
    exposed_s = exposure_s(spans)
    jobs = [_timed(job, tables, exposed_s) for job in tables["work"].to_dicts()]
    shares = rank_shares(outcomes, jobs)
    ranks = rank_figures(
        spans, exposed_s, outcomes.hstack([shares["iterations"]]), jobs
    )
    jobs = [job | job_figures(job, ranks) for job in jobs]
    collectives = collective_totals(spans, shares)
    collectives = with_choices(collectives, tables)
    summary = _summary(jobs[0], collectives, tables["inventory"], settings)
    return {
        "summary": from_rows(SUMMARY, [summary]),
        "job_metrics": from_rows(JOBS, jobs),
        "rank_metrics": ranks,
        "collective_metrics": collectives,
    }


def rank_shares(outcomes: pl.DataFrame, jobs: list[Figures]) -> pl.DataFrame:
    iterations = np.array([job["iterations"] or 1 for job in jobs])
    own = pl.Series("iterations", iterations[outcomes["job"].to_numpy()])
    return outcomes["rank", "weight"].hstack([own])


def _timed(job: Figures, tables: Tables, exposed_s: Array) -> Figures:
    """The job with its mean step. Staggered stages wait for their first input only once."""
    outcomes, spans = tables["outcomes"], tables["spans"]
    mine = outcomes["job"].to_numpy() == job["job"]
    total_s = span_s = outcomes["finish_s"].to_numpy()[mine].max() - job["start_s"]
    if job["is_staggered"]:
        began_s = pl.col("start_s").filter(kind="compute", phase="forward").min()
        busy_s = pl.col("exposed_s").filter(pl.col("start_s") < began_s).sum()
        ranks = (
            spans.with_columns(exposed_s=exposed_s)
            .filter(pl.col("kind") != "idle", job=job["job"])
            .group_by("rank")
            .agg(own_s=pl.col("end_s").max() - began_s + busy_s)
        )
        span_s = min(ranks["own_s"].to_numpy().max(), total_s)
    timed = {"gpus": mine.sum(), "step_time_s": span_s / (job["iterations"] or 1)}
    if not outcomes["alone_s"].has_nulls():
        alone_s = outcomes["alone_s"].to_numpy()[mine].max()
        timed |= {"alone_s": alone_s, "slowdown": total_s / alone_s if alone_s else 1.0}
    return job | timed


def rank_figures(
    spans: pl.DataFrame, exposed_s: Array, outcomes: pl.DataFrame, jobs: list[Figures]
) -> pl.DataFrame:
    """A row for each rank that has spans. `outcomes` has one for every rank."""
    rank = spans["rank"].to_numpy()
    first = first_spans(spans)
    ranks = outcomes[np.searchsorted(outcomes["rank"].to_numpy(), rank[first])]
    step_s = np.array([job["step_time_s"] for job in jobs])[ranks["job"].to_numpy()]
    parts_s = breakdown_s(spans, exposed_s, first) / ranks["iterations"].to_numpy()
    idle_s = step_s - parts_s.sum(axis=0)
    # What rounding leaves of a step with no idle time is not a bubble.
    parts_s[-1] = np.where(idle_s > 1e-12 * step_s, idle_s, 0)
    peak_bytes = np.maximum.reduceat(held_bytes(spans, first), first)
    return table(
        RANK_FIGURES,
        **ranks.to_dict(),
        **dict(zip(BREAKDOWN, parts_s, strict=True)),
        peak_memory_bytes=[size or None for size in peak_bytes.tolist()],
    )


def first_spans(spans: pl.DataFrame) -> Array:
    """The row at which each rank's spans start."""
    return np.unique(bounds(spans["rank"].to_numpy(), 0))[:-1]


def held_bytes(spans: pl.DataFrame, first: Array) -> Array:
    """Memory in use during each span, given each rank's first.

    The allocator runs on the host, so memory follows the order of issue.
    """
    allocated, freed = (
        spans[name].fill_null(0).to_numpy()
        for name in ("allocated_bytes", "freed_bytes")
    )
    change = allocated - freed
    before = np.cumsum(change) - change
    return (
        before - np.repeat(before[first], np.diff(first, append=len(spans))) + allocated
    )


def job_figures(job: Figures, ranks: pl.DataFrame) -> Figures:
    ranks, step_s = ranks.filter(ranks["job"] == job["job"]), job["step_time_s"]
    means_s = np.average(ranks[BREAKDOWN].to_numpy(), 0, ranks["weight"].to_numpy())
    figures: Figures = dict(zip(BREAKDOWN, means_s, strict=True))
    figures["peak_memory_bytes"] = ranks["peak_memory_bytes"].max()
    if not job.get("tokens"):
        return figures
    return figures | {
        "fits": needed_bytes(figures["peak_memory_bytes"]) <= job["gpu_memory_bytes"],
        "mfu": job["model_flops"] / job["peak_flops_per_s"] / step_s,
        "hfu": job["hardware_flops"] / job["peak_flops_per_s"] / step_s,
        "tokens_per_s": job["tokens"] / step_s,
        "tokens_per_s_per_gpu": job["tokens"] / step_s / job["gpus"],
    }


def _summary(
    job: Figures,
    collectives: pl.DataFrame,
    inventory: pl.DataFrame,
    settings: MetricsSettings,
) -> Figures:
    counts = inventory.row(0, named=True)
    figures = job | {name: counts[name] for name in ("switches", "links", "ports")}
    if not figures["compute_s"] and len(own := collectives.filter(job=0)) == 1:
        figures["bus_bandwidth_bytes_per_s"] = own["bus_bandwidth_bytes_per_s"].item()
    if settings.budget:
        figures |= campaign(settings.budget, figures["tokens_per_s"], figures["gpus"])
    if settings.measured_step_time:
        figures["error"] = figures["step_time_s"] / settings.measured_step_time - 1
    if prices := settings.prices:
        figures["cost"] = (
            prices.gpu * counts["gpus"]
            + prices.nic * counts["nics"]
            + prices.switch * counts["switches"]
            + prices.port * counts["ports"]
            + prices.link * counts["links"]
        )
    return figures
