"""A user's nccl-tests logs, as cases and the constants to fit to them."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steptime.calibration.collectives import (
    LARGE_BYTES,
    constants_of_gpu,
    constants_of_network,
    sweep_case,
)
from steptime.calibration.fitting import predict
from steptime.calibration.nccl_logs import Sweep, read_nccl_log
from steptime.calibration.own import OWN, Evidence, gpu_preset
from steptime.errors import InputError
from steptime.settings.dotted import with_values
from steptime.vocabulary import Collective

NIC_SPEEDS = [f"{speed} Gb/s" for speed in (400, 200, 800, 100, 50, 25, 10)]


def evidence_of_logs(
    paths: list[Path], collective: str | None, overrides: dict[str, Any]
) -> Evidence:
    sweeps = [sweep for path in paths for sweep in read_nccl_log(path, collective)]
    base = with_values({"cluster": {"network": "rdma"}}, overrides)
    cluster, notes = base["cluster"], []
    for key in sorted(cluster.keys() & {"simai_topology", "links"}):
        raise InputError(
            f"--set cluster.{key}: the log says where its ranks ran; leave it out, and "
            "name the file beside the preset in a study"
        )
    if "gpu" not in cluster:
        cluster["gpu"] = gpu_preset(
            sorted({sweep.device for _, sweep in sweeps}), sweeps[0][1].place
        )
    most_local = max(max(Counter(sweep.hosts).values()) for _, sweep in sweeps)
    cluster.setdefault("gpus_per_node", most_local if 8 % most_local else 8)
    if any(sweep.gpus_per_thread > 1 for _, sweep in sweeps):
        notes.append(
            "Where one thread drove several GPUs, sizes below 128 MiB were left out: "
            "they measure the host."
        )

    def evidence(changes: dict[str, Any]) -> Evidence:
        study = base | {"cluster": cluster | changes}
        cases = [
            sweep_case(_study(study, name, sweep), _points(sweep), (OWN,))
            for name, sweep in sweeps
        ]
        names = [f"{name} on {len(sweep.hosts)} GPUs" for name, sweep in sweeps]
        constants = constants_of_gpu(OWN) + constants_of_network(OWN)
        return Evidence(study["cluster"], names, cases, constants, notes)

    def miss(speed: str) -> float:
        cases = evidence({"nic_bandwidth": speed}).cases
        pairs = zip(predict(cases), cases, strict=True)
        # No efficiency can make up for a NIC that is too slow.
        ratios = np.array([times_s[-1] / case.measured[-1] for times_s, case in pairs])
        return float(np.where(ratios > 1.15, ratios, 1 / ratios).mean())

    if "nic_bandwidth" in cluster or all(len(set(s.hosts)) == 1 for _, s in sweeps):
        return evidence({})
    speed = min(NIC_SPEEDS, key=miss)
    notes.append(f"The NICs seem to be {speed}; if not, --set cluster.nic_bandwidth=…")
    return evidence({"nic_bandwidth": speed})


def _study(
    base: dict[str, Any], collective: Collective, sweep: Sweep
) -> dict[str, Any]:
    per_node, hosts = base["cluster"]["gpus_per_node"], list(dict.fromkeys(sweep.hosts))
    if not isinstance(per_node, int) or max(Counter(sweep.hosts).values()) > per_node:
        raise InputError(
            f"{sweep.place}: a host has more ranks than gpus_per_node; raise it"
        )
    next_gpu = {
        host: iter(range(at * per_node, 2**31)) for at, host in enumerate(hosts)
    }
    return base | {
        "cluster": base["cluster"] | {"gpus": len(hosts) * per_node},
        "workload": {"collective": collective},
        "gpus": len(sweep.hosts),
        "placement": {"gpus": [next(next_gpu[host]) for host in sweep.hosts]},
    }


def _points(sweep: Sweep) -> pl.DataFrame:
    least_bytes = LARGE_BYTES if sweep.gpus_per_thread > 1 else 0
    points = pl.DataFrame(sweep.rows).filter(pl.col("size_bytes") >= least_bytes)
    if points.is_empty():
        raise InputError(
            f"{sweep.place}: one thread drove several GPUs, so small sizes measure the "
            "host; run with -g 1, or up to -e 1G"
        )
    return points.group_by("size_bytes").agg(pl.median("time_us")).sort("size_bytes")
