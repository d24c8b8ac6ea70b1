"""The groups stage: communicators in Megatron's order, and each rank's GPU."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl

from steptime.arrays import Array
from steptime.parallel.placement import place_jobs
from steptime.study.stages import Degrees, GroupsSettings
from steptime.tables import MEMBERS, RANKS, Tables, table


class Layout(NamedTuple):
    """Roles and communicators of a program's own, which its degrees do not give."""

    roles: Array  # by rank, counting from 0 with no gaps
    groups: dict[str, Array]  # each a matrix of ranks, with a row for each communicator


def communicators(degrees: Degrees) -> dict[str, Array]:
    """For each group, a matrix of ranks with a row for each communicator.

    Ranks count through tp fastest, then cp, dp and pp. Expert layers lay the same ranks
    out again, as etp, ep, expert_dp and pp. `mirror` pairs each stage with the one as far
    from the other end, and hybrid sharding cuts replicas into shards and their copies.
    """
    ranks = np.arange(degrees.ranks)
    dense = ranks.reshape(degrees.pp, degrees.dp, degrees.cp, degrees.tp)
    expert = ranks.reshape(degrees.pp, degrees.expert_dp, degrees.ep, degrees.etp)
    pipelines = _along(dense, 0)
    groups = {
        "world": ranks[np.newaxis],
        "tp": _along(dense, 3),
        "cp": _along(dense, 2),
        "dp": _along(dense, 1),
        "dp_cp": _along(dense.reshape(degrees.pp, -1, degrees.tp), 1),
        "pp": pipelines,
        "embedding": pipelines[:, sorted({0, degrees.pp - 1})],
        "etp": _along(expert, 3),
        "ep": _along(expert, 2),
        "expert_dp": _along(expert, 1),
    }
    if degrees.pp % 2 == 0:
        half = degrees.pp // 2
        ends = pipelines[:, :half], pipelines[:, : half - 1 : -1]
        groups["mirror"] = np.stack(ends, axis=-1).reshape(-1, 2)
    for name in ("dp_cp", "expert_dp") if degrees.zero_shards else ():
        shards = math.gcd(groups[name].shape[1], degrees.zero_shards or 1)
        grid = groups[name].reshape(len(groups[name]), -1, shards)
        groups |= {f"{name}_shards": _along(grid, 2), f"{name}_copies": _along(grid, 1)}
    return groups


def _along(grid: Array, axis: int) -> Array:
    return np.moveaxis(grid, axis, -1).reshape(-1, grid.shape[axis])


def stage_roles(degrees: Degrees) -> Array:
    """Each rank's role, when the roles are the pipeline's stages."""
    return np.arange(degrees.ranks) // (degrees.ranks // degrees.pp)


def members_table(groups: dict[str, Array], job: int, first_rank: int) -> pl.DataFrame:
    if not groups:
        return pl.DataFrame(schema=MEMBERS)
    names, matrices = zip(*sorted(groups.items()), strict=True)
    places = np.hstack([np.indices(each.shape).reshape(2, -1) for each in matrices])
    group = np.repeat(np.arange(len(names)), [each.size for each in matrices])
    return table(
        MEMBERS,
        job=job,
        group=pl.Series(names).gather(group),
        communicator=places[0],
        position=places[1],
        rank=first_rank + np.concatenate(matrices, axis=None),
    )


def build_groups(settings: GroupsSettings, _: Tables) -> Tables:
    """Ranks and roles count on from one job to the next."""
    ranks, members = [], []
    first_rank = first_role = 0
    for job, gpu in enumerate(place_jobs(settings)):
        degrees = settings.jobs[job].degrees
        ranks.append(
            table(
                RANKS,
                rank=first_rank + np.arange(len(gpu)),
                job=job,
                role=first_role + stage_roles(degrees),
                gpu=gpu,
                host=gpu // settings.gpus_per_node,
                rail=gpu % settings.gpus_per_node,
                domain=gpu // settings.nvlink_domain,
            )
        )
        members.append(members_table(communicators(degrees), job, first_rank))
        first_rank, first_role = first_rank + degrees.ranks, first_role + degrees.pp
    return {"ranks": pl.concat(ranks), "members": pl.concat(members)}


def regroup(tables: Tables) -> Tables:
    """`ranks` and `members` as the program stage changes them, if it does.

    The program stage does not wait for this one, so that scenarios which differ only in
    placement share it. Its groups take the place of those with the same job and name.
    """
    if "own_roles" not in tables:
        return {}
    own = tables["own_members"]
    kept = tables["members"].join(own, on=["job", "group"], how="anti")
    return {
        "ranks": tables["ranks"].with_columns(tables["own_roles"]["role"]),
        "members": pl.concat([kept, own]).sort(pl.all()),
    }
