"""The workflow's config, and the plans of the studies that it names."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from steptime.errors import InputError, suggest
from steptime.files.plain import stem_of
from steptime.files.versions import content_digest
from steptime.pipeline import usage
from steptime.pipeline.records import RESULTS, WORK, StudyPlan, load, save
from steptime.sources import digest, package_digest

CONFIG_KEYS = ["studies", "set", "shards", "store"]
STORE = RESULTS / "store"


class Configuration(NamedTuple):
    studies: list[Path]
    assignments: list[str]
    shards: int | None = None  # for each stage, at most
    store: Path = STORE


def read_config(config: Mapping[str, Any], folder: Path) -> Configuration:
    for key in config.keys() - CONFIG_KEYS:
        raise InputError(f"config: unknown key {key!r}; {suggest(key, CONFIG_KEYS)}")
    shards = str(config.get("shards") or "auto")
    if shards != "auto" and not (shards.isdecimal() and int(shards)):
        raise InputError("config: shards should be auto, or a whole number from 1")
    studies = [folder / path for path in _listed(config.get("studies"))]
    _check_names(studies)
    return Configuration(
        studies=studies,
        assignments=_listed(config.get("set")),
        shards=None if shards == "auto" else int(shards),
        store=Path(config.get("store") or STORE).expanduser(),
    )


def _check_names(studies: list[Path]) -> None:
    if not studies:
        raise InputError("config: studies names no file; list at least one")
    names = list(map(stem_of, studies))
    for path, name in zip(studies, names, strict=True):
        check_name(path, name)
        if names.count(name) > 1:
            problem = f"another study also writes {RESULTS / name}"
            raise InputError(f"{path}: {problem}; rename one")


def check_name(path: Path, name: str) -> None:
    if name in ("", STORE.name) or name.startswith(".") or set(name) & set("{}/"):
        raise InputError(f"{path}: results cannot be kept under this name; rename it")


def plan_path(name: str) -> Path:
    return WORK / "studies" / f"{name}.json"


def current_plan(path: Path, config: Configuration) -> StudyPlan:
    """Planning a large grid is slow, so a plan lasts while what it read is the same."""
    asked = digest(str(path.absolute()), str(config.store), *config.assignments)
    try:
        plan = load(plan_path(stem_of(path)), StudyPlan)
        if (plan.asked, plan.code) == (asked, package_digest()) and all(
            content_digest(Path(each)) == known for each, known in plan.inputs.items()
        ):
            return plan
        if plan.path != str(path.absolute()) and Path(plan.path).exists():
            print(
                f"{RESULTS / plan.name} was {plan.path}'s, and is replaced",
                file=sys.stderr,
            )
    except (OSError, ValueError):
        pass
    from steptime.pipeline.study_plans import plan_file

    plan = plan_file(path, config.assignments, config.store)
    plan.asked = asked
    save(plan_path(plan.name), plan)
    usage.register(plan)
    return plan


def _listed(value: Any) -> list[str]:
    return [
        str(item) for item in (value if isinstance(value, list) else [value]) if item
    ]
