"""Joining the files that msprof writes for one device."""

import itertools
from dataclasses import replace

import polars as pl

from steptime.errors import InputError
from steptime.profiles.recording import STEPS, Recording
from steptime.tables import conform

STEP = ["job", "iteration"]
# Files of one run give the same marks, but for their rounding.
ROUNDING_NS = 1000
IS_SUMMARY = pl.col("stream").is_in(["Reduce", "GetNext"])


def merge_rank(parts: list[Recording]) -> Recording:
    """One recording of a rank, in which all work belongs to a step."""
    if not all(part.is_part for part in parts):
        if parts[1:]:
            raise _two_files(parts[0], parts[1])
        return parts[0]
    steps = _steps(parts)
    work = pl.concat(
        part.work.with_columns(part=at) for at, part in enumerate(parts)
    ).sort("start_ns", maintain_order=True)
    if steps["end_ns"].is_null().all() and len(work):
        whole = work.select(pl.min("start_ns"), pl.max("end_ns"), job=0, iteration=0)
        steps = pl.concat([conform(STEPS, whole), steps]).unique(
            STEP, keep="first", maintain_order=True
        )
    work = _place(work, steps)
    _check_distinct(work.filter(~IS_SUMMARY), parts)
    # A step trace repeats what a timeline says, and a timeline says it more exactly.
    lane = [*STEP, "stream"]
    is_repeat = IS_SUMMARY & (pl.col("part") != pl.col("part").min().over(lane))
    has_calls = (pl.col("dimension").is_not_null() & ~IS_SUMMARY).any().over(STEP)
    is_outline = (pl.col("stream") == "Reduce") & has_calls
    work = work.filter(~is_repeat & ~is_outline).drop("part")
    return replace(parts[0], work=work, steps=steps)


def _two_files(one: Recording, other: Recording) -> InputError:
    if one.path == other.path:
        problem = f"has an iteration of rank {one.rank} twice"
        return InputError(f"{one.path}: {problem}; keep one run in a file")
    return InputError(
        f"{other.path}: is of rank {other.rank}, as is {one.path}; "
        "keep one run in the folder, with one trace for each rank"
    )


def _steps(parts: list[Recording]) -> pl.DataFrame:
    steps = pl.concat(part.steps.with_columns(part=at) for at, part in enumerate(parts))
    end_ns, part = pl.col("end_ns"), pl.col("part")
    apart_ns = (end_ns - end_ns.drop_nulls().first().over(STEP)).abs()
    clashes = steps.with_columns(first=part.first().over(STEP)).filter(
        apart_ns > ROUNDING_NS
    )
    for one, other in clashes.select("first", "part").iter_rows():
        raise _two_files(parts[one], parts[other])
    return steps.group_by(STEP, maintain_order=True).agg(
        pl.exclude("part").drop_nulls().first()
    )


def _place(work: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Work that names no step belongs to the first to end after it starts."""
    placed = [work.join(steps, on=STEP, how="semi")]
    ended = steps.drop_nulls("end_ns").sort("end_ns")
    for (job,), rest in work.join(steps, on=STEP, how="anti").group_by(
        "job", maintain_order=True
    ):
        own = ended.filter(job=job) if job in ended["job"].to_list() else ended
        at = own["end_ns"].search_sorted(rest["start_ns"], "right")
        placed.append(rest.with_columns(own.select(STEP)[at.clip(0, len(own) - 1)]))
    return pl.concat(placed)


def _check_distinct(work: pl.DataFrame, parts: list[Recording]) -> None:
    same = work.group_by("name", "stream", "start_ns", maintain_order=True).agg(
        pl.col("part").unique().sort()
    )
    for copies in same.filter(pl.col("part").list.len() > 1)["part"]:
        raise _two_files(*(parts[at] for at in itertools.islice(copies, 2)))
