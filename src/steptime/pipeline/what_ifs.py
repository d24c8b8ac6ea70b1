"""Simulating a study's own what-ifs, its advice, and bounds on what any change gains."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import polars as pl

from steptime.analysis.metrics import measure
from steptime.errors import InputError
from steptime.files.yaml import as_text
from steptime.output.scenarios import Line, relative_time
from steptime.pipeline.local import run_scenario
from steptime.pipeline.planning import plan_variant, reason_of
from steptime.simulation.simulate import simulate
from steptime.study.reporting import Questions
from steptime.study.stages import (
    MetricsSettings,
    ProgramSettings,
    SimulateSettings,
    TransformerRun,
)
from steptime.study.what_ifs import changed
from steptime.tables import Tables, from_rows, schema
from steptime.vocabulary import Collective, Dimension

WHAT_IFS = schema(
    kind=pl.String,  # case, setting or bound
    dimension=pl.String,
    change=pl.String,
    step_time_s=pl.Float64,
    saving=pl.Float64,
    fits=pl.Boolean,
    days=pl.Float64,
    reason=pl.String,  # that a case cannot exist
)
ENDLESS_BYTES_PER_S = 1e30
COMPUTE_SPEEDUP = 2

Change = tuple[str, Any]  # a dotted key, and its value


def try_changes(source: Questions, tables: Tables) -> Tables:
    given, folder = source.given, Path(source.folder)
    settings = plan_variant(given, folder, {}).settings
    program, simulation = settings["program"], settings["simulate"]
    assert isinstance(program, ProgramSettings) and isinstance(
        simulation, SimulateSettings
    )
    rows = [
        {"kind": "bound", "change": name} | _summary(measure(MetricsSettings(), run))
        for name, run in _bounds(simulation, tables)
    ]
    changes: list[tuple[str | None, Change]] = []
    if (run := program.jobs[0].transformer) and "jobs" not in given:
        troubled = tables["advice"].filter(~pl.col("is_good"))["dimension"]
        for dimension in troubled.unique(maintain_order=True):
            changes += [(dimension, change) for change in _mends(dimension, run)]
        if run.training.recompute != "none":
            changes.append((None, ("training.recompute", "none")))
    if given.get("faults"):
        changes.append((None, ("faults", [])))
    if simulation.routing == "ecmp":
        changes.append((None, ("cluster.routing", "adaptive")))
    for dimension, (key, value) in changes:
        label = {
            "kind": "setting",
            "dimension": dimension,
            "change": f"{key}: {as_text(value)}",
        }
        if label["change"] not in (row["change"] for row in rows):
            tried = _simulated(given, folder, {key: value})
            rows += [] if "reason" in tried else [label | tried]
    rows += [
        {"kind": "case", "change": name} | _simulated(given, folder, changes)
        for name, changes in source.cases.items()
    ]
    for row in rows:
        if "reason" not in row:
            row["saving"] = 1 - (relative_time(row, _summary(tables)) or 1)
    return {"what_ifs": from_rows(WHAT_IFS, rows)}


def _summary(tables: Tables) -> Line:
    return tables["summary"].row(0, named=True)


def _simulated(given: dict[str, Any], folder: Path, changes: dict[str, Any]) -> Line:
    """Its figures, or the `reason` that the scenario cannot exist with the changes."""
    try:
        return _summary(run_scenario(plan_variant(changed(given, changes), folder, {})))
    except InputError as error:
        return {"reason": reason_of(error)}


def _mends(dimension: str, run: TransformerRun) -> Iterator[Change]:
    plan = run.parallel
    if dimension in ("dp", "expert_dp"):
        if plan.overlap_dp:
            for size_bytes in (plan.bucket // 8, plan.bucket * 8):
                yield "parallel.bucket", f"{size_bytes / 2**20:g} MiB"
        else:
            yield "parallel.overlap_dp", True
        if plan.zero > 1:
            yield "parallel.zero", 1
        return
    if (degree := getattr(plan, dimension)) % 2 == 0:
        yield f"parallel.{dimension}", degree // 2
    if dimension == "tp" and not plan.overlap_tp:
        yield "parallel.overlap_tp", True
    if dimension == "cp":
        yield "parallel.cp_comm", "all_to_all" if plan.cp_comm == "ring" else "ring"
    if dimension == "ep" and plan.ep_comm != "deepep":
        yield "parallel.ep_comm", "deepep"
    if dimension == "pp":
        yield "parallel.vpp", 2 * plan.vpp
        if not plan.traits.defers_weights:
            yield "parallel.schedule", "zb-h1"
        if run.training.global_batch and run.training.micro_batch > 1:
            yield "training.micro_batch", 1


def _bounds(settings: SimulateSettings, tables: Tables) -> Iterator[tuple[str, Tables]]:
    def run(settings: SimulateSettings, **own: pl.DataFrame) -> Tables:
        return tables | own | simulate(settings, tables | own)

    ops, is_compute = tables["ops"], pl.col("kind") == "compute"
    if not ops.select(is_compute.any()).item():
        return
    every = dict.fromkeys(get_args(Collective), ENDLESS_BYTES_PER_S)
    endless = {
        "fidelity": "analytical",
        "bus_bandwidth": dict.fromkeys(get_args(Dimension), every),
    }
    simulation = settings.simulation.model_copy(update=endless)
    if len(tables["calls"]):
        free = settings.model_copy(
            update={"simulation": simulation, "routing": "adaptive"}
        )
        yield "an infinite network", run(free)
    if (between := ops["dimension"] == "pp").any():
        # Each stage then works at its own pace, as if its input were always there.
        alone = ops.with_columns(
            pl.when(between)
            .then(pl.lit(value, ops.schema[name]))
            .otherwise(name)
            .alias(name)
            for name, value in [
                ("kind", "idle"),
                ("dimension", None),
                ("duration_s", 0),
            ]
        )
        op_calls = tables["op_calls"]
        op_calls = op_calls.filter(~between.fill_null(False)[op_calls["op"]])
        yield "no bubble", run(settings, ops=alone, op_calls=op_calls)
    duration_s = pl.col("duration_s") / pl.when(is_compute).then(
        COMPUTE_SPEEDUP
    ).otherwise(1)
    yield "compute twice as fast", run(settings, ops=ops.with_columns(duration_s))
