"""The workflow on a large grid, beside a plain loop over the same scenarios."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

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
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        for work, folder, arguments in [
            ("10,000 on 2 cores", one, ["run", "grid.yaml", "--cores", "2"]),
            ("again, with nothing to do", one, ["run", "grid.yaml", "--cores", "2"]),
            ("10,000 on 1 core", other, ["run", "grid.yaml", "--cores", "1"]),
            ("10,000 in a plain loop", other, ["simulate", "grid.yaml", "--json"]),
        ]:
            Path(folder, "grid.yaml").write_text(json.dumps(GRID))
            yield {"work": work} | _timed(folder, arguments)


def _timed(folder: str, arguments: list[str]) -> dict[str, float]:
    command = [
        "env",
        "POLARS_MAX_THREADS=1",
        sys.executable,
        "-m",
        "steptime",
        *arguments,
    ]
    before, start_s = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "wall_s": time.monotonic() - start_s,
        "cpu_s": sum(after[:2]) - sum(before[:2]),
        "largest_process_so_far_GiB": after.ru_maxrss / 2**20,
        "stored_MB": sum(p.stat().st_size for p in Path(folder).glob("results/**/*"))
        / 1e6,
    }
