"""`steptime query`."""

import json
import sqlite3
from pathlib import Path
from typing import Any

import polars as pl

from steptime.cli.choosing import chosen_scenario
from steptime.errors import InputError
from steptime.output.database import query
from steptime.output.foreign.cluster_parallel import mode_of, query_steps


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
    number = known[chosen_scenario(name, list(known), database)]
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
