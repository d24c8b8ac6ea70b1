"""The changes that a study wants tried on its best scenarios."""

from typing import Any

from steptime.settings.dotted import value_at, with_values

SPLIT = "parallel.layers_per_chunk"
RESPLITTING = ["parallel.pp", "parallel.vpp", "model.layers"]


def changed(given: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """New faults come on top of the old. An outdated split of the layers goes."""
    result = with_values(given, changes)
    if isinstance(faults := changes.get("faults"), list) and faults:
        result["faults"] = [*(given.get("faults") or []), *faults]

    def is_kept(key: str) -> bool:
        return value_at(result, key) == value_at(given, key)

    if value_at(given, SPLIT) and is_kept(SPLIT) and not all(map(is_kept, RESPLITTING)):
        return with_values(result, {SPLIT: None})
    return result
