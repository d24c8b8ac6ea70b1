"""Gradient fusion: which gradients are summed in one collective.

Gradients come in the order that the backward pass makes them. A gradient's position is
the compute from the loss back to it, and a split is the end of each group in that order.
"""

import bisect
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from steptime.arrays import Array
from steptime.errors import InvalidScenario
from steptime.study.training import Fusion

Item = TypeVar("Item")
# Unless given a tail_time, algorithm 2 tries these shares of all the traffic for it.
TAIL_SHARES = [2 ** (-power / 2) for power in range(16)]
# So that rounding does not move a value that lies on a boundary across it.
NUDGE = 1 - 1e-12


def grouped(items: Iterable[Item], ends: Sequence[int]) -> Iterator[list[Item]]:
    listed = list(items)
    return (listed[start:end] for start, end in itertools.pairwise([0, *ends]))


def buckets(sizes_bytes: Iterable[float], bucket_bytes: int) -> list[int]:
    """Close a group as soon as it has so many bytes."""
    ends, filled_bytes, count = [], 0.0, 0
    for count, size_bytes in enumerate(sizes_bytes, start=1):
        filled_bytes += size_bytes
        if filled_bytes >= bucket_bytes:
            ends.append(count)
            filled_bytes = 0
    return ends + [count] * (max(ends, default=0) < count)


def fuse(
    fusion: Fusion,
    positions: Sequence[float],
    elements: Sequence[float],
    latency_s: float,
    transfer_s: float,
) -> list[int]:
    """The two times are the cluster's, for one sum of all these gradients."""
    if fusion.algorithm == 1:
        return by_intervals(positions, fusion.times, fusion.tail_percent)
    if not transfer_s:  # There are no replicas.
        return [len(positions)]
    latency_s = fusion.allreduce_inherent_time or latency_s
    element_s = fusion.allreduce_bandwidth or transfer_s / sum(elements)
    ready_s = [position * fusion.computation_time_parameter for position in positions]
    transfers_s = [count * element_s for count in elements]
    if fusion.algorithm == "optimal":
        return soonest(ready_s, transfers_s, latency_s)
    if fusion.tail_time is None:
        tails_s = (latency_s + share * sum(transfers_s) for share in TAIL_SHARES)
        return min(
            (by_budgets(ready_s, transfers_s, latency_s, tail_s) for tail_s in tails_s),
            key=lambda ends: end_s(ready_s, transfers_s, latency_s, ends),
        )
    if fusion.tail_time <= latency_s:
        raise InvalidScenario(
            f"parallel.fusion.tail_time: is within the {latency_s:.3g} s that even an "
            "empty sum takes (allreduce_inherent_time); raise it"
        )
    return by_budgets(ready_s, transfers_s, latency_s, fusion.tail_time)


def end_s(
    ready_s: Sequence[float],
    transfers_s: Sequence[float],
    latency_s: float,
    ends: Sequence[int],
) -> float:
    """When the last sum of a split ends. Sums run one at a time."""
    time_s = 0.0
    for end, group in zip(ends, grouped(transfers_s, ends), strict=True):
        time_s = max(time_s, ready_s[end - 1]) + latency_s + sum(group)
    return time_s


def by_intervals(positions: Sequence[float], times: int, tail: float) -> list[int]:
    """MindSpore's first algorithm: equal intervals of compute, and then a tail."""
    width = positions[-1] * (1 - tail) / (times - 1)
    interval = np.clip(np.ceil(np.divide(positions, width or 1) * NUDGE), 1, times)
    return (np.flatnonzero(np.diff(interval, append=np.inf)) + 1).tolist()


def by_budgets(
    ready_s: Sequence[float],
    transfers_s: Sequence[float],
    latency_s: float,
    tail_s: float,
) -> list[int]:
    """MindSpore's second: from the last, each group fills the compute of the next."""
    ends, end = [], len(ready_s)
    budget_s, until_s = tail_s - latency_s, ready_s[-1]
    while end:
        ends.append(end)
        if budget_s <= 0:
            break
        taken_s = 0.0
        while end and taken_s < budget_s * NUDGE:
            start = bisect.bisect_left(ready_s, ready_s[end - 1])
            taken_s, end = taken_s + sum(transfers_s[start:end]), start
        budget_s, until_s = until_s - ready_s[end] - latency_s, ready_s[end]
    return ends[::-1]


def soonest(
    ready_s: Sequence[float], transfers_s: Sequence[float], latency_s: float
) -> list[int]:
    """The split whose last sum ends first.

    A later group never gains from an earlier one ending later, so it is enough to know
    the soonest end for each number of gradients. Many splits tie, and every sum is a
    risk and a toll, so from the last, each group is then made as large as it can be.
    """
    sent_s = np.concatenate([[0], np.cumsum(transfers_s)])
    done_s = np.zeros(len(sent_s))

    def ends_s(end: int) -> Array:
        """Of a group that stops here, for each place where it may start."""
        begins_s = np.maximum(done_s[:end], ready_s[end - 1])
        return begins_s + latency_s + sent_s[end] - sent_s[:end]

    for end in range(1, len(sent_s)):
        done_s[end] = ends_s(end).min()
    ends, end, deadline_s = [], len(ready_s), done_s[-1]
    while end:
        ends.append(end)
        start = int(np.argmax(ends_s(end) * NUDGE <= max(deadline_s, done_s[end])))
        end, deadline_s = start, deadline_s - latency_s - (sent_s[end] - sent_s[start])
    return ends[::-1]
