"""A scenario's line of results, as the command line, the database and the CSV give it."""

import json
from collections.abc import Iterator
from typing import Any

from steptime.analysis.metrics import SUMMARY
from steptime.study.searching import plan_title
from steptime.tables import Tables


def scenario_line(name: str, varied: dict[str, Any], tables: Tables) -> dict[str, Any]:
    if "refusal" in tables:
        return failed_line(name, varied, tables["refusal"].item()) | {
            "status": "invalid"
        }
    figures = tables["summary"].row(0, named=True)
    status = "measured" if "marks" in tables else "ok"
    return {"name": name, "status": status, "reason": None} | figures | varied


def failed_line(name: str, varied: dict[str, Any], reason: str) -> dict[str, Any]:
    state = {"name": name, "status": "failed", "reason": reason}
    return state | dict.fromkeys(SUMMARY.names()) | varied


def plan_lines(
    prefix: str, varied: dict[str, Any], tables: Tables
) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    """The keys that make each plan that a search found, and its line."""
    for row in tables["plans"].iter_rows(named=True):
        changes = json.loads(row.pop("changes"))
        name = f"{prefix} {plan_title(changes)}".strip()
        yield (
            changes,
            {"name": name, "status": "ok", "reason": None} | row | varied | changes,
        )


def best_first(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The valid lines: those that fit before those that do not, then the fastest.

    Between models, speed is tokens per second on one GPU, as a sweep may change both
    the batch and the cluster. Between single collectives, it is bus bandwidth.
    """

    def merit(line: dict[str, Any]) -> tuple[bool, float, float]:
        throughput = (
            line["tokens_per_s_per_gpu"] or line["bus_bandwidth_bytes_per_s"] or 0
        )
        return line["fits"] in (False, 0), -throughput, line["step_time_s"]

    return sorted((line for line in lines if line["status"] == "ok"), key=merit)
