"""Binding flow graphs to real GPUs and routes: a task for each flow of each party."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy import sparse

from steptime.arrays import Array, bounds, fingerprint, offsets, ranges, records
from steptime.cluster.routing import Router
from steptime.collectives.graph import FIRST_RAIL, MEMBER, NVSWITCH
from steptime.engine.problem import EDGE, NONE, PARTY, TASK, Traffic
from steptime.simulation.connections import (
    Connections,
    Ends,
    Hashing,
    connect,
    limit_rates,
)
from steptime.simulation.transport import Crossing, transport_of
from steptime.study.stages import SimulateSettings
from steptime.tables import Tables

# A connection that is hashed anew for each flow draws this many paths, and reuses them.
MOST_DRAWS = 256


@dataclass(frozen=True)
class Bound:
    traffic: Traffic
    flow: Array  # by task: its row of the flows table
    ends: Ends
    size_bytes: Array  # of payload, in each step


def rank_factors(tables: Tables) -> Array:
    """Rank × factor. Column 0 is for ops with no factor, so factor k is column k + 1."""
    factors = tables["factors"]
    column = factors["factor"].to_numpy() + 1
    matrix = np.ones((len(tables["ranks"]), column.max(initial=0) + 1))
    matrix[factors["rank"].to_numpy(), column] = factors["value"].to_numpy()
    return matrix


class Placed(NamedTuple):
    """Each flow of each party. Ranks and nodes have a row for each of its `Ends`."""

    flow: Array
    party: Array
    ranks: Array
    nodes: Array
    call_bytes: Array
    size_bytes: Array


def place_flows(tables: Tables) -> Placed:
    calls, flows = tables["calls"], tables["flows"]
    flow, party = _rows_of_graphs(flows, tables["parties"]["graph"].to_numpy())
    call = tables["parties"]["call"].to_numpy()[party]
    places = [flows[name].to_numpy()[flow] for name in Ends._fields]
    ranks, nodes = _locate(tables, party, np.array(places))
    call_bytes = calls["size_bytes"].to_numpy()[call]
    factor = calls["factor"].fill_null(-1).to_numpy()[call] + 1
    scaled = np.where(calls["scales_sender"].to_numpy()[call], ranks[0], ranks[-1])
    size_bytes = call_bytes * flows["share"].to_numpy()[flow]
    size_bytes *= rank_factors(tables)[scaled, factor]
    return Placed(flow, party, ranks, nodes, call_bytes, size_bytes)


def bind(settings: SimulateSettings, tables: Tables, router: Router) -> Bound:
    calls, flows, transport = tables["calls"], tables["flows"], transport_of(settings)
    call, graph = (tables["parties"][name].to_numpy() for name in ("call", "graph"))
    turns = np.zeros(len(calls), np.int32)
    np.maximum.at(turns, *(tables["op_calls"][c].to_numpy() for c in ("call", "turn")))
    steps = tables["graphs"]["steps"].to_numpy()[graph]
    parties = records(PARTY, len(call), call=call, steps=steps, turns=turns[call] + 1)

    flow, party, _, nodes, call_bytes, size_bytes = place_flows(tables)
    edges = _edges(tables["parents"], graph, bounds(party, len(parties)))
    ends = Ends(*nodes)

    hashing = None
    if router.hashed:
        hashing = _hashing(settings, tables, parties, party, flow, ends)
    connections = connect(router, ends, hashing)
    routes, route, bundling = connections.routes, connections.route, router.bundling
    hops = np.maximum(routes.sum(axis=1), 1)
    capacities = bundling.bandwidth_bytes_per_s * np.where(
        bundling.is_network, transport.network_efficiency, transport.inner_efficiency
    )
    s_per_byte = (routes / capacities).max(axis=1).toarray()[route]
    crossing = Crossing(
        graph=graph[party],
        flow=flow,
        call_bytes=call_bytes,
        size_bytes=size_bytes,
        is_first=np.bincount(edges["child"], edges["lag"] == 0, len(flow)) == 0,
        on_network=(routes @ bundling.is_network > 0)[route],
        s_per_byte=s_per_byte,
        wire_s=(routes @ bundling.latency_s)[route],
        stored_s_per_byte=(
            routes @ (1 / bundling.graph.link_bandwidth) * (1 - 1 / hops)
        )[route],
    )
    costs = transport.costs(tables["graphs"], flows, crossing)
    is_queued = transport.queues_steps and settings.simulation.fidelity == "flow"
    max_rate = np.minimum(
        costs.max_rate, _detour_rates(tables, router, connections, ends, capacities)
    )
    (routes, sample, route, draws), max_rates = limit_rates(
        connections, max_rate, s_per_byte, is_queued
    )
    tasks = records(
        TASK,
        len(flow),
        delay_s=costs.delay_s,
        first_delay_s=costs.first_delay_s,
        work=costs.wire_bytes,
        copies=1,
        party=party,
        route=np.where(ends.source == ends.destination, NONE, route),
        draws=draws,
    )
    tolls = _tolls(
        tables, ends.source[sample], ends.destination[sample], settings.toll_s_per_byte
    )
    traffic = Traffic(
        parties, tasks, edges, capacities, routes, tolls, max_rates, is_queued
    )
    return Bound(traffic, flow, ends, size_bytes)


def _detour_rates(
    tables: Tables,
    router: Router,
    connections: Connections,
    ends: Ends,
    capacities: Array,
) -> Array:
    """However many GPUs could pass a flow on, it goes no faster than through one."""
    bundling, routes = router.bundling, connections.routes
    gpus = bundling.of_node[(tables["nodes"]["kind"] == "gpu").to_numpy()]
    exits = (routes @ np.isin(bundling.ends[:, 0], gpus))[connections.route]
    is_detour = exits > 1.001 + (ends.via != ends.source)
    if not is_detour.any():
        return np.full(len(exits), np.inf)
    slowest = (routes.sign() * (bundling.links / capacities)).max(axis=1).toarray()
    return np.where(is_detour, 1 / slowest[connections.route].clip(1e-30), np.inf)


def _hashing(
    settings: SimulateSettings,
    tables: Tables,
    parties: Array,
    party: Array,
    flow: Array,
    ends: Ends,
) -> Hashing:
    """NCCL opens a connection for each communicator, channel and pair of GPUs."""
    call, ones = parties["call"][party], np.ones(len(flow), np.int64)
    group = np.array([zlib.crc32(name.encode()) for name in tables["calls"]["group"]])
    channel = tables["flows"]["channel"].to_numpy()[flow]
    salt = fingerprint(settings.simulation.seed, group[call], channel, *ends)
    if not transport_of(settings).hashes_each_flow:
        lanes = tables["graphs"]["lanes"].gather(tables["flows"]["graph"]).ceil()
        return Hashing(salt, ones, lanes.to_numpy().astype(int)[flow], picks_ports=True)
    uses = np.minimum(parties["turns"].astype(np.int64) * parties["steps"], MOST_DRAWS)
    draws = uses[party] if settings.simulation.fidelity == "flow" else ones
    return Hashing(fingerprint(salt, call), draws, ones, picks_ports=False)


def _rows_of_graphs(rows: pl.DataFrame, graph: Array) -> tuple[Array, Array]:
    """Each party's graph's rows in turn, and the party of each."""
    first = bounds(rows["graph"].to_numpy(), graph.max(initial=0) + 1)
    return ranges(first[graph], first[graph + 1])


def _edges(parents: pl.DataFrame, graph: Array, first_task: Array) -> Array:
    row, party = _rows_of_graphs(parents, graph)
    return records(
        EDGE,
        len(row),
        parent=first_task[party] + parents["parent"].to_numpy()[row],
        child=first_task[party] + parents["flow"].to_numpy()[row],
        lag=parents["lag"].to_numpy()[row],
    )


def party_ranks(tables: Tables) -> tuple[Array, Array]:
    """All parties' ranks end to end, and how many each party has."""
    lists = tables["parties"]["ranks"]
    return lists.explode().to_numpy(), lists.list.len().to_numpy().astype(np.int64)


def _locate(tables: Tables, party: Array, place: Array) -> tuple[Array, Array]:
    """For places in parties' graphs: the member's rank, and the topology's node."""
    ranks, sizes = party_ranks(tables)
    kind, position = np.divmod(place, sizes[party])
    rank = ranks[offsets(sizes)[party] + position]
    node = tables["ranks"]["gpu"].to_numpy()[rank].astype(np.int64)
    if (kind == MEMBER).all():
        return rank, node
    kinds, links = tables["nodes"]["kind"], tables["links"]
    relay = node - tables["ranks"]["rail"].to_numpy()[rank] + kind - FIRST_RAIL
    # The last host may lack the rail, and a host may lack an NVSwitch.
    is_relay = (kind >= FIRST_RAIL) & (relay < (kinds == "gpu").sum())
    nvswitch = np.arange(len(kinds))
    upward = links.filter(kinds.gather(links["destination"]) == "nvswitch")
    nvswitch[upward["source"].to_numpy()] = upward["destination"].to_numpy()
    return rank, np.select([kind == NVSWITCH, is_relay], [nvswitch[node], relay], node)


def _tolls(
    tables: Tables, source: Array, destination: Array, s_per_byte: float
) -> sparse.csr_array:
    """A byte is read from the sender's memory and written to the receiver's."""
    rank_at = np.full(len(tables["nodes"]), NONE)
    if s_per_byte:
        rank_at[tables["ranks"]["gpu"].to_numpy()] = tables["ranks"]["rank"].to_numpy()
    ends = rank_at[np.column_stack([source, destination])]
    route, _ = np.nonzero(ends != NONE)
    entries = np.full(len(route), s_per_byte), (route, ends[ends != NONE])
    return sparse.csr_array(entries, (len(source), len(tables["ranks"])))
