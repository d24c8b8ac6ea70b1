"""Choosing a strategy for every operator, and saying what the choice costs."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from steptime.errors import InvalidScenario
from steptime.sharding.byte_costs import ByteCosts
from steptime.sharding.costs import Cost, Costs
from steptime.sharding.dynamic import DynamicSearch
from steptime.sharding.graph import Form, Operand, Operator
from steptime.sharding.layouts import Placement, Splits, placement_of
from steptime.sharding.recursive import halve_recursively, rough_memory_bytes
from steptime.sharding.strategies import fixed_strategies
from steptime.sharding.timed_costs import TimedCosts
from steptime.study.sharding import ShardingRun


class Sharded(NamedTuple):
    operators: Sequence[Operator]
    strategies: list[Splits]
    devices: int

    def arrivals(self, at: int) -> Iterator[tuple[Form, Operand, Placement, Placement]]:
        """For each input from another operator, the arguments of `Costs.edge`."""
        operator = self.operators[at]
        for source, read in zip(operator.sources, operator.form.inputs, strict=True):
            if source is not None:
                maker = self.operators[source].form
                yield (
                    maker,
                    read,
                    placement_of(maker.output, self.strategies[source], self.devices),
                    placement_of(read, self.strategies[at], self.devices),
                )

    def costs(self, model: Costs) -> list[tuple[Cost, Cost]]:
        """Of each operator itself, and of bringing its inputs to it."""
        return [
            (
                model.operator(operator.form, self.strategies[at]),
                total([model.edge(*each) for each in self.arrivals(at)]),
            )
            for at, operator in enumerate(self.operators)
        ]


class Result(NamedTuple):
    sharded: Sharded
    cost: float
    memory_bytes: float
    # The share of the cost that another plan might save: 0 if this is proved the best,
    # and none after a heuristic, which proves nothing.
    gap: float | None
    entries: int  # that the fronts held


class DoesNotFit(InvalidScenario):
    def __init__(self, needed_bytes: float, run: ShardingRun) -> None:
        self.ratio = needed_bytes / run.capacity_bytes
        mend = "rp_matmul_mem_coef or " * run.search.is_recursive
        super().__init__(
            f"search: the smallest plan found needs {needed_bytes / 2**30:.4g} GiB of "
            f"{run.capacity_bytes / 2**30:.4g}; use more GPUs, a smaller batch, or a "
            f"larger {mend}device_memory_capacity"
        )


def total(costs: Sequence[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def costs_of(run: ShardingRun) -> Costs:
    return ByteCosts(run) if run.search.counts_bytes else TimedCosts(run)


def shard(
    operators: Sequence[Operator], run: ShardingRun, is_rough: bool = False
) -> Result:
    search, devices, model = run.search, run.devices, costs_of(run)
    if devices.bit_count() > 1:
        raise InvalidScenario(
            f"search: splits are powers of two, and cannot fill {devices} GPUs; "
            f"set gpus to {1 << (devices.bit_length() - 1)}"
        )
    fixed = fixed_strategies(operators, search, devices)
    gap, entries = None, 0
    if search.is_recursive:
        coef = search.rp_matmul_mem_coef
        strategies = halve_recursively(operators, devices, coef, fixed)
    else:
        dynamic = DynamicSearch(operators, model, fixed)
        strategies, (best, least_cost, entries) = dynamic.run(is_rough)
        if best.cost == math.inf:
            raise InvalidScenario(
                "search: every plan would send booleans or redistribute where "
                "elementwise_stra_follow forbids it; turn that off, or fully_use_device"
            )
        if dynamic.is_exact:
            gap = 1 - least_cost / best.cost if best.cost else 0.0
    sharded = Sharded(operators, strategies, devices)
    cost = total([part for parts in sharded.costs(model) for part in parts])
    needed_bytes = cost.memory_bytes
    if search.is_recursive and search.counts_bytes:
        needed_bytes = rough_memory_bytes(operators, strategies, devices)
    if needed_bytes > run.capacity_bytes:
        raise DoesNotFit(needed_bytes, run)
    return Result(sharded, model.score(cost), cost.memory_bytes, gap, entries)
