"""`steptime store`."""

import json
from pathlib import Path

from steptime.cli.tables import Columns, print_table
from steptime.errors import InputError
from steptime.output import formats
from steptime.pipeline.store import Store
from steptime.pipeline.usage import USERS, Share, survey

COLUMNS: Columns = {
    "stage": ("stage", str),
    "entries": ("entries", formats.count),
    "size_bytes": ("size", formats.size),
    "unused_entries": ("unused", formats.count),
    "unused_bytes": ("their size", formats.size),
}


def describe_store(root: Path, clean: bool, as_json: bool) -> None:
    # Cleaning removes folders, so it must be sure of what they are.
    if not (root / USERS).is_dir():
        raise InputError(f"{root}: is not a store; name one, such as results/store")
    shares = survey(Store(root), clean)
    sums = (sum(getattr(share, name) for share in shares) for name in Share._fields[1:])
    rows = [share._asdict() for share in [*shares, Share._make(["all", *sums])]]
    if as_json:
        print(*map(json.dumps, rows), sep="\n")
        return
    print_table(rows, COLUMNS)
    if rows[-1]["unused_entries"]:
        print("The unused are removed." if clean else "--clean removes the unused.")
