"""Which scenario each one is compared with."""

from typing import Any

from steptime.errors import InputError, listed, suggest
from steptime.files.yaml import as_text
from steptime.settings.dotted import short_names

DEFAULT_CASE = "baseline"
Point = dict[str, Any]  # the `name` of a scenario's case, and its swept keys


def baselines_of(
    points: dict[str, Point], given: str | Point | None, overridden: set[str]
) -> dict[str, str]:
    """By name. Each scenario's has the given values, and is otherwise its twin."""
    cases = list(dict.fromkeys(point["name"] for point in points.values()))
    if given is None:
        usual = [name for name in cases if name.casefold() == DEFAULT_CASE]
        given = usual[0] if usual and len(cases) > 1 else {}
    if isinstance(given, str) and given in points:
        return dict.fromkeys(points, given)
    given = {"name": given} if isinstance(given, str) else given
    # A key that `--set` has fixed no longer varies.
    given = {key: value for key, value in given.items() if key not in overridden}
    if not given:
        return {}
    names, found = {_text(point): name for name, point in points.items()}, {}
    try:
        wanted = _swept_values(points, given)
        renamed = _twin_cases(cases, str(given["name"])) if "name" in given else {}
    except InputError as error:
        raise InputError(f"report.baseline: {error}") from None
    for name, point in points.items():
        case = renamed.get(point["name"], point["name"])
        if twin := names.get(_text(point | wanted | {"name": case})):
            found[name] = twin
    if not found:
        raise InputError(
            "report.baseline: no scenario has all these values; change one"
        )
    return found


def _swept_values(points: dict[str, Point], given: Point) -> Point:
    """By their whole keys. They may be given short, as scenarios' names have them."""
    swept = [key for key in next(iter(points.values()), {}) if key != "name"]
    whole = dict(zip([*swept, *short_names(swept)], swept * 2, strict=True))
    wanted = {}
    for key, value in given.items():
        if key == "name":
            continue
        if key not in whole:
            choices = " or ".join([*swept, "a case's name"])
            raise InputError(f"{key} is not swept; give {choices}")
        known = list({as_text(point[whole[key]]): None for point in points.values()})
        if as_text(value) not in known:
            raise InputError(f"{key} is never {value!r}; choose from {listed(known)}")
        wanted[whole[key]] = value
    return wanted


def _twin_cases(cases: list[str], wanted: str) -> dict[str, str]:
    """Crossed cases have a word from each list, and a twin differs only in that word."""
    if wanted in cases:
        return dict.fromkeys(cases, wanted)
    words = [case.split() for case in cases]
    places = {each.index(wanted) for each in words if wanted in each}
    if len(places) != 1 or len(set(map(len, words))) > 1:
        hint = suggest(wanted, cases[:200]) if any(cases) else "give one's whole name"
        raise InputError(f"no case or scenario is named {wanted!r}; {hint}")
    (at,) = places
    return {
        case: " ".join([*each[:at], wanted, *each[at + 1 :]])
        for case, each in zip(cases, words, strict=True)
    }


def _text(point: Point) -> tuple[str, ...]:
    return tuple(map(as_text, point.values()))
