"""Telling the tiers of a graph that a file gives only as cables."""

import numpy as np

from steptime.arrays import Array
from steptime.fabrics.blueprint import Blueprint


def wire_unlabelled(
    gpus: int,
    host_parts: Array,
    ends: Array,
    bandwidth_bytes_per_s: Array,
    latency_s: Array,
    names: list[str] | None = None,
) -> Blueprint:
    """A graph whose tiers follow from its shape.

    `host_parts` has the kind of each node after the GPUs, or nothing for a switch.
    """
    kinds = np.append(np.full(gpus, "gpu", "U8"), host_parts)
    at = kinds[ends]
    is_nvlink = (at == "nvswitch").any(axis=1) | (at == "gpu").all(axis=1)
    inside = (at != "").sum(axis=1)
    tier = np.select(
        [is_nvlink, inside == 2, inside == 1], ["nvlink", "pcie", "access"], "uplink"
    )
    kinds[ends[(tier == "access")[:, np.newaxis] & (at == "")]] = "leaf"
    plan = Blueprint(gpus)
    for kind in kinds[gpus:].tolist():
        plan.add(kind or "spine", 1)
    plan.connect(ends[:, 0], ends[:, 1], tier, bandwidth_bytes_per_s, latency_s)
    plan.names = names
    return plan
