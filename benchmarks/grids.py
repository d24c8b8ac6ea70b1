"""The workflow on a large grid, beside a plain loop over the same scenarios."""

import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from peers import Rows

GRID = {
    "cluster": {"gpu": "H100"},
    "training": {"seq_len": 8192, "micro_batches": 8},
    "sweep": {
        "model": ["llama3-8b", "llama3-70b"],
        "cluster.gpus": {"from": 64, "to": 1024, "times": 2},
        "parallel.tp, parallel.pp": [[2, 4], [4, 2], [4, 4], [8, 1], [8, 4]],
        "training.recompute": ["none", "full"],
        "parallel.zero": [0, 1],
        "cluster.nic_bandwidth": {
            "from": "200 Gb/s",
            "to": "1000 Gb/s",
            "step": "200 Gb/s",
        },
        "cluster.fabric.kind": ["rail", "fat-tree"],
        "cluster.fabric.oversubscription": {"from": 1, "to": 5},
    },
}


def large_grid() -> Rows:
    """The last two each use one core, and run side by side."""
    run = ["run", "grid.yaml", "--cores"]
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        for folder in (one, other):
            Path(folder, "grid.yaml").write_text(json.dumps(GRID))
        yield _timed("10,000 on 2 cores", one, [*run, "2"])
        yield _timed("again, with nothing to do", one, [*run, "2"])
        with ThreadPoolExecutor() as pool:
            yield from pool.map(
                _timed,
                ["on 1 core", "in a plain loop"],
                [other, one],
                [[*run, "1"], ["simulate", "grid.yaml", "--json"]],
            )


def _timed(work: str, folder: str, arguments: list[str]) -> dict[str, Any]:
    command = ["env", "POLARS_MAX_THREADS=1", sys.executable, "-m", "steptime"]
    start_s, quiet = time.monotonic(), subprocess.DEVNULL
    with subprocess.Popen(
        [*command, *arguments], cwd=folder, stdout=quiet, stderr=quiet
    ) as job:
        _, status, usage = os.wait4(job.pid, 0)
    if status:
        raise RuntimeError(f"{work}: failed")
    return {
        "work": work,
        "wall_s": time.monotonic() - start_s,
        "cpu_s": usage.ru_utime + usage.ru_stime,
        "largest_process_GiB": usage.ru_maxrss / 2**20,
    }
