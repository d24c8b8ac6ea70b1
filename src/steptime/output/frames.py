"""A study's database as polars frames."""

from pathlib import Path

import polars as pl

from steptime.output.database import query, quoted

TYPES = {"INTEGER": pl.Int64, "REAL": pl.Float64, "TEXT": pl.String}
# SQLite keeps these as 0 and 1.
FLAGS = pl.col("^(fits|is_[a-z_]+)$")


def read_frames(database: Path) -> dict[str, pl.DataFrame]:
    tables = query(database, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return {each["name"]: _frame(database, each["name"]) for each in tables}


def _frame(database: Path, table: str) -> pl.DataFrame:
    """A column that declares no type takes one that holds all its values."""
    rows = query(database, f"SELECT * FROM {quoted(table)}")
    columns = query(database, "SELECT name, type FROM pragma_table_info(?)", table)
    types = {column["name"]: TYPES.get(column["type"]) for column in columns}
    return pl.DataFrame(
        pl.Series(name, [row[name] for row in rows], kind, strict=False)
        for name, kind in types.items()
    ).with_columns(FLAGS.cast(pl.Boolean))
