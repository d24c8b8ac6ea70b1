"""Studies that extend another, and moving a study away from its folder."""

from pathlib import Path
from typing import Any

from steptime.errors import InputError
from steptime.files import parse_yaml, read_text
from steptime.inputs import watched
from steptime.study.axes import read_axes
from steptime.study.sweeps import (
    GRID_KEYS,
    PRESET_KEYS,
    value_at,
    with_value,
    with_values,
)

# Keys whose text is a path. That of a preset's key is one only if it names a file.
PATH_KEYS = {"simai", "simai_topology", "links", "table", "bus_bandwidth"}
PATH_KEYS |= {"chakra", "profile", "onnx", "cases", "plugin"}
FILE_SUFFIXES = (".yaml", ".yml", ".json", ".gz")


def extended(study: Any, folder: Path, chain: tuple[Path, ...] = ()) -> Any:
    """The study laid over the one that it `extends`. Its grid replaces that one's."""
    if not isinstance(study, dict) or study.get("extends") is None:
        return study
    path = watched(folder / Path(str(study["extends"])).expanduser())
    if path.resolve() in chain:
        raise InputError(f"extends: {path} leads back to itself; remove one extends")
    parent = parse_yaml(read_text(path), str(path))
    if not isinstance(parent, dict):
        raise InputError(f"extends: {path} should be a study, with keys and values")
    result = with_absolute_paths(
        extended(parent, path.parent, (*chain, path.resolve())), path.parent
    )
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
            result = with_value(result, str(key).split("."), value, str(key))
    return {key: value for key, value in result.items() if value is not None}


def with_absolute_paths(tree: Any, folder: Path, key: str = "") -> Any:
    if isinstance(tree, dict):
        return {
            name: with_absolute_paths(
                value,
                folder,
                "profile" if key == "measured" else str(name).rpartition(".")[2],
            )
            for name, value in tree.items()
        }
    if isinstance(tree, list):
        return [with_absolute_paths(each, folder, key) for each in tree]
    if isinstance(tree, str) and (
        key in PATH_KEYS
        or (key in (*PRESET_KEYS, "preset") and tree.lower().endswith(FILE_SUFFIXES))
    ):
        return str((folder / Path(tree).expanduser()).absolute())
    return tree
