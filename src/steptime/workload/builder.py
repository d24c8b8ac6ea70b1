"""Writing a program as a training loop issues it, and getting the ops table."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from steptime import limits
from steptime.arrays import Array, offsets, ranges, record_type, records
from steptime.tables import OPS, table
from steptime.vocabulary import Collective, Dimension

ISSUED = record_type(
    tag="i8", op="i4", role="i4", iteration="i4", micro_batch="i4", partner="i4"
)


class Mode(IntEnum):
    """How an op holds up those issued after it."""

    BLOCKING = 0  # They wait for it.
    ALONGSIDE = 1  # It runs beside the next blocking op; the rest wait for both.
    BACKGROUND = 2  # Only a `wait` for its label does.
    WAIT = 3  # No op at all: what follows waits for the background ops with this label.


class Op(NamedTuple):
    name: str
    phase: str
    layer: int | None = None
    kind: str = "compute"
    stream: str = "compute"
    duration_s: float = 0.0
    collective: Collective | None = None
    group: str | None = None
    dimension: Dimension | None = None
    size_bytes: int | None = None
    peer: int | None = None
    repeats: int = 1
    factor: int | None = None
    scales_sender: bool = False
    allocated_bytes: int = 0
    freed_bytes: int = 0
    mode: int = Mode.BLOCKING
    label: str = ""
    # It belongs to the second of two micro-batches in a block.
    is_partner: bool = False
    # These two are for the model's own sums, and do not reach the table.
    launches: float = 0
    flops: float = 0


def wait(label: str) -> Op:
    return Op("wait", "forward", mode=Mode.WAIT, label=label)


class Program:
    """Blocks of ops are defined once, and then issued any number of times."""

    def __init__(self) -> None:
        self._defined: dict[Op, int] = {}
        self._issued: list[Array] = []  # of ISSUED records
        self._count = 0
        self.iteration = 0
        self.factors: list[Array] = []

    def define(self, ops: Iterable[Op]) -> Array:
        numbers = (self._defined.setdefault(op, len(self._defined)) for op in ops)
        return np.fromiter(numbers, np.int32)

    def issue(
        self, role: int, block: Array, micro_batch: int = -1, tag: int = 0
    ) -> None:
        """Append a block to a role's program. Roles must come in order."""
        self.issue_each(role, [block], np.zeros(1, int), [micro_batch], [tag], [-1])

    def issue_each(
        self,
        role: int,
        blocks: list[Array],
        which: Array,
        micro_batch: ArrayLike,
        tag: ArrayLike,
        partner: ArrayLike,
    ) -> None:
        """Append the blocks that `which` picks, each with its own value of the rest."""
        starts = offsets(list(map(len, blocks)))
        self._count += np.diff(starts)[which].sum()
        check_ops(self._count)
        at, origin = ranges(starts[which], starts[which + 1])
        issued = records(
            ISSUED,
            len(at),
            op=np.concatenate(blocks)[at],
            role=role,
            iteration=self.iteration,
            micro_batch=np.take(micro_batch, origin),
            tag=np.take(tag, origin),
            partner=np.take(partner, origin),
        )
        self._issued.append(issued)

    def add_factor(self, communicators: Array, by_position: Array) -> int:
        """Give each rank a multiplier, by its position in its communicator."""
        self.factors.append(np.empty(communicators.size))
        self.factors[-1][communicators] = by_position
        return len(self.factors) - 1

    def open_with(self, op: Op) -> None:
        """Put the op before all that each role has been issued."""
        issued = np.concatenate(self._issued)
        roles, first = np.unique(issued["role"], return_index=True)
        opening = records(
            ISSUED, len(roles), op=self.define([op]), role=roles, micro_batch=-1
        )
        self._issued = [np.insert(issued, first, opening)]

    def table(self) -> pl.DataFrame:
        types: dict[str, Any] = {**OPS, "mode": pl.Int8, "label": pl.String}
        types |= {"is_partner": pl.Boolean, "launches": pl.Float64, "flops": pl.Float64}
        defined = pl.DataFrame(
            list(zip(*self._defined, strict=True)) or None,
            schema={name: types[name] for name in Op._fields},
            orient="col",
        )
        issued = np.concatenate(self._issued)
        tag, which, role, iteration, micro_batch, partner = (
            np.ascontiguousarray(issued[name]) for name in ISSUED.names or ()
        )
        is_partner = defined["is_partner"].to_numpy()[which]
        micro_batch = np.where(is_partner, partner, micro_batch)
        mode = defined["mode"].to_numpy()[which]
        label = defined["label"].rank("dense").to_numpy()[which]
        waiter, awaited = _dependencies(role, mode, label)

        is_op = mode != Mode.WAIT
        number = np.cumsum(is_op, dtype=np.int32) - 1
        real = is_op[waiter]
        ops = defined.drop("mode", "label", "is_partner", "launches", "flops")
        return table(
            OPS,
            **ops[which[is_op]].to_dict(),
            op=number[is_op],
            role=role[is_op],
            after=_lists(number[waiter[real]], number[awaited[real]], is_op.sum()),
            micro_batch=pl.Series(micro_batch[is_op]).replace(-1, None),
            tag=tag[is_op] + (iteration[is_op].astype(np.int64) << 40),
            job=0,
            iteration=iteration[is_op],
        )


def _lists(owner: Array, values: Array, count: int) -> pl.Series:
    """For each of `count` owners, a list of its values."""
    order = np.argsort(owner, kind="stable")
    pairs = pl.DataFrame({"owner": owner[order], "value": values[order]})
    found = (
        pairs.set_sorted("owner").group_by("owner", maintain_order=True).agg("value")
    )
    row = np.full(count, len(found))
    row[found["owner"].to_numpy()] = np.arange(len(found))
    return pl.concat([found["value"], pl.Series([[]], dtype=OPS["after"])])[row]


def check_ops(count: int) -> None:
    limits.check_limit(count, limits.OPS, "ops", "use fewer layers or micro-batches")


def _dependencies(role: Array, mode: Array, label: Array) -> tuple[Array, Array]:
    """Pairs of positions in the program, of which the first waits for the second."""
    # A beat is a blocking op with the others issued since the one before.
    closes = (mode == Mode.BLOCKING) | (np.diff(role, append=-1) != 0)
    beat = np.cumsum(closes) - closes
    foreground = np.flatnonzero(mode <= Mode.ALONGSIDE)
    held = [
        np.searchsorted(beat[foreground], beat - 1, side) for side in ("left", "right")
    ]
    previous, waiter = ranges(*held)

    by_label = np.flatnonzero(mode >= Mode.BACKGROUND)
    by_label = by_label[np.argsort(label[by_label], kind="stable")]
    waits = np.flatnonzero(mode[by_label] == Mode.WAIT)
    started = np.flatnonzero(mode[by_label] == Mode.BACKGROUND)
    following = np.searchsorted(waits, started)
    found = following < len(waits)
    started, at = by_label[started[found]], by_label[waits[following[found]]]
    started, at = started[label[started] == label[at]], at[label[started] == label[at]]
    late, which = ranges(at + 1, np.searchsorted(beat, beat[at], "right"))

    waiter = np.concatenate([waiter, late])
    awaited = np.concatenate([foreground[previous], started[which]])
    same_role = role[waiter] == role[awaited]
    return waiter[same_role], awaited[same_role]
