"""Studies that extend another."""

from pathlib import Path
from typing import Any

from steptime.errors import InputError
from steptime.files.versions import watched
from steptime.files.yaml import read_yaml
from steptime.settings.dotted import value_at, with_values
from steptime.settings.paths import with_paths_under
from steptime.study.axes import read_axes, read_cases
from steptime.study.sweeps import GRID_KEYS


def extended(study: Any, folder: Path, chain: tuple[Path, ...] = ()) -> Any:
    """The study laid over the one that it `extends`. Its grid replaces that one's."""
    if not isinstance(study, dict) or study.get("extends") is None:
        return study
    named = Path(str(study["extends"])).expanduser()
    path = watched(folder / named)
    if path.resolve() in chain:
        raise InputError(f"extends: {path} leads back to itself; remove one extends")
    parent = read_yaml(path)
    if not isinstance(parent, dict):
        raise InputError(f"extends: {path} should be a study, with keys and values")
    parent = extended(parent, path.parent, (*chain, path.resolve()))
    if parent.get("cases") is not None and "cases" not in study:
        # A table's cells may hold paths too, so it is read while its folder is known.
        cases = read_cases(parent["cases"], path.parent)
        parent["cases"] = [{"name": name} | changes for name, changes in cases]
    result = with_paths_under(parent, named.parent)
    own = with_values({}, {str(key): value for key, value in study.items()})
    for keys, _ in [] if "sweep" in study else read_axes(result.get("sweep"), None):
        for key in filter(lambda key: value_at(own, key) is not None, keys):
            raise InputError(
                f"{key}: {path} sweeps it; give this study a sweep of its own"
            )
    for key, value in study.items():
        if key in GRID_KEYS:
            result[key] = value
        elif key != "extends":
            result = with_values(result, {str(key): value})
    return {key: value for key, value in result.items() if value is not None}
