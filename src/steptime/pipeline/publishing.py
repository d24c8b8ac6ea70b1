"""Putting finished outputs where users look for them.

Snakemake deletes a job's outputs before it runs. Jobs therefore write under results/.work,
and each file then takes the place of the last run's in one step.
"""

import shutil
from pathlib import Path

from steptime.files import replacing


def publish(made: Path, folder: Path) -> None:
    target = folder / made.name
    if made.is_file():
        with replacing(target) as draft:
            shutil.copyfile(made, draft)
        return
    target.mkdir(parents=True, exist_ok=True)
    names = {path.name for path in made.glob("[!.]*")}
    for name in names:
        publish(made / name, target)
    for stale in target.glob("[!.]*"):
        if stale.name not in names and stale.is_file():
            stale.unlink()
