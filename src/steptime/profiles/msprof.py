"""msprof's timelines and step traces in JSON, in their current and 2023 forms."""

import re
from pathlib import Path
from typing import Any

import polars as pl
from msgspec import Raw, Struct, field

from steptime.profiles.communication import call_named, dimension_of, payload_bytes
from steptime.profiles.document import Document, Event, Rank, exact_ns
from steptime.profiles.recording import STEPS, WORK, WORLD, Recording

HARDWARE = {"Ascend Hardware", "Step Trace", "Task Scheduler"}
HCCL = {"HCCL", "Communication"}
COMPUTE_TASK = re.compile("AI_?(CORE|CPU|VEC)|MIX_AI|FFTS")
MEMORY_TASK = re.compile("MEMCPY|MEMSET")
MODEL = re.compile(r"Model\sID:\s*(\d{1,10})")
GROUP = re.compile("Group (.+) Communication")
# The 2023 form names its device only in the path: NAME_device_model_iteration.json.
DEVICE_IN_PATH = re.compile(
    r"(?:^device_|^(?:msprof|step_trace)_(?=\d+_\d+_\d+))(\d{1,6})"
)

REDUCE = {
    "kind": "collective",
    "stream": "Reduce",
    "collective": "all_reduce",
    "group": WORLD,
    "dimension": "dp",
}
GET_NEXT = {"kind": "host", "stream": "GetNext", "phase": "input"}


class Arguments(Struct):
    name: Any = ""
    labels: Any = ""
    iteration: int | None = field(default=None, name="Iteration ID")
    forward_start: Raw = field(default=Raw(b"0"), name="FP Start")
    backward_end: Raw = field(default=Raw(b"0"), name="BP End")
    task: Any = field(default="", name="Task Type")
    carrier: int | str | None = field(default=None, name="stream id")
    count: Any = None
    data_type: Any = ""
    rank_size: Rank | None = None


def is_msprof(document: Document) -> bool:
    if any(event.cat == "Iteration Time" for event in document.events):
        return True
    named = [event for event in document.events if event.name == "process_name"]
    return any(
        str(each.name) in HARDWARE for each in document.arguments(named, Arguments)
    )


def read_msprof(document: Document) -> list[Recording]:
    events = [event for event in document.events if event.ph in ("M", "X")]
    described = list(zip(events, document.arguments(events, Arguments), strict=True))
    lanes = _Lanes(described, device_in_path(document.path))
    chosen: list[tuple[Event, Arguments, int, dict[str, Any]]] = []
    for event, arguments in described:
        if event.ph == "M":
            lanes.note(event, arguments)
        elif (row := lanes.row(event, arguments)) is not None:
            chosen.append((event, arguments, lanes.device(event), row))
    if not chosen:
        mend = "export the timeline of an iteration that ran on the device"
        raise document.refuse(f"has no device events; {mend}")

    starts_ns, ends_ns = document.intervals_ns([event for event, *_ in chosen])
    work: dict[int, list[dict[str, Any]]] = {device: [] for _, _, device, _ in chosen}
    steps: dict[int, list[dict[str, Any]]] = {device: [] for device in work}
    for at, (event, arguments, device, row) in enumerate(chosen):
        row |= {"start_ns": starts_ns[at], "end_ns": ends_ns[at]}
        if "kind" in row:
            work[device].append(row | {"name": event.name})
            continue
        if row["iteration"] is None:
            mend = "export the trace again"
            raise document.refuse(f"event {event.name!r}: has no Iteration ID; {mend}")
        forward_ns, backward_ns = exact_ns(
            [arguments.forward_start, arguments.backward_end]
        )
        passes = {"forward_start_ns": forward_ns, "backward_end_ns": backward_ns}
        steps[device].append(row | {name: ns or None for name, ns in passes.items()})
    return [part_of(document.path, each, work[each], steps[each]) for each in work]


class _Lanes:
    """The names of processes and threads, which say what their events are."""

    def __init__(self, described: list[tuple[Event, Arguments]], device: int) -> None:
        self._names: dict[tuple[str, Any, Any], str] = {}
        self._device = device
        # Names may follow their events. If a lane is renamed, the first comes first.
        for event, arguments in reversed(described):
            if event.ph == "M":
                self.note(event, arguments)
        self._carriers = {str(each.carrier) for _, each in described}

    def note(self, event: Event, arguments: Arguments) -> None:
        thread = event.tid if event.name == "thread_name" else None
        self._names[event.name, event.pid, thread] = str(
            arguments.name or arguments.labels
        )

    def device(self, event: Event) -> int:
        labels = self._names.get(("process_labels", event.pid, None), "")
        found = re.fullmatch(r"NPU (\d{1,6})", labels)
        return int(found[1]) if found else self._device

    def row(self, event: Event, arguments: Arguments) -> dict[str, Any] | None:
        """Columns of `WORK`, or of `STEPS`, or nothing if the event is neither."""
        process = self._names.get(("process_name", event.pid, None))
        thread = self._names.get(("thread_name", event.pid, event.tid), "")
        model = MODEL.search(thread)
        job = model_id(int(model[1])) if model else None
        step = {"job": job or 0, "iteration": arguments.iteration}
        if not 0 <= (arguments.iteration or 0) < 2**31:
            step["iteration"] = None
        if event.cat == "Iteration Time":
            return step
        if event.cat == "Reduce":
            return step | REDUCE
        if event.cat == "GetNext Time":
            return {"job": job} | GET_NEXT
        if process in HCCL and "Communication" in thread:
            return _call(event, arguments, thread)
        stream, task = str(event.tid), str(arguments.task)
        if process in HARDWARE and COMPUTE_TASK.search(task):
            return {"kind": "compute", "stream": stream}
        # Copies on HCCL's own streams are the inside of a collective.
        if MEMORY_TASK.search(task) and stream not in self._carriers:
            return {"kind": "memory", "stream": stream}
        return None


def _call(event: Event, arguments: Arguments, thread: str) -> dict[str, Any]:
    operator = event.name.rpartition("/")[2]
    kind, collective = call_named(operator) or ("collective", None)
    group, members = GROUP.fullmatch(thread), arguments.rank_size
    return {
        "kind": kind,
        "stream": thread,
        "collective": collective,
        "group": group[1] if group else WORLD,
        "dimension": dimension_of(collective),
        "members": members if kind == "collective" else 2,
        "size_bytes": payload_bytes(
            collective, arguments.count, str(arguments.data_type), members
        ),
    }


def model_id(number: int) -> int:
    """Operators that run outside any model have the largest unsigned id."""
    return number if 0 <= number < 2**31 else 0


def device_in_path(path: Path) -> int:
    found = filter(None, map(DEVICE_IN_PATH.search, reversed(path.absolute().parts)))
    return next((int(each[1]) for each in found), 0)


def part_of(
    path: Path, device: int, work: list[dict[str, Any]], steps: list[dict[str, Any]]
) -> Recording:
    return Recording(
        path,
        _rank_beside(path, device),
        device,
        pl.DataFrame(work, schema=WORK),
        pl.DataFrame(steps, schema=STEPS),
        is_part=True,
    )


def _rank_beside(path: Path, device: int) -> int:
    """A framework leaves profiler_info_RANK.json at the top of each rank's folder."""
    for folder in path.absolute().parents[:4]:
        notes = [
            note.stem.rpartition("_")[2] for note in folder.glob("profiler_info_*")
        ]
        if len(notes) == 1 and re.fullmatch(r"\d{1,6}", notes[0]):
            return int(notes[0])
    return device
