"""`steptime simulate`."""

import json
from pathlib import Path

from steptime.analysis.exposure import DIMENSIONS
from steptime.cli.tables import Columns, print_table
from steptime.output import formats
from steptime.output.columns import figures, filled
from steptime.pipeline.local import run_lines
from steptime.pipeline.planning import plan_study
from steptime.study.reader import parse_overrides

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


def simulate_study(study: Path, overrides: list[str], as_json: bool) -> None:
    scenarios = plan_study(study, parse_overrides(overrides))
    lines = []
    for line, tables in run_lines(scenarios):
        if len(tables.get("job_metrics", ())) > 1:
            line["jobs"] = tables["job_metrics"].to_dicts()
        if not line["reason"] and not line["compute_s"]:
            sizes = tables["collective_metrics"].filter(job=0).select(*SIZE_COLUMNS)
            line |= {"sizes": sizes.to_dicts()} if len(sizes) > 1 else {}
        if as_json:
            print(json.dumps(line, default=str), flush=True)
        lines.append(line)
    if as_json:
        return
    valid = [
        line | job | {"name": line["name"] + (f": {job['name']}" if job else "")}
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
            print(f"{line['name']} is invalid: {line['reason']}")
