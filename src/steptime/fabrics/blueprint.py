"""A topology under construction."""

import math
from functools import cached_property

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from steptime import limits
from steptime.arrays import Array
from steptime.tables import INVENTORY, LINKS, NODES, Tables, conform, table

HOST_KINDS = ["gpu", "nvswitch", "pcie", "nic"]


class Blueprint:
    def __init__(self, gpus: int) -> None:
        self._kinds = ["gpu"] * gpus
        self._cables: list[pl.DataFrame] = []
        self.gpus = np.arange(gpus)
        self.names: list[str] | None = None  # by default, each kind counts from 0
        self.port_bandwidth = math.inf  # a faster link is several cables
        self.nics: int | None = None  # by default, one for each cable to a leaf

    def add(self, kind: str, *shape: int) -> Array:
        """Add nodes, and return their ids in an array of this shape."""
        first, count = len(self._kinds), math.prod(map(int, shape))
        limits.check_limit(count, limits.LINKS, f"{kind} nodes", "use a smaller fabric")
        self._kinds += [kind] * count
        return np.arange(first, first + count).reshape(shape)

    def connect(
        self,
        one: ArrayLike,
        other: ArrayLike,
        tier: ArrayLike,
        bandwidth_bytes_per_s: ArrayLike,
        latency_s: ArrayLike,
    ) -> None:
        """Lay full-duplex cables. The arguments broadcast against each other."""
        names = ["source", "destination", "tier", "bandwidth_bytes_per_s", "latency_s"]
        columns = np.broadcast_arrays(
            one, other, tier, bandwidth_bytes_per_s, latency_s
        )
        links = 2 * (sum(map(len, self._cables)) + columns[0].size)
        limits.check_limit(links, limits.LINKS, "links", "use a smaller fabric")
        cables = {name: c.ravel() for name, c in zip(names, columns, strict=True)}
        self._cables.append(table(LINKS, **cables))

    @cached_property
    def tables(self) -> Tables:
        """Ask only once it is finished."""
        cables = pl.concat(self._cables)
        back = cables.with_columns(source="destination", destination="source")
        links = pl.concat([cables, back]).sort(
            "source", "destination", maintain_order=True
        )
        numbered = pl.col("kind") + pl.int_range(pl.len()).over("kind").cast(pl.String)
        nodes = pl.DataFrame({"kind": self._kinds}).with_columns(
            name=pl.Series(self.names) if self.names else numbered
        )
        return {
            "nodes": conform(NODES, nodes.with_row_index("node")),
            "links": conform(LINKS, links.drop("link").with_row_index("link")),
            "inventory": self._inventory(nodes, links),
        }

    def _inventory(self, nodes: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
        outside = links.filter(~pl.col("tier").is_in(["nvlink", "pcie"]))
        is_switch = ~nodes["kind"].is_in(HOST_KINDS).to_numpy()
        cables = (
            (outside["bandwidth_bytes_per_s"] / self.port_bandwidth).round(9).ceil()
        )
        ports = np.bincount(outside["source"], cables.clip(1), len(nodes))
        return table(
            INVENTORY,
            gpus=[len(self.gpus)],
            nics=self.nics or ports[~is_switch].sum(),
            switches=is_switch.sum(),
            links=ports.sum() // 2,
            ports=ports[is_switch].sum(),
            radix=ports[is_switch].max(initial=0),
        )
