"""What every kind of fabric has: leaves, on which the hosts' NICs hang."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

from steptime.arrays import Array
from steptime.fabrics.blueprint import Blueprint
from steptime.settings.base import Settings
from steptime.settings.numbers import Count
from steptime.settings.units import Duration


class Nics(NamedTuple):
    """In order of host."""

    ends: Array  # the node at the host's end of the cable
    host: Array
    rail: Array
    per_host: int
    bandwidth_bytes_per_s: float

    @property
    def hosts(self) -> int:
        return int(self.host[-1]) + 1


class Fabric(Settings):
    """A subclass whose `kind` is one word can be named in a study."""

    has_rails: ClassVar[bool] = False  # A leaf serves one NIC of each node, not all.

    kind: str
    nodes_per_leaf: Count | None = None
    radix: Count | None = None
    link_latency: Duration = 500e-9

    @abstractmethod
    def build(self, plan: Blueprint, nics: Nics) -> None:
        """Add the switches and the cables that join the NICs."""

    def usual_leaf_nodes(self, hosts: int, nics_per_host: int) -> int:
        return 32

    def leaf_nodes(self, hosts: int, nics_per_host: int) -> int:
        return self.nodes_per_leaf or self.usual_leaf_nodes(hosts, nics_per_host)

    def rails(self, nics_per_host: int) -> int:
        """How many leaves a host's NICs are dealt to."""
        return nics_per_host if self.has_rails else 1

    def add_leaves(
        self, plan: Blueprint, nics: Nics, tors: int = 1
    ) -> tuple[Array, float]:
        """Hang the NICs on leaves (ToR × leaf), and say what a full leaf takes in."""
        nodes = self.leaf_nodes(nics.hosts, nics.per_host)
        rails = self.rails(nics.per_host)
        leaf = nics.host // nodes * rails + nics.rail % rails
        leaves = plan.add("leaf", tors, leaf.max() + 1)
        bandwidth = nics.bandwidth_bytes_per_s / tors
        plan.connect(nics.ends, leaves[:, leaf], "access", bandwidth, self.link_latency)
        return leaves, bandwidth * nodes * (nics.per_host // rails)
