"""Changing settings, as they are written, by dotted keys or by mappings."""

from typing import Any

from steptime.errors import InputError
from steptime.files.yaml import as_text

# Two of these mappings need not have the same keys, so merging them would mix them up.
REPLACED_WHOLE = ("model", "workload")
# These may be a preset's name, which a dotted key then changes.
PRESET_KEYS = ("model", "cluster", "gpu", "network", "stack")
# And these may be just their kind.
KIND_KEYS = ("fabric", "placement", "search")


def value_at(tree: Any, key: str) -> Any:
    for part in key.split("."):
        if isinstance(tree, list):
            tree = {str(at): each for at, each in enumerate(tree)}
        tree = tree.get(part) if isinstance(tree, dict) else None
    return tree


def with_values(study: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    """A copy of the study, with values at dotted keys."""
    # A section comes before its keys, which it would otherwise undo.
    for key, value in sorted(values.items(), key=lambda item: item[0].count(".")):
        study = _with_value(study, key.split("."), value, key)
    return study


def laid_over(tree: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return _with_value(tree, [], changes, "")


def _with_value(tree: Any, path: list[str], value: Any, key: str) -> Any:
    """A copy of `tree` with `value` at `path`. A mapping is merged into a mapping."""
    if not path:
        if not (isinstance(tree, dict) and isinstance(value, dict)):
            return value
        if _is_replacement(key.rpartition(".")[2], value):
            return value
        for part, inner in value.items():
            tree = _with_value(tree, [part], inner, f"{key}.{part}".lstrip("."))
        return tree
    part, *rest = path
    if isinstance(tree, list) and part.isdecimal() and int(part) <= len(tree):
        changed = _with_value([*tree, None][int(part)], rest, value, key)
        return [*tree[: int(part)], changed, *tree[int(part) + 1 :]]
    if not isinstance(tree, dict | None):
        raise InputError(f"{key}: {as_text(tree)} has no {part!r}; check the key")
    inner = (tree or {}).get(part)
    is_changed = rest or isinstance(value, dict)
    if is_changed and part in PRESET_KEYS and isinstance(inner, str):
        inner = {"preset": inner}
    if is_changed and part in KIND_KEYS and isinstance(inner, str):
        inner = {"kind": inner}
    return (tree or {}) | {part: _with_value(inner, rest, value, key)}


def _is_replacement(key: str, value: dict[str, Any]) -> bool:
    """What was said of one GPU is not true of another, but a cluster keeps its size."""
    return key in REPLACED_WHOLE or ("preset" in value and key != "cluster")


def short_names(keys: list[str]) -> list[str]:
    """Each key's last part, or the whole key where that would be ambiguous."""
    ends = [key.rpartition(".")[2] for key in keys]
    return [e if ends.count(e) == 1 else k for k, e in zip(keys, ends, strict=True)]
