"""`steptime plan`."""

import json
import os
import sys
from pathlib import Path
from typing import Any

from steptime.cli.tables import Columns, print_table
from steptime.errors import InputError
from steptime.files.plain import check_output
from steptime.files.versions import watching
from steptime.files.yaml import as_text, parse_yaml, write_yaml
from steptime.output import formats
from steptime.output.columns import figures, filled
from steptime.output.scenarios import plan_lines
from steptime.pipeline.local import run_scenarios
from steptime.pipeline.planning import plan_scenarios
from steptime.settings.dotted import with_values
from steptime.settings.paths import with_paths_under
from steptime.study.reader import parse_overrides, read_study
from steptime.study.what_ifs import SPLIT

FIGURES = figures("step_time_s tokens_per_s mfu peak_memory_bytes days")
FALLEN: Columns = {
    "reason": ("the others", str),
    "plans": ("count", formats.count),
    "example": ("such as", str),
}


def print_plans(
    study: Path, assignments: list[str], output: Path | None, as_json: bool
) -> None:
    overrides = parse_overrides(assignments) | {"search.kind": "plan"}
    with watching() as inputs:
        named = read_study(study, overrides).scenarios
    if output:
        check_output(output, inputs)
        if named[1:]:
            mend = "fix the sweep with --set"
            raise InputError(f"{output}: takes one search's winner; {mend}")
    scenarios, shortfalls = plan_scenarios(str(study), named), []
    for each, scenario, tables in zip(
        named, scenarios, run_scenarios(scenarios), strict=True
    ):
        about = (
            {"note": tables["refusal"].item()}
            if "refusal" in tables
            else tables["searches"].row(0, named=True)
        )
        if not about.get("study"):
            shortfalls.append(f"{scenario.origin}: {about['note']}")
            continue
        lines = []
        for changes, line in plan_lines(
            each.name if named[1:] else "", each.varied, tables
        ):
            given = with_values(each.given, changes)
            lines.append(
                line | {key: given.get(key, {}) for key in ("parallel", "training")}
            )
        if as_json:
            print(
                *(json.dumps(line, default=str) for line in lines), sep="\n", flush=True
            )
            print(about["note"], file=sys.stderr)
        else:
            print(
                f"{each.name}: the best of {about['plans']:,} plans, of which "
                f"{about['simulated']} were simulated"
            )
            _print_search(lines, tables["fallen"].to_dicts(), about)
        if output:
            _write_winner(about["study"], study, output)
    if len(shortfalls) == len(named):
        raise InputError(shortfalls[0])
    for shortfall in shortfalls:
        print(shortfall, file=sys.stderr)


def _write_winner(text: str, study: Path, output: Path) -> None:
    way_back = os.path.relpath(study.parent.resolve(), output.parent.resolve())
    winner = with_paths_under(parse_yaml(text, str(study)), Path(way_back))
    write_yaml(output, winner, f"The best plan for {study.name}.")


def _print_search(
    lines: list[dict[str, Any]], fallen: list[dict[str, Any]], about: dict[str, Any]
) -> None:
    keys = [key for key in lines[0] if "." in key and key != SPLIT]
    columns: dict[str, Any] = {key: (key.rpartition(".")[2], as_text) for key in keys}
    columns |= {"split": ("layers", str)}
    columns |= filled(FIGURES, lines)
    rows = [line | {"split": _split_of(line)} for line in lines]
    print_table(rows, columns | {"is_on_front": ("on the front", formats.yes_no)})
    print(f"\n{about['note']}\n")
    print_table(fallen, FALLEN)
    if about["megatron"]:
        print(f"\nFor Megatron-LM:\n{about['megatron']}\n")


def _split_of(line: dict[str, Any]) -> str:
    if SPLIT in line:
        return "balanced"
    return "as given" if "layers_per_chunk" in line["parallel"] else "even"
