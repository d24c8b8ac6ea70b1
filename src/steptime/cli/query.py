"""`steptime query`."""

import json
from pathlib import Path

import polars as pl

from steptime.cli.choosing import chosen_scenario
from steptime.output.database import database_of, query
from steptime.output.foreign.cluster_parallel import mode_of, query_steps


def query_results(
    results: Path,
    name: str | None,
    rank: int | None,
    iteration: int | None,
    model: int | None,
) -> None:
    database = database_of(results)
    rows = query(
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
