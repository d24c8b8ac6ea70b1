"""Lowering a rank's Chakra trace to nodes."""

import graphlib
import heapq
from pathlib import Path

import msgspec

from steptime.errors import InputError
from steptime.profiles.chakra import ChakraNode, NodeType, read_chakra
from steptime.profiles.communication import call_named, dimension_of
from steptime.profiles.document import ProcessGroup
from steptime.profiles.recording import WORLD
from steptime.study.gpus import Processor
from steptime.workload.explicit import Node
from steptime.workload.traced import RankTrace

# By `comm_type`.
COLLECTIVES = [
    *("all_reduce", "reduce", "all_gather", "gather", "scatter", "broadcast"),
    *("all_to_all", "reduce_scatter", "reduce_scatter_block", "barrier"),
]
CYCLE_NODES_SHOWN = 4
S_PER_US = 1e-6


def chakra_traces(
    files: list[tuple[int, Path]], processor: Processor | None
) -> list[RankTrace]:
    paths: dict[int, Path] = {}
    for rank, path in files:
        if paths.setdefault(rank, path) != path:
            raise InputError(
                f"{path}: is of rank {rank}, as is {paths[rank]}; remove one"
            )
    return [
        Lowering(path, rank, max(paths) + 1, processor).trace()
        for rank, path in paths.items()
    ]


class Lowering:
    def __init__(
        self, path: Path, rank: int, ranks: int, processor: Processor | None
    ) -> None:
        self._path = path
        self._rank = rank
        self._ranks = ranks
        self._processor = processor
        self._nodes: dict[int, ChakraNode] = {}
        self._groups: dict[str, ProcessGroup] = {}
        for node in read_chakra(path):
            if self._nodes.setdefault(node.id, node) is not node:
                raise self._refuse(node, "has the id of another; number them apart")
            if "process_group:init" in node.name:
                self._groups |= {str(g.pg_name): g for g in self._listed_groups(node)}
        if not self._nodes:
            raise InputError(f"{path}: has no nodes; convert it again")

    def trace(self) -> RankTrace:
        parents = self._parents()
        place = {number: at for at, number in enumerate(self._in_order(parents))}
        nodes = [
            self._lower(self._nodes[number])._replace(
                after=tuple(sorted(place[parent] for parent in parents[number]))
            )
            for number in place
        ]
        groups = {name: tuple(group.ranks) for name, group in self._groups.items()}
        return RankTrace(self._path, self._rank, nodes, groups)

    def _refuse(self, node: ChakraNode, problem: str) -> InputError:
        return InputError(f"{self._path}: node {node.id} {node.name[:60]!r}: {problem}")

    def _listed_groups(self, node: ChakraNode) -> list[ProcessGroup]:
        """PyTorch lists them as JSON, inside the printed list of the node's inputs."""
        text = node.inputs[node.inputs.find("[{") : node.inputs.rfind("}]") + 2]
        try:
            return msgspec.json.decode(text or "[]", type=list[ProcessGroup])
        except msgspec.DecodeError as error:
            raise self._refuse(node, f"{error}; convert the trace again") from None

    def _parents(self) -> dict[int, set[int]]:
        # From PyTorch, a control dependency is the caller, which ends after its callee.
        is_converted = any("rf_id" in node.attributes for node in self._nodes.values())
        parents = {}
        for number, node in self._nodes.items():
            parents[number] = {*node.data, *([] if is_converted else node.control)}
            for absent in (each for each in parents[number] if each not in self._nodes):
                problem = f"depends on node {absent}, which is not in the file"
                raise self._refuse(node, f"{problem}; convert the trace again")
        return parents

    def _in_order(self, parents: dict[int, set[int]]) -> list[int]:
        """Of the nodes that could come next, the one with the lowest id."""
        sorter = graphlib.TopologicalSorter(parents)
        try:
            sorter.prepare()
        except graphlib.CycleError as error:
            cycle = error.args[1][:0:-1]
            shown = [f"node {each}" for each in cycle[1:CYCLE_NODES_SHOWN]]
            if hidden := len(cycle[CYCLE_NODES_SHOWN:]):
                shown.append(f"{hidden} more in turn")
            through = f", through {', '.join(shown)}" if shown else ""
            problem = f"depends on itself{through}; remove a dependency of the cycle"
            raise self._refuse(self._nodes[cycle[0]], problem) from None
        order: list[int] = []
        ready: list[int] = []
        while sorter.is_active():
            for number in sorter.get_ready():
                heapq.heappush(ready, number)
            order.append(heapq.heappop(ready))
            sorter.done(order[-1])
        return order

    def _number(
        self, node: ChakraNode, name: str, limit: float, default: int | None = None
    ) -> int:
        value = node.attributes.get(name, default)
        if not isinstance(value, int | float) or not 0 <= value < limit:
            found = "is missing" if value is None else f"is {value!r}"
            raise self._refuse(node, f"{name} {found}; give a number below {limit:.0f}")
        return int(value)

    def _lower(self, node: ChakraNode) -> Node:
        given = node.attributes
        lane = given.get("stream") or given.get("tid")
        if node.type not in list(NodeType):
            raise self._refuse(node, f"has the unknown type {node.type}; use 0 to 7")
        if node.type <= NodeType.METADATA:
            return Node(node.name, "idle", "metadata")
        if given.get("is_cpu_op") and "comm_size" not in given:
            return Node(
                node.name, "host", f"host {lane or 0}", node.duration_us * S_PER_US
            )
        stream = f"stream {lane}" if lane else None
        if node.type <= NodeType.COMPUTE:
            return Node(
                node.name, "compute", stream or "compute", self._duration_s(node)
            )
        call = (
            self._collective(node)
            if node.type == NodeType.COLLECTIVE
            else self._end(node)
        )
        return call._replace(stream=stream or call.stream)

    def _duration_s(self, node: ChakraNode) -> float:
        if node.duration_us:
            return node.duration_us * S_PER_US
        flops, size_bytes = (
            self._number(node, name, 2**64, 0) for name in ("num_ops", "tensor_size")
        )
        if not (flops or size_bytes):
            return 0.0
        if (gpu := self._processor) is None:
            raise self._refuse(
                node, "has no duration; name cluster.gpu, to estimate one"
            )
        return max(
            flops / (gpu.flops * gpu.matmul_efficiency),
            size_bytes / (gpu.memory_bandwidth * gpu.memory_efficiency),
        )

    def _collective(self, node: ChakraNode) -> Node:
        name = COLLECTIVES[self._number(node, "comm_type", len(COLLECTIVES))]
        call = call_named(name)
        assert call
        group = str(node.attributes.get("pg_name") or WORLD)
        listed = self._groups.get(group)
        # PyTorch lists no ranks for a group of them all.
        group = WORLD if listed and not listed.ranks else group
        return Node(
            node.name,
            "collective",
            f"group {group}",
            collective=call[1],
            group=group,
            dimension=dimension_of(call[1], listed.pg_desc if listed else ""),
            size_bytes=self._number(
                node, "comm_size", 2**42, 0 if name == "barrier" else None
            ),
        )

    def _end(self, node: ChakraNode) -> Node:
        """One end of a send, which names the other by its rank."""
        is_send = node.type == NodeType.SEND
        kind = "send" if is_send else "receive"
        peer = self._number(node, "comm_dst" if is_send else "comm_src", self._ranks)
        if peer == self._rank:
            raise self._refuse(node, "names its own rank as its peer; name another")
        return Node(
            node.name,
            kind,
            f"{kind} {peer}",
            collective="send_recv",
            group=WORLD,
            dimension="pp",
            size_bytes=self._number(node, "comm_size", 2**42, None if is_send else 0),
            peer=peer,
            tag=self._number(node, "comm_tag", 2**63, 0),
        )
