"""Reading a study file into validated scenarios."""

from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from pydantic import ValidationError

from steptime.errors import InputError, suggest
from steptime.files.plain import stem_of
from steptime.files.versions import watched
from steptime.files.yaml import parse_yaml, read_yaml
from steptime.settings.base import Settings, explain
from steptime.settings.dotted import with_values
from steptime.study.axes import named_cases
from steptime.study.baselines import Point, baselines_of
from steptime.study.extending import extended
from steptime.study.reporting import MeasuredRun, Reporting
from steptime.study.scenario import Scenario
from steptime.study.searching import PlanSearch, is_plan_search
from steptime.study.sweeps import GRID_KEYS, expand
from steptime.study.what_ifs import changed

Section = TypeVar("Section", bound=Settings)
BESIDE_SCENARIOS = ("measured", "report")
STUDY_KEYS = [*Scenario.model_fields, *GRID_KEYS, *BESIDE_SCENARIOS, "extends"]


class NamedScenario(NamedTuple):
    name: str
    varied: dict[str, Any]
    scenario: Scenario
    given: dict[str, Any]
    folder: Path
    point: Point
    search: PlanSearch | None = None


class Study(NamedTuple):
    scenarios: list[NamedScenario]
    measured: dict[str, MeasuredRun]
    report: Reporting
    baselines: dict[str, str]  # by name, as is the next
    what_ifs: dict[str, dict[str, Any]]


def read_study(path: Path, overrides: dict[str, Any]) -> Study:
    """One that has something to simulate."""
    if not (study := read_whole_study(path, overrides)).scenarios:
        raise InputError(f"{path}: has only measured runs; use `steptime run` on it")
    return study


def read_whole_study(path: Path, overrides: dict[str, Any]) -> Study:
    study = read_yaml(watched(path))
    try:
        return whole_study(stem_of(path), study, path.parent, overrides)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def whole_study(
    name: str, study: Any, folder: Path, overrides: dict[str, Any]
) -> Study:
    study = _checked(study, folder)
    own = {k: v for k, v in overrides.items() if k.split(".")[0] in BESIDE_SCENARIOS}
    study = with_values(study, own)
    runs = study.get("measured") or {}
    if not isinstance(runs, dict):
        raise InputError("measured: should map names to folders, as in {run42: traces}")
    scenarios = []
    if not runs or study.keys() - BESIDE_SCENARIOS:
        rest = {key: overrides[key] for key in overrides if key not in own}
        scenarios = expand_study(name, study, folder, rest)
    measured = {
        str(title): validated(
            MeasuredRun, {"profile": path}, folder, f"measured.{title}: "
        )
        for title, path in runs.items()
    }
    report = validated(Reporting, study.get("report") or {}, folder, "report: ")
    names = [each.name for each in scenarios]
    for title in measured.keys() & set(names):
        raise InputError(f"measured: a scenario is named {title!r} too; rename one")
    for title in set(report.detail) - {*names, *measured}:
        hint = suggest(title, names[:200])
        raise InputError(f"report.detail: no scenario is named {title!r}; {hint}")
    points = {each.name: each.point for each in scenarios}
    baselines = baselines_of(points, report.baseline, set(overrides))
    return Study(scenarios, measured, report, baselines, _what_ifs(report, scenarios))


def _what_ifs(
    report: Reporting, scenarios: list[NamedScenario]
) -> dict[str, dict[str, Any]]:
    """Which scenario is best is not yet known, so they are checked on the first."""
    if isinstance(report.what_if, bool):
        return {}
    if not scenarios:
        raise InputError("report.what_if: a measured run cannot be changed; remove it")
    cases = named_cases(report.what_if, "report.what_if")
    if len(dict(cases)) < len(cases):
        raise InputError("report.what_if: two have the same name; rename one")
    first = scenarios[0]
    given = first.given | ({"search": None} if first.search else {})
    for name, changes in cases:
        try:
            if not changes:
                raise InputError("changes nothing; add a key, as in parallel.tp: 4")
            if first.search and any(key.startswith("search") for key in changes):
                raise InputError(
                    "is tried on the winner, so it cannot search; use cases"
                )
            validated(Scenario, changed(given, changes), first.folder)
        except InputError as error:
            raise InputError(f"report.what_if: {name!r}: {error}") from None
    return dict(cases)


def expand_study(
    name: str, study: Any, folder: Path, overrides: dict[str, Any]
) -> list[NamedScenario]:
    """Validate the scenarios of a study's mapping, whose paths are relative to `folder`."""
    study = _checked(study, folder)
    grid = {key: value for key, value in study.items() if key not in BESIDE_SCENARIOS}
    scenarios = []
    for title, varied, given, point in expand(name, grid, folder, overrides):
        try:
            scenario, search = _scenario(given, folder)
        except InputError as error:
            where = f" (in scenario {title!r})" if varied else ""
            raise InputError(f"{error}{where}") from None
        scenarios.append(
            NamedScenario(title, varied, scenario, given, folder, point, search)
        )
    return scenarios


def _scenario(
    given: dict[str, Any], folder: Path
) -> tuple[Scenario, PlanSearch | None]:
    if not is_plan_search(given.get("search")):
        return validated(Scenario, given, folder), None
    scenario = validated(Scenario, given | {"search": None}, folder)
    search = validated(PlanSearch, given["search"], folder, "search: ")
    try:
        search.check(scenario)
    except ValueError as error:
        raise InputError(f"search: {error}") from None
    return scenario, search


def validated(
    kind: type[Section], given: Any, folder: Path, place: str = ""
) -> Section:
    try:
        return kind.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        raise InputError(place + explain(error)) from None


def _checked(study: Any, folder: Path) -> dict[str, Any]:
    study = extended(study, folder)
    if not isinstance(study, dict):
        raise InputError(
            "should be a mapping, with a cluster and a model or a workload"
        )
    for key in study:
        if key not in STUDY_KEYS:
            raise InputError(f"unknown key {key!r}; {suggest(str(key), STUDY_KEYS)}")
    return study


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    """The keys and values of `key=value` texts."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise InputError(
                f"--set {assignment}: write key=value, as in parallel.tp=4"
            )
        overrides[key.strip()] = parse_yaml(value, f"--set {key}")
    return overrides
