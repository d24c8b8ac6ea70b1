"""Which GPU each rank runs on."""

from pathlib import Path
from typing import get_args

import numpy as np

from steptime.arrays import Array
from steptime.errors import InputError, InvalidScenario
from steptime.files.delimited import read_rows
from steptime.study.conditions import Axis
from steptime.study.stages import GroupsSettings, PlacedJob


def place_jobs(settings: GroupsSettings) -> list[Array]:
    """Each job's GPUs, by rank. Jobs that name their GPUs choose first."""
    is_free = np.ones(settings.gpus, dtype=bool)
    placed = {}
    named = [_named_gpus(job) for job in settings.jobs]
    for number in sorted(range(len(named)), key=lambda number: named[number] is None):
        job, gpus = settings.jobs[number], named[number]
        if gpus is None:
            offered = _preferred_gpus(settings, job, number)
            gpus = _in_rank_order(offered[is_free[offered]][: job.degrees.ranks], job)
        else:
            _check_named(gpus, job.degrees.ranks, is_free)
        is_free[gpus], placed[number] = False, gpus
    return [placed[number] for number in range(len(placed))]


def _preferred_gpus(settings: GroupsSettings, job: PlacedJob, number: int) -> Array:
    """All the GPUs, in the order in which the job would take them, node by node."""
    node = np.arange(settings.gpus) // settings.gpus_per_node
    if job.placement.kind == "spread":
        assert settings.nodes_per_leaf
        return np.argsort(node % settings.nodes_per_leaf, kind="stable")
    if job.placement.kind == "random":
        generator = np.random.default_rng([settings.seed or 0, number])
        node = generator.permutation(node[-1] + 1)[node]
    return np.argsort(node, kind="stable")


def _in_rank_order(gpus: Array, job: PlacedJob) -> Array:
    """Deal the GPUs so that the first axis of the job's order changes fastest."""
    order, usual = job.placement.axes, get_args(Axis)
    grid = gpus.reshape([getattr(job.degrees, axis) for axis in order], order="F")
    return grid.transpose([order.index(axis) for axis in usual]).ravel(order="F")


def _named_gpus(job: PlacedJob) -> Array | None:
    if job.placement.table:
        return _read_table(job.placement.table)
    return None if job.placement.gpus is None else np.array(job.placement.gpus, int)


def _read_table(path: Path) -> Array:
    gpu_of: dict[int, int] = {}
    rows = read_rows(path, ["rank", "gpu"], [])
    for line, row in rows:
        cells = [row["rank"], row["gpu"].casefold().removeprefix("gpu").strip()]
        if not all(cell.isdecimal() and len(cell) < 10 for cell in cells):
            raise InputError(
                f"{path}: line {line}: write two whole numbers, as in 0,17"
            )
        rank, gpu = map(int, cells)
        if rank in gpu_of or rank >= len(rows):
            mend = f"list the ranks 0 to {len(rows) - 1} once each"
            raise InputError(f"{path}: line {line}: has rank {rank}; {mend}")
        gpu_of[rank] = gpu
    return np.array([gpu_of[rank] for rank in range(len(rows))])


def _check_named(gpus: Array, ranks: int, is_free: Array) -> None:
    if len(gpus) != ranks:
        raise InvalidScenario(
            f"placement: names {len(gpus)} GPUs for {ranks} ranks; name one for each, "
            f"or give the job `gpus: {len(gpus)}`"
        )
    if gpus.max() >= len(is_free):
        raise InvalidScenario(
            f"placement: names GPU {gpus.max()}; choose from 0 to {len(is_free) - 1}"
        )
    is_shared = np.bincount(gpus, minlength=len(is_free)) > is_free
    if is_shared.any():
        raise InvalidScenario(
            f"placement: two ranks are on GPU {is_shared.argmax()}; move one"
        )
