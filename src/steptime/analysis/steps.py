"""Computation and communication in each step of each rank, as msprof defines them."""

import polars as pl

from steptime.tables import MARKS, collected, conform

STEP = ["job", "rank", "iteration"]
IS_COMPUTE = pl.col("kind") == "compute"
IS_COMMUNICATION = pl.col("kind").is_in(["collective", "send", "receive"])
# What msprof calls Reduce and GetNext.
IS_REDUCE = pl.col("dimension").is_in(["dp", "expert_dp"]) & pl.col(
    "collective"
).ne_missing("all_gather")
IS_FETCH = (pl.col("kind") == "host") & (pl.col("phase") == "input")
START_S, END_S = pl.col("start_s"), pl.col("end_s")
LENGTH_S = END_S - START_S


def marks_of(spans: pl.DataFrame) -> pl.DataFrame:
    """The marks of a simulated run. A job's step starts once the job has."""
    is_backward = pl.col("phase").is_in(["input_grad", "weight_grad"])
    marks = (
        spans.filter((pl.col("kind") != "idle") | (pl.col("name") != "start"))
        .group_by(STEP, maintain_order=True)
        .agg(
            START_S.min(),
            END_S.max(),
            forward_start_s=START_S.filter(IS_COMPUTE, phase="forward").min(),
            backward_end_s=END_S.filter(IS_COMPUTE, is_backward).max(),
        )
    )
    return conform(MARKS, marks.with_columns(device="rank"))


def step_metrics(spans: pl.DataFrame, marks: pl.DataFrame) -> pl.DataFrame:
    """A row for each of the marks."""
    work = spans.lazy().select(*STEP, "kind", "start_s", "end_s")
    bounded = work.filter(IS_COMPUTE).join(marks.lazy(), on=STEP, suffix="_of_step")
    within = bounded.with_columns(
        pl.col("start_s", "end_s").clip("start_s_of_step", "end_s_of_step")
    )
    compute = _union(work.filter(IS_COMPUTE), ["rank"]).cache()
    talking = work.filter(IS_COMMUNICATION)
    pure_s, is_receive = LENGTH_S - pl.col("hidden_s"), pl.col("kind") == "receive"
    parts = [
        _union(within, STEP).group_by(STEP).agg(computation_s=LENGTH_S.sum()),
        _with_hidden(_union(talking, STEP), compute)
        .group_by(STEP)
        .agg(communication_s=LENGTH_S.sum(), overlapped_s=pl.sum("hidden_s")),
        _with_hidden(talking, compute)
        .group_by(STEP)
        .agg(
            calls=pl.len().cast(pl.Int64),
            summed_communication_s=LENGTH_S.sum(),
            pure_communication_s=pure_s.sum(),
            interval_s=END_S.max() - START_S.min() - LENGTH_S.sum(),
            pure_receive_s=(pure_s * is_receive).sum(),
            summed_receive_s=(LENGTH_S * is_receive).sum(),
        ),
    ]
    steps = marks.lazy().with_columns(step_s=LENGTH_S)
    for part in parts:
        figures = pl.col(part.drop(STEP).collect_schema().names())
        steps = steps.join(part, on=STEP, how="left", maintain_order="left")
        steps = steps.with_columns(figures.fill_null(0))
    began = work.filter(IS_COMPUTE | IS_COMMUNICATION).group_by(STEP)
    busy_s = (
        pl.col("computation_s") + pl.col("communication_s") - pl.col("overlapped_s")
    )
    return (
        steps.join(began.agg(preparing_s=START_S.min()), on=STEP, how="left")
        .with_columns(
            pl.col("preparing_s") - START_S,
            stage_s=pl.col("step_s") - pl.col("pure_communication_s"),
            free_s=(pl.col("step_s") - busy_s).clip(0),
            forward_backward_s=pl.col("backward_end_s") - pl.col("forward_start_s"),
            refresh_s=END_S - pl.col("backward_end_s"),
        )
        .pipe(_with_input_wait)
        .sort("rank", "job", "iteration")
        .pipe(collected)
    )


def _with_input_wait(steps: pl.LazyFrame) -> pl.LazyFrame:
    """From the last end of an earlier step, of any model, to the forward pass."""
    previous_end_s = END_S.cum_max().shift().over("rank")
    wait_s = pl.col("forward_start_s") - previous_end_s
    return steps.sort("rank", "start_s").with_columns(input_wait_s=wait_s.clip(0))


def _union(spans: pl.LazyFrame, key: list[str]) -> pl.LazyFrame:
    """Intervals that do not touch, in order."""
    opens = (END_S.cum_max().shift().over(key) < START_S).fill_null(True)
    return (
        spans.sort(*key, "start_s")
        .with_columns(piece=opens.cum_sum())
        .group_by("piece", maintain_order=True)
        .agg(pl.first(*key, "start_s"), END_S.max())
    )


def _with_hidden(spans: pl.LazyFrame, compute: pl.LazyFrame) -> pl.LazyFrame:
    """Add `hidden_s`: how much of each span its rank computed for."""
    pieces = compute.select(
        "rank",
        from_s=START_S,
        to_s=END_S,
        before_s=(LENGTH_S.cum_sum() - LENGTH_S).over("rank"),
    )
    for edge in ("start_s", "end_s"):
        inside_s = pl.min_horizontal(edge, "to_s") - pl.col("from_s")
        spans = (
            spans.sort("rank", edge, maintain_order=True)
            .join_asof(
                pieces,
                left_on=edge,
                right_on="from_s",
                by="rank",
                check_sortedness=False,
            )
            .with_columns(
                (pl.col("before_s") + inside_s).fill_null(0).alias(f"by_{edge}")
            )
            .drop("from_s", "to_s", "before_s")
        )
    hidden_s = pl.col("by_end_s") - pl.col("by_start_s")
    return spans.with_columns(hidden_s=hidden_s.clip(0, LENGTH_S))
