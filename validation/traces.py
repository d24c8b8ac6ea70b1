"""The readers of measured runs, against what other tools make of the same files.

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

from steptime.profiles.reader import read_profiles

Rows = Iterator[dict[str, Any]]
IS_COMPUTE = pl.col("kind") == "compute"
IS_CALL = pl.col("dimension").is_not_null()
# msprof's lanes are rounded to 10 ns each, and an iteration has about 125.
MSPROF_ROUNDING_US = 1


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


def main(samples: Path) -> int:
    checks = [("kineto", against_hta), ("msprof", against_msprof)]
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
