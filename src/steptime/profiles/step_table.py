"""msprof's step trace as CSV."""

import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

from steptime.files.delimited import Cells, read_cells
from steptime.profiles.document import NS_PER_US, Document
from steptime.profiles.msprof import REDUCE, device_in_path, model_id, part_of
from steptime.profiles.recording import Recording

ITERATION, END, DURATION = "iteration id", "iteration end(us)", "iteration time(us)"
REDUCE_START, REDUCE_DURATION = "reduce start(us)", "reduce duration(us)"
# A spreadsheet's 1.84467E+16 has lost the digits that matter, so it is not a number here.
NUMBER = re.compile(r"\d{1,17}(\.\d*)?")
WRAP_NS = 2**64
HEAD_BYTES = 2**14

Rows = list[dict[str, Any]]


def is_step_table(document: Document) -> bool:
    head = document.content[:HEAD_BYTES].lower().replace(b"\0", b"")
    return b"iteration id" in head and b"iteration end" in head and b'"ph"' not in head


def read_step_table(document: Document) -> list[Recording]:
    work: dict[int, Rows] = defaultdict(list)
    steps: dict[int, Rows] = defaultdict(list)
    *_, rows = read_cells(document.path, [ITERATION, END, DURATION])
    for line, cells in rows:
        named = [(name.replace("_", " "), cell) for name, cell in cells]
        try:
            device, step, reduces = _row(named, device_in_path(document.path))
        except ValueError as error:
            mend = "use the file as msprof wrote it"
            raise document.refuse(f"line {line}: {error}; {mend}") from None
        steps[device].append(step)
        work[device] += reduces
    return [part_of(document.path, each, work[each], steps[each]) for each in steps]


def _row(cells: Cells, device: int) -> tuple[int, dict[str, Any], Rows]:
    """The device, its iteration, and the reduces, whose columns all have the same names."""
    named = dict(cells)
    for name in (ITERATION, END, DURATION):
        if not named[name]:
            raise ValueError(f"{name} is empty")
    end_ns, duration_ns = _ns(END, named[END]), _ns(DURATION, named[DURATION])
    step = {
        "job": model_id(_whole("model id", named.get("model id", "N/A"), 0, 2**32)),
        "iteration": _whole(ITERATION, named[ITERATION], 0, 2**31),
    }
    starts_ns, durations_ns = (
        [_ns(name, cell) for name, cell in cells if name == column]
        for column in (REDUCE_START, REDUCE_DURATION)
    )
    timed = [pair for pair in zip(starts_ns, durations_ns, strict=False) if all(pair)]
    reduces = [
        step
        | REDUCE
        | {"name": f"Reduce_{step['iteration']}_{at}"}
        | {"start_ns": start_ns, "end_ns": start_ns + lasts_ns}
        for at, (start_ns, lasts_ns) in enumerate(timed)
    ]
    marks = {
        "start_ns": end_ns and duration_ns and end_ns - duration_ns,
        "forward_start_ns": _ns("fp start(us)", named.get("fp start(us)", "")),
        "backward_end_ns": _ns("bp end(us)", named.get("bp end(us)", "")),
        "end_ns": end_ns,
    }
    step |= {name: time_ns or None for name, time_ns in marks.items()}  # type: ignore[misc]
    if end_ns and duration_ns == end_ns:  # It starts with the clock.
        step["start_ns"] = 0
    return (
        _whole("device id", named.get("device id", "N/A"), device, 2**20),
        step,
        reduces,
    )


def _number(name: str, cell: str) -> Decimal | None:
    if cell.upper() in ("", "N/A"):
        return None
    if not NUMBER.fullmatch(cell):
        raise ValueError(f"{name} is {cell!r}, not a plain decimal number")
    return Decimal(cell)


def _whole(name: str, cell: str, default: int, limit: int) -> int:
    number = _number(name, cell)
    if number is not None and (number % 1 or number >= limit):
        raise ValueError(f"{name} is {cell!r}, not an id")
    return default if number is None else int(number)


def _ns(name: str, cell: str) -> int:
    """0 if the value is missing."""
    time_ns = round((_number(name, cell) or 0) * NS_PER_US)
    # The exporter subtracts backwards for an iteration's first reduce, without a sign.
    if name == REDUCE_DURATION and time_ns > WRAP_NS // 2:
        time_ns = WRAP_NS - time_ns
    if not 0 <= time_ns < 2**62:
        raise ValueError(f"{name} is {cell!r}, which is no time")
    return time_ns
