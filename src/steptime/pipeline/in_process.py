"""Running a whole study in this process, for those who call steptime from Python."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from steptime.files.versions import watching
from steptime.output.frames import read_frames
from steptime.pipeline.aggregation import aggregate
from steptime.pipeline.study_plans import plan_whole
from steptime.study.reader import read_whole_study, whole_study


def study_frames(
    given: str | PathLike[str] | Mapping[str, Any], overrides: dict[str, Any]
) -> dict[str, pl.DataFrame]:
    """The workflow's own code writes the database, so the two cannot differ."""
    with watching() as inputs:
        if isinstance(given, Mapping):
            path = Path("study")
            study = whole_study(path.stem, dict(given), path.parent, overrides)
        else:
            path = Path(given).expanduser()
            study = read_whole_study(path, overrides)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        aggregate(plan_whole(path, study, inputs, folder / "store"), {}, folder)
        return read_frames(folder / "results.sqlite")
