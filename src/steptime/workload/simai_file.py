"""Reading SimAI's workload files."""

import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from steptime.errors import InputError, suggest
from steptime.files.plain import read_words
from steptime.files.versions import cached_reader
from steptime.vocabulary import Collective, Dimension


class Policy(NamedTuple):
    """The groups in which activations and gradients travel, if they do."""

    activations: str | None
    gradients: str | None


POLICIES = {
    "HYBRID_TRANSFORMER_FWD_IN_BCKWD": Policy("tp", "dp"),
    "HYBRID_TRANSFORMER": Policy("tp", "dp"),
    "HYBRID_DATA_MODEL": Policy("tp", "dp"),
    "HYBRID_MODEL_DATA": Policy("dp", "tp"),
    "DATA": Policy(None, "world"),
    "MICRO": Policy(None, "world"),
    "MODEL": Policy("world", None),
    "DISTRIBUTED_INFERENCE": Policy("world", None),
}
PER_ROW = "HYBRID_CUSTOMIZED"
COLLECTIVES: dict[str, tuple[Collective, ...]] = {
    "ALLREDUCE": ("all_reduce",),
    "ALLGATHER": ("all_gather",),
    "REDUCESCATTER": ("reduce_scatter",),
    "ALLTOALL": ("all_to_all",),
    "ALLREDUCEALLTOALL": ("all_reduce", "all_to_all"),
    "BROADCAST": ("broadcast",),
    "REDUCE": ("reduce",),
}
SUFFIXES: dict[str, Dimension | None] = {"": None, "_EP": "ep", "_DP_EP": "expert_dp"}
WORDS = {"NONE": ((), None)} | {
    name + suffix: (collectives, group)
    for name, collectives in COLLECTIVES.items()
    for suffix, group in SUFFIXES.items()
}
DEGREE_KEYS = {"model_parallel_npu_group": "tp", "ep": "ep", "pp": "pp"}
COUNT_KEYS = [*DEGREE_KEYS, "vpp", "ga", "all_gpus"]
LIST_KEYS = ["checkpoints", "checkpoint_initiates"]


class Phase(NamedTuple):
    compute_s: float
    collectives: tuple[Collective, ...]
    expert_group: Dimension | None
    size_bytes: int


class Row(NamedTuple):
    name: str
    forward: Phase
    input_grad: Phase
    weight_grad: Phase
    update_s: float
    policy: Policy


@dataclass(frozen=True)
class SimaiFile:
    path: Path
    policy: str
    header: dict[str, int]
    checkpoints: list[int]
    initiates: list[int]
    rows: list[Row]


@cached_reader
def read_simai_workload(path: Path) -> SimaiFile:
    lines = read_words(path)
    if len(lines) < 3:
        raise InputError(
            f"{path}: a SimAI workload needs a header, a row count and rows"
        )
    line, words = lines[0]
    try:
        policy = _policy(words[0], [*POLICIES, PER_ROW])
        header, lists = _header(words[1:], rows=len(lines) - 2)
        line, words = lines[1]
        if len(words) != 1:
            raise ValueError("should hold only the number of rows")
        if _count(words[0]) != len(lines) - 2:
            raise ValueError(
                f"declares {words[0]} rows, but {len(lines) - 2} follow; correct the "
                "count, or restore the missing rows"
            )
        # Most rows repeat, once for each layer and micro-batch.
        parse_row = cache(_row)
        rows = []
        for line, words in lines[2:]:  # noqa: B007 (the handler names the line)
            rows.append(parse_row(tuple(words), policy))
    except ValueError as error:
        raise InputError(f"{path}: line {line}: {error}") from None
    return SimaiFile(path, policy, header, lists[0], lists[1], rows)


def _policy(word: str, known: list[str]) -> str:
    if word.upper() not in known:
        raise ValueError(
            f"{word[:40]!r} is not a SimAI workload policy that can be simulated; "
            + suggest(word, known)
        )
    return word.upper()


def _header(words: list[str], rows: int) -> tuple[dict[str, int], list[list[int]]]:
    header: dict[str, int] = {}
    lists: dict[str, list[int]] = {key: [] for key in LIST_KEYS}
    tokens = iter(" ".join(words).replace(":", " ").lower().split())
    for key in tokens:
        known = [*COUNT_KEYS, *LIST_KEYS, "pp_comm"]
        if key not in known:
            raise ValueError(f"unknown header key {key!r}; {suggest(key, known)}")
        if key in header:
            raise ValueError(f"the header gives {key} twice; remove one")
        header[key] = _count(next(tokens, ""))
        if key in COUNT_KEYS and not 0 < header[key] < 2**31:
            raise ValueError(f"{key} is {header[key]}; make it a count of 1 or more")
        if key in lists:
            lists[key] = [_count(next(tokens, "")) for _ in range(header[key])]
            if max(lists[key], default=0) >= rows:
                raise ValueError(f"{key} must be row numbers from 0 to {rows - 1}")
    checkpoints, initiates = lists.values()
    if initiates and min(initiates) < min(checkpoints, default=rows):
        raise ValueError(
            f"row {min(initiates)} initiates a replay; give it a checkpoint"
        )
    return header, [sorted(checkpoints), sorted(initiates)]


def _row(words: tuple[str, ...], policy: str) -> Row:
    expected = 13 if policy == PER_ROW else 12
    if len(words) != expected:
        raise ValueError(f"a {policy} row needs {expected} fields, not {len(words)}")
    if policy == PER_ROW:
        policy = _policy(words[12], list(POLICIES))
    phases = (_phase(*words[at : at + 3]) for at in (2, 5, 8))
    return Row._make([words[0], *phases, _number(words[11]) * 1e-9, POLICIES[policy]])


def _phase(compute: str, collective: str, size: str) -> Phase:
    if collective.upper() not in WORDS:
        raise ValueError(
            f"unknown collective {collective!r}; {suggest(collective, WORDS)}"
        )
    compute_ns = _number(compute)
    # Generators write 1 ns for a phase with nothing to compute.
    compute_s = compute_ns * 1e-9 if compute_ns > 1 else 0.0
    collectives, expert_group = WORDS[collective.upper()]
    return Phase(compute_s, collectives, expert_group, round(_number(size)))


def _number(word: str) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if not 0 <= number <= 2**53:
        raise ValueError(f"found {word!r} where a number of 0 or more belongs")
    return number


def _count(word: str) -> int:
    if not _number(word).is_integer():
        raise ValueError(f"found {word!r} where a whole number belongs")
    return int(float(word))
