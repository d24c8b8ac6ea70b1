"""Minimising a sum of tables over a graph, by eliminating one node after another.

A node folds, with all its edges, into one table over its neighbours. With one neighbour
that is MindSpore's merge or contraction, and with two its operator and edge rules. With
more, the table keeps every neighbour's strategy open, so triangles and stars are exact,
and since each table goes into one fold, nothing is counted twice.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from steptime import limits
from steptime.arrays import Array

Axes = tuple[int, ...]  # where a table's dimensions lie in a fold's


class Factor(NamedTuple):
    nodes: tuple[int, ...]
    cost: Array
    memory: Array


class Fold(NamedTuple):
    """A table over a node's neighbours and, last, the node. Alike layers share folds."""

    shape: tuple[int, ...]
    factors: list[tuple[Factor, Axes]]
    parts: list[tuple[int, Axes]]  # earlier folds


class Use(NamedTuple):
    nodes: tuple[int, ...]  # of each of the fold's dimensions
    fold: int
    parts: list[int]  # earlier uses


class Solution(NamedTuple):
    choices: list[int]
    cost: float
    memory: float


def elimination_order(
    sizes: Sequence[int],
    pairs: Sequence[tuple[int, ...]],
    impose: Callable[[int], None],
) -> list[int]:
    """Nodes within branches go first, and then whichever makes the smallest table.

    Where even that is too large, `impose` is told of a node to leave one strategy.
    """
    sizes = list(sizes)
    around: list[set[int]] = [set() for _ in sizes]
    for one, other in pairs:
        if sizes[one] > 1 and sizes[other] > 1:
            around[one].add(other)
            around[other].add(one)
    is_junction = [len(each) > 2 for each in around]

    def rank(node: int) -> tuple[bool, int, int]:
        # No table over more nodes than this is small enough, and hubs would be slow.
        if len(around[node]) > limits.FOLD_CELLS.bit_length():
            return True, limits.FOLD_CELLS * len(around[node]), node
        cells = sizes[node] * math.prod(sizes[each] for each in around[node])
        return is_junction[node] or cells > limits.FOLD_CELLS, cells, node

    heap, order = sorted(map(rank, range(len(sizes)))), {}
    while heap:
        _, cells, node = entry = heapq.heappop(heap)
        if node in order or entry != rank(node):
            continue
        if is_imposed := cells > limits.FOLD_CELLS:
            heapq.heappush(heap, entry)
            node = max(
                around[node] | {node}, key=lambda n: (len(around[n]), sizes[n], n)
            )
            impose(node)
        order[node] = cells
        for each in around[node]:
            around[each] |= set() if is_imposed else around[node]
            around[each] -= {node, each}
        for each in around[node]:
            heapq.heappush(heap, rank(each))
    return list(order)


class Elimination:
    def __init__(
        self, sizes: Sequence[int], factors: Sequence[Factor], order: Sequence[int]
    ) -> None:
        self.factors, self.node_count = factors, len(sizes)
        self.folds: list[Fold] = []
        self.uses: list[Use] = []
        # A last node, with one strategy, gathers the parts of the graph that never meet.
        root = len(sizes)
        sizes, turn = [*sizes, 1], {node: at for at, node in enumerate([*order, root])}
        own: dict[int, list[Factor]] = defaultdict(list)
        parts: dict[int, list[int]] = defaultdict(list)

        def open_nodes(nodes: Sequence[int]) -> list[int]:
            return [node for node in nodes if sizes[node] > 1]

        def first(nodes: Sequence[int]) -> int:
            return min(open_nodes(nodes), key=turn.__getitem__, default=root)

        for factor in factors:
            own[first(factor.nodes)].append(factor)
        known: dict[object, int] = {}
        for node in [*open_nodes(order), root]:
            scopes = [open_nodes(factor.nodes) for factor in own[node]]
            scopes += [list(self.uses[use].nodes[:-1]) for use in parts[node]]
            nodes = (*sorted(set().union(*scopes) - {node}), node)
            axes = [tuple(map(nodes.index, scope)) for scope in scopes]
            earlier = [self.uses[use].fold for use in parts[node]]
            fold = Fold(
                tuple(sizes[each] for each in nodes),
                list(zip(own[node], axes, strict=False)),
                list(zip(earlier, axes[len(own[node]) :], strict=True)),
            )
            tables = ((id(f.cost), id(f.memory), at) for f, at in fold.factors)
            number = known.setdefault((*tables, *fold.parts), len(known))
            if number == len(self.folds):
                self.folds.append(fold)
            self.uses.append(Use(nodes, number, list(parts[node])))
            parts[first(nodes[:-1])].append(len(self.uses) - 1)
        limits.check_limit(
            sum(math.prod(fold.shape) for fold in self.folds),
            limits.SEARCH_CELLS,
            "combinations of strategies",
            "set dp_algo_enable_approxi or dp_algo_single_loop to true",
        )

    def table(self, fold: Fold, price: float, minima: list[Array]) -> Array:
        """The least cost, with memory at this price, of each cell of a fold."""
        terms = [spread(minima[part], axes, fold.shape) for part, axes in fold.parts]
        for factor, axes in fold.factors:
            if price == math.inf:  # Only memory counts, of what is allowed at all.
                priced = np.where(np.isinf(factor.cost), np.inf, factor.memory)
            else:
                priced = factor.cost + price * factor.memory
            terms.append(spread(priced, axes, fold.shape))
        # With the small terms first, few of the sums are as large as the whole table.
        total = sum(sorted(terms, key=np.size), np.zeros(()))
        return np.broadcast_to(total, fold.shape)

    def solve(self, price: float) -> tuple[Solution, list[Array]]:
        """The best choices at this price of memory, and each fold's minima."""
        minima: list[Array] = []
        best = []
        for fold in self.folds:
            table = self.table(fold, price, minima)
            best.append(table.argmin(axis=-1))
            minima.append(np.take_along_axis(table, best[-1][..., None], -1)[..., 0])
        choices = [0] * (self.node_count + 1)
        for (*others, node), number, _ in reversed(self.uses):
            choices[node] = int(best[number][tuple(choices[each] for each in others)])
        return self.evaluate(choices[:-1]), minima

    def rests(self, price: float, minima: list[Array]) -> list[Array]:
        """For each fold's minima, the least that all the rest of the graph adds."""
        rests = [np.full(each.shape, np.inf) for each in minima]
        rests[-1] = np.zeros(())
        for number, fold in reversed(list(enumerate(self.folds))):
            whole = self.table(fold, price, minima) + rests[number][..., None]
            for part, axes in fold.parts:
                others = tuple(set(range(whole.ndim)) - set(axes))
                least = whole.min(axis=others).transpose(np.argsort(np.argsort(axes)))
                rest = least - np.where(np.isinf(minima[part]), 0, minima[part])
                rests[part] = np.minimum(rests[part], rest)
        return rests

    def evaluate(self, choices: list[int]) -> Solution:
        cost = memory = 0.0
        for factor in self.factors:
            cell = tuple(choices[node] for node in factor.nodes)
            cost, memory = cost + factor.cost[cell], memory + factor.memory[cell]
        return Solution(choices, float(cost), float(memory))


def spread(table: Array, axes: Axes, shape: tuple[int, ...]) -> Array:
    """A table over some of a fold's dimensions, ready to broadcast over all of them."""
    table = table.reshape([shape[axis] for axis in axes]).transpose(np.argsort(axes))
    return table.reshape([size if at in axes else 1 for at, size in enumerate(shape)])
