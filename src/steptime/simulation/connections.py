"""Routing the flows of every party, through any relay and any hash."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from steptime.arrays import Array, classes, fingerprint, offsets, ranges
from steptime.cluster.routing import Router


class Ends(NamedTuple):
    """Nodes of the topology, by flow."""

    source: Array
    via: Array
    destination: Array


class Hashing(NamedTuple):
    """By flow, what ECMP does with it."""

    salt: Array  # equal for the flows of one connection
    draws: Array  # paths that its steps take in turn
    lanes: Array  # paths that it is striped over at once
    picks_ports: bool  # lanes take a host's NICs in turn, rather than by hashing


class Connections(NamedTuple):
    routes: sparse.csr_array  # route × bundle
    sample: Array  # by route: a flow that takes it
    route: Array  # by flow: its first
    draws: Array


def connect(router: Router, ends: Ends, hashing: Hashing | None) -> Connections:
    route, sample = classes(fingerprint(*ends))
    source, via, destination = (nodes[sample] for nodes in ends)
    to_relay, _ = router.route(source, via)
    # Any one path shows whether there is a choice, at far less cost than all of them.
    onward, has_choice = router.route(via, destination, salts=hashing is not None)
    routes, draws = to_relay + onward, np.ones(len(route), np.int64)
    if hashing is None or not has_choice.any():
        return Connections(routes, sample, route, draws)

    hashed = np.flatnonzero(has_choice[route])
    draws[hashed] = hashing.draws[hashed]
    connection, first = classes(
        fingerprint(hashing.salt[hashed], hashing.lanes[hashed])
    )
    first = hashed[first]
    draw, drawer = ranges(np.zeros_like(first), draws[first])
    drawn, lanes = first[drawer], hashing.lanes[first[drawer]]
    lane, row = ranges(np.zeros_like(drawn), lanes)
    flow = drawn[row]
    salts = fingerprint(hashing.salt[flow], draw[row] + lane) | np.uint64(1)
    ports = ends.destination[flow] * lanes[row] + lane if hashing.picks_ports else -1
    paths, _ = router.route(ends.via[flow], ends.destination[flow], salts, ports)
    striping = sparse.csr_array((1 / lanes[row], (row, np.arange(len(row)))))
    routes = sparse.vstack([routes, to_relay[route[drawn]] + striping @ paths], "csr")
    route[hashed] = len(sample) + offsets(draws[first])[connection]
    return Connections(routes, np.append(sample, drawn), route, draws)


def limit_rates(
    connections: Connections, max_rate: Array, s_per_byte: Array, is_queued: bool
) -> tuple[Connections, Array]:
    """Give flows with different limits different routes, and return each route's limit.

    A flow whose steps queue gets a route of its own.
    """
    routes, sample, route, draws = connections
    # A limit that the links would never let a flow reach is none.
    max_rate = np.where(max_rate * s_per_byte.clip(1e-30) < 1, max_rate, np.inf)
    if np.isinf(max_rate).all() and not is_queued:
        return connections, np.full(len(sample), np.inf)
    kind, first = classes(
        fingerprint(route, max_rate, np.arange(len(route)) * is_queued)
    )
    row, owner = ranges(route[first], route[first] + draws[first])
    limited = Connections(routes[row], first[owner], offsets(draws[first])[kind], draws)
    return limited, max_rate[first[owner]]
