"""`steptime compare`."""

import json
from pathlib import Path

from steptime.cli.tables import Columns, print_table
from steptime.errors import InputError
from steptime.output import formats
from steptime.output.comparison import causes, differences
from steptime.output.database import database_of
from steptime.output.frames import read_frames

MOST_SHOWN = 20


def compare_results(one: Path, other: Path, tolerance: float, as_json: bool) -> bool:
    """Whether they agree."""
    if not 0 <= tolerance < 1:
        raise InputError(f"--tolerance {tolerance}: give a share below 1, as in 0.01")
    first, second = (read_frames(database_of(each)) for each in (one, other))
    found = [each._asdict() for each in differences(first, second, tolerance)]
    others = [each._asdict() for each in causes(first, second)]
    if as_json:
        for at, row in enumerate(found + others):
            print(json.dumps(row | {"is_result": at < len(found)}))
        return not found
    columns: Columns = {
        "what": ("differs", str),
        "where": ("in", str),
        "one": (str(one), _text),
        "other": (str(other), _text),
    }
    if found or others:
        print_table(found[:MOST_SHOWN] + others, columns)
    if more := found[MOST_SHOWN:]:
        print(f"{len(more):,} more results differ, which --json lists.")
    count = len(first["scenarios"])
    agreement = f"All {count:,} scenarios agree, within a share of {tolerance:g}."
    print("The results differ." if found else agreement)
    return not found


def _text(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else formats.text(value)[:60]
