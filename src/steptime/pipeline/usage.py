"""Which of a store's entries each study uses, and removing the rest."""

import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from steptime.pipeline.records import StudyPlan, load, save
from steptime.pipeline.store import Store
from steptime.sources import digest

USERS = ".studies"
# A younger draft may be a running job's.
DRAFT_AGE_S = 3600


class User(NamedTuple):
    study: str  # relative to the store, so that the two can be moved together
    planned: dict[str, str]  # each key's stage
    further: dict[str, str]  # those that its outputs asked for
    earlier: list[str]  # those of its last outputs, until new ones have been made


class Share(NamedTuple):
    stage: str
    entries: int
    size_bytes: int
    unused_entries: int
    unused_bytes: int


def register(plan: StudyPlan, used: dict[str, str] | None = None) -> None:
    """Without the keys that its outputs `used`, the study has only been planned."""
    planned = {key: recipe.stage for key, recipe in plan.recipes.items()}
    further = {k: stage for k, stage in (used or {}).items() if k not in planned}
    earlier = []
    if used is None and (before := _user(plan)):
        earlier = before.earlier or [*before.planned, *before.further]
    study = os.path.relpath(plan.path, Path(plan.store).resolve())
    save(_user_path(plan), User(study, planned, further, earlier))


def is_whole(plan: StudyPlan, store: Store) -> bool:
    """Whether the store has the entries that only the study's outputs asked for."""
    user = _user(plan)
    return user is not None and all(
        store.has(s, key) for key, s in user.further.items()
    )


def survey(store: Store, clean: bool) -> list[Share]:
    """Each stage's share of the store, before any cleaning."""
    used: set[str] = set()
    for path in (store.root / USERS).glob("*.json"):
        if (store.root / (user := load(path, User)).study).exists():
            used |= {*user.planned, *user.further, *user.earlier}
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


def _user(plan: StudyPlan) -> User | None:
    return load(path, User) if (path := _user_path(plan)).is_file() else None


def _user_path(plan: StudyPlan) -> Path:
    here = os.path.relpath(Path.cwd(), Path(plan.store).resolve())
    return Path(plan.store, USERS, f"{digest(here, plan.name)}.json")
