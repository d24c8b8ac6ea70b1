"""A study's database as polars frames, for those who call steptime from Python."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from steptime.files.versions import watching
from steptime.output.database import query
from steptime.pipeline.aggregation import aggregate
from steptime.pipeline.study_plans import plan_whole
from steptime.study.reader import read_whole_study, whole_study

TYPES = {"INTEGER": pl.Int64, "REAL": pl.Float64, "TEXT": pl.String}
# SQLite keeps these as 0 and 1.
FLAGS = pl.col("^(fits|is_[a-z_]+)$")


def study_frames(
    given: str | PathLike[str] | Mapping[str, Any], overrides: dict[str, Any]
) -> dict[str, pl.DataFrame]:
    """The workflow's own code writes the database, so the two cannot differ."""
    with watching() as inputs:
        if isinstance(given, Mapping):
            path = Path("study")
            study = whole_study(path.stem, dict(given), path.parent, overrides)
        else:
            path = Path(given).expanduser()
            study = read_whole_study(path, overrides)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        aggregate(plan_whole(path, study, inputs, folder / "store"), {}, folder)
        database = folder / "results.sqlite"
        tables = query(database, "SELECT name FROM sqlite_master WHERE type = 'table'")
        return {each["name"]: _frame(database, each["name"]) for each in tables}


def _frame(database: Path, table: str) -> pl.DataFrame:
    """A column that declares no type takes one that holds all its values."""
    rows = query(database, f"SELECT * FROM {table}")
    columns = query(database, "SELECT name, type FROM pragma_table_info(?)", table)
    types = {column["name"]: TYPES.get(column["type"]) for column in columns}
    return pl.DataFrame(
        pl.Series(name, [row[name] for row in rows], kind, strict=False)
        for name, kind in types.items()
    ).with_columns(FLAGS.cast(pl.Boolean))
