"""Timings of the sharding search."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steptime.pipeline.local import run_variants
from steptime.sharding import layouts

GPT_175B = {
    "cluster": {"gpu": "H100", "gpus": 64},
    "model": "gpt3-175b",
    "training": {"seq_len": 2048, "global_batch": 64, "micro_batch": 8},
    "search": {"kind": "sharding"},
}
AMPLE = {"search.device_memory_capacity": "4 TiB"}
SEARCHES = {
    "ample memory": AMPLE,
    "the GPU's memory": {},
    "the GPU's memory, twice the pass": {"training.micro_batch": 16},
    "the size of a pass too": {"training.micro_batch": None},
    "any share of the devices": {"search.fully_use_device": False},
    "MindSpore's weights": {
        "search.device_target": "GPU",
        "search.device_memory_capacity": "110 GiB",
    },
    "all layers alike": {"search.dp_algo_single_loop": True},
    "recursive": AMPLE | {"search.search_mode": "recursive_programming"},
}


def sharding_searches() -> Iterator[dict[str, Any]]:
    """96 layers on 64 devices, from the study to the ops table."""
    for name, overrides in SEARCHES.items():
        forget_redistributions()
        start_s = time.process_time()
        tables = next(run_variants(GPT_175B, [overrides], Path(), "program"))
        cpu_s = time.process_time() - start_s
        gap = tables["sharding_searches"]["gap"].item()
        yield {
            "work": f"GPT-175B on 64 GPUs: {name}",
            "operators": len(tables["sharding"]),
            "cpu_s": cpu_s,
            "gap_%": None if gap is None else 100 * gap,
        }


def forget_redistributions() -> None:
    """So that no search gains from the one before."""
    layouts.redistribution.cache_clear()
    layouts.exchanges.cache_clear()
