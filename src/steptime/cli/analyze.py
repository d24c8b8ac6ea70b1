"""`steptime analyze`, and `steptime query` of what it or the workflow wrote."""

import json
import sqlite3
import sys
import tempfile
from pathlib import Path
from typing import Any

import polars as pl

from steptime.cli.tables import Columns, print_table
from steptime.errors import InputError, suggest
from steptime.inputs import watching
from steptime.output import formats
from steptime.output.database import query
from steptime.output.foreign.cluster_parallel import mode_of, query_steps
from steptime.pipeline import jobs
from steptime.pipeline.configuration import STORE, check_name
from steptime.pipeline.records import RESULTS, save
from steptime.pipeline.study_plans import plan_whole
from steptime.study.reader import Study, validated
from steptime.study.reporting import MeasuredRun, Reporting

COLUMNS: Columns = {
    "rank": ("rank", formats.count),
    "step": ("step", formats.count),
    "step_time_s": ("time", formats.duration),
    "computation_s": ("computation", formats.duration),
    "communication_s": ("communication", formats.duration),
    "overlapped_s": ("overlapped", formats.duration),
    "free_s": ("free", formats.duration),
}
LINES = (
    "SELECT rank, iteration AS step, job AS model, step_s AS step_time_s, computation_s, "
    "communication_s, overlapped_s, free_s FROM steps"
)


def analyze_profiles(profiles: Path, name: str | None, as_json: bool) -> None:
    """Do the jobs of a study that has this one measured run."""
    path = profiles.resolve()
    name = name or (path.name if path.is_dir() else path.name.split(".")[0])
    check_name(profiles, name)
    database = RESULTS / name / "results.sqlite"
    if database.is_file() and _read(
        database, "SELECT 1 FROM scenarios WHERE status != 'measured'"
    ):
        raise InputError(f"{database}: holds a study's results; give another --name")
    with watching() as inputs:
        run = validated(MeasuredRun, {"profile": profiles}, Path())
    plan = plan_whole(path, Study([], {name: run}, Reporting()), inputs, STORE)
    plan.name = name
    with tempfile.TemporaryDirectory() as folder:
        plan_file, draft = Path(folder, "plan.json"), str(Path(folder, database.name))
        save(plan_file, plan)
        save(plan_file.with_suffix(".shards"), [])
        jobs.aggregate(str(plan_file), draft)
        jobs.timelines(str(plan_file), draft, draft)
        jobs.report(name, draft)
    if as_json:
        print(*map(json.dumps, query(database, LINES)), sep="\n")
    else:
        print_table(query(database, LINES), COLUMNS)
        for row in query(
            database, "SELECT text FROM findings UNION ALL SELECT text FROM advice"
        ):
            print(row["text"])
    print(database.with_name("report.html"), file=sys.stderr)


def query_results(
    results: Path,
    name: str | None,
    rank: int | None,
    iteration: int | None,
    model: int | None,
) -> None:
    database = results / "results.sqlite" if results.is_dir() else results
    rows = _read(
        database,
        "SELECT DISTINCT name, scenario FROM scenarios JOIN steps USING (scenario)",
    )
    known = {row["name"]: row["scenario"] for row in rows}
    if name not in known and (name or len(known) > 1):
        hint = suggest(name or "", list(known)[:20])
        raise InputError(
            f"{database}: name a detailed scenario with --scenario; {hint}"
        )
    number = known[name or next(iter(known))]
    steps, calls = (
        query(database, f"SELECT * FROM {table} WHERE scenario = ?", number)
        for table in ("steps", "collectives")
    )
    mode = mode_of({row["dimension"] for row in calls})
    frame = pl.DataFrame(steps, infer_schema_length=None)
    print(json.dumps(query_steps(frame, mode, rank, iteration, model)))


def _read(database: Path, sql: str) -> list[dict[str, Any]]:
    try:
        return query(database, sql)
    except sqlite3.Error as error:
        raise InputError(
            f"{database}: is not steptime's results ({error}); check the path"
        ) from None
