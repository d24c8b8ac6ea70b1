"""Weights, gradients and optimiser state: their memory, and keeping replicas alike."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from steptime.study.interconnect import Interconnect
from steptime.study.training import gradient_bytes
from steptime.vocabulary import Collective, Dimension
from steptime.workload.builder import Mode, Op, wait
from steptime.workload.fusion import buckets, fuse, grouped
from steptime.workload.kernels import VALUE_BYTES
from steptime.workload.modules import Module, compute_s
from steptime.workload.operators import Operators

# Adam in mixed precision keeps a 32-bit copy of each weight, and two moments.
OPTIMIZER_BYTES = 12
# It reads and writes those, and writes the weight. The gradient, in 32 bits, is read for
# its norm, read and written by the clipping, and read again.
UPDATE_BYTES = 2 * OPTIMIZER_BYTES + VALUE_BYTES + 4 * 4

Layers = dict[int, Module]


class Replicas(NamedTuple):
    """The ranks that hold the same dense weights, or the same experts."""

    field: str  # of a module
    dimension: Dimension
    group: str
    ranks: int
    shards: int


class DataParallel:
    def __init__(self, ops: Operators, network: Interconnect | None = None) -> None:
        self.network = network
        self.ops, self.plan, self.zero = ops, ops.plan, ops.plan.zero
        self.gradient_bytes = gradient_bytes(
            ops.training.precision,
            ops.training.gradient_precision,
            self.zero,
            ops.stack.fp32_gradients,
        )
        degrees, self.ahead = ops.degrees, ops.plan.prefetch * ops.plan.overlap_dp

        def replicas(
            field: str, dimension: Dimension, group: str, count: int
        ) -> Replicas:
            shards = math.gcd(count, degrees.zero_shards or count) if self.zero else 1
            return Replicas(field, dimension, group, count, shards)

        self.kinds = [
            replicas("parameters", "dp", "dp_cp", degrees.dp * degrees.cp),
            replicas("expert_parameters", "expert_dp", "expert_dp", degrees.expert_dp),
        ]

    def resident_bytes(self, modules: list[Module]) -> float:
        """All that a stage holds throughout the step."""
        whole, owned = _count(modules), self.owned(modules)
        weights = owned if self.zero == 3 else whole
        gradients = owned if self.zero >= 2 else whole
        # In fp8 a weight has a copy in each orientation, and so the same size.
        held = weights * VALUE_BYTES + owned * OPTIMIZER_BYTES
        held += gradients * self.gradient_bytes
        if self.ops.training.precision == "fp16" and self.gradient_bytes < 4:
            held += owned * 4 * self.ops.stack.fp32_gradients  # unscaled
        if self.zero >= 2:
            largest = max(_count([each]) - self.owned([each]) for each in modules)
            gathered = (1 + self.ahead) * VALUE_BYTES * (self.zero == 3)
            held += largest * (gathered + self.gradient_bytes)
        if self.ops.stack.transformer_engine:
            # Transformer Engine keeps a stand-in gradient for each shape of weight.
            shapes = frozenset().union(*(module.matrices for module in modules))
            held += VALUE_BYTES * sum(map(math.prod, shapes))
        return held

    def clear(self, modules: list[Module]) -> Op:
        count = self.owned(modules) if self.zero >= 2 else _count(modules)
        return self.ops.kernel("optimizer", count * self.gradient_bytes)._replace(
            name="clear"
        )

    def update(self, modules: list[Module]) -> Op:
        cast_bytes = 2 * VALUE_BYTES * _count(modules) * self.ops.is_fp8
        moved_bytes = self.owned(modules) * UPDATE_BYTES + cast_bytes
        return self.ops.kernel("optimizer", moved_bytes)._replace(name="update")

    def gathers(self, layers: Layers) -> Iterator[Op]:
        """The weights, a bucket at a time, for `awaiting` to wait on."""
        for bucket in self._buckets(layers):
            yield from self.gather(bucket)

    def awaiting(self, layers: Layers, passes: dict[int, list[Op]]) -> Iterator[Op]:
        for number in layers:
            yield wait(f"weights {number}")
            yield from passes[number]

    def fetching(
        self, layers: Layers, passes: dict[int, list[Op]]
    ) -> dict[int, list[Op]]:
        """Each pass, after gathering its weights and starting on those of the next few."""
        numbers, ahead = list(layers), self.ahead
        fetched = {}
        for at, number in enumerate(numbers):
            due = numbers[at + ahead if at else 0 : at + ahead + 1]
            gathers = [op for each in due for op in self.gather({each: layers[each]})]
            fetched[number] = [*gathers, wait(f"weights {number}"), *passes[number]]
        return fetched

    def summing(
        self, layers: Layers, passes: dict[int, list[Op]], is_last: bool
    ) -> Iterator[Op]:
        """The passes, with each bucket of gradients sent as soon as it is full."""
        fuses = self.plan.fusion.algorithm
        for bucket in self._fused(layers, passes) if fuses else self._buckets(layers):
            for number in bucket:
                yield from passes[number]
            yield from self.sum(bucket, is_last)
            if not self.plan.overlap_dp:
                yield wait("gradients")

    def gather(self, layers: Layers) -> Iterator[Op]:
        number = next(iter(layers))
        op = Op("weights", "optimizer" if self.zero < 3 else "forward", number)
        op = op._replace(label=f"weights {number}")
        for kind, count in self._held(layers.values()):
            if kind.shards > 1:
                yield _among(op, kind, "shards", "all_gather", count * VALUE_BYTES)

    def sum(self, layers: Layers, is_last: bool = True) -> Iterator[Op]:
        """Scatter the sums over the shards; at the last, add up each shard's copies."""
        op = Op("gradients", "weight_grad", next(reversed(layers)), label="gradients")
        for kind, count in self._held(layers.values()):
            size_bytes = count * self.gradient_bytes
            if kind.shards > 1:
                yield _among(op, kind, "shards", "reduce_scatter", size_bytes)
            if kind.shards < kind.ranks and is_last:
                yield _among(op, kind, "copies", "all_reduce", size_bytes / kind.shards)

    def _buckets(self, layers: Layers) -> Iterator[Layers]:
        sizes = (_count([each]) * self.gradient_bytes for each in layers.values())
        return map(dict, grouped(layers.items(), buckets(sizes, self.plan.bucket)))

    def _fused(self, layers: Layers, passes: dict[int, list[Op]]) -> Iterator[Layers]:
        network, degrees = self.network, self.ops.degrees
        assert network
        # How far apart the members of each group are, in ranks.
        strides = {"dp": degrees.tp, "expert_dp": degrees.ep * degrees.etp}
        latency_s = transfer_s = 0.0
        for kind, count in self._held(layers.values()):
            stride, size_bytes = strides[kind.dimension], count * self.gradient_bytes
            steps: list[tuple[Collective, int]] = [
                ("reduce_scatter", kind.shards),
                ("all_reduce", kind.ranks // kind.shards),
            ]
            for collective, members in steps:
                local = min(max(network.domain // stride, 1), members)
                latency_s += network.latency_s(collective, members, local) * (
                    members > 1
                )
                transfer_s += (
                    network.s_per_byte(collective, members, local) * size_bytes
                )
                stride, size_bytes = stride * members, size_bytes / members
        ends = fuse(
            self.plan.fusion,
            list(itertools.accumulate(compute_s(passes[number]) for number in layers)),
            [_count([each]) for each in layers.values()],
            latency_s,
            transfer_s,
        )
        return map(dict, grouped(layers.items(), ends))

    def _held(self, modules: Iterable[Module]) -> list[tuple[Replicas, float]]:
        counts = [sum(getattr(m, kind.field) for m in modules) for kind in self.kinds]
        return [each for each in zip(self.kinds, counts, strict=True) if each[1]]

    def owned(self, modules: list[Module]) -> float:
        """How many of the parameters this GPU's optimiser updates."""
        return sum(count / kind.shards for kind, count in self._held(modules))


def _count(modules: list[Module]) -> float:
    return sum(module.parameters + module.expert_parameters for module in modules)


def _among(
    op: Op, kind: Replicas, part: str, collective: Collective, size_bytes: float
) -> Op:
    is_hybrid = 1 < kind.shards < kind.ranks
    return op._replace(
        kind="collective",
        stream=kind.dimension,
        collective=collective,
        group=f"{kind.group}_{part}" if is_hybrid else kind.group,
        dimension=kind.dimension,
        size_bytes=round(size_bytes),
        mode=Mode.BACKGROUND,
        launches=1,
    )
