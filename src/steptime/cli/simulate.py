"""`steptime simulate`."""

import json
from pathlib import Path

import polars as pl

from steptime.analysis.exposure import DIMENSIONS
from steptime.cli.tables import Columns, print_table
from steptime.output import formats
from steptime.output.columns import figures, filled
from steptime.output.scenarios import Line, against_baselines
from steptime.pipeline.local import run_lines
from steptime.pipeline.planning import plan_scenarios
from steptime.study.reader import parse_overrides, read_study
from steptime.tables import Tables

COLUMNS = figures(
    "gpus step_time_s relative_time slowdown bus_bandwidth_bytes_per_s compute_s "
    "exposed_s host_s bubble_s tokens_per_s mfu peak_memory_bytes fits cost days error"
)
SIZE_COLUMNS: Columns = {
    "size_bytes": ("size", formats.size),
    "time_s": ("time", formats.duration),
    "bus_bandwidth_bytes_per_s": ("bus bandwidth", formats.bandwidth),
    "algorithm": ("algorithm", str),
    "protocol": ("protocol", str),
}


def simulate_study(path: Path, overrides: list[str], as_json: bool) -> None:
    study = read_study(path, parse_overrides(overrides))
    results = run_lines(plan_scenarios(str(path), study.scenarios))
    lines = against_baselines(
        ((name, line | _parts(line, tables)) for name, line, tables in results),
        study.baselines,
    )
    if not as_json:
        _print(list(lines))
        return
    for line in lines:
        print(json.dumps(line, default=str), flush=True)


def _parts(line: Line, tables: Tables) -> Line:
    """Its jobs, and the sizes of its collective, where it has several."""
    parts = {"jobs": tables.get("job_metrics", pl.DataFrame())}
    if not line["reason"] and not line["compute_s"]:
        parts["sizes"] = (
            tables["collective_metrics"].filter(job=0).select(*SIZE_COLUMNS)
        )
    return {name: rows.to_dicts() for name, rows in parts.items() if len(rows) > 1}


def _of_job(job: Line, scenario: str) -> Line:
    """A scenario's own figures, such as its days, are only its first job's."""
    own = job | {"name": f"{scenario}: {job['name']}"}
    return own | (
        dict.fromkeys(["relative_time", "days", "error"]) if job["job"] else {}
    )


def _print(lines: list[Line]) -> None:
    valid = [
        line | _of_job(job, line["name"]) if job else line
        for line in lines
        if not line["reason"]
        for job in line.get("jobs", [{}])
    ]
    for line in valid:
        line["exposed_s"] = sum(line[f"exposed_{name}_s"] for name in DIMENSIONS)
    print_table(valid, {"name": ("scenario", str)} | filled(COLUMNS, valid))
    for line in lines:
        if "sizes" in line:
            print(f"\n{line['name']}")
            print_table(line["sizes"], SIZE_COLUMNS)
        if line["reason"]:
            is_needed = any(each.get("baseline") == line["name"] for each in valid)
            role = ", so nothing is compared with it" if is_needed else ""
            print(f"{line['name']} is invalid{role}: {line['reason']}")
