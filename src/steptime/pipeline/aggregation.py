"""Gathering a study's results into its database, and explaining the best of them."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from steptime.errors import InputError
from steptime.output.database import Database, query, write_summary
from steptime.output.scenarios import (
    against_baselines,
    best_first,
    failed_line,
    plan_lines,
    scenario_line,
)
from steptime.output.timeline import timeline_name, write_timeline
from steptime.pipeline import usage
from steptime.pipeline.building import Builder
from steptime.pipeline.planning import PlannedScenario, plan_variant
from steptime.pipeline.records import DETAILED, FEATURED, Entry, StudyPlan
from steptime.pipeline.store import Store
from steptime.settings.dotted import with_values
from steptime.sources import digest
from steptime.study.reporting import Questions
from steptime.study.what_ifs import changed
from steptime.tables import REFUSAL, Tables, table


class Row(NamedTuple):
    owner: str  # the scenario that it is, or the search that found it
    line: dict[str, Any]
    entry: Entry


def aggregate(plan: StudyPlan, failures: dict[str, str], folder: Path) -> None:
    builder = Builder(Store(Path(plan.store)), dict(plan.recipes))
    with Database(folder / "results.sqlite") as database:
        rows: list[Row] = []
        for row, tables in _rows(plan, failures, builder, database):
            database.add_figures(len(rows), tables)
            rows.append(row._replace(line={"scenario": len(rows)} | row.line))
        lines = list(against_baselines((row[:2] for row in rows), plan.baselines))
        if all(line["reason"] for line in lines):
            raise InputError(f"{rows[0].entry.origin}: {lines[0]['reason']}")
        ranked = [line["scenario"] for line in best_first(lines)]
        named = [
            line["scenario"]
            for line in lines
            if line["status"] == "measured"
            or (line["name"] in plan.detail and line["status"] == "ok")
        ]
        featured = {*ranked[:FEATURED], *named}
        for number in sorted({*ranked[:DETAILED], *named}):
            is_tried = plan.what_ifs is not None and number in (*ranked[:1], *named)
            details = _details(plan, rows[number].entry, builder, is_tried)
            database.add_details(number, details, number in featured)
        database.add_scenarios(
            line
            | {
                "is_featured": line["scenario"] in featured,
                "given": json.dumps(row.entry.given),
                "settings": _resolved(row.entry, builder),
            }
            for line, row in zip(lines, rows, strict=True)
        )
        database.add_provenance(plan.inputs, plan.code, plan.looks)
    write_summary(folder / "summary.csv", lines)
    usage.register(plan, builder.used)


def _rows(
    plan: StudyPlan, failures: dict[str, str], builder: Builder, database: Database
) -> Iterator[tuple[Row, Tables]]:
    for entry in plan.entries:
        if failed := [failures[key] for key in entry.keys.values() if key in failures]:
            line = failed_line(entry.name, entry.varied, failed[0])
            yield Row(entry.name, line, entry), {}
            continue
        if entry.reason:
            tables = {"refusal": table(REFUSAL, reason=[entry.reason])}
        else:
            tables = builder.get(list(entry.keys.values())[-1])
        if "plans" in tables:
            database.add_search(entry.name, tables)
            yield from _found(plan, entry, tables, builder)
        else:
            line = scenario_line(entry.name, entry.varied, tables)
            yield Row(entry.name, line, entry), tables


def _found(
    plan: StudyPlan, entry: Entry, tables: Tables, builder: Builder
) -> Iterator[tuple[Row, Tables]]:
    """The plans of a search, as scenarios like any other."""
    searched = (entry.given or {}) | {"search": None}
    prefix = entry.name if plan.entries[1:] else ""
    for changes, line in plan_lines(prefix, entry.varied, tables):
        given = with_values(searched, changes)
        scenario = _replanned(plan, given).up_to("metrics")
        found = Entry(line["name"], entry.origin, {}, None, scenario.keys, given)
        del line["is_on_front"]
        yield Row(entry.name, line, found), builder.tables(scenario, "metrics")


def _replanned(plan: StudyPlan, given: dict[str, Any]) -> PlannedScenario:
    return plan_variant(given, Path(plan.folder), {}, plan.path)


def _details(plan: StudyPlan, entry: Entry, builder: Builder, is_tried: bool) -> Tables:
    if entry.given is None:
        return builder.get(entry.keys["analyze"])
    scenario = _replanned(plan, entry.given)
    if not is_tried:
        return builder.tables(scenario, "details")
    cases, keys = plan.what_ifs or {}, list[str]()
    # A case may name a file, whose content only its own keys know.
    for changes in cases.values():
        with suppress(InputError):
            keys += _replanned(plan, changed(entry.given, changes)).keys.values()
    asked = Questions(
        given=entry.given, folder=plan.folder, content=digest(*keys), cases=cases
    )
    return builder.tables(scenario.then(what_ifs=asked), "details", "what_ifs")


def _resolved(entry: Entry, builder: Builder) -> str:
    parts = (
        f'"{stage}":{builder.recipes[key].resolved}'
        for stage, key in entry.keys.items()
    )
    return "{" + ",".join(parts) + "}"


def write_timelines(plan: StudyPlan, database: Path, folder: Path) -> None:
    builder = Builder(Store(Path(plan.store)), dict(plan.recipes))
    measured = {entry.name: entry.keys.get("analyze", "") for entry in plan.entries}
    folder.mkdir(parents=True, exist_ok=True)
    for line in query(database, "SELECT * FROM scenarios WHERE is_featured"):
        path = folder / timeline_name(line["scenario"], line["name"])
        if line["status"] == "measured":
            write_timeline(path, builder.get(measured[line["name"]]), ())
            continue
        scenario = _replanned(plan, json.loads(line["given"]))
        asked = json.loads(line["settings"])["simulate"]["simulation"]["trace_ranks"]
        write_timeline(
            path, builder.tables(scenario, "groups", "flows", "simulate"), asked
        )
