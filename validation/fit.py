"""Fit the presets' constants to the tables here: `python validation/fit.py SUBJECT`.

It rewrites the preset files, and prints the error on what was left out of a fit.
"""

import sys
from collections import defaultdict
from itertools import compress
from typing import Any

import polars as pl

from steptime.calibration import collectives, kernels, training
from steptime.calibration.fitting import (
    Fit,
    fit,
    mean_loss,
    predict_left_out,
    typical_loss,
)
from steptime.calibration.steps import Simulated
from steptime.files.yaml import write_yaml
from steptime.locations import PRESETS


def write_presets(file: str, result: Fit, section: str, subject: str) -> None:
    presets: dict[str, dict[str, Any]] = defaultdict(dict)
    # Whatever no measurement settles falls back on Hopper's, but a stack has no fallback.
    for constant, value in result.settled(everything=section == "training.stack"):
        if constant.key.startswith(section):
            presets[constant.owner][constant.key.rpartition(".")[2]] = value
    heading = f"Written by `python validation/fit.py {subject}`."
    write_yaml(PRESETS / file, dict(presets), heading)


def fit_collectives() -> None:
    cases, points = collectives.published_sweeps()
    result = fit(cases, collectives.CONSTANTS, typical_loss)
    sweeps = points.unique("sweep_id", keep="first", maintain_order=True)
    folds = {
        "a fifth of the sweeps": [str(at % 5) for at in range(len(cases))],
        "each source": sweeps["source"].to_list(),
    }
    for name, fold in folds.items():
        times_s = predict_left_out(result, cases, fold)
        print(
            f"With {name} left out:",
            collectives.summarise(points, times_s)["median error"],
        )
    write_presets("signalling.yaml", result, "cluster.gpu", "collectives")
    write_presets("networks.yaml", result, "cluster.network", "collectives")


def fit_kernels() -> None:
    cases = list(kernels.published_kernels().values())
    result = fit(cases, kernels.constants_of_kernels("hopper"), mean_loss)
    write_presets("kernels.yaml", result, "cluster.gpu", "kernels")


def fit_steps(runs: pl.DataFrame, simulated: list[Simulated]) -> Fit:
    cases = training.cases_of(runs, simulated)
    return fit(cases, training.constants(), mean_loss, rounds=5)


def fit_training() -> None:
    """Run it until the presets stop changing: it starts from simulations that use them."""
    runs = training.read_runs().filter(core=1)
    result = fit_steps(runs, training.simulate_runs(runs))
    write_presets("generations.yaml", result, "cluster.gpu", "training")
    write_presets("stack_costs.yaml", result, "training.stack", "training")


def leave_out() -> None:
    """Fit afresh without each source, and each family of models, and simulate its runs."""
    runs = training.read_runs().filter(core=1)
    simulated = training.simulate_runs(runs)
    cases, table = training.cases_of(runs, simulated), {}
    for key in ("family", "source"):
        fits = {}
        for name in runs[key].unique():
            kept = runs[key] != name
            fits[name] = fit_steps(runs.filter(kept), list(compress(simulated, kept)))
        overrides = [
            fits[name].overrides(c) for name, c in zip(runs[key], cases, strict=True)
        ]
        predicted = training.with_predictions(
            runs, training.simulate_runs(runs, overrides)
        )
        errors = training.by_source(predicted)
        table |= {"source": errors["source"], f"{key} left out": errors["error"]}
    print(pl.DataFrame(table))


if __name__ == "__main__":
    pl.Config.set_tbl_rows(-1).set_float_precision(4)
    {
        "collectives": fit_collectives,
        "kernels": fit_kernels,
        "training": fit_training,
        "training-left-out": leave_out,
    }[sys.argv[1]]()
