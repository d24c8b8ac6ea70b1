"""Which scenario each one is compared with."""

from typing import Any

from steptime.errors import InputError, listed, suggest
from steptime.files.yaml import as_text

DEFAULT_CASE = "baseline"
Point = dict[str, Any]  # the `name` of a scenario's case, and its swept keys


def baselines_of(
    points: dict[str, Point], given: str | Point | None, overridden: set[str]
) -> dict[str, str]:
    """By name. Each scenario's has the given values, and is otherwise its twin."""
    cases = dict.fromkeys(point["name"] for point in points.values())
    if given is None:
        usual = [name for name in cases if name.casefold() == DEFAULT_CASE]
        given = usual[0] if usual and len(cases) > 1 else {}
    if isinstance(given, str):
        if given in points:
            return dict.fromkeys(points, given)
        if given not in cases:
            hint = suggest(given, [*filter(None, cases), *points][:200])
            problem = f"no case or scenario is named {given!r}"
            raise InputError(f"report.baseline: {problem}; {hint}")
        given = {"name": given}
    # A key that `--set` has fixed no longer varies.
    wanted = {key: value for key, value in given.items() if key not in overridden}
    for key, value in wanted.items():
        if not any(key in point for point in points.values()):
            raise InputError(f"report.baseline: {key} is not swept; name a swept key")
        known = list({as_text(point[key]): None for point in points.values()})
        if as_text(value) not in known:
            mend = f"choose from {listed(known)}"
            raise InputError(f"report.baseline: {key} is never {value!r}; {mend}")
    names = {_text(point): name for name, point in points.items()}
    twins = {name: _text(point | wanted) for name, point in points.items() if wanted}
    found = {name: names[twin] for name, twin in twins.items() if twin in names}
    if wanted and not found:
        raise InputError(
            "report.baseline: no scenario has all these values; change one"
        )
    return found


def _text(point: Point) -> tuple[str, ...]:
    return tuple(map(as_text, point.values()))
