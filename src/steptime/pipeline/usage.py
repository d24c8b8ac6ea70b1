"""Which of a store's entries each study uses, and removing the rest."""

import shutil
import time
from pathlib import Path
from typing import NamedTuple

from steptime.pipeline.records import RESULTS, StudyPlan, load, save
from steptime.pipeline.store import Store
from steptime.sources import digest

USERS = ".studies"
PUBLISHED = ["results.sqlite", "summary.csv", "report.html", "timelines", "figures"]
# A younger draft may be a running job's.
DRAFT_AGE_S = 3600


class User(NamedTuple):
    study: str
    planned: dict[str, str]  # each key's stage
    further: dict[str, str]  # those that its outputs asked for


class Share(NamedTuple):
    stage: str
    entries: int
    size_bytes: int
    unused_entries: int
    unused_bytes: int


def register(plan: StudyPlan, used: dict[str, str]) -> None:
    planned = {key: recipe.stage for key, recipe in plan.recipes.items()}
    further = {k: stage for k, stage in used.items() if k not in planned}
    save(_user_path(plan), User(plan.path, planned, further))


def is_whole(plan: StudyPlan, store: Store) -> bool:
    """Whether the study's outputs are there, and the entries that only they asked for."""
    try:
        further = load(_user_path(plan), User).further
    except (OSError, ValueError):
        return False
    return all(store.has(stage, key) for key, stage in further.items()) and all(
        (RESULTS / plan.name / name).exists() for name in PUBLISHED
    )


def survey(store: Store, clean: bool) -> list[Share]:
    """Each stage's share of the store, before any cleaning."""
    used: set[str] = set()
    for path in (store.root / USERS).glob("*.json"):
        if Path((user := load(path, User)).study).exists():
            used |= user.planned.keys() | user.further.keys()
        elif clean:
            path.unlink()
    shares: dict[str, Share] = {}
    for folder in sorted(store.entries()):
        is_draft = folder.name.startswith(".")
        if is_draft and time.time() - folder.stat().st_mtime < DRAFT_AGE_S:
            continue
        size_bytes = sum(path.stat().st_size for path in folder.rglob("*"))
        stage, is_unused = folder.parent.name, folder.name not in used
        _, *before = shares.get(stage, (stage, 0, 0, 0, 0))
        added = 1, size_bytes, is_unused, size_bytes * is_unused
        shares[stage] = Share(stage, *map(sum, zip(before, added, strict=True)))
        if clean and is_unused:
            shutil.rmtree(folder)
    return list(shares.values())


def _user_path(plan: StudyPlan) -> Path:
    return Path(plan.store, USERS, f"{digest(str(Path.cwd()), plan.name)}.json")
