"""Joining the traces of single ranks into one program."""

from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from steptime import limits
from steptime.arrays import Array
from steptime.errors import InputError
from steptime.parallel.groups import Layout
from steptime.profiles.recording import WORLD
from steptime.workload.explicit import ExplicitProgram, Node

Groups = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class RankTrace:
    path: Path
    rank: int
    nodes: list[Node]
    groups: Groups  # those whose members it knows


def join_traces(
    traces: list[RankTrace],
    recorded_ranks: int,
    ranks: int,
    gathers_parts: bool = False,
) -> ExplicitProgram:
    """Of a run on `recorded_ranks`, the program for as many ranks or more.

    A rank with no trace runs that of the nearest rank below it, or else the first. With
    `gathers_parts`, an all-gather's size is that of one member's part, not of the whole.
    """
    count = sum(len(trace.nodes) for trace in traces)
    limits.check_limit(count, limits.OPS, "ops", "replay fewer steps or ranks")
    groups = _members(traces, recorded_ranks)
    matrices = {name: np.array([members]) for name, members in groups.items()}
    if len(traces) < ranks:
        matrices = {}
        traces = [
            _as_pattern(trace, groups, recorded_ranks, ranks, matrices)
            for trace in traces
        ]
    recorded = [trace.rank for trace in traces]
    roles = (np.searchsorted(recorded, np.arange(ranks), "right") - 1).clip(0)
    return ExplicitProgram(
        _matched(traces, matrices, gathers_parts), Layout(roles, matrices)
    )


def _used_groups(trace: RankTrace) -> list[str]:
    return list(dict.fromkeys(node.group for node in trace.nodes if node.group))


def _members(traces: list[RankTrace], ranks: int) -> Groups:
    """Where no trace lists a group's members, they are the ranks that use it."""
    listed = {name: each for t in traces for name, each in t.groups.items() if each}
    listed[WORLD] = tuple(range(ranks))
    users = defaultdict(list)
    for trace in traces:
        for name in _used_groups(trace):
            users[name].append(trace.rank)
            if name not in listed and len(traces) < ranks:
                raise InputError(
                    f"{trace.path}: does not list the members of group {name!r}; "
                    "add the traces of the missing ranks"
                )
            members = listed.get(name, (trace.rank,))
            is_sound = max(members) < ranks and len(set(members)) == len(members)
            if trace.rank not in members or not is_sound:
                raise InputError(
                    f"{trace.path}: group {name!r} has the ranks {list(members)}, which "
                    f"cannot be rank {trace.rank}'s among {ranks}; keep all the traces "
                    "of one run together"
                )
    return {name: listed.get(name, tuple(each)) for name, each in users.items()}


def _as_pattern(
    trace: RankTrace,
    groups: Groups,
    recorded_ranks: int,
    ranks: int,
    matrices: dict[str, Array],
) -> RankTrace:
    """The trace as one that any rank can run, with its new groups added to `matrices`."""
    mend = "so other ranks cannot copy it; give every rank its own trace"
    if any(node.peer is not None for node in trace.nodes):
        raise InputError(f"{trace.path}: has sends or receives, {mend}")
    names, alike = {}, Counter[str]()
    for group in _used_groups(trace):
        members = sorted(groups[group])
        matrix = np.arange(ranks)[np.newaxis]
        if len(members) < recorded_ranks:
            matrix = _tiling(members, ranks)
            if members not in matrix.tolist():
                problem = f"copies of group {group!r} do not divide {ranks} ranks"
                raise InputError(f"{trace.path}: {problem}, {mend}")
        shape = f"{matrix.shape[1]} ranks, {np.diff(matrix[0]).max(initial=1)} apart"
        alike[shape] += group != WORLD
        names[group] = WORLD if group == WORLD else f"{shape} #{alike[shape]}"
        matrices[names[group]] = matrix
    nodes = [node._replace(group=names.get(node.group or "")) for node in trace.nodes]
    return replace(trace, nodes=nodes)


def _tiling(members: list[int], ranks: int) -> Array:
    """Communicators of the same size and stride, or none if they leave ranks over."""
    size, stride = len(members), members[1] - members[0] if members[1:] else 1
    whole = 0 if ranks % (size * stride) else ranks
    return np.arange(whole).reshape(-1, size, stride).swapaxes(1, 2).reshape(-1, size)


def _matched(
    traces: list[RankTrace], matrices: dict[str, Array], gathers_parts: bool
) -> list[list[Node]]:
    """The nodes, with one tag and one size for all the ends of each call."""
    recorded = {trace.rank for trace in traces}
    members = {name: matrix.ravel().tolist() for name, matrix in matrices.items()}
    callers = {name: recorded.intersection(each) for name, each in members.items()}
    calls: dict[Any, list[tuple[int, int]]] = defaultdict(list)
    for role, trace in enumerate(traces):
        turns = Counter[Any]()
        for at, node in enumerate(trace.nodes):
            if node.group is None:
                continue
            pair: tuple[int, ...] = ()
            if node.peer is not None:
                pair = trace.rank, members[node.group][node.peer]
                pair = pair if node.kind == "send" else pair[::-1]
            queue = node.group, pair, node.iteration, node.tag
            turns[queue] += 1
            calls[*queue, turns[queue]].append((role, at))

    nodes = [list(trace.nodes) for trace in traces]
    for tag, ((group, pair, *_, turn), ends) in enumerate(calls.items()):
        made = {traces[role].rank: nodes[role][at] for role, at in ends}
        first = nodes[ends[0][0]][ends[0][1]]
        for rank in sorted(pair or callers[group]):
            if rank not in made or made[rank].collective != first.collective:
                other = f"has {made[rank].collective}" if rank in made else "has none"
                raise InputError(
                    f"{traces[ends[0][0]].path}: {first.name!r} is call {turn} "
                    f"({first.collective}) in group {group!r}, but rank {rank} {other} "
                    "there; use traces of the same steps of one run"
                )
        size_bytes = max(node.size_bytes or 0 for node in made.values())
        if gathers_parts and first.collective == "all_gather":
            size_bytes *= matrices[group].shape[1]
        shared: dict[str, Any] = {
            "size_bytes": size_bytes,
            "dimension": first.dimension,
        }
        for role, at in ends:
            nodes[role][at] = nodes[role][at]._replace(tag=tag, **shared)
    return nodes
