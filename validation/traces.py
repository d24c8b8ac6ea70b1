"""The readers of measured runs, against what other tools make of the same files,
and replays against the steps that they replay.

    python validation/traces.py SAMPLES

SAMPLES has the folders `kineto/RUN` (traces, with HolisticTraceAnalysis's results in
`hta_results.csv`), `msprof/RUN` and `chakra/RUN`. The exit status is 1 if a check fails.
"""

import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from steptime.files.traces import chakra_files
from steptime.pipeline.local import run_study
from steptime.profiles.reader import read_profiles

Rows = Iterator[dict[str, Any]]
IS_COMPUTE = pl.col("kind") == "compute"
IS_CALL = pl.col("dimension").is_not_null()
# msprof's lanes are rounded to 10 ns each, and an iteration has about 125.
MSPROF_ROUNDING_US = 1
REPLAY_TOLERANCE = 0.1
# From NVIDIA's data sheet. The trace names the GPU but not the server; eight of them are
# wired directly to each other. Ampere is the oldest generation with NCCL constants.
V100_SERVER = {
    "gpu": {
        "generation": "ampere",
        "flops": "125 TFLOP/s",
        "memory": "32 GiB",
        "memory_bandwidth": "900 GB/s",
        "nvlink_bandwidth": "150 GB/s",
    },
    "gpus": 8,
    "intra_node": "mesh",
}
# The other runs lack ranks, and do not say how their GPUs were connected.
REPLAYED = {"dlrm_8rank": V100_SERVER}


def union_us(spans: pl.DataFrame) -> float:
    start, end = spans.sort("start_s").select("start_s", "end_s").to_numpy().T * 1e6
    reached = np.maximum.accumulate(np.append(-np.inf, end))[:-1]
    return float((end - np.maximum(start, reached)).clip(0).sum())


def against_hta(run: Path) -> Rows:
    spans = read_profiles(run)["spans"]
    for theirs in pl.read_csv(run / "hta_results.csv").iter_rows(named=True):
        own = spans.filter(rank=theirs["rank"])
        if not theirs["include_last_profiler_step"] and own["iteration"].n_unique() > 1:
            own = own.filter(pl.col("iteration") < pl.col("iteration").max())
        compute_us, calls_us, either_us = (
            union_us(own.filter(which))
            for which in (IS_COMPUTE, IS_CALL, IS_COMPUTE | IS_CALL)
        )
        overlap = 100 * (compute_us + calls_us - either_us) / calls_us
        # It rounds starts up and ends down, which takes under 2 us from each kernel.
        is_whole = ((own["start_s"] * 1e6 + 0.5) % 1 - 0.5).abs().max() < 1e-4
        lost_us = 1e-3 if is_whole else 2 * len(own.filter(IS_COMPUTE))
        yield {
            "run": run.name,
            "rank": theirs["rank"],
            "steps": own["iteration"].n_unique(),
            "compute_us": compute_us,
            "hta_us": theirs["compute_time(us)"],
            "overlap_%": overlap,
            "hta_%": theirs["comp_comm_overlap_pctg"],
            "passes": abs(compute_us - theirs["compute_time(us)"]) <= lost_us
            and abs(overlap - theirs["comp_comm_overlap_pctg"])
            <= (0.005 if is_whole else 100 * lost_us / calls_us),
        }


def against_msprof(run: Path) -> Rows:
    """Each timeline is one iteration, and has lanes with msprof's own sums."""
    spans = read_profiles(run)["spans"]
    for file in sorted(run.rglob("msprof_*.json.gz")):
        device, _, iteration = map(int, file.name.split(".")[0].split("_")[1:])
        lanes_us = Counter[str]()
        for event in json.loads(gzip.decompress(file.read_bytes())):
            lanes_us[event["name"]] += event.get("dur", 0)
        own = spans.filter(rank=device, iteration=iteration)
        compute_us, calls_us = (
            union_us(own.filter(each)) for each in (IS_COMPUTE, IS_CALL)
        )
        gaps_us = (
            compute_us - lanes_us["Computing"],
            calls_us - lanes_us["Communication"],
        )
        yield {
            "device": device,
            "iteration": iteration,
            "compute_us": compute_us,
            "communication_us": calls_us,
            "worst_gap_us": max(map(abs, gaps_us)),
            "passes": max(map(abs, gaps_us)) < MSPROF_ROUNDING_US,
        }


def _simulated_s(cluster: dict[str, Any], **workload: Path) -> float:
    study = {"cluster": cluster, "workload": workload}
    return next(run_study(study))["summary"]["step_time_s"].item()


def against_step(run: Path) -> Rows:
    if cluster := REPLAYED.get(run.name):
        step_s = (pl.col("end_s") - pl.col("start_s")).mean()
        ranks = read_profiles(run)["marks"].group_by("rank").agg(step_s=step_s)
        slowest_s, replay_s = ranks["step_s"].max(), _simulated_s(cluster, profile=run)
        yield {
            "run": run.name,
            "slowest_rank_ms": slowest_s * 1e3,
            "replay_ms": replay_s * 1e3,
            "error_%": 100 * (replay_s / slowest_s - 1),
            "passes": abs(replay_s / slowest_s - 1) < REPLAY_TOLERANCE,
        }


def run_chakra(run: Path) -> Rows:
    for first in sorted(run.glob("*.0.et*")):
        prefix = run / first.name.partition(".0.et")[0]
        step_s = _simulated_s({"gpu": "A100", "gpus": 8}, chakra=prefix)
        yield {
            "trace": f"{run.name}/{prefix.name}",
            "ranks": len(chakra_files(prefix)),
            "step_us": step_s * 1e6,
            "passes": 0 < step_s < np.inf,
        }


def main(samples: Path) -> int:
    checks = [
        ("kineto", against_hta),
        ("msprof", against_msprof),
        ("kineto", against_step),
        ("chakra", run_chakra),
    ]
    failures = 0
    for folder, check in checks:
        runs = sorted(filter(Path.is_dir, (samples / folder).iterdir()))
        rows = pl.DataFrame([row for run in runs for row in check(run)])
        with pl.Config(
            tbl_rows=-1, tbl_cols=-1, float_precision=2, tbl_width_chars=120
        ):
            print(rows)
        failures += (~rows["passes"]).sum()
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
