"""A study with measured step times, as cases and the constants to fit to them."""

from pathlib import Path
from typing import Any

from steptime.calibration.fitting import Constant
from steptime.calibration.own import OWN, Evidence
from steptime.calibration.steps import constants_of_gpu, simulate, step_case
from steptime.errors import InputError
from steptime.pipeline.planning import plan_scenarios
from steptime.study.reader import read_study


def evidence_of_steps(paths: list[Path], overrides: dict[str, Any]) -> Evidence:
    names, cases, gpus = [], [], set()
    for path in paths:
        for named in read_study(path, overrides).scenarios:
            scenario = named.scenario
            if not (
                scenario.measured_step_time and scenario.model and scenario.cluster.gpu
            ):
                raise InputError(
                    f"{path}: scenario {named.name!r} needs a model, a cluster.gpu and a "
                    "measured_step_time, as in `measured_step_time: 12.3 s`; add them"
                )
            gpus.add(scenario.cluster.gpu)
            if len(gpus) > 1:
                raise InputError(
                    f"{path}: has several kinds of GPU; calibrate each alone"
                )
            simulated = simulate(plan_scenarios(f"{path}: {named.name}", [named])[0])
            # There are few, and their owner can vouch for them.
            cases.append(
                step_case(simulated, scenario.measured_step_time, (OWN,), weight=5)
            )
            names.append(named.name)
    gpu = gpus.pop().model_dump(mode="json", exclude_none=True) | {
        "is_calibrated": True
    }
    memory = Constant(OWN, "cluster.gpu.memory_efficiency", 0.8, most=1)
    return Evidence({"gpu": gpu}, names, cases, [*constants_of_gpu(OWN), memory], [])
