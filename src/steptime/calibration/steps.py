"""A measured training step, as a case to fit.

Simulating every run once for each constant in each round would take hours. So a case
moves one simulated time by as much as the closed-form estimate moves.
"""

from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from steptime.arrays import Array
from steptime.calibration.fitting import Case, Constant, Settings
from steptime.pipeline.local import run_scenario
from steptime.pipeline.planning import PlannedScenario, plan_variant
from steptime.settings.presets import load_presets
from steptime.settings.units import parse_duration_s
from steptime.study.stages import JobProgram, ProgramSettings
from steptime.workload.builder import Op
from steptime.workload.estimate import estimate_s
from steptime.workload.transformer import TransformerStep

# The owner of what is taken to be the same for all GPUs and stacks.
EVERY = "every"
SHARED_CONSTANTS = [
    Constant(EVERY, "cluster.gpu.overlap_cost", 1),
    Constant(EVERY, "cluster.gpu.speed_spread", 0.02),
    Constant(EVERY, "training.stack.collective_time", 40, "us"),
    Constant(EVERY, "training.stack.transfer_time", 300, "us"),
]


def constants_of_gpu(owner: str) -> list[Constant]:
    """They start from what single kernels gave on Hopper, and Hopper's stay near that."""
    measured = load_presets("kernels.yaml")["hopper"] | {"mxfp8_ratio": 0.9}
    spread = 0.1 if owner == "hopper" else 0.5
    shares = ["matmul", "fp8", "attention", "flash2"]
    keys = {f"{name}_efficiency": 1.0 for name in shares} | {
        "mxfp8_ratio": 1,
        "matmul_ramp": np.inf,
    }
    return [
        Constant(owner, f"cluster.gpu.{key}", measured[key], most=most, spread=spread)
        for key, most in keys.items()
    ]


def constants_of_stack(owner: str) -> list[Constant]:
    """A stack is known from few clusters, so it stays near what is typical."""
    return [
        Constant(owner, "training.stack.traffic", 1.2, spread=0.1),
        Constant(owner, "training.stack.launch_time", 60, "us", spread=0.1),
        Constant(owner, "training.stack.unfused_norm_traffic", 6, least=1),
    ]


class Simulated(NamedTuple):
    job: JobProgram
    summary: dict[str, Any]
    collectives_s: dict[tuple[Any, ...], float]  # by group, collective and size


def simulate_study(study: dict[str, Any], overrides: dict[str, Any]) -> Simulated:
    return simulate(plan_variant(study, Path(), overrides))


def simulate(scenario: PlannedScenario) -> Simulated:
    tables = run_scenario(scenario)
    program = scenario.settings["program"]
    assert isinstance(program, ProgramSettings)
    calls = tables["collective_metrics"].select(
        "group_name", "collective", "size_bytes", "time_s"
    )
    collectives_s = {row[:3]: row[3] for row in calls.iter_rows()}
    return Simulated(
        program.jobs[0], tables["summary"].row(0, named=True), collectives_s
    )


def step_case(
    simulated: Simulated, measured_s: float, owners: tuple[str, ...], weight: float = 1
) -> Case:
    offset_s = simulated.summary["step_time_s"] - _estimate_s(simulated, {})
    predict = partial(_times_s, simulated, offset_s)
    return Case(predict, np.array([measured_s]), owners, np.array([weight]))


def _times_s(simulated: Simulated, offset_s: float, settings: Settings) -> Array:
    times_s = np.array([[_estimate_s(simulated, each)] for each in settings])
    return np.maximum(times_s + offset_s, times_s / 2)


def _estimate_s(simulated: Simulated, overrides: dict[str, Any]) -> float:
    def changes(section: str) -> dict[str, float]:
        return {
            key.removeprefix(section): parse_duration_s(value)
            if isinstance(value, str)
            else value
            for key, value in overrides.items()
            if key.startswith(section)
        }

    def collective_s(op: Op) -> float:
        took_s = simulated.collectives_s[op.group, op.collective, op.size_bytes]
        return took_s - delay_s / op.repeats

    run = simulated.job.transformer
    assert run
    delay_s = run.training.stack.collective_time  # which the simulated times include
    stack = run.training.stack.model_copy(update=changes("training.stack."))
    changed = {
        "processor": run.processor.model_copy(update=changes("cluster.gpu.")),
        "training": run.training.model_copy(update={"stack": stack}),
    }
    step = TransformerStep(run.model_copy(update=changed), simulated.job.degrees)
    return estimate_s(step, collective_s)
