"""Matching the ops of different ranks into calls, and finding who makes each."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from steptime.arrays import Array, classes, offsets
from steptime.tables import CALLS, OP_CALLS, Tables, table
from steptime.vocabulary import Collective, Dimension


class Call(NamedTuple):
    call: int
    job: int
    group: str
    dimension: Dimension
    collective: Collective
    size_bytes: int
    factor: int | None
    scales_sender: bool
    sender: int | None
    receiver: int | None


def match_calls(tables: Tables) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The distinct calls, and each communication op's call and turn."""
    talking = tables["ops"]["op", "role", "kind", "peer", "tag", *CALLS.names()[1:-2]]
    ops = talking.filter(talking["collective"].is_not_null())
    role, tag = ops["role"].to_numpy(), ops["tag"].to_numpy()
    own, peer = _positions(tables, ops), ops["peer"]
    ops = ops.hstack(
        [
            own.zip_with(ops["kind"] == kind, peer).alias(name)
            for name, kind in [("sender", "send"), ("receiver", "receive")]
        ]
    )
    call, first = classes(ops[CALLS.names()[1:]].hash_rows().to_numpy())

    # Ops meet if they have the same tag, and as many with that tag came before them.
    order = np.lexsort((role, tag, call))
    opens_call, opens_tag, opens_role = np.logical_or.accumulate(
        np.diff([call[order], tag[order], role[order]], prepend=-1) != 0
    )
    at = np.arange(len(order))
    occurrence = at - np.maximum.accumulate(at * opens_role)
    turns = np.maximum.reduceat(occurrence, at[opens_tag]) + 1
    before = offsets(turns)[np.cumsum(opens_tag) - 1]
    turn = np.empty_like(order)
    turn[order] = before - np.maximum.accumulate(before * opens_call) + occurrence
    return (
        table(CALLS, call=np.arange(len(first)), **ops[first].to_dict()),
        table(OP_CALLS, op=ops["op"], call=call, turn=turn),
    )


def _positions(tables: Tables, ops: pl.DataFrame) -> pl.Series:
    """A role that sends to a peer has one position in the group: its stage, say."""
    groups = ops["group"].filter(ops["peer"].is_not_null()).unique()
    if groups.is_empty():
        return ops["peer"]
    members = tables["members"].filter(pl.col("group").is_in(groups.implode()))
    positions = members.with_columns(
        role=tables["ranks"]["role"].gather(members["rank"])
    ).unique(["role", "group"], keep="first")["role", "group", "position"]
    return ops["role", "group"].join(
        positions, on=["role", "group"], how="left", maintain_order="left"
    )["position"]


def parties_of_calls(
    tables: Tables, calls: pl.DataFrame, op_calls: pl.DataFrame
) -> Iterator[tuple[Call, Array]]:
    """Each call with its parties: the communicators in which some rank makes it.

    Parties come as a matrix of ranks, one matrix for each size of communicator.
    """
    rank_roles = tables["ranks"]["role"].to_numpy()
    op_roles = tables["ops"]["role"].to_numpy()[op_calls["op"].to_numpy()]
    makes = np.zeros((len(calls), rank_roles.max() + 1), dtype=bool)
    makes[op_calls["call"].to_numpy(), op_roles] = True
    matrices = {
        (job, group): _communicators(tables["members"].filter(job=job, group=group))
        for job, group in calls.select("job", "group").unique().iter_rows()
    }
    for call in map(Call._make, calls.iter_rows()):
        for ranks in matrices[call.job, call.group]:
            if call.sender is not None and call.receiver is not None:
                ranks = ranks[:, [call.sender, call.receiver]]
            ranks = ranks[makes[call.call, rank_roles[ranks]].any(axis=1)]
            if len(ranks):
                yield call, ranks


def _communicators(members: pl.DataFrame) -> list[Array]:
    communicator, rank = members["communicator"].to_numpy(), members["rank"].to_numpy()
    sizes = np.bincount(communicator)[communicator]
    return [rank[sizes == size].reshape(-1, size) for size in np.unique(sizes)]
