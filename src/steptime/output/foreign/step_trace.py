"""msprof's step trace, as its timeline and as its table."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from steptime.analysis.steps import IS_FETCH, IS_REDUCE, STEP

DEVICE_BITS, HARDWARE, FIRST_THREAD = 5, 14, 70000
MISSING = "N/A"
COLUMNS = (
    "Device_id,Iteration ID,FP Start(us),BP End(us),Iteration End(us),Iteration Time(us),"
    "FP to BP Time(us),Iteration Refresh(us),Data Aug Bound(us),Model ID"
)
Event = dict[str, Any]


class Iteration(NamedTuple):
    """In nanoseconds."""

    model: int
    device: int
    number: int
    start: int
    forward_start: int | None
    backward_end: int | None
    end: int
    bound: int | None
    reduces: list[tuple[int, int]]
    fetches: list[tuple[int, int]]


def iterations_of(steps: pl.DataFrame, spans: pl.DataFrame) -> list[Iteration]:
    """msprof counts iterations from 1, and takes a time of 0 for a missing one."""

    def ns(name: str, origin_s: int = 1) -> pl.Expr:
        return ((pl.col(name) + origin_s) * 1e9).round().cast(pl.Int64)

    def intervals(chosen: pl.Expr) -> dict[Any, list[tuple[int, int]]]:
        found = defaultdict(list)
        rows = spans.filter(chosen).sort("start_s", maintain_order=True)
        for *step, start, end in rows.select(*STEP, ns("start_s"), ns("end_s")).rows():
            found[tuple(step)].append((start, end))
        return found

    reduces, fetches = intervals(IS_REDUCE), intervals(IS_FETCH)
    marks = map(ns, ("start_s", "forward_start_s", "backward_end_s", "end_s"))
    rows = (
        steps.drop_nulls("start_s").select(*STEP, *marks, ns("input_wait_s", 0)).rows()
    )
    shift = int((steps["iteration"] == 0).any())
    return [
        Iteration._make(
            [
                job,
                rank,
                number + shift,
                *times,
                reduces[job, rank, number],
                fetches[job, rank, number],
            ]
        )
        for job, rank, number, *times in rows
    ]


def write_step_trace_json(path: Path, iterations: list[Iteration]) -> None:
    path.write_text(json.dumps(list(step_events(iterations))), encoding="utf-8")


def step_events(iterations: list[Iteration], process: int = 1) -> Iterator[Event]:
    """A host has at most 32 devices, so further ones count on through process ids."""
    lanes = defaultdict(list)
    for each in iterations:
        lanes[each.device, each.model].append(each)
    reduces = 0
    for (device, model), own in lanes.items():
        host, slot = divmod(device, 1 << DEVICE_BITS)
        pid = (process + host) << 10 | HARDWARE << DEVICE_BITS | slot
        tid = FIRST_THREAD + model
        events = [event for each in own for event in _marks(each, f"{pid}_{tid}")]
        events += [
            {"name": name, "ph": "M", "tid": thread, "args": args}
            for name, thread, args in [
                ("process_name", 0, {"name": "Ascend Hardware"}),
                ("process_labels", 0, {"labels": f"NPU {device}"}),
                ("process_sort_index", 0, {"sort_index": HARDWARE}),
                ("thread_name", tid, {"name": f"Step Trace(Model ID:{model})"}),
                ("thread_sort_index", tid, {"sort_index": tid}),
            ]
        ]
        for each in own:
            for start, end in each.reduces:
                args = {
                    "Iteration ID": each.number,
                    f"Reduce Start {reduces}": str(start),
                    f"Reduce End {reduces}": str(end),
                }
                events.append(
                    _span(f"Reduce_{each.number}_{reduces}", "Reduce", start, end, args)
                )
                reduces += 1
        for start, end in (fetch for each in own for fetch in each.fetches):
            args = {"GetNext Start": _stamp(start), "GetNext End": _stamp(end)}
            events.append(
                _span("GetNext", "GetNext Time", start, end, args, "GetNext Time")
            )
        yield from ({"pid": pid, "tid": tid} | event for event in events)


def _marks(each: Iteration, lane: str) -> Iterator[Event]:
    n, forward, backward = each.number, each.forward_start, each.backward_end
    own, fp = {"Iteration ID": n}, {"FP Start": _stamp(forward)}
    bp, end = {"BP End": _stamp(backward)}, {"Iteration End": _stamp(each.end)}
    name = "Iteration Time"
    yield _span(f"Iteration {n}", name, each.start, each.end, own | fp | bp | end, name)
    if forward is None or backward is None:
        return
    name = "FP_BP Time"
    yield _span(f"{name} {n}", name, forward, backward, own | fp | bp, name)
    name = "Iteration Refresh"
    yield _span(f"{name} {n}", name, backward, each.end, own | bp | end, name)
    name, bound = "Data_aug Bound", each.bound or 0
    flow = {"cat": name, "id": f"{name} {lane}"}
    yield flow | {
        "name": f"{name} {n - 1}",
        "ph": "t",
        "ts": _stamp(forward),
        "args": own,
    }
    yield flow | {
        "name": f"{name} {n}",
        "ph": "s",
        "ts": _stamp(backward + bound // 2),
        "args": {f"{name}(us)": bound / 1000},
    }


def _span(
    name: str, cat: str, start: int, end: int, args: Event, length: str = ""
) -> Event:
    duration_us = (end - start) / 1000
    args = args | ({f"{length}(us)": duration_us} if length else {})
    return {
        "name": name,
        "cat": cat,
        "ph": "X",
        "ts": _stamp(start),
        "dur": duration_us,
        "args": args,
    }


def _stamp(time_ns: int | None) -> str:
    return MISSING if time_ns is None else f"{time_ns // 1000}.{time_ns % 1000:03}"


def write_step_trace_csv(path: Path, iterations: list[Iteration]) -> None:
    def length(start: int | None, end: int | None) -> str:
        return _stamp(None if start is None or end is None else max(end - start, 0))

    most = max((len(each.reduces) for each in iterations), default=0)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(
            COLUMNS.split(",") + ["Reduce Start(us)", "Reduce Duration(us)"] * most
        )
        for each in iterations:
            marks = each.forward_start, each.backward_end, each.end
            lengths = [length(each.start, each.end), *map(length, marks, marks[1:])]
            reduces = (
                cell for a, b in each.reduces for cell in (_stamp(a), length(a, b))
            )
            times = [*map(_stamp, marks), *lengths, _stamp(each.bound)]
            writer.writerow([each.device, each.number, *times, each.model, *reduces])
