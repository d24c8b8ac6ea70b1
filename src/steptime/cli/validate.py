"""`steptime validate`."""

import json
import pkgutil
from collections.abc import Callable
from typing import Any

import polars as pl

from steptime.cli.tables import print_table
from steptime.output import formats


def print_validation(subjects: list[str], as_json: bool) -> None:
    for subject in subjects:
        score = pkgutil.resolve_name(f"steptime.calibration.{subject}:score")
        for title, table in score().items():
            if as_json:
                for row in table.iter_rows(named=True):
                    print(json.dumps({"subject": subject, "table": title} | row))
                continue
            print(f"\n{subject}: {title}")
            columns = {
                name: (name.replace("_", " "), _format(name, dtype))
                for name, dtype in table.schema.items()
            }
            print_table(table.iter_rows(named=True), columns)


def _format(name: str, dtype: pl.DataType) -> Callable[[Any], str]:
    if name.startswith("spearman"):
        return "{:.2f}".format
    if dtype.is_float():
        return formats.percent
    return formats.count if dtype.is_integer() else str
