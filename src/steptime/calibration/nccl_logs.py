"""Reading the logs of nccl-tests."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, get_args

from steptime.errors import InputError, suggest
from steptime.files.plain import read_text
from steptime.vocabulary import Collective, bus_factor

# What `mpirun --tag-output` and `srun -l` put before each line.
LABEL = re.compile(r"\s*(?:\[[\d,]+\]<std(?:out|err)>:|\d+:(?= |$))")
TEST = re.compile(r"collective test starting:\s*(\w+)", re.IGNORECASE)
LAUNCH = re.compile(r"nThread\s+\d+\s+nGpus\s+(\d+)", re.IGNORECASE)
DEVICE = re.compile(
    r"#\s*Rank\s+\d+\s+(?:Group\s+(\d+)\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device\s+\d+\s+\S+\s+(.*)",
    re.IGNORECASE,
)
NUMBER = re.compile(r"\d+(\.\d*)?(e[-+]?\d+)?", re.IGNORECASE)
TYPE = re.compile(r"u?int\d+|half|float|double|bfloat16|f8\w+|fp8\w*", re.IGNORECASE)
REDUCTIONS = {"sum", "prod", "max", "min", "avg", "mulsum"}
BY_TEST_NAME: dict[str, Collective] = {
    name.replace("_", ""): name for name in get_args(Collective)
}


class Row(NamedTuple):
    size_bytes: int
    time_us: float
    algorithm_gb_per_s: float
    bus_gb_per_s: float
    reduces: bool


@dataclass
class Sweep:
    place: str
    test: str | None
    gpus_per_thread: int
    hosts: list[str] = field(default_factory=list)  # by rank
    device: str = ""
    rows: list[Row] = field(default_factory=list)


def read_nccl_log(path: Path, given: str | None) -> list[tuple[Collective, Sweep]]:
    """Each test in the log. `given` is the collective of those that do not say."""
    sweeps: list[Sweep] = []
    test = None
    for number, line in _mended_lines(read_text(path)):
        place, words = f"{path}: line {number}", line.split()
        if found := TEST.search(line):
            test = found[1].lower().removesuffix("_mpi").removesuffix("_perf")
        elif found := LAUNCH.search(line):
            sweeps.append(Sweep(place, test, int(found[1])))
            test = None
        elif sweeps and (found := DEVICE.search(line)):
            if int(found[1] or 0):
                raise InputError(f"{place}: ranks are split into groups; run just one")
            sweeps[-1].hosts.append(found[2])
            sweeps[-1].device = found[3].strip()
        elif (
            sweeps
            and len(words) > 2
            and words[0].isdecimal()
            and TYPE.fullmatch(words[2])
        ):
            sweeps[-1].rows += _row(words, place)
    if not sweeps:
        raise InputError(f"{path}: not a log of nccl-tests; keep its `# nThread` line")
    for sweep in sweeps:
        if len(sweep.hosts) < 2 or not sweep.rows:
            lack = (
                "no timed size" if sweep.hosts[1:] else "fewer than two `# Rank` lines"
            )
            raise InputError(f"{sweep.place}: this test has {lack}; give a whole log")
    # Gather, scatter and hypercube are tests that nothing here simulates.
    known = [
        s for s in sweeps if s.test is None or s.test.replace("_", "") in BY_TEST_NAME
    ]
    if not known:
        hint = suggest(sweeps[0].test or "", get_args(Collective))
        raise InputError(
            f"{sweeps[0].place}: {sweeps[0].test} is not simulated; {hint}"
        )
    return [(_collective(sweep, given, path), sweep) for sweep in known]


def _mended_lines(text: str) -> Iterator[tuple[int, str]]:
    """The lines without labels, and with NCCL's own messages cut out of them."""
    lines = [
        line[found.end() :] if (found := LABEL.match(line)) else line
        for line in text.splitlines()
    ]
    # A message may follow a row's word with no space, so known hosts are looked for first.
    hosts = {found[2] for line in lines if (found := DEVICE.search(line))}
    start = ""
    for number, line in enumerate(lines, start=1):
        message = re.search(r":\d+:\d+ \[\d+\] (?:\S+ )?NCCL (?:INFO|WARN|TRACE)", line)
        if not message:
            yield number, start + line
            start = ""
            continue
        before = line[: message.start()]
        own = max(
            (host for host in hosts if before.endswith(host)), key=len, default=""
        )
        before = (
            before.removesuffix(own)
            if own
            else re.sub(r"[A-Za-z][\w.-]{0,99}$", "", before)
        )
        # Newer messages start with a date.
        start += re.sub(r"^\[[\d :-]+\] $", "", before)


def _row(words: list[str], place: str) -> list[Row]:
    """Columns vary with the version, but a time is always followed by its bandwidths."""
    size_bytes = int(words[0])
    for at in range(3, len(words) - 3):
        if all(map(NUMBER.fullmatch, words[at : at + 3])) and "." in words[at + 1]:
            time_us, algorithm, bus = map(float, words[at : at + 3])
            if time_us and math.isclose(
                size_bytes / time_us / 1e3, algorithm, rel_tol=0.02, abs_tol=0.006
            ):
                reduces = bool(REDUCTIONS.intersection(map(str.lower, words)))
                return [Row(size_bytes, time_us, algorithm, bus, reduces)] * (
                    size_bytes > 0
                )
    raise InputError(f"{place}: this row is cut short or garbled; mend or remove it")


def _collective(sweep: Sweep, given: str | None, path: Path) -> Collective:
    if given and re.sub("[_ -]", "", given.lower()) not in BY_TEST_NAME:
        raise InputError(
            f"--collective {given}: {suggest(given, get_args(Collective))}"
        )
    row = max(sweep.rows, key=lambda row: row.algorithm_gb_per_s)
    possible = [
        name
        for name in BY_TEST_NAME.values()
        if math.isclose(
            row.algorithm_gb_per_s * bus_factor(name, len(sweep.hosts)),
            row.bus_gb_per_s,
            rel_tol=0.001,
            abs_tol=0.02,
        )
    ]
    if stated := sweep.test or given:
        name = BY_TEST_NAME[re.sub("[_ -]", "", stated.lower())]
        if name in possible:
            return name
        problem = (
            f"the bus bandwidths are not those of {name} on {len(sweep.hosts)} ranks"
        )
        raise InputError(
            f"{sweep.place}: {problem}; check the name and the `# Rank` lines"
        )
    possible = [
        name for name in possible if ("reduce" in name) == row.reduces
    ] or possible
    letters = re.sub("[^a-z]", "", path.name.lower())
    named = [name for name in possible if name.replace("_", "") in letters]
    if named or len(possible) == 1:
        return max(named or possible, key=len)
    choices = " or ".join(possible) or "its name"
    raise InputError(
        f"{sweep.place}: does not say what it ran; give --collective {choices}"
    )
