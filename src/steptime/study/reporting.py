"""The sections of a study that stand beside its scenarios."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidationInfo, field_validator

from steptime.settings.base import Settings
from steptime.settings.numbers import Count, Positive
from steptime.settings.paths import ProfileFolder

Name = Annotated[str, Field(coerce_numbers_to_str=True)]


# A chart cannot hold control characters.
Words = Annotated[
    Name, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f\uFFFE\uFFFF]*$")
]
Pixels = Annotated[Count, Field(ge=40, le=4000)]


FORMS = {
    "baseline": "a name, or swept keys as in {parallel.tp: 4}",
    "what_if": "true, false, or up to 20 cases as in [{name: wide, parallel.tp: 8}]",
}


class Look(Settings):
    """How a figure is saved. The sizes are those of each panel's plot."""

    width: Pixels | None = None
    height: Pixels | None = None
    font_size: Annotated[Positive, Field(ge=4, le=72)] | None = None
    x_title: Words | None = None
    y_title: Words | None = None
    # What to write in place of a name in a legend, above a panel or along an axis.
    labels: Annotated[dict[Name, Words], Field(max_length=100)] = Field({})


class Reporting(Settings):
    detail: Annotated[tuple[Name, ...], Field(max_length=50)] = ()  # beside the best
    baseline: Name | dict[str, Any] | None = None
    what_if: bool | Annotated[list[dict[str, Any]], Field(max_length=20)] = True
    figures: dict[str, Look] = Field({})  # by the name of their files

    @field_validator("baseline", "what_if", mode="wrap")
    @classmethod
    def _explain(
        cls, given: Any, read: Callable[[Any], Any], info: ValidationInfo
    ) -> Any:
        """pydantic would blame the first of the forms that a key may take."""
        try:
            return read(given)
        except ValidationError:
            raise ValueError(f"should be {FORMS[str(info.field_name)]}") from None


class MeasuredRun(Settings):
    profile: ProfileFolder


class Source(Settings):
    """A scenario as its study gives it, for stages that make variants of it."""

    given: dict[str, Any]
    folder: str
    content: str = ""  # a digest of what those stand for, where no parent has one


class Questions(Source):
    cases: dict[str, dict[str, Any]]  # by name: dotted keys, and their values
