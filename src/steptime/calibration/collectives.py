"""Sweeps of one collective over sizes, as cases to predict and fit."""

from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import polars as pl

from steptime.arrays import Array
from steptime.calibration.fitting import Case, Constant, Settings, predict
from steptime.collectives.nccl_model import TUNINGS
from steptime.locations import MEASUREMENTS
from steptime.pipeline.local import run_variants
from steptime.settings.presets import find_preset, load_presets
from steptime.study.gpus import Generation

LARGE_BYTES = 128 * 2**20
NETWORKS = ("rdma", "slingshot", "efa", "tcpxo")


def constants_of_gpu(owner: str) -> list[Constant]:
    """They start from the figures in NCCL's own tables."""
    # Links hide what one block can do in most sweeps, so those give only a lower bound.
    channel = TUNINGS.get(owner, TUNINGS["ampere"]).ring_ll128_cap
    return [
        Constant(owner, "cluster.gpu.collective_latency", 6.6, "us"),
        Constant(owner, "cluster.gpu.ll_latency", 0.6, "us"),
        Constant(owner, "cluster.gpu.ll128_latency", 1.9, "us"),
        Constant(owner, "cluster.gpu.simple_latency", 3.4, "us"),
        Constant(owner, "cluster.gpu.nvls_latency", 6, "us"),
        Constant(owner, "cluster.gpu.fence_latency", 0.5, "us"),
        Constant(owner, "cluster.gpu.direct_efficiency", 0.92, most=1),
        Constant(owner, "cluster.gpu.nvlink_efficiency", 0.8, most=1),
        Constant(owner, "cluster.gpu.nvls_efficiency", 0.85, most=1),
        Constant(
            owner, "cluster.gpu.channel_bandwidth", channel, "GB/s", least=channel
        ),
        Constant(owner, "cluster.gpu.copy_bandwidth", 24, "GB/s"),
        Constant(owner, "cluster.gpu.ll_channel_bandwidth", 12, "GB/s"),
    ]


def constants_of_network(owner: str) -> list[Constant]:
    return [
        Constant(owner, "cluster.network.efficiency", 0.92, most=1),
        Constant(owner, "cluster.network.latency", 5, "us"),
        Constant(owner, "cluster.network.ll_channel_bandwidth", 2, "GB/s"),
    ]


CONSTANTS = [
    *(each for owner in get_args(Generation) for each in constants_of_gpu(owner)),
    *(each for owner in NETWORKS for each in constants_of_network(owner)),
]


def sweep_case(
    study: dict[str, Any], points: pl.DataFrame, owners: tuple[str, ...]
) -> Case:
    """The study's collective at each of the points' `size_bytes`, against `time_us`."""
    sizes = [f"{size} B" for size in points["size_bytes"]]
    study = study | {"workload": study["workload"] | {"size": sizes}}
    # Large messages are few among the points, but most of a training step.
    weights = np.where(points["size_bytes"] >= LARGE_BYTES, 2.0, 1.0)
    return Case(
        partial(_times_s, study), points["time_us"].to_numpy() * 1e-6, owners, weights
    )


def _times_s(study: dict[str, Any], settings: Settings) -> Array:
    took_s = (pl.col("end_s") - pl.col("joined_s")).max()
    return np.array(
        [
            tables["spans"].group_by("op", maintain_order=True).agg(took_s)["end_s"]
            for tables in run_variants(study, settings, Path(), last_stage="simulate")
        ]
    )


def published_sweeps() -> tuple[list[Case], pl.DataFrame]:
    """A case for each sweep, and all their usable points in the same order."""
    sweeps = pl.read_csv(MEASUREMENTS / "nccl_sweeps.csv", infer_schema_length=None)
    is_large = pl.col("size_bytes") >= LARGE_BYTES
    points = (
        pl.read_csv(MEASUREMENTS / "nccl_points.csv", infer_schema_length=None)
        .join(sweeps, on="sweep_id", maintain_order="left")
        # One thread launching on several GPUs adds host time that training would not.
        .filter(is_large | ~pl.col("one_thread_drives_several_gpus"))
        .with_columns(is_large=is_large)
    )
    parts = points.partition_by("sweep_id", maintain_order=True)
    cases = []
    for part in parts:
        sweep = part.row(0, named=True)
        generation = find_preset(sweep["gpu"], load_presets("gpus.yaml"))["generation"]
        cases.append(sweep_case(_study(sweep), part, (generation, sweep["network"])))
    return cases, pl.concat(parts)


def score() -> dict[str, pl.DataFrame]:
    cases, points = published_sweeps()
    return summarise(points, predict(cases))


def summarise(points: pl.DataFrame, times_s: list[Array]) -> dict[str, pl.DataFrame]:
    """Median errors. A NIC speed read off a sweep's plateau cannot vouch for its peak."""
    error = (pl.Series(np.concatenate(times_s)) * 1e6 / points["time_us"] - 1).abs()
    is_large, nodes = pl.col("is_large"), pl.col("nodes")
    is_circular = is_large & pl.col("nic_speed_is_inferred")
    points = points.with_columns(error=error, all=pl.lit("all")).filter(~is_circular)
    points = points.sort("gpu", "nodes").with_columns(
        nodes=pl.when(nodes <= 2)
        .then(nodes.cast(pl.String))
        .when(nodes <= 16)
        .then(pl.lit("3 to 16"))
        .otherwise(pl.lit("over 16"))
    )
    return {
        f"median error by {key}" if key != "all" else "median error": points.group_by(
            key, maintain_order=True
        ).agg(
            points=pl.len(),
            below_128_mib=pl.col("error").filter(~is_large).median(),
            from_128_mib=pl.col("error").filter(is_large).median(),
        )
        for key in ["all", "gpu", "nodes", "collective"]
    }


def _study(sweep: dict[str, Any]) -> dict[str, Any]:
    keys = [
        "gpu",
        "gpus_per_node",
        "nvlink_domain",
        "intra_node",
        "network",
        "nics_per_node",
    ]
    cluster = {key: sweep[key] for key in keys} | {
        "gpus": sweep["nodes"] * sweep["gpus_per_node"],
        "nic_bandwidth": sweep["nic_gbps"] and f"{sweep['nic_gbps']} Gb/s",
    }
    return {
        "cluster": cluster,
        "workload": {"collective": sweep["collective"]},
        "collectives": {"algorithm": sweep["algorithm"]},
    }
