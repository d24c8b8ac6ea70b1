"""What each kind of layer costs at the least, from the modules that programs are made of.

The network is taken to be idle, so a simulation can only add to these times.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np

from steptime.arrays import Array, record_type
from steptime.study.interconnect import Interconnect
from steptime.study.stages import Degrees
from steptime.vocabulary import Collective
from steptime.workload.architecture import Architecture
from steptime.workload.builder import Mode, Op
from steptime.workload.data_parallel import DataParallel
from steptime.workload.estimate import pass_costs_s
from steptime.workload.layers import EMBEDDING
from steptime.workload.modules import Module, woven
from steptime.workload.operators import Operators

KINDS = 4
# Each holds a pass's whole time, its compute, its launching, and the part
# for the weights' gradients.
PASSES = ["forward", "backward"]
LAYER = record_type(
    forward="4f8",
    backward="4f8",
    paired_s="f8",
    saved="f8",
    deferred="f8",
    workspace="f8",
)
# All but `spare` add up over a stage's layers.
STATE = record_type(
    resident="f8", spare="f8", update_s="f8", gather_s="f8", each_sum_s="f8", sum_s="f8"
)
# A switch that adds, or a tree over two nodes, sends each byte once rather than twice.
BEST_SUM = 0.5


def kind_of(model: Architecture, layer: int) -> int:
    """The embedding, a dense layer, a layer with experts, or the loss."""
    if layer in (EMBEDDING, model.layers):
        return 0 if layer == EMBEDDING else KINDS - 1
    return 1 + model.has_experts(layer)


def by_kind(model: Architecture, layers: dict[int, Module]) -> dict[int, Module]:
    numbers = {EMBEDDING, 0, model.layers - 1, model.layers}
    return {kind_of(model, number): layers[number] for number in numbers}


class Prices:
    def __init__(
        self, network: Interconnect, degrees: Degrees, is_packed: bool
    ) -> None:
        self.network, self.is_packed, d = network, is_packed, degrees
        self._s_per_byte = cache(self._price)
        # Each group's size, and how far apart its members are.
        self.groups = {
            "tp": (d.tp, 1),
            "cp": (d.cp, d.tp),
            "etp": (d.etp, 1),
            "ep": (d.ep, d.etp),
            "pp": (2, d.ranks // d.pp),
        }
        for name, members, stride in [
            ("dp_cp", d.dp * d.cp, d.tp),
            ("expert_dp", d.expert_dp, d.ep * d.etp),
        ]:
            shards = int(np.gcd(members, d.zero_shards or members))
            self.groups |= {
                name: (members, stride),
                f"{name}_shards": (shards, stride),
                f"{name}_copies": (members // shards, stride * shards),
            }

    def transfer_s(self, op: Op) -> float:
        return (op.size_bytes or 0) * self._s_per_byte(op.group, op.collective)

    def _price(self, group: str, collective: Collective) -> float:
        members, stride = self.groups[group]
        local = -(-self.network.domain // (stride if self.is_packed else 1))
        s_per_byte = self.network.s_per_byte(collective, members, min(local, members))
        return s_per_byte * (BEST_SUM if collective == "all_reduce" else 1)

    def collective_s(self, op: Op) -> float:
        return self.network.latency + self.transfer_s(op)

    def streams_s(self, ops: Iterable[Op]) -> float:
        """Of transfers whose streams may all run at once."""
        streams_s: dict[str, float] = {}
        for op in ops:
            streams_s[op.stream] = (
                streams_s.get(op.stream, 0) + self.transfer_s(op) * op.repeats
            )
        return max(streams_s.values(), default=0)


def layer_costs(
    ops: Operators, modules: dict[int, Module], prices: Prices, may_pair: bool
) -> Array:
    costs = np.zeros(KINDS, LAYER)
    for kind, module in modules.items():
        passes = (
            (
                *pass_costs_s(each, ops, prices.collective_s),
                sum(
                    op.duration_s + (prices.collective_s(op) if op.group else 0)
                    for op in each
                    if op.phase == "weight_grad"
                ),
            )
            for each in (module.forward, module.backward)
        )
        costs[kind] = (
            *passes,
            _paired_s(module, prices) if may_pair else 0,
            module.saved_bytes,
            module.deferred_bytes,
            module.workspace_bytes,
        )
    return costs


def _paired_s(module: Module, prices: Prices) -> float:
    """A forward and a backward pass woven together, until the last compute ends."""
    now_s, ends_s = 0.0, defaultdict[str, float](float)
    for op in woven(module.forward, module.backward):
        if op.mode == Mode.WAIT:
            now_s = max(now_s, ends_s[op.label])
        elif op.mode == Mode.BACKGROUND:
            time_s = op.duration_s + prices.collective_s(op) * op.repeats
            ends_s[op.stream] = ends_s[op.label] = (
                max(now_s, ends_s[op.stream]) + time_s
            )
        elif op.kind == "compute":
            now_s += op.duration_s
    return now_s


def state_costs(
    state: DataParallel, modules: dict[int, Module], prices: Prices
) -> Array:
    costs = np.zeros(KINDS, STATE)
    for kind, module in modules.items():
        one, two = (
            (
                state.resident_bytes(each),
                state.clear(each).duration_s + state.update(each).duration_s,
            )
            for each in ([module], [module, module])
        )
        resident_bytes, update_s = np.subtract(two, one)
        costs[kind] = (
            resident_bytes,
            one[0] - resident_bytes,
            update_s,
            prices.streams_s(state.gather({0: module})),
            prices.streams_s(state.sum({0: module}, is_last=False)),
            prices.streams_s(state.sum({0: module})),
        )
    return costs
