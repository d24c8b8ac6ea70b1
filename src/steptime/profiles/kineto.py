"""Traces of the PyTorch profiler."""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl
from msgspec import Struct

from steptime.arrays import Array
from steptime.profiles.document import Document, Event
from steptime.profiles.kineto_calls import ANNOTATION, RECORD, CallReader
from steptime.profiles.recording import STEPS, WAITS, WORK, Recording

# HolisticTraceAnalysis's rules, so that the two tools' figures can be compared.
COMMUNICATION = re.compile("nccl.*Kernel")
MEMORY = re.compile(".*Memcpy|Memset|.*Sync|dma")

RUNTIME = {"cuda_runtime", "cuda_driver", "Runtime"}
OPERATORS = {"cpu_op", "user_annotation", "Operator"}
UNUSED = {"python_function", "gpu_user_annotation", "Trace", "overhead"}
STEP = re.compile(r"ProfilerStep#(\d{1,9})")
DEVICE = re.compile(r"\d{1,6}")
BACKWARD = "autograd::engine::evaluate_function"
NOTED = ("ProfilerStep#", BACKWARD, ANNOTATION, RECORD, "c10d::")
WAITERS = {
    "StreamWaitEvent": "stream",
    "DeviceSynchronize": "device",
    "CtxSynchronize": "device",
    "Synchronize": "host",
    "Memcpy": "copy",
}


class Origin(Struct, gc=False):
    correlation: int | None = None
    stream: int | str | None = None
    device: int | str | None = None


class Sorted(NamedTuple):
    device: list[Event]
    origins: list[Origin]  # of the device's events
    runtime: list[Event]
    noted: list[Event]  # operators and annotations that say something of the work


def is_kineto(document: Document) -> bool:
    return document.header.events is not None


def read_kineto(document: Document) -> list[Recording]:
    events = _sort(document)
    if not events.device:
        raise document.refuse(
            "has no device events; profile with ProfilerActivity.CUDA among the activities"
        )
    devices = [
        int(text) if DEVICE.fullmatch(text := str(origin.device)) else 0
        for origin in events.origins
    ]
    if (rank := document.header.distributed.rank) is not None:
        return [_record(document, events, rank, devices[0])]
    recordings = []
    for device in sorted(set(devices)):
        own = [at for at, each in enumerate(devices) if each == device]
        part = events._replace(
            device=[events.device[at] for at in own],
            origins=[events.origins[at] for at in own],
        )
        recordings.append(_record(document, part, device, device))
    return recordings


def _sort(document: Document) -> Sorted:
    others, runtime, noted = [], [], []
    for event in document.events:
        if event.ph != "X":
            continue
        if event.cat in OPERATORS:
            if event.name.startswith(NOTED):
                noted.append(event)
        elif event.cat in RUNTIME:
            runtime.append(event)
        elif event.cat not in UNUSED:
            others.append(event)
    origins = document.arguments(others, Origin)
    own = [at for at, origin in enumerate(origins) if str(origin.stream).isdecimal()]
    return Sorted(
        [others[at] for at in own], [origins[at] for at in own], runtime, noted
    )


def _record(document: Document, events: Sorted, rank: int, device: int) -> Recording:
    start_ns, end_ns = document.intervals_ns(events.device)
    correlations = (
        origin.correlation for origin in document.arguments(events.runtime, Origin)
    )
    launchers = dict(zip(correlations, events.runtime, strict=True))
    launchers.pop(None, None)
    # Work whose launch was not recorded stands in for it.
    launches = [
        launchers.get(origin.correlation, event)
        for event, origin in zip(events.device, events.origins, strict=True)
    ]
    launch_ns, _ = document.intervals_ns(launches)
    kinds = [_kind(event.name) for event in events.device]

    reader = CallReader(document, events.noted, rank)
    talking = [at for at, kind in enumerate(kinds) if kind == "collective"]
    calls = reader.describe(
        [events.device[at] for at in talking],
        [launches[at].tid for at in talking],
        launch_ns[talking],
    )
    is_compute = np.array(kinds) == "compute"
    for at, call in zip(talking, calls, strict=True):
        kinds[at] = call["kind"]
    # Other work takes the empty row after the calls.
    call_of = np.full(len(kinds), len(calls))
    call_of[talking] = np.arange(len(calls))

    numbers, bounds_ns = _host_steps(document, events.noted, launch_ns, end_ns)
    step = (np.searchsorted(bounds_ns[0], launch_ns, "right") - 1).clip(0)
    # Work issued before the recording, or after its last step, is of some other step.
    first = min(filter(None, launchers), default=0)
    is_early = np.array(
        [(each.correlation or first) < first for each in events.origins]
    )
    is_kept = (~is_early & (launch_ns <= bounds_ns[1][-1])) | (len(numbers) == 1)
    if not is_kept.any():
        raise document.refuse("has no device events within its steps; profile it again")
    work = (
        pl.DataFrame([*calls, {}], schema=WORK)[call_of]
        .with_columns(
            pl.Series("name", [event.name for event in events.device], pl.String),
            pl.Series("kind", kinds, WORK["kind"]),
            pl.Series("stream", [str(each.stream) for each in events.origins]),
            pl.Series("iteration", numbers[step], pl.Int32),
            start_ns=start_ns,
            end_ns=end_ns,
            launch_ns=launch_ns,
            job=pl.lit(0, pl.Int32),
        )
        .filter(is_kept)
    )
    backward = [event for event in events.noted if event.name.startswith(BACKWARD)]
    is_backward = is_compute & _within(launch_ns, *document.intervals_ns(backward))
    extents = (step, start_ns, end_ns, is_compute, is_backward)
    return Recording(
        document.path,
        rank,
        device,
        work,
        _steps(numbers, bounds_ns, *(column[is_kept] for column in extents)),
        waits=_waits(document, events),
        world_size=document.header.distributed.world_size,
        groups=reader.groups,
    )


@lru_cache(maxsize=2**14)
def _kind(name: str) -> str:
    if COMMUNICATION.match(name):
        return "collective"
    return "memory" if MEMORY.match(name) else "compute"


def _host_steps(
    document: Document, noted: list[Event], launch_ns: Array, end_ns: Array
) -> tuple[Array, Array]:
    """The steps' numbers in order of time, and rows of their starts and ends."""
    steps = {
        int(found[1]): event for event in noted if (found := STEP.match(event.name))
    }
    if not steps:
        return np.zeros(1, int), np.array([[launch_ns.min()], [end_ns.max()]])
    bounds_ns = np.array(document.intervals_ns(list(steps.values())))
    order = np.argsort(bounds_ns[0])
    return np.array(list(steps))[order], bounds_ns[:, order]


def _within(times_ns: Array, starts_ns: Array, ends_ns: Array) -> Array:
    begun = np.searchsorted(np.sort(starts_ns), times_ns, "right")
    return begun > np.searchsorted(np.sort(ends_ns), times_ns, "left")


def _steps(
    numbers: Array,
    bounds_ns: Array,
    step: Array,
    start_ns: Array,
    end_ns: Array,
    is_compute: Array,
    is_backward: Array,
) -> pl.DataFrame:
    """The host runs ahead of the device, so a step lasts until its work is done."""
    rows, previous_end_ns = [], bounds_ns[0, 0]
    for at, (opened_ns, closed_ns) in enumerate(bounds_ns.T):
        own = step == at
        first_ns = start_ns[own].min(initial=max(opened_ns, previous_end_ns))
        previous_end_ns = end_ns[own].max(initial=max(closed_ns, first_ns))
        passes_ns = [None, None]
        if (own & is_backward).any():
            passes_ns = [
                start_ns[own & is_compute].min(),
                end_ns[own & is_backward].max(),
            ]
        marks_ns = first_ns, *passes_ns, previous_end_ns
        rows.append((0, numbers[at], *marks_ns, opened_ns, closed_ns))
    return pl.DataFrame(rows, STEPS, orient="row")


@lru_cache(maxsize=2**10)
def _waiter(call: str) -> str | None:
    return next((waiter for word, waiter in WAITERS.items() if word in call), None)


def _waits(document: Document, events: Sorted) -> pl.DataFrame:
    calls = [event for event in events.runtime if _waiter(event.name)]
    waiters = np.array([_waiter(call.name) for call in calls], str)
    start_ns, end_ns = document.intervals_ns(calls)
    # Inside a collective's call, it is NCCL's stream that waits, as it always does.
    scopes = [e for e in events.noted if e.name.startswith((ANNOTATION, "c10d::"))]
    is_own = _within(start_ns, *document.intervals_ns(scopes)) & (waiters == "stream")
    return pl.DataFrame([start_ns[~is_own], end_ns[~is_own], waiters[~is_own]], WAITS)
