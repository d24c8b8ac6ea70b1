"""`steptime shard`."""

import json
import sys
from pathlib import Path
from typing import Any

import polars as pl

from steptime.cli.tables import Columns, print_table
from steptime.errors import InputError
from steptime.files.plain import stem_of
from steptime.files.yaml import read_yaml
from steptime.output import formats
from steptime.output.scenarios import scenario_line
from steptime.pipeline.local import run_scenarios
from steptime.pipeline.planning import plan_scenarios
from steptime.sharding.graph import REPETITION
from steptime.study.extending import extended
from steptime.study.reader import NamedScenario, expand_study, parse_overrides
from steptime.study.sharding import PARALLEL_KEYS, TRAINING_KEYS, Sharding
from steptime.study.training import Parallel, Training

# Keys of a plan made by hand, which the search replaces.
REPLACED = {
    *(f"parallel.{key}" for key in Parallel.model_fields.keys() - PARALLEL_KEYS),
    *(f"training.{key}" for key in Training.model_fields.keys() - TRAINING_KEYS),
    "training.micro_batch",  # There it is for one replica, and here for all the GPUs.
    "training.precision",
    "search",
}
PARTS = ["computation", "communication", "redistribution", "gradients"]


def shard_study(study: Path, overrides: list[str], as_json: bool) -> None:
    scenarios = plan_scenarios(str(study), _read(study, parse_overrides(overrides)))
    for scenario, tables in zip(scenarios, run_scenarios(scenarios), strict=True):
        line = scenario_line(scenario.name, scenario.varied, tables)
        if not line["reason"]:
            line["search"] = tables["sharding_searches"].drop("job").row(0, named=True)
            line["operators"] = tables["sharding"].drop("job").to_dicts()
        if as_json:
            print(json.dumps(line, default=str), flush=True)
        elif line["reason"]:
            print(f"{line['name']} is invalid: {line['reason']}\n")
        else:
            _print(line, tables["sharding"])


def _read(path: Path, overrides: dict[str, Any]) -> list[NamedScenario]:
    study = read_yaml(path)
    try:
        if isinstance(study := extended(study, path.parent), dict):
            if "jobs" in study:
                raise InputError("jobs: only one can be sharded here; use `simulate`")
            if not _is_sharding(study.get("search")):
                study = _without_plan(study)
            study["search"] = study.get("search", {}) | {"kind": "sharding"}
        return expand_study(stem_of(path), study, path.parent, overrides)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _is_sharding(search: Any) -> bool:
    if not isinstance(search, dict):
        return False
    has_keys = bool(search.keys() & Sharding.model_fields.keys())
    return search["kind"] == "sharding" if "kind" in search else has_keys


def _without_plan(study: dict[str, Any]) -> dict[str, Any]:
    """The study, less the keys that the search replaces, wherever it sets them."""
    dropped = set()

    def kept(tree: Any, prefix: str = "") -> Any:
        if not isinstance(tree, dict):
            return tree
        dropped.update(REPLACED & {f"{prefix}{key}" for key in tree})
        return {
            key: kept(value, f"{prefix}{key}.")
            for key, value in tree.items()
            if f"{prefix}{key}" not in REPLACED
        }

    cases = study.get("cases")
    study = kept(study) | {"sweep": kept(study.get("sweep"))}
    study["cases"] = list(map(kept, cases)) if isinstance(cases, list) else cases
    if dropped:
        print(f"The search leaves out {', '.join(sorted(dropped))}.", file=sys.stderr)
    return study


def _print(line: dict[str, Any], operators: pl.DataFrame) -> None:
    """Operators that differ only in their layer share a row."""
    found = line["search"]
    show = formats.duration if found["unit"] == "s" else formats.count
    names = [REPETITION.sub("*", name, count=1) for name in operators["name"]]
    rows = (
        operators.with_columns(name=pl.Series(names))
        .group_by("name", "input_splits", "output_splits", maintain_order=True)
        .agg(pl.len(), pl.sum(*PARTS, "memory_bytes"))
    )
    columns: Columns = {
        "name": ("operator", str),
        "len": ("count", formats.count),
        "input_splits": ("inputs", str),
        "output_splits": ("output", str),
        **{part: (part, show) for part in PARTS},
        "memory_bytes": ("memory", formats.size),
    }
    print(f"{line['name']} (passes in a step: {found['passes']})")
    print_table(rows.to_dicts(), columns)
    proof = "found by a heuristic" if found["gap"] is None else "the least possible"
    if found["gap"]:
        proof = f"within {100 * found['gap']:.2g}% of the least possible"
    memory, capacity = (
        formats.size(found[k]) for k in ("memory_bytes", "capacity_bytes")
    )
    print(f"Cost: {show(found['cost'])}, {proof}, with {memory} of {capacity}.")
    step, peak = formats.duration(line["step_time_s"]), line["peak_memory_bytes"]
    print(
        f"Simulated: {step} a step, at {formats.percent(line['mfu'])} MFU, with "
        f"{formats.size(peak)}, which {'fits' if line['fits'] else 'does not fit'}.\n"
    )
