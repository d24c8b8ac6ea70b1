"""The sections of a study that stand beside its scenarios."""

from typing import Annotated, Any

from pydantic import Field

from steptime.settings.base import Settings
from steptime.settings.paths import ProfileFolder

Name = Annotated[str, Field(coerce_numbers_to_str=True)]


class Reporting(Settings):
    detail: Annotated[tuple[Name, ...], Field(max_length=50)] = ()  # beside the best
    what_if: bool = True


class MeasuredRun(Settings):
    profile: ProfileFolder


class Source(Settings):
    """A scenario as its study gives it, for stages that make variants of it."""

    given: dict[str, Any]
    folder: str
    content: str = ""  # a digest of what those stand for, where no parent has one
