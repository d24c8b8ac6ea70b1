"""The flows stage: a flow graph for each shape of each call."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import polars as pl

from steptime.arrays import Array, classes, fingerprint
from steptime.collectives.algorithms import Choice
from steptime.collectives.calls import match_calls, parties_of_calls
from steptime.collectives.catalogue import ALGORITHMS
from steptime.collectives.graph import FLOW, PARENT, FlowGraph, Shape, check_connections
from steptime.collectives.nccl import NcclTuner
from steptime.collectives.plugins import plugged_in
from steptime.collectives.simai import SimaiTuner
from steptime.parallel.groups import regroup
from steptime.study.hardware import IntraNode
from steptime.study.stages import FlowsSettings
from steptime.tables import FLOWS, GRAPHS, PARENTS, PARTIES, Tables, conform, table
from steptime.vocabulary import Collective


def build_flows(settings: FlowsSettings, tables: Tables) -> Tables:
    with plugged_in(settings.collectives.plugin):
        return _build_flows(settings, tables)


def _build_flows(settings: FlowsSettings, tables: Tables) -> Tables:
    regrouped = regroup(tables)
    tables = tables | regrouped
    calls, op_calls = match_calls(tables)
    tuner = (NcclTuner if settings.collectives.tuning == "nccl" else SimaiTuner)(
        settings
    )
    places = [tables["ranks"][name].to_numpy() for name in ("host", "rail", "domain")]
    shapes: dict[Hashable, list[tuple[int, Shape, Array]]] = {}
    numbers: dict[Hashable, int] = {}
    graphs: list[FlowGraph] = []
    descriptions: list[dict[str, Any]] = []
    parties = [pl.DataFrame(schema=PARTIES)]
    connections = 0
    for call, ranks in parties_of_calls(tables, calls, op_calls):
        graph_of = np.empty(len(ranks), np.int32)
        if (who := (ranks.shape, ranks.tobytes())) not in shapes:
            shapes[who] = list(_shapes(ranks, places, settings.host.intra_node))
        for shape_key, shape, rows in shapes[who]:
            choice = tuner.choose(shape, call) if len(shape) > 1 else Choice("none")
            key = shape_key, call.collective, choice
            if key not in numbers:
                numbers[key] = len(graphs)
                graph = tuner.build(shape, call.collective, choice)
                graphs.append(graph)
                descriptions.append(_describe(graph, shape, call.collective, choice))
            graph_of[rows] = numbers[key]
            connections += len(rows) * len(graphs[numbers[key]].flows)
            check_connections(connections)
        parties.append(table(PARTIES, call=call.call, graph=graph_of, ranks=ranks))
    tuner.check_all_used()
    return regrouped | {
        "calls": calls,
        "op_calls": op_calls,
        "parties": conform(
            PARTIES, pl.concat(parties).drop("party").with_row_index("party")
        ),
        "graphs": conform(
            GRAPHS,
            pl.DataFrame(descriptions, infer_schema_length=None).with_row_index(
                "graph"
            ),
        ),
        "flows": _stack([graph.flows for graph in graphs], FLOW)
        .with_columns(flow=pl.int_range(pl.len()).over("graph"))
        .pipe(lambda flows: conform(FLOWS, flows)),
        "parents": conform(
            PARENTS, _stack([graph.parents for graph in graphs], PARENT)
        ).sort("graph", "flow", maintain_order=True),
    }


def _describe(
    graph: FlowGraph, shape: Shape, collective: Collective, choice: Choice
) -> dict[str, Any]:
    algorithm = ALGORITHMS.get((choice.algorithm, collective))
    return choice._asdict() | {
        "collective": collective,
        "members": len(shape),
        "lanes": choice.channels / (graph.channels * graph.fan_out),
        "steps": graph.steps,
        "chunks": graph.chunks,
        "is_pipelined": bool(algorithm and algorithm.is_pipelined),
        # Over a network, the NIC goes on sending while the GPU copies.
        "local_share": graph.local_share * (len(shape.nodes) == 1),
    }


def _stack(parts: list[Array], dtype: np.dtype[np.void]) -> pl.DataFrame:
    rows = np.concatenate([np.zeros(0, dtype), *parts])
    graph = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return pl.DataFrame(
        {name: rows[name] for name in dtype.names or ()} | {"graph": graph}
    )


def _shapes(
    ranks: Array, places: list[Array], intra_node: IntraNode
) -> Iterator[tuple[int, Shape, Array]]:
    """Each distinct shape among the rows of `ranks`, with a key and the rows it fits."""
    host, rail, domain = (place[ranks] for place in places)
    host, domain = _first_alike(host), _first_alike(domain)
    keys = fingerprint(np.arange(ranks.shape[1]), host, rail, domain).sum(axis=1)
    kind, firsts = classes(keys)
    by_kind = np.split(
        np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1]
    )
    for first, rows in zip(firsts, by_kind, strict=True):
        yield (
            int(keys[first]),
            Shape(host[first], rail[first], domain[first], intra_node),
            rows,
        )


def _first_alike(matrix: Array) -> Array:
    """For each entry, the first column of its row that has the same value."""
    row = np.arange(len(matrix))[:, np.newaxis]
    kind, first = classes((row * (matrix.max() + 1) + matrix).ravel())
    return first[kind].reshape(matrix.shape) % matrix.shape[1]
