"""The cheapest choice of strategies within a memory limit.

Each cell of a fold keeps its whole front of cost against memory, so no plan that fits is
lost. Fronts would grow without end, were it not for a bound: put a price on memory, and
no plan that fits can cost less than its priced cost less the price of the whole limit.
So only entries whose priced cost is within a margin of the least need to be kept, and
the margin is widened until it covers the best plan found.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from steptime import limits
from steptime.arrays import Array, ranges
from steptime.sharding.elimination import Axes, Elimination, Fold, Solution

ROUNDING = 1e-11  # of a sum of costs, relative to it
MOST_PRICES = 30
# Bounds at these multiples of the price drop the entries that have taken more memory
# than the rest of the graph can save, or less than it can use.
SIDES = (0.7, 1.4)
FIRST_MARGIN = 1 / 32  # of the gap that pricing leaves


class Outcome(NamedTuple):
    best: Solution  # If none fits, the one that needs the least memory.
    # No plan that fits costs less. It is the best's cost, if that is proved the best.
    least_cost: float
    entries: int  # that the fronts held


class Front(NamedTuple):
    """A fold's entries, in order of the neighbours' strategies and then of excess."""

    cell: Array
    cost: Array
    memory: Array
    excess: Array  # of the priced cost, over the least for those neighbours
    picks: list[Array]  # an entry of each part


class Exhausted(Exception):
    """The fronts have outgrown their limit."""


def cheapest_within(
    graph: Elimination, capacity: float, prunes: bool, is_rough: bool = False
) -> Outcome:
    """A rough answer stops before the fronts, and is out by about one layer's change."""
    over = graph.solve(0)[0]
    if over.memory <= capacity or over.cost == math.inf:
        return Outcome(over, over.cost, 0)
    best = under = graph.solve(math.inf)[0]
    if under.memory > capacity:
        return Outcome(under, math.inf, 0)
    for _ in range(MOST_PRICES):
        # At this price, a plan on each side of the limit is as good as the other.
        price = max(under.cost - over.cost, 0) / (over.memory - under.memory)
        found, minima = graph.solve(price)
        priced = found.cost + price * found.memory
        if found.memory <= capacity and found.cost < best.cost:
            best = found
        if priced >= (under.cost + price * under.memory) * (1 - ROUNDING):
            break
        under, over = (found, over) if found.memory <= capacity else (under, found)

    for mixed in (
        _spliced(graph, *each, capacity) for each in [(under, over), (over, under)]
    ):
        best = mixed if mixed.cost < best.cost else best
    bound, slack = priced - price * capacity, ROUNDING * priced
    if is_rough:
        return Outcome(best, min(bound, best.cost), 0)
    fronts = Fronts(graph, price, minima, capacity, prunes)
    covered, margin = 0.0, (best.cost - bound) * FIRST_MARGIN
    while best.cost - bound > covered + slack:
        try:
            closer = fronts.best_within(margin + slack, best.cost + slack)
        except Exhausted:
            return Outcome(best, bound + covered, fronts.entries)
        best = closer if closer and closer.cost < best.cost else best
        covered, margin = margin, min(2 * margin, best.cost - bound)
    return Outcome(best, best.cost, fronts.entries)


def _spliced(
    graph: Elimination, head: Solution, tail: Solution, capacity: float
) -> Solution:
    """The best that fits of the plans that follow one up to some node, and then the other.

    Alike layers all change together at one price, so pricing alone never mixes them.
    """
    totals = np.zeros((2, graph.node_count + 1))
    for nodes, cost, memory in graph.factors:
        cuts = [0, *(node + 1 for node in sorted(nodes)), graph.node_count + 1]
        for start, end in itertools.pairwise(cuts):
            cell = tuple(
                (head if node < start else tail).choices[node] for node in nodes
            )
            totals[0, start:end] += cost[cell]
            totals[1, start:end] += memory[cell]
    cut = int(np.where(totals[1] <= capacity, totals[0], np.inf).argmin())
    return graph.evaluate(head.choices[:cut] + tail.choices[cut:])


class Fronts:
    def __init__(
        self,
        graph: Elimination,
        price: float,
        minima: list[Array],
        capacity: float,
        prunes: bool,
    ) -> None:
        self.graph, self.price, self.minima = graph, price, minima
        self.capacity, self.prunes = capacity, prunes
        self.entries = self._work = 0
        self._ceiling = math.inf
        self._rests = graph.rests(price, minima)
        self._sides = [
            (side * price, graph.rests(side * price, graph.solve(side * price)[1]))
            for side in SIDES
        ]

    def best_within(self, margin: float, ceiling: float) -> Solution | None:
        """The cheapest plan that fits, of those with a priced cost so near the least.

        Those that cost more than the ceiling may be missed.
        """
        fronts: list[Front] = []
        self._ceiling = ceiling
        for number in range(len(self.graph.folds)):
            fronts.append(self._front(number, fronts, margin))
        if not len(fronts[-1].cost):
            return None
        uses = self.graph.uses
        choices = [0] * (self.graph.node_count + 1)
        entries = {len(uses) - 1: int(fronts[-1].cost.argmin())}
        for at, (nodes, number, parts) in reversed(list(enumerate(uses))):
            front, entry = fronts[number], entries[at]
            choices[nodes[-1]] = int(front.cell[entry] % self._size(number))
            for part, picks in zip(parts, front.picks, strict=True):
                entries[part] = picks[entry]
        return self.graph.evaluate(choices[:-1])

    def _size(self, number: int) -> int:
        return self.graph.folds[number].shape[-1]

    def _front(self, number: int, fronts: list[Front], margin: float) -> Front:
        fold, size = self.graph.folds[number], self._size(number)
        table = self.graph.table(fold, self.price, self.minima)
        self._spend(1000 + table.size // 100)  # as so many entries
        excess = (table + (self._rests[number] - self.minima[-1])[..., None]).ravel()
        cell = np.flatnonzero(excess <= margin)
        cost, memory = np.zeros((2, len(cell)))
        for factor, axes in fold.factors:
            keys = _keys(cell, fold, axes)
            cost += factor.cost.ravel()[keys]
            memory += factor.memory.ravel()[keys]
        rows = Front(cell, cost, memory, excess[cell], [])
        # The largest part comes last, so that it is paired only once.
        order = sorted(
            range(len(fold.parts)), key=lambda p: len(fronts[fold.parts[p][0]].cell)
        )
        for turn, at in enumerate(order):
            part, axes = fold.parts[at]
            rows = self._pruned(rows, rows.cell) if turn else rows
            keys = _keys(rows.cell, fold, axes)
            rows = self._joined(rows, keys, fronts[part], self._size(part), margin)
        rows = rows._replace(picks=[rows.picks[at] for at in np.argsort(order)])
        rows = self._pruned(rows, rows.cell // size)
        for price, rests in self._sides:
            spare = self.capacity - rows.memory
            bound = rows.cost - price * spare + rests[number].ravel()[rows.cell // size]
            rows = _taken(rows, np.flatnonzero(bound <= self._ceiling))
        least = self.minima[number].ravel()[rows.cell // size]
        rows = rows._replace(excess=rows.cost + self.price * rows.memory - least)
        self.entries += len(rows.cell)
        return _taken(rows, np.lexsort((rows.excess, rows.cell // size)))

    def _joined(
        self, rows: Front, keys: Array, part: Front, size: int, margin: float
    ) -> Front:
        """Each row with each of the part's entries that keeps it within the margin."""
        # Complex numbers sort by their real part, and then by the other.
        listed = part.cell // size + 1j * part.excess
        starts = np.searchsorted(part.cell // size, keys)
        ends = np.searchsorted(listed, keys + 1j * (margin - rows.excess), "right")
        self._spend(int((ends - starts).sum()))
        entry, row = ranges(starts, ends)
        return Front(
            rows.cell[row],
            rows.cost[row] + part.cost[entry],
            rows.memory[row] + part.memory[entry],
            rows.excess[row] + part.excess[entry],
            [*(picks[row] for picks in rows.picks), entry],
        )

    def _pruned(self, rows: Front, group: Array) -> Front:
        """Those that fit, and that none of their group beats in both cost and memory."""
        kept = np.flatnonzero(rows.memory <= self.capacity)
        if self.prunes and len(kept):
            # Groups come in order, and one whole number sorts far faster than two keys.
            rank = np.cumsum(np.diff(group[kept], prepend=group[kept[0]]) > 0)
            if (rank[-1] + 1.0) * (self.capacity + 1) >= 2**63:
                raise Exhausted
            key = rank * (int(self.capacity) + 1) + rows.memory[kept].astype(np.int64)
            order = np.argsort(key)
            lowest = np.minimum.accumulate(1j * rows.cost[kept[order]] - rank)
            order = order[np.append(True, lowest[1:] != lowest[:-1])]
            kept = kept[order[np.diff(key[order], append=-1) != 0]]
        return _taken(rows, kept)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > limits.FRONT_ENTRIES:
            raise Exhausted


def _keys(cells: Array, fold: Fold, axes: Axes) -> Array:
    """Where these cells of a fold lie in a table over some of its dimensions."""
    keys, places = np.zeros_like(cells), np.unravel_index(cells, fold.shape)
    for axis in axes:
        keys = keys * fold.shape[axis] + places[axis]
    return keys


def _taken(rows: Front, which: Array) -> Front:
    *columns, picks = rows
    return Front._make([*(c[which] for c in columns), [each[which] for each in picks]])
