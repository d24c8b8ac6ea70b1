"""Single kernels as cases to fit, and whole layers to test the fit on."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steptime.arrays import Array
from steptime.calibration.fitting import Case, Constant, Settings
from steptime.locations import MEASUREMENTS
from steptime.pipeline.local import run_study
from steptime.settings.presets import load_presets
from steptime.study.gpus import Gpu
from steptime.workload.kernels import Kernels

Timing = Callable[[Kernels], float]
# Smaller ones fit in the cache, or are bound by the host, as training's are not.
LEAST_STREAMED_BYTES, LEAST_ATTENTION_US = 64 * 2**20, 150


def constants_of_kernels(owner: str) -> list[Constant]:
    return [
        Constant(owner, "cluster.gpu.kernel_latency", 3, "us"),
        Constant(owner, "cluster.gpu.memory_efficiency", 0.8, most=1),
        Constant(owner, "cluster.gpu.matmul_efficiency", 0.75, most=1),
        Constant(owner, "cluster.gpu.fp8_efficiency", 0.65, most=1),
        Constant(owner, "cluster.gpu.matmul_ramp", 128),
        Constant(owner, "cluster.gpu.matmul_tail", 200_000),
        Constant(owner, "cluster.gpu.attention_efficiency", 0.85, most=1),
        Constant(owner, "cluster.gpu.attention_backward_ratio", 0.85, most=1),
        Constant(owner, "cluster.gpu.flash2_efficiency", 0.5, most=1),
        Constant(owner, "cluster.gpu.softmax_cost", 64),
        Constant(owner, "cluster.gpu.attention_ramp", 64),
        Constant(owner, "cluster.gpu.attention_tail", 8192),
    ]


def kernel_cases(
    gpu: Any, owner: str, tables: dict[str, pl.DataFrame]
) -> dict[str, Case]:
    """A case for each table of timings: `gemm`, `attention` and `streaming`."""
    cases = {}
    for name, table in tables.items():
        pairs = [
            pair for row in table.iter_rows(named=True) for pair in READERS[name](row)
        ]
        timings, times_us = zip(*(pair for pair in pairs if pair[1]), strict=True)
        # Training spends its time in the longer kernels.
        weights = np.minimum(np.array(times_us) / 100, 1) ** 0.5
        predict = partial(_times_s, gpu, list(timings))
        cases[name] = Case(predict, np.array(times_us) * 1e-6, (owner,), weights)
    return cases


def _times_s(gpu: Any, timings: list[Timing], settings: Settings) -> Array:
    base = gpu if isinstance(gpu, dict) else {"preset": gpu}
    changes = [
        {key.rpartition(".")[2]: v for key, v in each.items()} for each in settings
    ]
    kernels = [Kernels(Gpu.model_validate(base | each)) for each in changes]
    return np.array([[timing(each) for timing in timings] for each in kernels])


def _gemm(row: dict[str, Any]) -> list[tuple[Timing, float]]:
    m, k, n = row["tokens"], row["in_features"], row["out_features"]
    return [
        (
            partial(Kernels.matmul_s, shape=shape, precision=precision),
            row.get(f"{name}_us", 0),
        )
        for name, shape, precision in [
            ("forward", (m, k, n), "bf16"),
            ("input_grad", (m, n, k), "bf16"),
            ("weight_grad", (k, m, n), "bf16"),
            ("forward_fp8", (m, k, n), "fp8"),
        ]
    ]


def _attention(row: dict[str, Any]) -> list[tuple[Timing, float]]:
    timing = partial(
        Kernels.attention_s,
        queries=row["batch"] * row["heads"] * row["seq_len"],
        keys=row["seq_len"] / 2,
        dim=row["head_dim"],
        cudnn=row["kernel"] == "cudnn",
    )
    return [
        (partial(timing, backward=name == "backward"), row[f"{name}_us"])
        for name in ("forward", "backward")
        if row["forward_us"] >= LEAST_ATTENTION_US
    ]


def _streaming(row: dict[str, Any]) -> list[tuple[Timing, float]]:
    timing = partial(Kernels.streaming_s, moved_bytes=row["bytes_moved"])
    return [(timing, row["time_us"])] * (row["bytes_moved"] >= LEAST_STREAMED_BYTES)


READERS = {"gemm": _gemm, "attention": _attention, "streaming": _streaming}


def published_kernels() -> dict[str, Case]:
    tables = {name: pl.read_csv(MEASUREMENTS / f"h200_{name}.csv") for name in READERS}
    return kernel_cases("H200", "hopper", tables)


def _layer_errors(row: dict[str, Any]) -> dict[str, float]:
    """One shard of a layer, with nothing fitted but what single kernels gave."""
    keys = ["hidden", "ffn_hidden", "heads", "kv_heads", "gated_mlp"]
    study = {
        "cluster": {
            "gpu": {
                "preset": "H200",
                **load_presets("kernels.yaml")["hopper"],
                "overlap_cost": 0,
            },
            "gpus": row["tp"],
        },
        "model": {key: row[key] for key in keys} | {"layers": 1, "biases": "none"},
        "training": {
            "seq_len": row["seq_len"],
            "micro_batch": row["micro_batch"],
            "micro_batches": 1,
            "stack": {"preset": "pytorch", "transformer_engine": True, "traffic": 1},
        },
        "parallel": {"tp": row["tp"], "sequence_parallel": False},
    }
    layer = next(run_study(study, Path()))["layer_metrics"].filter(layer=0)
    forward_s = layer.filter(phase="forward")["compute_s"].sum()
    return {
        "forward": float(forward_s) * 1e6 / row["forward_us"] - 1,
        "both": float(layer["compute_s"].sum()) * 1e6 / row["forward_backward_us"] - 1,
    }


def score() -> dict[str, pl.DataFrame]:
    fitted = {
        f"cluster.gpu.{k}": v for k, v in load_presets("kernels.yaml")["hopper"].items()
    }
    errors = {
        name: case.predict([fitted])[0] / case.measured - 1
        for name, case in published_kernels().items()
    }
    rows = pl.read_csv(MEASUREMENTS / "h200_layers.csv").iter_rows(named=True)
    layers = pl.DataFrame(map(_layer_errors, rows))
    errors["layers, forward (not fitted)"] = layers["forward"].to_numpy()
    errors["layers, both passes (not fitted)"] = layers["both"].to_numpy()
    lines = [
        {
            "kernels": name,
            "timings": len(each),
            "error": np.abs(each).mean(),
            "bias": each.mean(),
        }
        for name, each in errors.items()
    ]
    return {"mean error on an H200": pl.DataFrame(lines)}
