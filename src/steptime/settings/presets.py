"""Settings that may be given by a name or a file."""

from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ValidationInfo, model_validator
from ruamel.yaml import YAML

from steptime.errors import suggest
from steptime.files.versions import cached_reader
from steptime.files.yaml import is_yaml, read_yaml
from steptime.locations import PRESETS
from steptime.settings.base import Settings, plain_word
from steptime.settings.dotted import laid_over
from steptime.settings.paths import locate_file, with_paths_under

_read_yaml = cached_reader(read_yaml)


class Preset(Settings):
    """Settings given in full, or by a preset's name or file, or as one with changes."""

    preset_file: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, given: Any, info: ValidationInfo) -> Any:
        return cls._with_preset(given, info)

    @classmethod
    def _with_preset(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str):
            given = {"preset": given}
        if not isinstance(given, dict):
            return given
        changes = {key: value for key, value in given.items() if value is not None}
        if "preset" not in changes:
            return cls.completed(changes)
        name = str(changes.pop("preset"))
        presets = cls.presets()
        if known := find_preset(name, presets):
            return cls.completed(laid_over(known, changes))
        if presets and not cls.is_file_name(name):
            raise ValueError(f"no preset is named {name!r}; {suggest(name, presets)}")
        values = cls.read_file(locate_file(Path(name), info))
        if cls.is_file_name(str(values.get("preset"))):
            raise ValueError(f"{name} names another file; copy that one's keys into it")
        return cls._with_preset(laid_over(cls.beneath(values, changes), changes), info)

    @classmethod
    def presets(cls) -> dict[str, dict[str, Any]]:
        return load_presets(cls.preset_file) if cls.preset_file else {}

    @classmethod
    def is_file_name(cls, name: str) -> bool:
        return is_yaml(Path(name))

    @classmethod
    def read_file(cls, path: Path) -> dict[str, Any]:
        values = _read_yaml(path)
        if not isinstance(values, dict):
            raise ValueError(f"{path} should be a mapping of keys to values")
        return with_paths_under(values, path.parent)

    @classmethod
    def beneath(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """Those of a file's values that the changes leave a use for."""
        return values

    @classmethod
    def completed(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The values, with any defaults that depend on them."""
        return values


def find_preset(name: str, presets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The preset's values, however its name is spelt, or none."""
    for known, values in presets.items():
        if plain_word(known) == plain_word(name):
            return {key: value for key, value in values.items() if key != "source"}
    return {}


@cache
def load_presets(file: str) -> dict[str, dict[str, Any]]:
    return YAML(typ="safe").load(PRESETS / file)
