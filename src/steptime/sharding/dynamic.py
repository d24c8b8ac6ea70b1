"""The search by dynamic programming: an operator graph as tables to minimise."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from steptime import limits
from steptime.arrays import Array
from steptime.errors import InvalidScenario
from steptime.sharding.costs import Cost, Costs
from steptime.sharding.elimination import Elimination, Factor, elimination_order
from steptime.sharding.fronts import Outcome, cheapest_within
from steptime.sharding.graph import (
    ELEMENTWISE,
    REPETITION,
    Edge,
    Form,
    Operand,
    Operator,
    edges_of,
)
from steptime.sharding.layouts import Placement, Splits, placement_of
from steptime.sharding.strategies import FEWER, candidates

Options = tuple[Splits, ...]


class DynamicSearch:
    """A node is an operator, or several that must take the same strategy."""

    def __init__(
        self, operators: Sequence[Operator], costs: Costs, fixed: dict[int, Splits]
    ) -> None:
        self.operators, self.costs, self.search = operators, costs, costs.run.search
        self.node_of, self.edges = self._nodes(fixed), self._edges()
        self.is_exact = not self.search.dp_algo_single_loop
        self._tables: dict[Hashable, tuple[Array, Array]] = {}
        by_form: dict[Form, Options] = {}
        count = 0
        self.options: dict[int, Options] = {}
        for at, operator in enumerate(operators):
            if at not in fixed and operator.form not in by_form:
                found = candidates(operator, self.search, costs.devices)
                by_form[operator.form], count = tuple(found), count + len(found)
                limits.check_limit(count, limits.LAYOUT_PAIRS, "strategies", FEWER)
            options = (fixed[at],) if at in fixed else by_form[operator.form]
            self.options.setdefault(self.node_of[at], options)
        if self.search.dp_algo_enable_approxi:
            self._thin()

    def run(self, is_rough: bool) -> tuple[list[Splits], Outcome]:
        self._check_pairs()
        factors = self._factors()
        pairs = [factor.nodes for factor in factors if len(factor.nodes) == 2]
        imposed: list[int] = []
        order = elimination_order(self._sizes(), pairs, imposed.append)
        if imposed:
            factors = self._impose(imposed, factors)
        outcome = cheapest_within(
            Elimination(self._sizes(), factors, order),
            self.costs.run.capacity_bytes,
            self.search.costmodel_simplify_cal,
            is_rough,
        )
        choices = outcome.best.choices
        return [self.options[node][choices[node]] for node in self.node_of], outcome

    def _sizes(self) -> list[int]:
        return [len(options) for options in self.options.values()]

    def _nodes(self, fixed: dict[int, Splits]) -> list[int]:
        operators, search = self.operators, self.search
        keys: list[Hashable] = list(range(len(operators)))
        if search.dp_algo_single_loop:
            keys = [
                at if each.layer is None else REPETITION.sub("", each.name, count=1)
                for at, each in enumerate(operators)
            ]
            keys = [(key, _outline(operators[at])) for at, key in enumerate(keys)]
            _check_shared(keys, "dp_algo_single_loop", "numbered layers")
        if search.is_multi_subgraphs:
            keys, before = _copies(operators, keys), keys
            if len(set(keys)) == len(set(before)):
                _check_shared(
                    [], "is_multi_subgraphs", "subgraphs with alike operators"
                )
        numbers: dict[Hashable, int] = {}
        return [
            numbers.setdefault((key, fixed.get(at)), len(numbers))
            for at, key in enumerate(keys)
        ]

    def _edges(self) -> list[Edge]:
        def is_dropped(edge: Edge) -> bool:
            one, other = (self.operators[end].layer for end in edge[:2])
            is_between = one != other and None not in (one, other)
            return is_between and self.search.dp_algo_single_loop

        return [edge for edge in edges_of(self.operators) if not is_dropped(edge)]

    def _thin(self) -> None:
        """Keep evenly spaced strategies, in order of their own cost."""
        most = math.ceil(1 / self.search.dp_algo_approxi_epsilon)
        full = dict(self.options)
        for at, node in enumerate(self.node_of):
            if len(options := self.options[node]) > most:
                ranked = np.argsort(self._operator_table(at)[0], kind="stable")
                kept = ranked[:: len(options) // most][:most]
                self.options[node] = tuple(options[each] for each in kept)
        self._check_pairs()
        for edge in self.edges:
            if np.isinf(self._edge_table(edge)[0]).all():
                for end in edge[:2]:
                    self.options[self.node_of[end]] = full[self.node_of[end]]
        self.is_exact &= self.options == full

    def _impose(self, nodes: list[int], factors: list[Factor]) -> list[Factor]:
        """Leave each node the strategy that is best for it and its neighbours alone."""
        if not self.search.triangle_star_strategy_overwrite:
            name = self.operators[self.node_of.index(nodes[0])].name
            raise InvalidScenario(
                f"search: an exact fold around {name} needs over {limits.FOLD_CELLS:,} "
                "cells; fix its strategy, or set triangle_star_strategy_overwrite to true"
            )
        own: dict[int, Array] = defaultdict(lambda: np.zeros(1))
        touching = defaultdict(list)
        for factor in factors:
            if len(factor.nodes) == 1:
                own[factor.nodes[0]] = own[factor.nodes[0]] + factor.cost
            else:
                touching[factor.nodes[0]].append((factor.nodes[1], factor.cost))
                touching[factor.nodes[1]].append((factor.nodes[0], factor.cost.T))
        for node in nodes:
            around = ((cost + own[other]).min(axis=1) for other, cost in touching[node])
            best = int(sum(around, own[node]).argmin())
            self.options[node] = (self.options[node][best],)
            own[node] = np.where(np.arange(len(own[node])) == best, own[node], np.inf)
        self.is_exact = False
        return self._factors()

    def _factors(self) -> list[Factor]:
        factors = [
            Factor((node,), *self._operator_table(at))
            for at, node in enumerate(self.node_of)
        ]
        for edge in self.edges:
            one, other = (self.node_of[end] for end in edge[:2])
            cost, memory = self._edge_table(edge)
            if one == other:
                factors.append(Factor((one,), cost.diagonal(), memory.diagonal()))
            else:
                factors.append(Factor((one, other), cost, memory))
        return factors

    def _operator_table(self, at: int) -> tuple[Array, Array]:
        key = form, options = self.operators[at].form, self.options[self.node_of[at]]
        if key not in self._tables:
            self._tables[key] = self._scored(
                [self.costs.operator(form, splits) for splits in options]
            )
        return self._tables[key]

    def _edge_key(
        self, edge: Edge
    ) -> tuple[Operand, bool, bool, Operand, Options, Options]:
        """All that the edge's table depends on."""
        maker = self.operators[edge.source].form
        read = self.operators[edge.target].form.inputs[edge.slot]
        sent, taken = (self.options[self.node_of[end]] for end in edge[:2])
        follows = self.search.elementwise_stra_follow and maker.kind in ELEMENTWISE
        return maker.output, maker.readers == 1, follows, read, sent, taken

    def _edge_table(self, edge: Edge) -> tuple[Array, Array]:
        key = made, _, follows, read, sent, taken = self._edge_key(edge)
        maker = self.operators[edge.source].form
        if key not in self._tables:
            sources, rows = self._placements(made, sent)
            targets, columns = self._placements(read, taken)
            cost, memory = self._scored(
                [
                    Cost(communication=math.inf)
                    if follows and source.layout != target.layout
                    else self.costs.edge(maker, read, source, target)
                    for source in sources
                    for target in targets
                ]
            )
            cells = np.add.outer(rows * len(targets), columns)
            self._tables[key] = cost[cells], memory[cells]
        return self._tables[key]

    def _placements(
        self, operand: Operand, options: Options
    ) -> tuple[list[Placement], Array]:
        """The distinct ones, and which each strategy has."""
        known: dict[Placement, int] = {}
        each = (placement_of(operand, splits, self.costs.devices) for splits in options)
        which = [known.setdefault(placement, len(known)) for placement in each]
        return list(known), np.array(which)

    def _scored(self, costs: list[Cost]) -> tuple[Array, Array]:
        memory = np.array([cost.memory_bytes for cost in costs], float)
        return np.array(list(map(self.costs.score, costs)), float), memory

    def _check_pairs(self) -> None:
        """Count the work of the tables before doing any of it."""
        pairs = 0
        for made, _, _, read, sent, taken in set(map(self._edge_key, self.edges)):
            sources = self._placements(made, sent)
            targets = self._placements(read, taken)
            pairs += len(sources[0]) * len(targets[0]) + len(sent) + len(taken)
            limits.check_limit(
                pairs,
                limits.LAYOUT_PAIRS,
                "pairs of layouts",
                "set dp_algo_enable_approxi to true, or use recursive_programming",
            )


def _outline(operator: Operator) -> Hashable:
    """What two operators must have in common to have the same strategies."""
    form = operator.form
    operands = (*form.inputs, form.output)
    return form.kind, form.sizes, *((each.tensor.shape, each.axes) for each in operands)


def _check_shared(keys: list[Hashable], setting: str, what: str) -> None:
    if len(set(keys)) == len(keys):
        raise InvalidScenario(
            f"search.{setting}: has no effect, as the graph has no {what}; remove it"
        )


def _copies(operators: Sequence[Operator], keys: list[Hashable]) -> list[Hashable]:
    """Keys under which the nth operator of its outline is the same in each subgraph.

    Subgraphs are what is left connected without the parameters that they share.
    """
    from scipy.cluster.hierarchy import DisjointSet

    subgraphs = DisjointSet(range(len(operators)))
    for source, target, _ in edges_of(operators):
        if operators[source].form.kind != "shared":
            subgraphs.merge(source, target)
    seen: Counter[Hashable] = Counter()
    renamed: dict[Hashable, Hashable] = {}
    for at, operator in enumerate(operators):
        if keys[at] not in renamed:
            outline = at if operator.form.kind == "shared" else _outline(operator)
            renamed[keys[at]] = outline, seen[subgraphs[at], outline]
            seen[subgraphs[at], outline] += 1
    return [renamed[key] for key in keys]
