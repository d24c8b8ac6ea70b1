"""`tuning: nccl`: the algorithm, protocol and channels that NCCL would pick."""

import math
from functools import cache
from typing import Any

from steptime.collectives import algorithms
from steptime.collectives.algorithms import Choice
from steptime.collectives.calls import Call
from steptime.collectives.catalogue import ALGORITHMS, Request
from steptime.collectives.graph import FlowGraph, Shape
from steptime.collectives.nccl_model import CostModel
from steptime.errors import InvalidScenario
from steptime.study.simulation import Rule
from steptime.study.stages import FlowsSettings
from steptime.vocabulary import Collective

KIB = 1024
PRICED = ("tree", "ring", "nvls", "nvls_tree", "pat")
LEAST_CHANNEL_BYTES = {"ll": 4 * KIB, "ll128": 5 * KIB, "simple": 32 * KIB}
POINT_TO_POINT_LL_BYTES = 16 * KIB
# NCCL shrinks a chunk within these sizes until the pipeline is many times its depth.
CHUNK_BYTES = {
    "ll": (4 * KIB, 32 * KIB),
    "ll128": (32 * KIB, 562.5 * KIB),
    "simple": (32 * KIB, 512 * KIB),
}
CHUNKS_PER_HOP = 2


class NcclTuner:
    def __init__(self, settings: FlowsSettings) -> None:
        self.host, self.settings = settings.host, settings.collectives
        self.model = cache(lambda ranks, nodes: CostModel(self.host, ranks, nodes))
        own = Rule.model_construct(**self.settings.forced)
        # Later rules come first, and the section's own keys last.
        self.rules = [*reversed(self.settings.rules), *([own] if own.forced else [])]
        self.unused = {(rule, key): "" for rule in self.rules for key in rule.forced}

    def choose(self, shape: Shape, call: Call) -> Choice:
        model = self.model(len(shape), len(shape.nodes))
        options = [
            (name, protocol)
            for (name, collective), algorithm in ALGORITHMS.items()
            if collective == call.collective and not self._lacks(shape, name, call)
            for protocol in algorithm.protocols
        ]
        names = self._forced(shape, call, "algorithm", [name for name, _ in options])
        if len(set(names)) > 1:
            names = [
                n for n in names if not ALGORITHMS[n, call.collective].is_asked_for
            ]
        options = [option for option in options if option[0] in names]
        protocols = self._forced(shape, call, "protocol", [each for _, each in options])
        options = [option for option in options if option[1] in protocols]

        priced = [(name, protocol) for name, protocol in options if name in PRICED]
        if self.host.intra_node == "pcie" and len(shape) > len(shape.nodes):
            priced = [option for option in priced if option[1] != "ll128"] or priced
        if priced:
            estimates_us = [
                model.estimate_us(call.collective, name, protocol, call.size_bytes)
                for name, protocol in priced
            ]
            name, protocol = priced[estimates_us.index(min(estimates_us))]
            channels = _channels(model, name, protocol, call.size_bytes)
        else:
            channels = 1 << (model.channels("ring") - 1).bit_length()
            each_bytes = call.size_bytes / (
                1 if call.collective == "send_recv" else len(shape)
            )
            is_small = len(shape.nodes) == 1 and each_bytes <= POINT_TO_POINT_LL_BYTES
            name, protocol = options[0 if is_small else -1]
        channels = self._forced(shape, call, "channels", [channels])[0]
        if call.sender is not None:
            return Choice("transfer", protocol, channels)
        if not ALGORITHMS[name, call.collective].is_pipelined:
            return Choice(name, protocol, channels)
        steps = _steps(model, name, protocol, call.size_bytes / channels)
        return Choice(name, protocol, channels, steps)

    def build(self, shape: Shape, collective: Collective, choice: Choice) -> FlowGraph:
        pxn = self.settings.allows("pxn") and self.host.can_relay
        request = Request(collective, choice.channels, choice.steps, pxn)
        return algorithms.build(shape, choice.algorithm, request)

    def check_all_used(self) -> None:
        for (rule, key), lacks in self.unused.items():
            reason = f", as it needs {lacks}" if lacks else ""
            raise InvalidScenario(
                f"collectives: {key} {rule.forced[key]} applies to none of this "
                f"scenario's collectives{reason}; change it, or leave it out"
            )

    def _lacks(self, shape: Shape, name: str, call: Call) -> str | None:
        if name.startswith("nvls") and self.host.generation == "ampere":
            return "Hopper GPUs or later"
        if name.startswith("nvls") and not self.settings.allows("nvls"):
            return "nvls to be on"
        return ALGORITHMS[name, call.collective].lacks(shape)

    def _forced(
        self, shape: Shape, call: Call, key: str, allowed: list[Any]
    ) -> list[Any]:
        """The value of the first rule that can apply to the call, or else all allowed."""
        group = "world" if call.group == "world" else call.dimension
        for rule in self.rules:
            matches = rule.group in (None, group) and rule.collective in (
                None,
                call.collective,
            )
            if not matches or (value := rule.forced.get(key)) is None:
                continue
            if value in allowed or key == "channels":
                self.unused.pop((rule, key), None)
                return [value]
            if (rule, key) in self.unused and (value, call.collective) in ALGORITHMS:
                self.unused[rule, key] = self._lacks(shape, value, call) or ""
        return allowed


def _channels(model: CostModel, name: str, protocol: str, size_bytes: int) -> int:
    """A small message keeps only the channels that it can fill."""
    if name not in ("ring", "tree"):
        return model.channels(name)
    least_bytes = LEAST_CHANNEL_BYTES[protocol]
    if (name, protocol) == ("ring", "ll"):
        least_bytes *= model.ranks
    return max(min(model.channels(name), size_bytes // least_bytes), 1)


def _steps(model: CostModel, name: str, protocol: str, channel_bytes: float) -> int:
    levels = model.nodes.bit_length()
    depth = {"ring": model.ranks, "tree": model.local + levels}.get(name, 2 + levels)
    least, most = CHUNK_BYTES[protocol]
    chunk_bytes = min(max(channel_bytes / (CHUNKS_PER_HOP * depth), least), most)
    return min(max(math.ceil(channel_bytes / chunk_bytes), 1), 2**20)
