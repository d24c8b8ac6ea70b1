"""Lowering a rank's PyTorch profile to nodes.

The trace times each piece of work and each of the host's calls, but does not say what a
wait is for. So a wait is taken to be for work that had ended by the time it did.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import polars as pl

from steptime.errors import InputError
from steptime.profiles.recording import Recording
from steptime.workload.explicit import Node
from steptime.workload.traced import RankTrace

S_PER_NS = 1e-9
# The device's times are converted to the host's clock, to within a few microseconds.
SKEW_NS = 5000
# A launch takes about 10 us. Work that is much later than that was held up by something.
STALL_NS = 50_000
CALL = ("collective", "group", "dimension", "size_bytes", "peer")


class Issued(NamedTuple):
    end_ns: int
    node: int
    launch_ns: int


@dataclass
class Stream:
    issued: list[Issued] = field(default_factory=list)
    communicates: bool = False
    waits_seen: int = 0

    def ended_by(self, time_ns: int) -> list[Issued]:
        """The last of its work to have ended by then, if any has."""
        at = bisect.bisect(self.issued, time_ns, key=lambda each: each.end_ns)
        return self.issued[max(at - 1, 0) : at]


def profile_traces(recordings: list[Recording]) -> tuple[list[RankTrace], int]:
    """Each rank's nodes for the steps that all have, and how many steps those are."""
    shared = sorted(set.intersection(*(set(r.steps["iteration"]) for r in recordings)))
    if not shared:
        raise InputError(
            f"{recordings[0].path}: no step is in the traces of all ranks; "
            "profile the same steps on each"
        )
    first_steps = pl.concat(r.steps.filter(iteration=shared[0]) for r in recordings)
    origin_ns = first_steps.select(pl.min("host_start_ns")).item()
    return [_lower(each, shared, origin_ns) for each in recordings], len(shared)


def _lower(recording: Recording, shared: list[int], origin_ns: int) -> RankTrace:
    assert recording.waits is not None
    is_shared = pl.col("iteration").is_in(shared)
    steps = recording.steps.filter(is_shared).sort("host_start_ns")
    # A synchronisation is not work: it lasts as long as what it waits for.
    is_sync = (pl.col("kind") == "memory") & pl.col("name").str.contains("Sync")
    work = recording.work.filter(is_shared, ~is_sync).sort("start_ns")
    _check_calls(recording, work)
    start_ns, end_ns = steps["host_start_ns"][0], steps["host_end_ns"][-1]
    waits = recording.waits.filter(pl.col("start_ns").is_between(start_ns, end_ns))

    # A wait on one thread must not hold up launches on another, so it counts at its end.
    is_stream = pl.col("waiter") == "stream"
    calls = pl.concat(
        [
            steps.select(at_ns="host_start_ns", waiter=pl.lit("step")),
            waits.filter(is_stream).with_columns(at_ns="start_ns"),
            work.with_columns(at_ns=pl.col("launch_ns").cum_max().over("stream")),
            waits.filter(~is_stream).with_columns(at_ns="end_ns"),
        ],
        how="diagonal",
    ).sort("at_ns", maintain_order=True)
    host = Host(origin_ns, start_ns)
    for call in calls.iter_rows(named=True):
        match call["waiter"]:
            case None:
                host.launch(call)
            case "step":
                host.begin_step(call["at_ns"])
            case "stream":
                host.stream_waits += 1
            case waiter:
                host.block(waiter, call["start_ns"], call["end_ns"])
    # With no steps of its own, a trace ends with the device's work, not the host's.
    if shared != [0] or end_ns != work["end_ns"].max():
        host.run_until(end_ns)
    return RankTrace(recording.path, recording.rank, host.nodes, recording.groups)


def _check_calls(recording: Recording, work: pl.DataFrame) -> None:
    calls = work.filter(pl.col("dimension").is_not_null())
    for lacks, problem in [
        (
            pl.col("collective").is_null()
            | (pl.col("collective") == "send_recv") & pl.col("peer").is_null(),
            "does not say whom it talks to; profile with a newer PyTorch, and without "
            "batching sends and receives",
        ),
        (
            pl.col("size_bytes").is_null(),
            "has no size; profile with record_shapes=True",
        ),
    ]:
        for name, step in calls.filter(lacks).select("name", "iteration").iter_rows():
            kernel = name.partition("(")[0]
            raise InputError(f"{recording.path}: step {step}: {kernel} {problem}")


class Host:
    """Follows the host's calls in order, and writes the nodes that they imply."""

    def __init__(self, origin_ns: int, start_ns: int) -> None:
        self.nodes = [Node("late", "idle", "host", (start_ns - origin_ns) * S_PER_NS)]
        self.stream_waits = 0
        self._clock_ns = start_ns
        self._latest, self._steps = 0, 0
        self._streams: dict[str, Stream] = defaultdict(Stream)
        self._launched: list[Issued] = []

    def begin_step(self, time_ns: int) -> None:
        self.run_until(time_ns)
        self._steps += 1

    def run_until(self, time_ns: int, after: Iterable[Issued] = ()) -> None:
        awaited = tuple(each.node for each in after)
        if time_ns > self._clock_ns or awaited:
            duration_s = max(time_ns - self._clock_ns, 0) * S_PER_NS
            self._latest = self._add(Node("host", "host", "host", duration_s, awaited))
            self._clock_ns = max(time_ns, self._clock_ns)

    def block(self, waiter: str, start_ns: int, end_ns: int) -> None:
        """Of a call that waits for the device, keep only the time after the wait."""
        streams, by_ns = self._streams.values(), end_ns + SKEW_NS
        own = [each for each in self._launched[-1:] if each.end_ns <= by_ns]
        ended = [each for stream in streams for each in stream.ended_by(by_ns)]
        if waiter == "device":
            awaited = ended
        elif waiter == "copy":
            # Only a copy to the host has to end before its call does.
            awaited = [
                each
                for each in own
                if each.launch_ns == start_ns and "DtoH" in self.nodes[each.node].name
            ]
        else:
            awaited = (
                sorted(each for each in ended if each.end_ns > start_ns)[-1:] or own
            )
        if awaited:
            self.run_until(start_ns)
            self._clock_ns = max(self._clock_ns, min(max(awaited).end_ns, end_ns))
            self.run_until(end_ns, awaited)

    def launch(self, work: dict[str, Any]) -> None:
        self.run_until(work["at_ns"])
        name, is_call = f"stream {work['stream']}", work["dimension"] is not None
        stream, start_ns = self._streams[name], work["start_ns"]
        ready_ns = max([self._clock_ns, *(each.end_ns for each in stream.issued[-1:])])
        was_told = stream.waits_seen < self.stream_waits
        awaited = [
            each
            for other in self._streams.values()
            if other is not stream
            for each in other.ended_by(start_ns)
            if was_told
            or (is_call and not other.communicates)
            or each.end_ns > ready_ns + STALL_NS
        ]
        after = self._latest, *(each.node for each in awaited)
        lag_ns = start_ns - max([ready_ns, *(each.end_ns for each in awaited)])
        if lag_ns > 0:
            after = (self._add(Node("launch", "idle", name, lag_ns * S_PER_NS, after)),)
        duration_s = (work["end_ns"] - start_ns) * S_PER_NS
        node = Node(work["name"], "compute", name, duration_s, after)
        if is_call:
            labels = {key: work[key] for key in CALL}
            node = node._replace(kind=work["kind"], duration_s=0.0, **labels)
        self._launched = [Issued(work["end_ns"], self._add(node), work["launch_ns"])]
        stream.issued += self._launched
        stream.waits_seen, stream.communicates = self.stream_waits, is_call

    def _add(self, node: Node) -> int:
        self.nodes.append(node._replace(iteration=max(self._steps - 1, 0)))
        return len(self.nodes) - 1
