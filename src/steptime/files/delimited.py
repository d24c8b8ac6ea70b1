"""Tables of text, as spreadsheets save and open them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from steptime.errors import InputError, suggest
from steptime.files.plain import read_text

TITLE_LINES = 50
# An empty row, or the rule or the fence of a table that was pasted from Markdown.
RULE = re.compile(r"[\s`:-]*")
Cells = list[tuple[str, str]]  # each after its column's name


def read_rows(
    path: Path, required: list[str], optional: list[str] | None
) -> list[tuple[int, dict[str, str]]]:
    """The line number and the filled cells of each row below a table's header.

    With no list of `optional` columns, any are allowed.
    """
    header_line, header, rows = read_cells(path, required)
    for name in filter(None, header):
        place = f"{path}: line {header_line}"
        if optional is not None and name not in required + optional:
            hint = suggest(name, required + optional)
            raise InputError(f"{place}: unknown column {name!r}; {hint}")
        if header.count(name) > 1:
            raise InputError(f"{place}: two columns are named {name}; remove one")
    table = []
    for line, cells in rows:
        row = {name: cell for name, cell in cells if cell}
        if "" in row:
            mend = "remove it, or give its column a name"
            raise InputError(f"{path}: line {line}: {row['']!r} has no column; {mend}")
        if empty := [name for name in required if name not in row]:
            raise InputError(f"{path}: line {line}: {empty[0]} is empty; fill it in")
        table.append((line, row))
    return table


def read_cells(
    path: Path, required: list[str]
) -> tuple[int, list[str], list[tuple[int, Cells]]]:
    """The header's line and its names, and the line and the cells of each filled row."""
    lines = read_text(path).splitlines(keepends=True)
    try:
        header_line, delimiter, header = next(_find_headers(lines, required))
        reader = csv.reader(lines[header_line:], delimiter=delimiter)
        rows = [
            (
                header_line + reader.line_num,
                list(
                    itertools.zip_longest(header, map(str.strip, cells), fillvalue="")
                ),
            )
            for cells in reader
            if not RULE.fullmatch("".join(cells))
        ]
    except StopIteration:
        mend = f"start the table with the line `{','.join(required)}`"
        raise InputError(f"{path}: has no header; {mend}") from None
    except csv.Error as error:
        raise InputError(f"{path}: not a table ({error}); mend it") from None
    if not rows:
        raise InputError(f"{path}: has no rows below its header; add some")
    return header_line, header, rows


def _find_headers(
    lines: list[str], required: list[str]
) -> Iterator[tuple[int, str, list[str]]]:
    """The number, delimiter and lower-case cells of each line that could be a header."""
    for number, line in enumerate(lines[:TITLE_LINES], start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            names = [cell.strip().casefold() for cell in cells]
            if set(required) <= set(names):
                yield number, delimiter, names


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(map(inert, row) for row in rows)


def inert(value: Any) -> Any:
    """Keep a spreadsheet from running text as a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(
        ("=", "+", "-", "@")
    )
    return "'" + value if is_formula else value
