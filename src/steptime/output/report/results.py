"""Reading a study's database, in which any table but a few may be missing."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from steptime.analysis.metrics import SUMMARY
from steptime.output.database import query
from steptime.output.scenarios import OF_BASELINE, best_first
from steptime.settings.dotted import value_at

Row = dict[str, Any]

# These are kilobytes for each scenario, so they are read only for the few in detail.
BULKY = ["given", "settings"]
FIXED = ["scenario", "name", "status", "reason", "is_featured"]
FIXED += [*SUMMARY.names(), *OF_BASELINE]


class Results:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._tables = {
            row["name"] for row in query(database, "SELECT name FROM sqlite_master")
        }
        # SQLite quotes the names, which users choose.
        columns = query(
            database,
            """SELECT name, printf('"%w"', name) AS quoted """
            "FROM pragma_table_info('scenarios') WHERE name NOT IN (?, ?)",
            *BULKY,
        )
        self.swept = [row["name"] for row in columns if row["name"] not in FIXED]
        listed = ", ".join(row["quoted"] for row in columns)
        self.lines = query(database, f"SELECT {listed} FROM scenarios")
        for key in self.swept:
            self._restore_booleans(key)
        self.ranked = best_first(self.lines)
        self.measured = [line for line in self.lines if line["status"] == "measured"]
        self.refused = [line for line in self.lines if line["reason"]]
        self.runs = [
            Run(self, line)
            for line in self.ranked + self.measured
            if line["is_featured"]
        ]

    def _restore_booleans(self, key: str) -> None:
        """SQLite keeps them as 0 and 1. Only the study tells them from numbers."""
        lines = [line for line in self.lines if line[key] in (0, 1)]
        if not lines:
            return
        if isinstance(value_at(Run(self, lines[0]).parsed("given"), key), bool):
            for line in lines:
                line[key] = json.dumps(bool(line[key]))

    def rows(self, table: str, sql: str | None = None, *values: Any) -> list[Row]:
        """All of the table, or a query of it; nothing if no scenario has had it."""
        if table not in self._tables:
            return []
        return query(self._database, sql or f"SELECT * FROM {table}", *values)


@dataclass
class Run:
    """A scenario, or a measured run, that the report shows in detail."""

    results: Results
    line: Row

    @property
    def is_measured(self) -> bool:
        return self.line["status"] == "measured"

    def rows(
        self, table: str, columns: str = "*", rest: str = "ORDER BY rowid", *values: Any
    ) -> list[Row]:
        sql = f"SELECT {columns} FROM {table} WHERE scenario = ? {rest}"
        return self.results.rows(table, sql, self.line["scenario"], *values)

    def parsed(self, column: str) -> Row:
        return json.loads(self.rows("scenarios", column)[0][column] or "{}") or {}

    @property
    def is_sampled(self) -> bool:
        return 0 < len(self.seats) < self.line["gpus"]

    @cached_property
    def seats(self) -> list[Row]:
        """Each rank's place, with the figures that it has or shares, if those were kept."""
        slot = "row_number() OVER (PARTITION BY host ORDER BY rank) - 1"
        figures = {row["rank"]: row for row in self.rows("ranks")}
        return [
            figures[seat["same_as"]] | seat
            for seat in self.rows("placement", f"*, {slot} AS slot")
            if seat["same_as"] in figures
        ]
