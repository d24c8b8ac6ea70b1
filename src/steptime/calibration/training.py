"""Published training runs, predicted from their settings alone."""

from typing import Any, get_args

import polars as pl
from pydantic import BaseModel

from steptime.calibration.fitting import Case, Constant, Settings, mapping
from steptime.calibration.steps import (
    EVERY,
    SHARED_CONSTANTS,
    Simulated,
    constants_of_gpu,
    constants_of_stack,
    simulate_study,
    step_case,
)
from steptime.locations import MEASUREMENTS
from steptime.settings.presets import load_presets
from steptime.study.gpus import Generation
from steptime.study.hardware import Wiring
from steptime.study.models import Model
from steptime.study.training import Parallel, Training

LEAST_SWEEP = 8
# Runs of one source share its quirks, so together they count as only so many.
SOURCE_WEIGHT = 10
# These recomputed their whole expert block, which their row cannot say.
UNKNOWN_MEMORY = [f"moe_modelzoo-000{number}" for number in range(6, 10)]


def read_runs(name: str = "training_runs.csv") -> pl.DataFrame:
    return pl.read_csv(MEASUREMENTS / name, infer_schema_length=None)


def study_of(run: dict[str, Any]) -> dict[str, Any]:
    """A column is the key of the same name."""
    sections: dict[str, type[BaseModel]] = {
        "cluster": Wiring,
        "model": Model,
        "training": Training,
        "parallel": Parallel,
    }
    study = {
        section: {
            key: run[key] for key in kind.model_fields if run.get(key) is not None
        }
        for section, kind in sections.items()
    }
    study["cluster"] |= {"gpu": run["gpu"], "nic_bandwidth": f"{run['nic_gbps']} Gb/s"}
    return study


def simulate_runs(
    runs: pl.DataFrame, overrides: Settings | None = None
) -> list[Simulated]:
    studies = map(study_of, runs.iter_rows(named=True))
    with mapping(len(runs)) as each:
        return list(each(simulate_study, studies, overrides or [{}] * len(runs)))


def constants() -> list[Constant]:
    return [
        *SHARED_CONSTANTS,
        *(each for owner in get_args(Generation) for each in constants_of_gpu(owner)),
        *(
            each
            for owner in load_presets("stacks.yaml")
            for each in constants_of_stack(owner)
        ),
    ]


def cases_of(runs: pl.DataFrame, simulated: list[Simulated]) -> list[Case]:
    """Each source weighs the same, however many runs it has."""
    weights = runs.select(SOURCE_WEIGHT / pl.len().over("source")).to_series()
    gpus = load_presets("gpus.yaml")
    return [
        step_case(
            each,
            run["step_time_s"],
            (gpus[run["gpu"]]["generation"], run["stack"], EVERY),
            weight,
        )
        for each, run, weight in zip(
            simulated, runs.iter_rows(named=True), weights, strict=True
        )
    ]


def with_predictions(runs: pl.DataFrame, simulated: list[Simulated]) -> pl.DataFrame:
    figures = pl.DataFrame(
        [each.summary for each in simulated], infer_schema_length=None
    )
    return runs.with_columns(
        figures["fits"],
        figures["peak_memory_bytes"],
        predicted_s=figures["step_time_s"],
    )


def error_of(column: str) -> pl.Expr:
    return (pl.col(column) / pl.col("step_time_s") - 1).abs()


def by_source(runs: pl.DataFrame) -> pl.DataFrame:
    """Mean errors, and in the last row their means, so that each source weighs the same."""
    table = runs.group_by("source", maintain_order=True).agg(
        runs=pl.len(),
        error=error_of("predicted_s").mean(),
        bias=(pl.col("predicted_s") / pl.col("step_time_s") - 1).mean(),
        calculon=error_of("calculon_step_time_s").mean(),
    )
    means = table.select(
        pl.lit("all").alias("source"), pl.sum("runs"), pl.selectors.float().mean()
    )
    return pl.concat([table, means])


def ranking(runs: pl.DataFrame) -> pl.DataFrame:
    measured = pl.col("step_time_s")
    return (
        runs.drop_nulls("sweep_id")
        .filter(pl.len().over("sweep_id") >= LEAST_SWEEP)
        .group_by("sweep_id")
        .agg(
            spearman=pl.corr("predicted_s", measured, method="spearman"),
            loss=measured.get(pl.col("predicted_s").arg_min()) / measured.min() - 1,
        )
        .select(
            sweeps=pl.len(),
            spearman_median=pl.median("spearman"),
            mean_loss_of_the_pick=pl.mean("loss"),
        )
    )


def memory(runs: pl.DataFrame, failed: pl.DataFrame) -> pl.DataFrame:
    allocated_gib = pl.col("peak_memory_bytes") / 2**30
    return runs.select(
        allocated_error=(allocated_gib / pl.col("allocated_gib") - 1).abs().mean(),
        said_to_fit=pl.col("fits")
        .filter(~pl.col("run_id").is_in(UNKNOWN_MEMORY))
        .mean(),
        out_of_memory_caught=pl.lit((~failed["fits"]).mean()),
    )


def summarise(runs: pl.DataFrame, failed: pl.DataFrame) -> dict[str, pl.DataFrame]:
    core = runs.filter(core=1)
    return {
        "mean error of step time, on the core runs": by_source(core),
        "on the other runs": by_source(runs.filter(core=0)),
        "order of the plans in a sweep": ranking(core),
        "memory": memory(core, failed),
    }


def predicted(name: str) -> pl.DataFrame:
    runs = read_runs(name)
    return with_predictions(runs, simulate_runs(runs))


def score() -> dict[str, pl.DataFrame]:
    return summarise(predicted("training_runs.csv"), predicted("out_of_memory.csv"))
