"""The wiring inside hosts: between GPUs, and out to the NICs."""

import numpy as np

from steptime import limits
from steptime.arrays import ranges
from steptime.fabrics.blueprint import Blueprint
from steptime.fabrics.fabric import Nics
from steptime.study.hardware import Wiring


def build_hosts(plan: Blueprint, wiring: Wiring) -> Nics:
    assert wiring.nics_per_node
    gpus, nics = wiring.gpus_per_node, wiring.nics_per_node
    count = len(plan.gpus) * nics // gpus
    limits.check_limit(count, limits.LINKS, "NICs", "lower nics_per_node")
    if wiring.intra_node == "pcie":
        host = plan.gpus // gpus
        switches = plan.add("pcie", host[-1] + 1)
        plan.connect(plan.gpus, switches[host], "pcie", wiring.pcie_bandwidth, 0.0)
        ends = np.repeat(switches, nics)
    elif nics >= gpus:
        _nvlinks(plan, wiring)
        ends = np.repeat(plan.gpus, nics // gpus)
    else:
        _nvlinks(plan, wiring)
        shared = plan.gpus // (gpus // nics)
        ends = plan.add("nic", shared[-1] + 1)
        plan.connect(plan.gpus, ends[shared], "pcie", wiring.nic_bandwidth, 0.0)
    host, rail = np.divmod(np.arange(len(ends)), nics)
    return Nics(ends, host, rail, nics, wiring.nic_bandwidth)


def _nvlinks(plan: Blueprint, wiring: Wiring) -> None:
    """A GPU's NVLinks are dealt evenly to its domain's NVSwitches, or its other GPUs."""
    assert wiring.nvlink_domain and wiring.nvlink_bandwidth
    gpus, size = plan.gpus, wiring.nvlink_domain
    domain = gpus // size
    ports = wiring.nvswitches if wiring.intra_node == "nvswitch" else max(size - 1, 1)
    links = len(gpus) * min(ports, max(len(gpus), wiring.nvswitches))
    limits.check_limit(links, limits.LINKS, "NVLinks", "use a smaller NVLink domain")
    if wiring.intra_node == "nvswitch":
        one = gpus[:, np.newaxis]
        other = plan.add("nvswitch", domain[-1] + 1, ports)[domain]
    else:
        other, one = ranges(gpus + 1, np.minimum((domain + 1) * size, len(gpus)))
    bandwidth = wiring.nvlink_bandwidth / ports
    plan.connect(one, other, "nvlink", bandwidth, wiring.nvlink_latency)
