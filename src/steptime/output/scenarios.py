"""A scenario's line of results, as the command line, the database and the CSV give it."""

import itertools
import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from steptime.analysis.metrics import SUMMARY
from steptime.files.yaml import as_text
from steptime.study.searching import plan_title
from steptime.tables import Tables

Line = dict[str, Any]
OF_BASELINE = ["baseline", "relative_time"]


def scenario_line(name: str, varied: dict[str, Any], tables: Tables) -> Line:
    if "refusal" in tables:
        return failed_line(name, varied, tables["refusal"].item()) | {
            "status": "invalid"
        }
    figures = tables["summary"].row(0, named=True)
    status = "measured" if "marks" in tables else "ok"
    return {"name": name, "status": status, "reason": None} | figures | varied


def failed_line(name: str, varied: dict[str, Any], reason: str) -> Line:
    state = {"name": name, "status": "failed", "reason": reason}
    return state | dict.fromkeys(SUMMARY.names()) | varied


def plan_lines(
    prefix: str, varied: dict[str, Any], tables: Tables
) -> Iterator[tuple[dict[str, Any], Line]]:
    """The keys that make each plan that a search found, and its line."""
    for row in tables["plans"].iter_rows(named=True):
        changes = json.loads(row.pop("changes"))
        name = f"{prefix} {plan_title(changes)}".strip()
        yield (
            changes,
            {"name": name, "status": "ok", "reason": None} | row | varied | changes,
        )


def relative_time(line: Line, baseline: Line) -> float | None:
    """For the same tokens, where there are tokens: the two may differ in their batch."""
    if line["tokens_per_s"] and baseline["tokens_per_s"]:
        return baseline["tokens_per_s"] / line["tokens_per_s"]
    if line["step_time_s"] is None or not baseline["step_time_s"]:
        return None
    return line["step_time_s"] / baseline["step_time_s"]


def against_baselines(
    lines: Iterable[tuple[str, Line]], baselines: dict[str, str]
) -> Iterator[Line]:
    """Each line comes after its scenario's name. A search's best plan stands for it."""
    if not baselines:
        yield from (line for _, line in lines)
        return
    lines = list(lines)
    first = dict(reversed(lines))
    for owner, line in lines:
        if baseline := first.get(baselines.get(owner, "")):
            values = [baseline["name"], relative_time(line, baseline)]
        else:
            values = [None, None]
        yield line | dict(zip(OF_BASELINE, values, strict=True))


def workloads_of(line: Line) -> tuple[str, ...]:
    """The files that a study has varied, where they stand in for a model."""
    if line["parameters"] or not line["compute_s"]:
        return ()
    values = (value for key, value in line.items() if "workload" in key.split("."))
    return tuple(as_text(value) for value in values if value is not None)


def model_of(line: Line) -> Hashable:
    """Equal for scenarios that do the same work, and so can be ranked."""
    return line["parameters"], workloads_of(line)


def best_first(lines: list[Line]) -> list[Line]:
    """The valid lines: those that fit before those that do not, then the fastest.

    In training, speed is tokens per second on one GPU, as a sweep may change both the
    batch and the cluster. Between single collectives, it is bus bandwidth. A smaller model
    is no better for being faster, so models take turns, in the study's order.
    """

    def merit(line: Line) -> tuple[bool, float, float]:
        throughput = line["tokens_per_s_per_gpu"] or line["bus_bandwidth_bytes_per_s"]
        return line["fits"] in (False, 0), -(throughput or 0), line["step_time_s"]

    valid = [line for line in lines if line["status"] == "ok"]
    by_model: dict[Hashable, list[Line]] = {model_of(line): [] for line in valid}
    for line in sorted(valid, key=merit):
        by_model[model_of(line)].append(line)
    turns = itertools.chain(*itertools.zip_longest(*by_model.values()))
    return sorted(filter(None, turns), key=lambda line: merit(line)[0])
