"""Issuing a stage's work in a schedule's order, with the transfers between stages."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from steptime.arrays import Array, bounds
from steptime.schedules import SCHEDULES, Pipeline, Work
from steptime.workload.builder import Mode, Op, Program, check_ops, wait

NOWHERE = -1
WAYS = {"forward": 0, "backward": 1, "input_grad": 1, "weight_grad": 2}
# The order within a turn, with room for the second work of a pair.
RECEIVE, WAIT, EARLY, WORK, SEND = range(0, 10, 2)


def posts_early(schedule: str, pipeline: Pipeline) -> bool:
    """As in Megatron, all but the plainest schedules post a receive one pass early."""
    return pipeline.chunks > pipeline.stages or SCHEDULES[schedule].defers_weights


class Pipeliner:
    """Each direction and peer has streams of its own, and a send never blocks.

    A send and the receive after it are therefore posted together.
    """

    def __init__(
        self,
        program: Program,
        pipeline: Pipeline,
        schedule: str,
        transfer_bytes: int,
        receive_delay_s: float = 0,
    ) -> None:
        check_ops(2 * pipeline.chunks * pipeline.micro_batches)
        self.program, self.pipeline = program, pipeline
        self.transfer_bytes, self.receive_delay_s = transfer_bytes, receive_delay_s
        self.is_early = posts_early(schedule, pipeline)
        self.orders = [
            SCHEDULES[schedule].order(pipeline, s) for s in range(pipeline.stages)
        ]
        self.works = [_as_array(order) for order in self.orders]
        # Chunk × micro-batch, with a last row for what lies beyond either end.
        self.stage_of = np.full((pipeline.chunks + 1, pipeline.micro_batches), NOWHERE)
        for stage, (_, micro_batch, chunk, _) in enumerate(self.works):
            self.stage_of[chunk, micro_batch] = stage

    def issue_stage(self, stage: int, block_of: Callable[..., Array]) -> None:
        """`block_of` gives the ops of a work, or of a pair of them."""
        direction, micro_batch, chunk, is_paired = self.works[stage]
        turn = np.arange(len(chunk)) - (np.cumsum(is_paired) - is_paired)
        firsts, order = bounds(turn, 0), self.orders[stage]
        blocks = [block_of(*order[a:b]) for a, b in itertools.pairwise(firsts.tolist())]
        each, first, last = np.arange(len(blocks)), firsts[:-1], firsts[1:] - 1
        # Each part has a turn, a place in it, a block, a micro-batch, a tag and a partner.
        parts: list[tuple[Any, ...]] = [
            (each, WAIT, len(blocks), -1, 0, -1),
            (each, WORK, each, micro_batch[first], 0, micro_batch[last]),
        ]
        blocks.append(self.program.define([wait("receive")]))
        for kind, way in itertools.product(
            ("receive", "send"), ("forward", "backward")
        ):
            is_forward = way == "forward"
            other = chunk + (1 if (kind == "send") == is_forward else -1)
            peer = self.stage_of[other, micro_batch]
            mine = (direction == WAYS[way]) & (peer != stage) & (peer != NOWHERE)
            peers, block = np.unique(peer[mine], return_inverse=True)
            sender = (chunk if kind == "send" else other)[mine]
            tag = 2 * (micro_batch[mine] * self.pipeline.chunks + sender) + is_forward
            is_early = (turn[mine] > 0) & (self.is_early and kind == "receive")
            place = np.where(is_early, EARLY, SEND if kind == "send" else RECEIVE)
            place += np.flatnonzero(mine) - first[turn[mine]]
            when = turn[mine] - is_early, place
            parts.append((*when, len(blocks) + block, micro_batch[mine], tag, -1))
            blocks += [self._transfer(kind, way, each) for each in peers.tolist()]
        rows = np.hstack([np.broadcast_arrays(*part) for part in parts])
        self.program.issue_each(stage, blocks, *rows[2:, np.lexsort(rows[1::-1])])

    def _transfer(self, kind: str, way: str, peer: int) -> Array:
        op = Op(
            f"{kind} {way}",
            phase="forward" if way == "forward" else "input_grad",
            kind=kind,
            stream=f"{kind} {way} {'to' if kind == 'send' else 'from'} {peer}",
            duration_s=self.receive_delay_s if kind == "receive" else 0,
            collective="send_recv",
            group="pp",
            dimension="pp",
            size_bytes=self.transfer_bytes,
            peer=peer,
            mode=Mode.BACKGROUND,
            label=kind,
        )
        return self.program.define([op])


def _as_array(order: list[Work]) -> Array:
    direction, *rest = zip(*order, strict=True)
    return np.array([list(map(WAYS.get, direction)), *rest])
