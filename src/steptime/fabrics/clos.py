"""Fabrics in tiers: leaves under spines, in pods under cores, on one site or several."""

import math
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from steptime import limits
from steptime.arrays import Array
from steptime.errors import InvalidScenario
from steptime.fabrics.blueprint import Blueprint
from steptime.fabrics.fabric import Fabric, Nics
from steptime.settings.base import Settings
from steptime.settings.numbers import Count, Positive
from steptime.settings.units import Bandwidth, Duration

USUAL_SPINE_RADIX = 64


class Sites(Settings):
    count: Annotated[Count, Field(ge=2, le=64)] = 2
    bandwidth: Bandwidth  # between each two sites
    latency: Duration


class Clos(Fabric):
    oversubscription: Positive | None = None
    uplink_bandwidth: Bandwidth | None = None
    spines: Count | None = None  # in a pod, over all its planes
    dual_tor: bool = False
    planes: Literal[1, 2] = 1
    tiers: Literal[2, 3] = 2
    nodes_per_pod: Count | None = None
    spine_oversubscription: Positive = 1.0
    sites: Sites | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.tiers == 2:
            of_pods = ["nodes_per_pod", "spine_oversubscription"]
            self.refuse_keys(of_pods, "unless tiers is 3")
        if self.uplink_bandwidth and self.spines:
            self.refuse_keys(["oversubscription"], "once the uplinks are given")
        if self.planes == 2 and (not self.dual_tor or (self.spines or 0) % 2):
            raise ValueError("two planes need dual_tor, and an even number of spines")
        return self

    def usual_leaf_nodes(self, hosts: int, nics_per_host: int) -> int:
        if not self.radix:
            return super().usual_leaf_nodes(hosts, nics_per_host)
        ports_up = 1 / (self.oversubscription or 1) / (1 + self.dual_tor)
        ports_per_node = nics_per_host // self.rails(nics_per_host)
        return max(int(self.radix / (1 + ports_up) / ports_per_node), 1)

    def build(self, plan: Blueprint, nics: Nics) -> None:
        plan.port_bandwidth = max(plan.port_bandwidth, self.uplink_bandwidth or 0)
        if self.sites:
            self._join_sites(plan, nics, self.sites)
        else:
            self._add_site(plan, nics)

    def _join_sites(self, plan: Blueprint, nics: Nics, sites: Sites) -> None:
        if nics.hosts % sites.count:
            raise InvalidScenario(
                f"cluster.fabric.sites: {nics.hosts} nodes do not divide between "
                f"{sites.count} sites; change one"
            )
        site, host = np.divmod(nics.host, nics.hosts // sites.count)
        tops = [
            self._add_site(
                plan,
                nics._replace(ends=nics.ends[own], host=host[own], rail=nics.rail[own]),
            )
            for own in (site == at for at in range(sites.count))
        ]
        gateways = plan.add("gateway", sites.count)
        reach = sites.bandwidth * (sites.count - 1)
        for top, gateway in zip(tops, gateways, strict=True):
            bandwidth = max(reach / top.size, nics.bandwidth_bytes_per_s)
            plan.connect(top, gateway, "core", bandwidth, self.link_latency)
        one, other = gateways[np.array(np.triu_indices(sites.count, 1))]
        plan.connect(one, other, "site", sites.bandwidth, sites.latency)

    def _add_site(self, plan: Blueprint, nics: Nics) -> Array:
        """Return the switches of its top tier."""
        leaves, downward = self.add_leaves(plan, nics, tors=1 + self.dual_tor)
        if leaves.size == 1 and not self.spines:
            return leaves
        # Where the ratio asks for part of a port, the uplinks are slower to keep it.
        upward = downward / (self.oversubscription or 1)
        ports = upward / (self.uplink_bandwidth or nics.bandwidth_bytes_per_s)
        uplinks = (self.spines or 0) // self.planes or math.ceil(round(ports, 9)) or 1
        bandwidth = (self.spines and self.uplink_bandwidth) or upward / uplinks

        pod_leaves = self._pod_leaves(nics) if self.tiers == 3 else leaves.shape[1]
        pod = np.arange(leaves.shape[1]) // pod_leaves
        plane = np.arange(len(leaves))[:, np.newaxis] % self.planes
        spines = plan.add("spine", pod[-1] + 1, self.planes, uplinks)
        links = leaves.size * uplinks
        limits.check_limit(links, limits.LINKS, "links", "use fewer spines")
        below, above = leaves[..., np.newaxis], spines[pod, plane]
        plan.connect(below, above, "uplink", bandwidth, self.link_latency)
        if len(spines) == 1:
            return spines

        ports = pod_leaves * len(leaves) / self.planes / self.spine_oversubscription
        cores = plan.add("core", self.planes, uplinks, math.ceil(ports))
        bandwidth *= ports / math.ceil(ports)
        below = spines[..., np.newaxis]
        plan.connect(below, cores, "core", bandwidth, self.link_latency)
        return cores

    def _pod_leaves(self, nics: Nics) -> int:
        """As `nodes_per_pod` says, or else as many as a spine has ports for."""
        nodes = self.leaf_nodes(nics.hosts, nics.per_host)
        segments, rest = divmod(self.nodes_per_pod or 0, nodes)
        if rest:
            raise InvalidScenario(
                f"cluster.fabric.nodes_per_pod: make it a multiple of the {nodes} "
                "nodes under a leaf"
            )
        radix, rails = self.radix or USUAL_SPINE_RADIX, self.rails(nics.per_host)
        ports_down = int(radix / (1 + 1 / self.spine_oversubscription))
        most = ports_down * self.planes // (1 + self.dual_tor)
        return (segments or max(most // rails, 1)) * rails


class Rail(Clos):
    has_rails: ClassVar[bool] = True

    kind: Literal["rail"]


class FatTree(Clos):
    kind: Literal["fat-tree"]


class RailOnly(Fabric):
    has_rails: ClassVar[bool] = True

    kind: Literal["rail-only"]

    def usual_leaf_nodes(self, hosts: int, nics_per_host: int) -> int:
        return hosts

    def build(self, plan: Blueprint, nics: Nics) -> None:
        self.add_leaves(plan, nics)
