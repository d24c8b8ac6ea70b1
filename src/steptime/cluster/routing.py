"""Routes between nodes: spread over all shortest paths, or hashed onto one."""

import numpy as np
import polars as pl
from numpy.typing import ArrayLike
from scipy import sparse

from steptime.arrays import Array, records
from steptime.cluster.bundles import bundle
from steptime.cluster.paths import FAR, SEARCH_NODE, STEP, WALK_NODE, find_routes
from steptime.errors import InvalidScenario


class Router:
    """Routes are rows of a sparse matrix, with a flow's share on each bundle.

    They pass through a GPU only where switches alone do not join the two ends.
    """

    def __init__(self, nodes: pl.DataFrame, links: pl.DataFrame, hashed: bool) -> None:
        self.hashed = hashed
        self._names = nodes["name"]
        self._coarse = bundle(nodes, links, nvlink_only=False)
        # NVLink sprays its packets whatever the network does.
        self.bundling = bundle(nodes, links, True) if hashed else self._coarse

    def route(
        self,
        source: Array,
        destination: Array,
        salts: ArrayLike = 0,
        ports: ArrayLike = -1,
    ) -> tuple[sparse.csr_array, Array]:
        """Each pair's route, and whether it had several paths to choose from.

        A pair with a salt takes the one path that the salt hashes to, through the NIC
        that its port picks if it has one.
        """
        pairs = self.bundling.of_node[np.column_stack([source, destination])]
        salts = np.broadcast_to(np.asarray(salts, np.uint64), len(pairs))
        ports = np.broadcast_to(np.asarray(ports, np.int64), len(pairs))
        routes = sparse.csr_array((len(pairs), len(self.bundling.links)))
        has_choice = np.zeros(len(pairs), np.bool_)
        left = np.flatnonzero(pairs[:, 0] != pairs[:, 1])
        left = left[np.argsort(pairs[left, 1], kind="stable")]
        for through_gpus in (False, True):
            if len(left):
                found, has_choice[left] = self._find(
                    pairs[left], salts[left], ports[left], through_gpus
                )
                hops = found.tocoo()
                routes += sparse.csr_array(
                    (hops.data, (left[hops.row], hops.col)), routes.shape
                )
                left = left[np.diff(found.indptr) == 0]
        if len(left):
            one, other = (int(ends[left[0]]) for ends in (source, destination))
            raise InvalidScenario(
                f"cluster: no path leads from {self._names[one]} to "
                f"{self._names[other]}; add links, or leave out a fault"
            )
        return routes, has_choice

    def _find(
        self, pairs: Array, salts: Array, ports: Array, through_gpus: bool
    ) -> tuple[sparse.csr_array, Array]:
        graph, coarse = self.bundling.graph, self._coarse.graph
        if through_gpus:
            graph = graph._replace(first_transit=graph.first[:-1])
            coarse = coarse._replace(first_transit=coarse.first[:-1])
        nodes, width = len(graph.first_transit), len(graph.destination)
        coarse_of = np.empty(nodes, np.int64)
        coarse_of[self.bundling.of_node] = self._coarse.of_node
        ends = np.zeros(len(pairs) + 1, np.int64)
        has_choice = np.zeros(len(pairs), np.bool_)
        room, used = 0, 6 * len(pairs)
        while used > room:
            room = used
            bundles, shares = np.empty(room, np.int64), np.empty(room)
            search = records(SEARCH_NODE, nodes, distance=FAR)
            walk = records(WALK_NODE, nodes, pair=-1)
            scratch = search, walk, np.empty(width, STEP), np.empty(nodes)
            results = ends[1:], has_choice, bundles, shares
            used = find_routes(
                graph, coarse, coarse_of, pairs, salts, ports, *scratch, *results
            )
        routes = sparse.csr_array(
            (shares[:used], bundles[:used], ends), (len(pairs), width)
        )
        return routes, has_choice
