"""What one file tells of one rank, in whole nanoseconds of the profiler's clock."""

from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from polars import Int32, Int64, String

from steptime.tables import MARKS, SPANS, schema

WORLD = "world"
_LABELS = (
    "job iteration name kind stream phase collective group dimension peer size_bytes "
    "members layer repeats"
)

WORK = schema(
    start_ns=Int64,
    end_ns=Int64,
    launch_ns=Int64,  # when the host issued it, if that is known
    waited_ns=Int64,  # for its peers, if the trace says
    sequence=Int64,  # the library's own count of the group's collectives
    position=Int32,  # of a send or receive: its own, in the communicator
    **{name: SPANS[name] for name in _LABELS.split()},
)
STEPS = schema(
    job=Int32,
    iteration=Int32,
    **{f"{name[:-2]}_ns": Int64 for name in MARKS if name.endswith("_s")},
    host_start_ns=Int64,
    host_end_ns=Int64,
)
# Calls by which the host orders work: `stream` makes one stream wait for another, and
# `host` and `device` make the host wait, for one stream and for all. A `copy` may.
WAITS = schema(start_ns=Int64, end_ns=Int64, waiter=String)


@dataclass(frozen=True)
class Recording:
    path: Path
    rank: int
    device: int
    work: pl.DataFrame
    steps: pl.DataFrame
    is_part: bool = False  # Other files may tell of the same rank.
    # Only a trace that follows the host has these, and can be replayed.
    waits: pl.DataFrame | None = None
    world_size: int | None = None
    groups: dict[str, tuple[int, ...]] = field(default_factory=dict)
