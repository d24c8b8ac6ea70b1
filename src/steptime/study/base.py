"""What all groups of settings share: strictness, presets, and input files."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Union, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from ruamel.yaml import YAML

from steptime.errors import suggest
from steptime.files import chakra_files, parse_yaml, profile_files, read_text
from steptime.inputs import content_digest, file_version, watched
from steptime.locations import PRESETS


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        checked, fields = {}, _choices_by_field(cls)
        for key, value in given.items():
            if key not in fields:
                hint = suggest(str(key), cls.model_fields)
                raise ValueError(f"unknown key {key!r}; {hint}")
            if value is not None:  # An empty value asks for the default.
                choices = fields[key]
                checked[key] = _as_choice(key, value, choices) if choices else value
        return checked

    def refuse_keys(self, keys: Iterable[str], reason: str, section: str = "") -> None:
        """Refuse any of these keys that the user gave, since it would do nothing."""
        if given := sorted(self.model_fields_set.intersection(keys)):
            raise ValueError(f"{section}{given[0]} has no effect {reason}; remove it")


@cache
def _choices_by_field(kind: type[Settings]) -> dict[str, tuple[Any, ...]]:
    return {
        name: _choices(field.annotation) for name, field in kind.model_fields.items()
    }


def _choices(annotation: Any) -> tuple[Any, ...]:
    """The words that a field allows, if it allows nothing else."""
    kinds = get_args(annotation) if get_origin(annotation) is Union else [annotation]
    literals = [kind for kind in kinds if kind is not type(None)]
    if any(get_origin(kind) is not Literal for kind in literals):
        return ()
    return tuple(choice for kind in literals for choice in get_args(kind))


def _as_choice(key: str, value: Any, choices: tuple[Any, ...]) -> Any:
    """The allowed word that `value` is, whatever its case and its dashes."""
    for choice in choices:
        if _plain(choice) == _plain(value):
            return choice
    hint = suggest(str(value), map(str, choices))
    raise ValueError(f"{key} cannot be {value!r}; {hint}")


def _plain(word: Any) -> str:
    return str(word).casefold().replace(" ", "").replace("-", "").replace("_", "")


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
            return cls.completed(merged(known, changes))
        if presets and not cls.is_file_name(name):
            raise ValueError(f"no preset is named {name!r}; {suggest(name, presets)}")
        values = cls.read_file(_locate(Path(name), info))
        if cls.is_file_name(str(values.get("preset"))):
            raise ValueError(f"{name} names another file; copy that one's keys into it")
        return cls._with_preset(merged(cls.beneath(values, changes), changes), info)

    @classmethod
    def presets(cls) -> dict[str, dict[str, Any]]:
        return load_presets(cls.preset_file) if cls.preset_file else {}

    @classmethod
    def is_file_name(cls, name: str) -> bool:
        return Path(name).suffix.lower() in (".yaml", ".yml")

    @classmethod
    def read_file(cls, path: Path) -> dict[str, Any]:
        values = _read_yaml(file_version(path))
        if not isinstance(values, dict):
            raise ValueError(f"{path} should be a mapping of keys to values")
        return values

    @classmethod
    def beneath(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """Those of a file's values that the changes leave a use for."""
        return values

    @classmethod
    def completed(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The values, with any defaults that depend on them."""
        return values


def merged(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    result = dict(values)
    for key, change in changes.items():
        old = result.get(key)
        if isinstance(change, dict) and "preset" not in change and old:
            change = merged(old if isinstance(old, dict) else {"preset": old}, change)
        result[key] = change
    return result


def find_preset(name: str, presets: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The preset's values, however its name is spelt, or none."""
    for known, values in presets.items():
        if _plain(known) == _plain(name):
            return {key: value for key, value in values.items() if key != "source"}
    return {}


@cache
def load_presets(file: str) -> dict[str, dict[str, Any]]:
    return YAML(typ="safe").load(PRESETS / file)


@cache
def _read_yaml(version: tuple[Path, int, int]) -> Any:
    return parse_yaml(read_text(version[0]), str(version[0]))


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path())
    return watched(folder / path.expanduser()).resolve()


def _locate(path: Path, info: ValidationInfo) -> Path:
    located = _beside_study(path, info)
    if not located.is_file():
        raise ValueError(f"{located} is not a file; give a path relative to the study")
    return located


def _path_or_content(path: Path, info: SerializationInfo) -> str:
    return content_digest(path) if info.context == "content" else str(path)


def _file_set(
    files_of: Callable[[Path], list[Path]], absence: str
) -> tuple[AfterValidator, PlainSerializer]:
    """For a path that stands for several files, whose names matter too."""

    def locate(path: Path, info: ValidationInfo) -> Path:
        located = _beside_study(path, info)
        if not any(map(Path.is_file, files_of(located))):
            mend = "give a path relative to the study"
            raise ValueError(f"{absence.format(located)}; {mend}")
        return located

    return AfterValidator(locate), PlainSerializer(_path_or_content)


_PROFILES = _file_set(profile_files, "{} is not a profile, nor a folder with any")
_CHAKRA = _file_set(
    lambda prefix: [file for _, file in chakra_files(prefix)],
    "no file is named like {}.0.et",
)


def _refuse_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number, not true or false")
    return value


InputFile = Annotated[Path, AfterValidator(_locate), PlainSerializer(_path_or_content)]
ProfileFolder = Annotated[Path, *_PROFILES]
ChakraPrefix = Annotated[Path, *_CHAKRA]
Index = Annotated[int, Field(ge=0, lt=2**31), BeforeValidator(_refuse_boolean)]
Count = Annotated[int, Field(gt=0, lt=2**31), BeforeValidator(_refuse_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0, le=1e12), BeforeValidator(_refuse_boolean)]
Amount = Annotated[float, Field(ge=0, le=1e12), BeforeValidator(_refuse_boolean)]
Efficiency = Annotated[float, Field(gt=0, le=1)]


def explain(error: ValidationError) -> str:
    """The first problem, as `key: what is wrong`."""
    problem = error.errors()[0]
    # A tag in angle brackets says which kind of mapping was recognised, and is no key.
    key = ".".join(
        str(part) for part in problem["loc"] if not str(part).startswith("<")
    )
    match problem["type"]:
        case "missing":
            message = "is required; add it"
        case "value_error":
            message = str(problem["ctx"]["error"])
        case "model_type" | "model_attributes_type":
            message = f"should be a mapping of keys to values, not {problem['input']!r}"
        case _:
            message = problem["msg"].removeprefix("Input ")
            message += f" (found {problem['input']!r})"
    return f"{key}: {message}" if key else message
