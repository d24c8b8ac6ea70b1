"""Putting finished outputs where users look for them.

Snakemake deletes a job's outputs before it runs. Jobs therefore write under results/.work,
and each file then takes the place of the last run's in one step.
"""

import fcntl
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import TextIO

from steptime.files.plain import replacing
from steptime.pipeline.records import RESULTS, WORK, load, save

OUTPUTS = ["results.sqlite", "summary.csv", "report.html", "timelines", "figures"]


def claim(study: str) -> None:
    """Be the only run that writes the study's results, until this process ends."""
    file = _lock_file(WORK.absolute() / "studies" / f"{study}.lock")
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        print(
            f"waiting for another run to finish with {RESULTS / study}", file=sys.stderr
        )
        fcntl.lockf(file, fcntl.LOCK_EX)


@cache
def _lock_file(path: Path) -> TextIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path.open("w")


def publish(made: Path, study: str) -> None:
    """Of a folder's files, remove only those that an earlier run put there."""
    folder, sizes = RESULTS / study, {}
    for file in sorted(made.glob("[!.]*")) if made.is_dir() else [made]:
        name = str(file.relative_to(made.parent))
        with replacing(folder / name) as draft:
            sizes[name] = shutil.copyfile(file, draft).stat().st_size
    for stale in (_published(study, made.name) or {}).keys() - sizes.keys():
        (folder / stale).unlink(missing_ok=True)
    save(_record(study, made.name), sizes)


def is_published(study: str) -> bool:
    """Whether every file is there and no shorter. Users may add to them, as with views."""
    folder, records = RESULTS / study, [_published(study, name) for name in OUTPUTS]
    return None not in records and all(
        (folder / name).is_file() and (folder / name).stat().st_size >= size
        for sizes in records
        for name, size in (sizes or {}).items()
    )


def _record(study: str, output: str) -> Path:
    return WORK / "published" / study / f"{output}.json"


def _published(study: str, output: str) -> dict[str, int] | None:
    path = _record(study, output)
    return load(path, dict[str, int]) if path.is_file() else None
