"""Algorithms in which the NVSwitch sums and multicasts."""

import numpy as np

from steptime.arrays import Array
from steptime.collectives.catalogue import Need, Request, algorithm
from steptime.collectives.graph import FlowGraph, Shape
from steptime.collectives.trees import across_nodes

NVSWITCHES = Need("an NVSwitch in each node", lambda shape: shape.is_on_nvswitches)
ONE_NODE = Need("ranks that all share one node", lambda shape: len(shape.nodes) == 1)
SEVERAL_NODES = Need("ranks in several nodes", lambda shape: len(shape.nodes) > 1)


@algorithm(
    "nvls",
    "all_reduce",
    "all_gather",
    "reduce_scatter",
    protocols=("simple",),
    pipelined=True,
    needs=(NVSWITCHES, ONE_NODE),
)
def nvls(shape: Shape, request: Request) -> FlowGraph:
    """Each member fetches the sum of its slice, and has that sent to everyone."""
    members = np.arange(len(shape))
    graph = FlowGraph(request.steps, request.steps * len(shape))
    summed = None
    if request.collective != "all_gather":
        summed = _sum_slices(graph, shape, members, len(shape))
    if request.collective != "reduce_scatter":
        _multicast(graph, shape, members, len(shape), summed)
    graph.pipeline()
    return graph


@algorithm(
    "nvls_tree",
    "all_reduce",
    protocols=("simple",),
    pipelined=True,
    needs=(NVSWITCHES, SEVERAL_NODES),
)
def nvls_tree(shape: Shape, request: Request) -> FlowGraph:
    """NVLS in each node; between them, each slice's two halves take the two trees."""
    slices = min(shape.smallest_node, request.channels)
    graph = FlowGraph(request.steps, request.steps * 2 * slices)
    summed = np.array([_sum_slices(graph, shape, node, slices) for node in shape.nodes])
    heads = np.array([node[:slices] for node in shape.nodes])
    half = np.arange(2 * slices)
    known = across_nodes(
        graph,
        heads[:, half // 2],
        summed[:, half // 2],
        half % 2,
        channel=0 * half,
        chunk=half,
    )
    for node, halves in zip(shape.nodes, known, strict=True):
        _multicast(graph, shape, node, slices, halves)
    graph.pipeline()
    return graph


def _sum_slices(graph: FlowGraph, shape: Shape, node: Array, slices: int) -> Array:
    """Bring the node's sum of each slice to one of its first members."""
    switch, chunks = shape.nvswitch_of(node[0]), graph.chunks // graph.steps
    up = graph.send(node, switch, chunk_count=chunks, reducing_steps=1)
    summed, size = graph.join(switch, up), chunks // slices
    down = graph.send(
        switch, node[:slices], chunk=np.arange(slices) * size, chunk_count=size
    )
    graph.wait(down, summed)
    return down


def _multicast(
    graph: FlowGraph, shape: Shape, node: Array, slices: int, parents: Array | None
) -> None:
    # The switch keeps no sum, so to the checker it is another place than it was then.
    switch, chunks = shape.nvswitch_of(node[-1]), graph.chunks // graph.steps
    size = chunks // slices
    up = graph.send(
        node[:slices], switch, chunk=np.arange(slices) * size, chunk_count=size
    )
    if parents is not None:
        graph.wait(up[:, np.newaxis], parents.reshape(slices, -1))
    gathered = graph.join(switch, up)
    graph.wait(graph.send(switch, node, chunk_count=chunks), gathered)
