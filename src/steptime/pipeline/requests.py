"""What a job asks a scheduler for. Each further attempt asks for more."""

import math
from functools import cache
from typing import Any

from steptime.pipeline.records import Cost, Priced, load

# What a job takes beside its work: an interpreter, its libraries, and at worst compiling.
BASE = Cost(cpu_s=120, memory_bytes=2**30)
MARGIN = 3


def mem_mb(wildcards: Any, input: Any, attempt: int) -> int:
    size_bytes = BASE.memory_bytes + 2 * _cost_of(input.work).memory_bytes
    return math.ceil(size_bytes / 1e6 * 2 ** (attempt - 1))


def runtime_minutes(wildcards: Any, input: Any, attempt: int) -> int:
    time_s = BASE.cpu_s + MARGIN * _cost_of(input.work).cpu_s
    return math.ceil(time_s / 60 * 3 ** (attempt - 1))


@cache
def _cost_of(work_file: str) -> Cost:
    return load(work_file, Priced).cost
