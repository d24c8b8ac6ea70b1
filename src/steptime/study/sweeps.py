"""Turning one study's `sweep` and `cases` into the settings of its scenarios."""

import itertools
import math
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from steptime import limits
from steptime.errors import InputError
from steptime.files.yaml import as_text
from steptime.settings.dotted import short_names, value_at, with_values
from steptime.study.axes import Axis, read_axes, read_cases, read_exclusions
from steptime.study.baselines import Point

GRID_KEYS = ("sweep", "cases", "exclude", "seeds")


class Variant(NamedTuple):
    name: str
    varied: dict[str, Any]  # the dotted keys that the sweep or the case set
    settings: dict[str, Any]
    point: Point  # where it lies in the grid


def expand(
    name: str, study: dict[str, Any], folder: Path, overrides: dict[str, Any]
) -> list[Variant]:
    """Every case with every combination of the sweep, last key fastest."""
    study = study | {key: overrides[key] for key in GRID_KEYS if key in overrides}
    base, overrides = (
        {key: value for key, value in each.items() if key not in GRID_KEYS}
        for each in (study, overrides)
    )
    axes = read_axes(study.get("sweep"), study.get("seeds"))
    cases = read_cases(study.get("cases"), folder)
    swept = [key for keys, _ in axes for key in keys]
    for name_of_case, changes in cases:
        for key in changes.keys() & set(swept) - overrides.keys():
            raise InputError(
                f"cases: {name_of_case!r} sets {key}, which is swept; remove one"
            )
    known = {*swept, *(key for _, changes in cases for key in changes)}
    rules, used = read_exclusions(study.get("exclude"), known), set()
    clashing = [k for k in known if any(k.startswith(f"{each}.") for each in overrides)]
    is_whole = not overrides.keys() & known
    axes = [_without(axis, overrides) for axis in axes]
    count = len(cases) * math.prod(len(rows) for _, rows in axes)
    limits.check_limit(count, limits.SCENARIOS, "scenarios", "split the study")

    swept = [key for keys, _ in axes for key in keys]
    labels, variants = short_names(swept), []
    for (case, changes), *rows in itertools.product(cases, *(rows for _, rows in axes)):
        values = list(itertools.chain(*rows))
        varied = changes | dict(zip(swept, values, strict=True))
        facts = varied | overrides | {"name": case}
        matched = {
            at
            for at, rule in enumerate(rules)
            if all(facts.get(k) in rule[k] for k in rule)
        }
        used |= matched
        if not matched:
            parts = [f"{k}={as_text(v)}" for k, v in zip(labels, values, strict=True)]
            title = " ".join([case, *parts] if case else parts) or name
            settings = with_values(with_values(base, varied), overrides)
            for key in clashing:
                if key in varied and value_at(settings, key) != facts[key]:
                    raise InputError(
                        f"{key}: is varied, but --set undoes it; set it by its own name"
                    )
            point = {"name": case} | {key: varied[key] for key in swept}
            varied = {key: facts[key] for key in varied}
            variants.append(Variant(title, varied, settings, point))
    for at in set(range(len(rules))) - used if is_whole else ():
        raise InputError(
            f"exclude.{at}: matches no scenario; write values as the sweep does"
        )
    if not variants:
        raise InputError("exclude: leaves no scenario; remove a rule")
    title, uses = Counter(variant.name for variant in variants).most_common(1)[0]
    if uses > 1:
        raise InputError(f"two scenarios are named {title!r}; remove or rename one")
    return variants


def _without(axis: Axis, overrides: dict[str, Any]) -> Axis:
    """An overridden key no longer varies, and rows that differed only in it are one."""
    keys, rows = axis
    kept = [at for at, key in enumerate(keys) if key not in overrides]
    if len(kept) == len(keys):
        return axis
    shorter = ([row[at] for at in kept] for row in rows)
    return [keys[at] for at in kept], list(
        {as_text(row): row for row in shorter}.values()
    )
