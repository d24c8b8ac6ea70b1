"""A sharded graph's step as ops. Every device runs the same program."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from steptime.arrays import Array
from steptime.sharding.costs import activation_bytes
from steptime.sharding.graph import Operand
from steptime.sharding.layouts import Exchange
from steptime.sharding.search import Sharded
from steptime.sharding.timed_costs import Exchanges, TimedCosts
from steptime.study.sharding import ShardingRun
from steptime.workload.builder import Mode, Op, Program, check_ops, wait
from steptime.workload.fusion import buckets, fuse, grouped
from steptime.workload.modules import compute_s, holding


class ShardedStep:
    def __init__(self, sharded: Sharded, run: ShardingRun) -> None:
        self.sharded, self.run, self.costs = sharded, run, TimedCosts(run)
        self.chosen = [
            (operator.form, splits)
            for operator, splits in zip(
                sharded.operators, sharded.strategies, strict=True
            )
        ]
        self._masks: set[int] = set()

    def program(self) -> Program:
        program, costs = Program(), self.costs
        forwards, backwards = zip(
            *map(self._passes, range(len(self.chosen))), strict=True
        )
        forward, backward = (
            list(itertools.chain(*each)) for each in (forwards, backwards[::-1])
        )
        if not costs.is_training:
            # What is held is the outputs alive at the peak, so it lasts to the end.
            forward = holding(forward, 0, sum(op.allocated_bytes for op in forward))
        check_ops(self.run.passes * len(forward + backward))
        resident_bytes = sum(costs.resident_bytes(*each) for each in self.chosen)
        start = Op("weights", "input", kind="host", stream="host")
        program.issue(0, program.define(holding([start], resident_bytes, 0)))
        block = program.define(forward + backward)
        for micro_batch in range(self.run.passes - 1):
            program.issue(0, block, micro_batch)
        sums, last = self._gradient_sums(backwards), forward
        for at in reversed(range(len(backwards))):
            last += backwards[at] + sums[at]
        program.issue(0, program.define(last), self.run.passes - 1)
        if update_s := sum(costs.update_s(*each) for each in self.chosen):
            update = Op("update", "optimizer", duration_s=update_s)
            program.issue(0, program.define([wait("gradients"), update]))
        return program

    def communicators(self) -> dict[str, Array]:
        """For each group that the program has used, a row of ranks for each of its own."""
        ranks = np.arange(self.run.devices)
        return {
            _group(mask): np.add.outer(
                ranks[ranks & mask == 0], ranks[ranks & ~mask == 0]
            )
            for mask in sorted(self._masks)
        }

    def _passes(self, at: int) -> tuple[list[Op], list[Op]]:
        """An operator's ops in the forward pass, and in the backward."""
        costs, operator = self.costs, self.sharded.operators[at]
        label = Op(operator.name, "forward", operator.layer)
        before: list[Op] = []
        after: list[Op] = []
        held_bytes: float = activation_bytes(*self.chosen[at])
        for maker, read, source, target in self.sharded.arrivals(at):
            there, back = costs.transfers(maker, source, target)
            before += self._collectives(label, there, read)
            after += self._collectives(label._replace(phase="input_grad"), back, read)
            held_bytes += costs.edge(maker, read, source, target).memory_bytes
        forward, *backward = [
            label._replace(phase=phase, duration_s=duration_s)
            for phase, duration_s in costs.kernels_s(*self.chosen[at]).items()
        ] or [label]
        sums = self._collectives(
            label, costs.sums(*self.chosen[at]), operator.form.output
        )
        backward += after
        if costs.is_training and held_bytes and not backward:
            backward = [label._replace(phase="input_grad")]
        return holding([*before, forward, *sums], held_bytes, 0), holding(
            backward, 0, held_bytes
        )

    def _collectives(
        self, label: Op, each: Exchanges, operand: Operand
    ) -> Iterator[Op]:
        for collective, mask, share in each:
            self._masks.add(mask)
            yield label._replace(
                kind="collective",
                stream="tp",
                collective=collective,
                group=_group(mask),
                dimension="tp",
                size_bytes=round(share * operand.size_bytes),
            )

    def _gradient_sums(self, backwards: tuple[list[Op], ...]) -> dict[int, list[Op]]:
        """The sums that start after each operator. Each set of replicas fuses its own."""
        found = defaultdict(list)
        position = 0.0
        for at in reversed(range(len(backwards))):
            position += compute_s(backwards[at])
            for mask, size_bytes, elements in self.costs.gradients(*self.chosen[at]):
                found[mask].append((at, position, size_bytes, elements))
        sums, plan = defaultdict(list), self.run.parallel
        for mask, gradients in found.items():
            self._masks.add(mask)
            _, positions, sizes, counts = zip(*gradients, strict=True)
            if not plan.overlap_dp:
                ends = [len(gradients)]
            elif plan.fusion.algorithm:
                latency_s, s_per_byte = self.costs.rates(
                    Exchange("all_reduce", mask, 1)
                )
                transfer_s = s_per_byte * sum(sizes)
                ends = fuse(plan.fusion, positions, counts, latency_s, transfer_s)
            else:
                ends = buckets(sizes, plan.bucket)
            for group in grouped(gradients, ends):
                last = group[-1][0]
                sums[last if plan.overlap_dp else 0].append(
                    Op(
                        "gradients",
                        "weight_grad",
                        self.sharded.operators[last].layer,
                        kind="collective",
                        stream="dp",
                        collective="all_reduce",
                        group=_group(mask),
                        dimension="dp",
                        size_bytes=sum(each[2] for each in group),
                        mode=Mode.BACKGROUND,
                        label="gradients",
                    )
                )
        return sums


def _group(mask: int) -> str:
    """Named for the bits in which its members' ranks differ."""
    return f"mesh_{mask:b}"
