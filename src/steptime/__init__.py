"""A simulator of distributed LLM training."""

from collections.abc import Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

from steptime.errors import InputError

if TYPE_CHECKING:
    import polars as pl

__all__ = ["InputError", "simulate"]


def simulate(
    study: str | PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
) -> "dict[str, pl.DataFrame]":
    """Simulate a study in this process, and return its database's tables by name.

    `study` is a file, or a mapping whose paths are relative to the working folder.
    `overrides` maps dotted keys to values, as `--set` does. Bad input raises InputError.
    """
    # Every command and job imports this module, and most need none of that one.
    from steptime.pipeline.in_process import study_frames

    return study_frames(study, dict(overrides or {}))
