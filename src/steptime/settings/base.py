"""Groups of settings, which refuse what they do not know, and say why."""

from collections.abc import Iterable
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from steptime.errors import suggest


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
                checked[key] = as_choice(key, value, choices) if choices else value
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


def as_choice(key: str, value: Any, choices: tuple[Any, ...]) -> Any:
    """The allowed word that `value` is, whatever its case and its dashes."""
    for choice in choices:
        if plain_word(choice) == plain_word(value):
            return choice
    hint = suggest(str(value), map(str, choices))
    raise ValueError(f"{key} cannot be {value!r}; {hint}")


def plain_word(word: Any) -> str:
    return str(word).casefold().replace(" ", "").replace("-", "").replace("_", "")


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
