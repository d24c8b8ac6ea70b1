"""Fabrics whose leaves are joined to each other."""

import itertools
import math
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from steptime import limits
from steptime.errors import InvalidScenario
from steptime.fabrics.blueprint import Blueprint
from steptime.fabrics.fabric import Fabric, Nics
from steptime.settings.numbers import Count, Positive
from steptime.settings.units import Bandwidth


class Torus(Fabric):
    kind: Literal["torus"]
    dimensions: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    oversubscription: Positive = 1.0
    uplink_bandwidth: Bandwidth | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.uplink_bandwidth:
            self.refuse_keys(["oversubscription"], "once the uplinks are given")
        return self

    def usual_leaf_nodes(self, hosts: int, nics_per_host: int) -> int:
        return 1

    def build(self, plan: Blueprint, nics: Nics) -> None:
        plan.port_bandwidth = max(plan.port_bandwidth, self.uplink_bandwidth or 0)
        leaves, downward = self.add_leaves(plan, nics)
        dimensions = self.dimensions or _squarest(leaves.size)
        if math.prod(dimensions) != leaves.size:
            raise InvalidScenario(
                f"cluster.fabric.dimensions: {' × '.join(map(str, dimensions))} is not "
                f"the {leaves.size} switches that the nodes need; change them, or the GPUs"
            )
        grid = leaves.reshape([size for size in dimensions if size > 1])
        for axis in range(grid.ndim):
            share = downward / self.oversubscription / (2 * grid.ndim)
            beside, bandwidth = np.roll(grid, 1, axis), self.uplink_bandwidth or share
            plan.connect(grid, beside, "local", bandwidth, self.link_latency)


def _squarest(count: int) -> tuple[int, ...]:
    side = max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)
    return side, count // side


class Dragonfly(Fabric):
    """Groups of fully joined switches, with one link between each two groups."""

    kind: Literal["dragonfly"]
    leaves_per_group: Count | None = None
    oversubscription: Positive = 1.0

    def usual_leaf_nodes(self, hosts: int, nics_per_host: int) -> int:
        return 4

    def build(self, plan: Blueprint, nics: Nics) -> None:
        (leaves,), downward = self.add_leaves(plan, nics)
        size = self.leaves_per_group or math.ceil(math.sqrt(len(leaves)))
        groups = np.split(leaves, range(size, len(leaves), size))
        links = len(leaves) * size + len(groups) ** 2
        limits.check_limit(links, limits.LINKS, "links", "change leaves_per_group")
        local = [pair for group in groups for pair in itertools.combinations(group, 2)]
        remote = [
            (groups[a][(b - 1) % len(groups[a])], groups[b][a % len(groups[b])])
            for a, b in itertools.combinations(range(len(groups)), 2)
        ]
        outward = size * downward / self.oversubscription
        for tier, pairs, total, count in [
            # A minimal route takes two local hops for each global one.
            ("local", local, 2 * downward, size - 1),
            ("global", remote, outward, len(groups) - 1),
        ]:
            if pairs:
                one, other = np.transpose(pairs)
                plan.connect(one, other, tier, total / count, self.link_latency)
