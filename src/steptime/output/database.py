"""Writing a study's SQLite database and its summary."""

import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from steptime.errors import InputError
from steptime.files.delimited import write_csv
from steptime.files.yaml import as_text
from steptime.sources import dependency_versions

if TYPE_CHECKING:
    from steptime.tables import Tables

FORMAT_VERSION = 1
LAST_COLUMNS = ("is_featured", "given", "settings")
SQL_TYPES = {int: "INTEGER", bool: "INTEGER", float: "REAL"}
# The database's name for each table of every scenario; of the detailed; of the featured.
FIGURES = {
    "jobs": "job_metrics",
    "ranks": "rank_metrics",
    "collectives": "collective_metrics",
}
DETAILS = {"layers": "layer_metrics", "links": "link_metrics"} | {
    name: name for name in ("steps", "findings", "votes", "advice", "critical_path")
}
SHARDING = ("sharding", "sharding_searches")
FEATURES = {
    name: name for name in ("what_ifs", "passes", "placement", "matrix", *SHARDING)
}


class Database:
    """A table exists once some scenario has had it, even with no rows."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        self._connection = sqlite3.connect(path)
        self._created: set[str] = set()
        # It is a draft until it is whole, so it needs no journal.
        self._connection.executescript(
            f"PRAGMA user_version = {FORMAT_VERSION}; PRAGMA journal_mode = OFF"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with closing(self._connection), self._connection:
            for name in sorted(self._created & {*FIGURES, *DETAILS, *FEATURES}):
                index = f"{name}_scenario ON {name} (scenario)"
                self._connection.execute(f"CREATE INDEX {index}")

    def add_figures(self, scenario: int, tables: "Tables") -> None:
        self._add("scenario", scenario, tables, FIGURES)

    def add_details(self, scenario: int, tables: "Tables", is_featured: bool) -> None:
        self._add(
            "scenario", scenario, tables, DETAILS | (FEATURES if is_featured else {})
        )

    def add_search(self, name: str, tables: "Tables") -> None:
        self._add("search", name, tables, {"searches": "searches", "fallen": "fallen"})

    def _add(
        self, key: str, owner: int | str, tables: "Tables", names: dict[str, str]
    ) -> None:
        for name, stored in names.items():
            if (frame := tables.get(stored)) is not None:
                kinds = {key: type(owner)} | frame.schema.to_python()
                columns = {c: SQL_TYPES.get(kind, "TEXT") for c, kind in kinds.items()}
                self._insert(name, columns, ((owner, *row) for row in frame.rows()))

    def add_scenarios(self, lines: Iterable[dict[str, Any]]) -> None:
        # Swept keys hold numbers, words or mappings, so these columns declare no type.
        names = sorted(_columns(rows := list(lines)), key=LAST_COLUMNS.__contains__)
        columns = dict.fromkeys(names, "") | {"scenario": "INTEGER PRIMARY KEY"}
        self._insert(
            "scenarios", columns, ([_cell(r.get(n)) for n in names] for r in rows)
        )

    def add_provenance(self, inputs: dict[str, str], code: str, looks: str) -> None:
        about = dict.fromkeys(["steptime_version", "code_digest", "figures"], "TEXT")
        self._insert("about", about, [[version("steptime"), code, looks]])
        self._insert(
            "versions",
            {"package": "TEXT", "version": "TEXT"},
            dependency_versions().items(),
        )
        self._insert("inputs", {"path": "TEXT", "digest": "TEXT"}, inputs.items())

    def _insert(
        self, table: str, columns: dict[str, str], rows: Iterable[Sequence[Any]]
    ) -> None:
        if table not in self._created:
            declared = (f"{quoted(name)} {kind}" for name, kind in columns.items())
            self._connection.execute(f"CREATE TABLE {table} ({', '.join(declared)})")
            self._created.add(table)
        names, marks = ", ".join(map(quoted, columns)), ", ".join("?" * len(columns))
        self._connection.executemany(
            f"INSERT INTO {table} ({names}) VALUES ({marks})", rows
        )


def write_summary(path: Path, lines: list[dict[str, Any]]) -> None:
    names = [name for name in _columns(lines) if name != "scenario"]
    rows = ([_cell(line.get(name)) for name in names] for line in lines)
    write_csv(path, [names, *rows])


def database_of(results: Path) -> Path:
    """The database that a user means by a folder or a file, once it is known to be one."""
    path = results / "results.sqlite" if results.is_dir() else results
    try:
        query(path, "SELECT * FROM about, scenarios LIMIT 1")
        (found,) = query(path, "PRAGMA user_version")[0].values()
    except sqlite3.Error as error:
        problem = f"is not steptime's results ({error})"
        raise InputError(
            f"{path}: {problem}; name a folder such as results/NAME"
        ) from None
    if found > FORMAT_VERSION:
        raise InputError(f"{path}: is of format {found}; use a newer steptime")
    return path


def query(path: Path, sql: str, *values: Any) -> list[dict[str, Any]]:
    with closing(
        sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)
    ) as database:
        database.row_factory = sqlite3.Row
        return [dict(row) for row in database.execute(sql, values)]


def _columns(rows: list[dict[str, Any]]) -> list[str]:
    return list({name: None for row in rows for name in row})


def _cell(value: Any) -> Any:
    return value if isinstance(value, int | float | None) else as_text(value)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
