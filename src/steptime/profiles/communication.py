"""What the names that libraries give to calls, groups and element types mean."""

import re
from functools import cache
from typing import Any

from steptime.vocabulary import Collective, Dimension

# The first that a name contains. Those that the simulator lacks map to the nearest.
CALLS: dict[str, tuple[str, Collective]] = {
    "sendrecv": ("collective", "send_recv"),
    "reducescatter": ("collective", "reduce_scatter"),
    "allreduce": ("collective", "all_reduce"),
    "barrier": ("collective", "all_reduce"),
    "alltoall": ("collective", "all_to_all"),
    "allgather": ("collective", "all_gather"),
    "gather": ("collective", "reduce"),
    "scatter": ("collective", "broadcast"),
    "broadcast": ("collective", "broadcast"),
    "reduce": ("collective", "reduce"),
    "send": ("send", "send_recv"),
    "recv": ("receive", "send_recv"),
    "receive": ("receive", "send_recv"),
}
# Megatron's descriptions of its groups, and the usual names of a device mesh's axes.
DESCRIPTIONS: dict[Dimension, str] = {
    "expert_dp": r"expert_data|modulo_expert|\bmesh_(edp|efsdp|dp_shard_mod_ep)\b",
    "dp": r"data_parallel|(\b|_)(dp|fsdp|ddp)(\b|_)",
    "pp": r"pipeline|embedding|(\b|_)pp(\b|_)",
    "tp": r"tensor|(\b|_)e?tp(\b|_)",
    "ep": r"expert|(\b|_)ep(\b|_)",
    "cp": r"context|(\b|_)cp(\b|_)",
}
NAMED_TYPES = {
    "double": 8,
    "long": 8,
    "half": 2,
    "short": 2,
    "char": 1,
    "byte": 1,
    "bool": 1,
    "float": 4,
    "int": 4,
}


@cache
def call_named(name: str) -> tuple[str, Collective] | None:
    """The kind of span and the collective."""
    letters = re.sub("[^a-z]", "", name.lower())
    return next((call for word, call in CALLS.items() if word in letters), None)


@cache
def dimension_of(collective: Collective | None, description: str = "") -> Dimension:
    for dimension, pattern in DESCRIPTIONS.items():
        if re.search(pattern, description.lower()):
            return dimension
    if collective == "send_recv":
        return "pp"
    return "ep" if collective == "all_to_all" else "dp"


@cache
def element_bytes(name: str) -> int | None:
    if bits := re.search("(?:float|int|fp|bf)(8|16|32|64)", name.lower()):
        return int(bits[1]) // 8
    return next((n for word, n in NAMED_TYPES.items() if word in name.lower()), None)


def payload_bytes(
    collective: Collective | None, elements: Any, element: str, shards: int | None
) -> int | None:
    """The size as nccl-tests means it, of `shards` buffers of so many elements."""
    width = element_bytes(element)
    if collective not in ("all_gather", "reduce_scatter"):
        shards = 1
    if not (isinstance(elements, int) and width and shards):
        return None
    size_bytes = elements * width * shards
    return size_bytes if 0 <= size_bytes < 2**62 else None
