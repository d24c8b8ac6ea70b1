"""Tables for the terminal."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

Columns = Mapping[str, tuple[str, Callable[[Any], str]]]


def print_table(
    rows: Iterable[Mapping[str, Any]],
    columns: Columns,
) -> None:
    """Print the rows' values under the columns' titles, each in its column's format."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    for title, show in columns.values():
        table.add_column(title, justify="left" if show is str else "right")
    for row in rows:
        table.add_row(*(show(row.get(key)) for key, (_, show) in columns.items()))
    # A narrow terminal may wrap the lines, but must not cut digits off.
    Console(markup=False, emoji=False, highlight=False, width=1000).print(table)
