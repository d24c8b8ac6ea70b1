"""Turning one study's `sweep` and `cases` into the settings of its scenarios."""

import itertools
import json
import math
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from steptime import limits
from steptime.errors import InputError

GRID_KEYS = ("sweep", "cases")
# Two of these mappings need not have the same keys, so merging them would mix them up.
REPLACED_WHOLE = ("model", "workload")
# These may be a preset's name, which a dotted key then changes.
PRESET_KEYS = ("model", "cluster", "gpu", "network", "stack")
# And these may be just their kind.
KIND_KEYS = ("fabric", "placement")


class Variant(NamedTuple):
    name: str
    varied: dict[str, Any]  # the dotted keys that the sweep or the case set
    settings: dict[str, Any]


def expand(
    name: str, study: dict[str, Any], folder: Path, overrides: dict[str, Any]
) -> list[Variant]:
    """Every case with every combination of the sweep, last key fastest."""
    base = {key: value for key, value in study.items() if key not in GRID_KEYS}
    sweep = _sweep(study.get("sweep"))
    sweep = {key: values for key, values in sweep.items() if key not in overrides}
    cases = _cases(study.get("cases"), sweep)
    count = len(cases) * math.prod(map(len, sweep.values()))
    limits.check_limit(count, limits.SCENARIOS, "scenarios", "split the study")

    labels = _labels(list(sweep))
    variants = []
    for (case, changes), values in itertools.product(
        cases, itertools.product(*sweep.values())
    ):
        varied = changes | dict(zip(sweep, values, strict=True))
        settings = with_values(with_values(base, varied), overrides)
        parts = [f"{k}={as_text(v)}" for k, v in zip(labels, values, strict=True)]
        title = " ".join([case, *parts] if case else parts) or name
        shown = {key: overrides.get(key, value) for key, value in varied.items()}
        variants.append(Variant(title, shown, settings))
    title, uses = Counter(variant.name for variant in variants).most_common(1)[0]
    if uses > 1:
        raise InputError(f"two scenarios are named {title!r}; remove or rename one")
    return variants


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def _sweep(given: Any) -> dict[str, list[Any]]:
    if not isinstance(given, dict | None):
        raise InputError("sweep: should map keys to lists, as in parallel.tp: [2, 4]")
    for key, values in (given or {}).items():
        if not isinstance(values, list) or not values:
            mend = "of a dotted key's values, as in parallel.tp: [2, 4]"
            raise InputError(f"sweep.{key}: should be a list {mend}")
    return {str(key): values for key, values in (given or {}).items()}


def _cases(given: Any, sweep: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    if given is None:
        return [("", {})]
    if not given or not isinstance(given, list):
        raise InputError("cases: should be a list, as in [{name: baseline}]")
    cases = []
    for index, case in enumerate(given):
        if not isinstance(case, dict) or case.get("name") in (None, ""):
            raise InputError(f"cases.{index}: needs a name, as in {{name: baseline}}")
        changes = {str(key): value for key, value in case.items() if key != "name"}
        if both := sorted(changes.keys() & sweep.keys()):
            raise InputError(f"cases.{index}: {both[0]} is swept too; remove one")
        cases.append((str(case["name"]), changes))
    return cases


def _labels(keys: list[str]) -> list[str]:
    """Each key's last part, or the whole key where that would be ambiguous."""
    ends = [key.rpartition(".")[2] for key in keys]
    return [e if ends.count(e) == 1 else k for k, e in zip(keys, ends, strict=True)]


def with_values(study: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """A copy of the study, with values at dotted keys."""
    for key, value in values.items():
        study = with_value(study, key.split("."), value, key)
    return study


def with_value(tree: Any, path: list[str], value: Any, key: str) -> Any:
    """A copy of `tree` with `value` at `path`. A mapping is merged into a mapping."""
    if not path:
        if not (isinstance(tree, dict) and isinstance(value, dict)):
            return value
        if key.rpartition(".")[2] in REPLACED_WHOLE:
            return value
        for part, inner in value.items():
            tree = with_value(tree, [part], inner, f"{key}.{part}")
        return tree
    part, *rest = path
    if isinstance(tree, list) and part.isdecimal() and int(part) < len(tree):
        changed = with_value(tree[int(part)], rest, value, key)
        return [*tree[: int(part)], changed, *tree[int(part) + 1 :]]
    if not isinstance(tree, dict | None):
        raise InputError(f"{key}: {as_text(tree)} has no {part!r}; check the key")
    inner = (tree or {}).get(part)
    if rest and part in PRESET_KEYS and isinstance(inner, str):
        inner = {"preset": inner}
    if rest and part in KIND_KEYS and isinstance(inner, str):
        inner = {"kind": inner}
    return (tree or {}) | {part: with_value(inner, rest, value, key)}
