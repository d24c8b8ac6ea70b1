"""msprof's rules for data, model and pipeline parallelism, each on its own dimension."""

from collections.abc import Callable

import numpy as np
import polars as pl

from steptime.analysis.exposure import DIMENSIONS
from steptime.analysis.steps import IS_COMPUTE, step_metrics
from steptime.tables import KIND, from_rows, schema

ADVICE = schema(dimension=pl.String, is_good=pl.Boolean, text=pl.String)

MOST_PURE_GRADIENTS, MOST_INTERVAL, MOST_PURE = 0.4, 0.3, 0.1
STAGE_TIME_RANGE = 0.8, 1.2

MODEL_MENDS = {
    "tp": "lower parallel.tp, or see that parallel.overlap_tp is on",
    "cp": "try the other parallel.cp_comm, or lower parallel.cp",
    "ep": "lower parallel.ep, or see that parallel.ep_comm is deepep",
}
# Whether all is well, and the words for it. There are none if a ratio is undefined.
Verdicts = list[tuple[bool, str]]


def advise(
    spans: pl.DataFrame, marks: pl.DataFrame, weights: pl.DataFrame
) -> pl.DataFrame:
    """`weights` says how many ranks each `rank` stands for."""
    rows = []
    for dimension in spans["dimension"].drop_nulls().unique().sort():
        own = _view_of(dimension, spans)
        ranks = _rank_totals(own, marks).join(weights, on="rank").sort("rank")
        rows += [
            {"dimension": dimension, "is_good": is_good, "text": text}
            for is_good, text in RULES[dimension](ranks, dimension)
        ]
    return from_rows(ADVICE, rows)


def _view_of(dimension: str, spans: pl.DataFrame) -> pl.DataFrame:
    """The run as if it had this one kind of parallelism.

    What holds a rank up more urgently counts as its compute. Waiting for a late peer is
    no fault of the transfer, unless it is a receive: that is the pipeline's bubble.
    """
    kind = pl.col("kind")
    urgent = DIMENSIONS[: min(map(DIMENSIONS.index, [dimension, "pp"]))]
    is_busy = (
        IS_COMPUTE
        | pl.col("dimension").is_in(urgent)
        | (kind == "host") & (dimension not in MODEL_MENDS)
    )
    return spans.filter(is_busy | (pl.col("dimension") == dimension)).with_columns(
        kind=pl.when(is_busy).then(pl.lit("compute", KIND)).otherwise(kind),
        collective=pl.when(is_busy).then(None).otherwise("collective"),
        start_s=pl.when(is_busy | (kind == "receive"))
        .then("start_s")
        .otherwise("joined_s"),
    )


def _rank_totals(spans: pl.DataFrame, marks: pl.DataFrame) -> pl.DataFrame:
    steps = step_metrics(spans, marks).filter(pl.col("calls") > 0)
    if spans["collective"].is_in(["all_gather"]).any() and (
        len(rest := spans.filter(pl.col("collective").ne_missing("all_gather")))
        > spans.select(IS_COMPUTE.sum()).item()
    ):
        # Weights are gathered a whole pass away from the gradients: no gap in those.
        gradients = step_metrics(rest, marks).filter(pl.col("calls") > 0)
        steps = steps.update(
            gradients["job", "rank", "iteration", "interval_s", "calls"],
            on=["job", "rank", "iteration"],
        )
    return steps.group_by("rank").agg(pl.selectors.float().sum(), pl.max("calls"))


def _mean_ratio(ranks: pl.DataFrame, part: pl.Expr, whole: pl.Expr) -> float:
    ratios = ranks.select(part / whole).to_series().to_numpy()
    is_defined = len(ratios) and np.isfinite(ratios).all()
    return np.average(ratios, weights=ranks["weight"]) if is_defined else np.nan


PURE_S, SUMMED_S = pl.col("pure_communication_s"), pl.col("summed_communication_s")
BUSY_S = PURE_S + pl.col("computation_s")


def _data_rules(ranks: pl.DataFrame, _: str) -> Verdicts:
    interval_s = pl.col("interval_s")
    pure = _mean_ratio(ranks, PURE_S, SUMMED_S)
    gaps = _mean_ratio(ranks, interval_s, interval_s + SUMMED_S)
    if np.isnan(pure + gaps) or not ranks["computation_s"].sum():
        return []
    if ranks["calls"].max() == 1:
        mend = "lower parallel.bucket, and see that parallel.overlap_dp is on"
        return [(False, f"Gradients travel in one piece; {mend}.")]
    faults = [f"{pure:.1%} of it is exposed"] * int(pure > MOST_PURE_GRADIENTS)
    faults += [f"gaps take {gaps:.1%} of its span"] * int(gaps > MOST_INTERVAL)
    if not faults:
        return [
            (True, f"The exchange of gradients is well hidden: {pure:.1%} is exposed.")
        ]
    cost = _mean_ratio(ranks, PURE_S, pl.col("step_s"))
    text = (
        f"In the exchange of gradients, {' and '.join(faults)}; change parallel.bucket, "
        f"and see that parallel.overlap_dp is on. It costs {cost:.1%} of the step."
    )
    return [(False, text)]


def _model_rules(ranks: pl.DataFrame, dimension: str) -> Verdicts:
    pure = _mean_ratio(ranks, PURE_S, BUSY_S)
    if np.isnan(pure) or not ranks["computation_s"].sum():
        return []
    text = f"Exposed {dimension.upper()} traffic takes {pure:.1%} of the busy time"
    if pure <= MOST_PURE:
        return [(True, f"{text}, which is little.")]
    return [(False, f"{text}; {MODEL_MENDS[dimension]}.")]


def _pipeline_rules(ranks: pl.DataFrame, _: str) -> Verdicts:
    receive_s = pl.col("pure_receive_s")
    # Several receives can be posted at once, but a rank waits only once.
    waited_s = pl.min_horizontal(
        receive_s, pl.col("communication_s") - pl.col("overlapped_s")
    )
    receiving = _mean_ratio(ranks, waited_s, BUSY_S - receive_s + waited_s)
    other = _mean_ratio(ranks, PURE_S - receive_s, BUSY_S)
    if np.isnan(receiving) or not ranks["computation_s"].sum():
        return []
    stage_s = ranks.select(pl.col("stage_s") + receive_s - waited_s).to_numpy()[:, 0]
    shares = stage_s / np.average(stage_s, weights=ranks["weight"])
    least, most = STAGE_TIME_RANGE
    verdicts = []
    if other > MOST_PURE:
        mend = "lower parallel.vpp or parallel.pp"
        verdicts.append(
            f"Sending between stages takes {other:.1%} of the busy time; {mend}."
        )
    if receiving > MOST_PURE or shares.min() < least or shares.max() > most:
        verdicts.append(
            f"Waiting for other stages takes {receiving:.1%} of the busy time, and stages "
            f"take {shares.min():.2f} to {shares.max():.2f} times their mean; use more "
            "micro-batches, or change parallel.vpp, parallel.schedule or "
            "parallel.layers_per_chunk."
        )
    good = f"Stages are balanced, and wait for each other {receiving:.1%} of the time."
    return [(False, text) for text in verdicts] or [(True, good)]


RULES: dict[str, Callable[[pl.DataFrame, str], Verdicts]] = {
    "dp": _data_rules,
    "expert_dp": _data_rules,
    "pp": _pipeline_rules,
    **dict.fromkeys(MODEL_MENDS, _model_rules),
}
