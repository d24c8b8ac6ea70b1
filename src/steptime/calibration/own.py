"""Fitting a cluster's constants to its owner's measurements."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from steptime.arrays import Array
from steptime.calibration.fitting import Case, Constant, Fit, fit, predict, typical_loss
from steptime.errors import InputError
from steptime.settings.base import explain
from steptime.settings.dotted import with_values
from steptime.settings.presets import load_presets
from steptime.study.hardware import Cluster

OWN = "own"
# Good fits have median errors of a few percent, and move no efficiency this far.
POOR_ERROR, LEAST_OF_USUAL = 0.1, 0.5
UNIT_SCALES = {"": 1, "us": 1e-6, "GB/s": 1e9}


class Evidence(NamedTuple):
    cluster: dict[str, Any]
    names: list[str]  # by case
    cases: list[Case]
    constants: list[Constant]
    notes: list[str]


class Calibration(NamedTuple):
    cluster: dict[str, Any]
    # Relative errors, by case.
    before: list[Array]
    after: list[Array]
    left_out: list[Array]  # of every other point, when only the rest are fitted
    doubts: list[str]


def gpu_preset(devices: list[str], place: str) -> str:
    """The preset for devices with these names."""
    words = set(re.findall(r"[A-Z0-9]+", devices[0].upper()))
    fitting = [
        name for name in load_presets("gpus.yaml") if set(name.split("-")) <= words
    ]
    if not fitting or devices[1:]:
        raise InputError(
            f"{place}: no one preset is {' and '.join(devices)}; name the "
            "nearest, as in --set cluster.gpu=H100"
        )
    return max(fitting, key=len)


def calibrate(evidence: Evidence) -> Calibration:
    cases, constants = evidence.cases, _from_presets(evidence)
    before = [
        predicted / case.measured - 1
        for predicted, case in zip(predict(cases), cases, strict=True)
    ]
    whole = fit(cases, constants, typical_loss)

    counts = [len(case.measured) for case in cases]
    odd = np.split(np.arange(sum(counts)) % 2 == 1, np.cumsum(counts)[:-1])
    halves = [
        replace(c, weights=c.weights * ~out) for c, out in zip(cases, odd, strict=True)
    ]
    half = fit(halves, constants, typical_loss)

    fitted = {constant.key: value for constant, value in whole.settled()}
    after = [np.expm1(errors) for errors in whole.errors]
    left_out = [np.expm1(each[out]) for each, out in zip(half.errors, odd, strict=True)]
    return Calibration(
        with_values({"cluster": evidence.cluster}, fitted)["cluster"],
        before,
        after,
        left_out,
        list(_doubts(evidence.names, whole, after, left_out)),
    )


def _doubts(
    names: list[str], whole: Fit, after: list[Array], left_out: list[Array]
) -> Iterator[str]:
    for name, *errors in zip(names, after, left_out, strict=True):
        worst = max(np.median(np.abs(each)) for each in errors if len(each))
        if worst > POOR_ERROR:
            yield (
                f"The fit is poor: {name} is still {worst:.0%} off. Check that the "
                "cluster is described rightly, and was not shared or faulty when measured."
            )
    for constant, value in zip(whole.constants, whole.values, strict=True):
        if (
            constant.key.endswith("efficiency")
            and value < LEAST_OF_USUAL * constant.start
        ):
            yield (
                f"The fit is suspect: {constant.key} fell from {constant.start:.2f} to "
                f"{value:.2f}. The hardware is probably slower than it was said to be."
            )


def _from_presets(evidence: Evidence) -> list[Constant]:
    """The constants, starting at the values that the cluster has now."""
    try:
        cluster = Cluster.model_validate({"gpus": 1} | evidence.cluster)
    except ValidationError as error:
        raise InputError(f"--set cluster: {explain(error)}") from None
    constants = []
    for constant in evidence.constants:
        value: Any = reduce(getattr, constant.key.split(".")[1:], cluster)
        constants.append(
            constant._replace(start=max(value / UNIT_SCALES[constant.unit], 1e-3))
        )
    return constants
