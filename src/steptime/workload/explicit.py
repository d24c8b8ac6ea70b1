"""Programs that list each op's dependencies, and have their own roles and groups."""

from typing import NamedTuple

import polars as pl

from steptime.arrays import Array
from steptime.parallel.groups import Layout
from steptime.tables import OPS, conform
from steptime.vocabulary import Collective, Dimension
from steptime.workload.builder import Op


class Node(NamedTuple):
    name: str
    kind: str
    stream: str
    duration_s: float = 0.0
    after: tuple[int, ...] = ()  # earlier nodes of the same role, by their place
    iteration: int = 0
    phase: str | None = None
    collective: Collective | None = None
    group: str | None = None
    dimension: Dimension | None = None
    size_bytes: int | None = None
    peer: int | None = None
    tag: int = 0


class ExplicitProgram:
    """Each role's nodes, in order of issue."""

    def __init__(self, nodes: list[list[Node]], layout: Layout) -> None:
        self._nodes, self.layout = nodes, layout
        self.factors: list[Array] = []

    def open_with(self, op: Op) -> None:
        """Put the op before all of each role's nodes."""
        opening = Node(op.name, op.kind, op.stream, op.duration_s, phase=op.phase)
        for nodes in self._nodes:
            nodes[:] = (
                opening,
                *(
                    node._replace(after=tuple(at + 1 for at in node.after) or (0,))
                    for node in nodes
                ),
            )

    def table(self) -> pl.DataFrame:
        roles, first = [], 0
        for role, nodes in enumerate(self._nodes):
            ops = pl.DataFrame(
                list(zip(*nodes, strict=True)) or None,
                schema={name: OPS[name] for name in Node._fields},
                orient="col",
            )
            roles.append(ops.with_columns(pl.col("after") + first, role=role))
            first += len(nodes)
        ops = pl.concat(roles).with_row_index("op")
        plain = {"job": 0, "repeats": 1, "allocated_bytes": 0, "freed_bytes": 0}
        return conform(OPS, ops.with_columns(**plain, scales_sender=False))
