"""Proving that a flow graph computes its collective.

A place holds, for each chunk, a tuple of the members whose contributions it has summed.
A flow may read only what the flows that it waits for, directly or not, have delivered.
The proof therefore holds however the network orders the rest.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steptime.collectives.graph import FlowGraph
from steptime.vocabulary import Collective

Value = tuple[int, ...]
Cell = tuple[int, int, int]  # place, channel, chunk


class WrongResult(Exception):
    """The graph does not compute the collective, or might not."""


class Delivery(NamedTuple):
    run: int  # a bit that stands for one step of one flow
    adds: bool
    value: Value


def check(graph: FlowGraph, collective: Collective, members: int) -> None:
    before, after = _contract(graph, collective, members)
    deliveries: dict[Cell, list[Delivery]] = defaultdict(list)

    def held(cell: Cell, ended: int) -> Value:
        value = before.get(cell, ())
        for delivery in deliveries[cell]:
            if delivery.run & ended:
                value = tuple(sorted(value * delivery.adds + delivery.value))
        return value

    for flow, step, run, ended in _runs(graph):
        source, destination, channel = (
            int(flow[k]) for k in ("source", "destination", "channel")
        )
        for offset in range(flow["chunk_count"]):
            chunk = (
                int(flow["chunk"] + step * flow["chunk_stride"] + offset) % graph.chunks
            )
            if not (value := held((source, channel, chunk), ended)):
                raise WrongResult(
                    f"place {source} sends chunk {chunk} before it has it"
                )
            adds = bool(step < flow["reducing_steps"])
            cell = (destination, channel, chunk)
            for earlier in deliveries[cell]:
                if not (earlier.run & ended or (adds and earlier.adds)):
                    raise WrongResult(
                        f"two flows race to chunk {chunk} of place {destination}"
                    )
            deliveries[cell].append(Delivery(run, adds, value))

    for cell, wanted in after.items():
        if (found := held(cell, ended=-1)) != wanted:
            member, _, chunk = cell
            raise WrongResult(
                f"member {member} ends with {found} in chunk {chunk}, not {wanted}"
            )


def _runs(graph: FlowGraph) -> Iterator[tuple[np.void, int, int, int]]:
    """Each step of each flow, with its bit and the bits of all that it waits for."""
    parents = defaultdict(list)
    for child, parent, lag in graph.parents.tolist():
        parents[child].append((parent, lag))
    reach: dict[tuple[int, int], int] = {}
    for step in range(graph.steps):
        for number, flow in enumerate(graph.flows):
            ended = 0
            for parent, lag in parents[number]:
                ended |= reach.get((parent, step - lag), 0)
            run = 1 << len(reach)
            reach[number, step] = ended | run
            yield flow, step, run, ended


def _contract(
    graph: FlowGraph, collective: Collective, n: int
) -> tuple[dict[Cell, Value], dict[Cell, Value]]:
    """What the members hold at the start, and must hold at the end."""
    everyone = tuple(range(n))
    owners = np.arange(graph.chunks) % n if graph.owners is None else graph.owners
    owners = np.broadcast_to(owners, (graph.channels, graph.chunks))
    is_exchange = collective in ("all_to_all", "send_recv")
    payloads = n if is_exchange else 1
    sizes = graph.flows["chunk_count"] * payloads / owners.size
    if not np.allclose(graph.flows["share"], sizes):
        raise WrongResult("a flow's size is not that of the chunks that it carries")
    shares = np.bincount(owners.ravel(), minlength=n) / owners.size
    is_sliced = is_exchange or collective in ("all_gather", "reduce_scatter")
    if is_sliced and not all(math.isclose(share, 1 / n) for share in shares):
        raise WrongResult("the members do not own equal shares")

    before: dict[Cell, Value] = {}
    after: dict[Cell, Value] = {}
    for (channel, chunk), owner in np.ndenumerate(owners):
        givers, takers = {
            "all_reduce": (everyone, everyone),
            "all_gather": ((int(owner),), everyone),
            "reduce_scatter": (everyone, (int(owner),)),
            "all_to_all": ((chunk // n % n,), (chunk % n,)),
            "send_recv": ((chunk % n,), ((chunk + 1) % n,)),
            "broadcast": ((0,), everyone),
            "reduce": (everyone, (0,)),
        }[collective]
        before |= {(giver, channel, chunk): (giver,) for giver in givers}
        after |= {(taker, channel, chunk): givers for taker in takers}
    return before, after
