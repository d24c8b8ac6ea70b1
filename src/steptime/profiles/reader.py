"""A folder of profiles, as the spans and marks tables."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import polars as pl

from steptime.errors import InputError
from steptime.files.traces import profile_files
from steptime.profiles.document import Document, load_document
from steptime.profiles.kineto import is_kineto, read_kineto
from steptime.profiles.merging import merge_rank
from steptime.profiles.msprof import is_msprof, read_msprof
from steptime.profiles.own_timeline import is_own_timeline, read_own_timeline
from steptime.profiles.recording import Recording
from steptime.profiles.step_table import is_step_table, read_step_table
from steptime.tables import MARKS, SPANS, Tables, conform

NS_PER_S = 1e9


class Format(NamedTuple):
    name: str
    accepts: Callable[[Document], bool]
    read: Callable[[Document], list[Recording]]


# A file is read by the first that accepts it.
FORMATS = [
    Format("steptime's timelines", is_own_timeline, read_own_timeline),
    Format("PyTorch profiler traces", is_kineto, read_kineto),
    Format("msprof timelines", is_msprof, read_msprof),
    Format("msprof step traces", is_step_table, read_step_table),
]


def read_profiles(path: Path) -> Tables:
    """The `spans` and `marks` of one file, or of all the profiles under a folder."""
    recordings = read_recordings(path)
    work = pl.concat(
        each.work.with_columns(rank=pl.lit(each.rank, pl.Int32)) for each in recordings
    )
    steps = pl.concat(
        each.steps.with_columns(rank=each.rank, device=each.device)
        for each in recordings
    )
    times = pl.selectors.ends_with("_ns") - pl.selectors.starts_with("waited")
    earliest = (frame.select(pl.min_horizontal(times).min()) for frame in (work, steps))
    origin_ns = pl.concat(each.to_series() for each in earliest).min() or 0
    seconds = ((times - origin_ns) / NS_PER_S).name.map(lambda name: f"{name[:-3]}_s")
    spans = (
        _with_tags(work.sort("rank", "start_ns", maintain_order=True))
        .with_columns(seconds, op=pl.int_range(pl.len()).over("rank"))
        .with_columns(
            pl.col("repeats").fill_null(1),
            ready_s="start_s",
            joined_s=pl.col("start_s") + pl.col("waited_ns").fill_null(0) / NS_PER_S,
        )
    )
    marks = conform(MARKS, steps.with_columns(seconds))
    return {
        "spans": conform(SPANS, spans),
        "marks": marks.sort("rank", "job", "iteration"),
    }


def read_recordings(path: Path) -> list[Recording]:
    """One for each rank that has a profile, in order of rank."""
    parts = defaultdict(list)
    for file in profile_files(path):
        for part in _read_file(file):
            parts[part.rank].append(part)
    if not parts:
        problem = "holds no profile" if path.is_dir() else "is not a profile"
        names = ", ".join(each.name for each in FORMATS)
        raise InputError(f"{path}: {problem}; give one of these: {names}")
    return [merge_rank(parts[rank]) for rank in sorted(parts)]


def _read_file(path: Path) -> list[Recording]:
    """Profilers leave many other files beside their traces, and those give nothing."""
    document = load_document(path)
    return next((each.read(document) for each in FORMATS if each.accepts(document)), [])


def _with_tags(work: pl.DataFrame) -> pl.DataFrame:
    """Ranks make a group's calls in one order, and so do the two ends of a connection."""
    kind, step = pl.col("kind"), ["job", "iteration", "group", "collective"]
    calls = (
        work.lazy()
        .with_row_index("row")
        .filter(pl.col("dimension").is_not_null())
        .sort("launch_ns", maintain_order=True)
        .with_columns(
            is_paired=kind != "collective",
            sender=pl.when(kind == "send").then("position").otherwise("peer"),
            receiver=pl.when(kind == "send").then("peer").otherwise("position"),
            turn=pl.coalesce(
                "sequence", pl.int_range(pl.len()).over(*step, "rank", "kind", "peer")
            ),
        )
    )
    call = pl.struct(*step, "is_paired", "sender", "receiver", "turn")
    rows, tags = calls.select("row", tag=call.rank("dense") - 1).collect()
    column = pl.repeat(None, len(work), dtype=pl.Int64, eager=True)
    return work.with_columns(tag=column.scatter(rows, tags))
