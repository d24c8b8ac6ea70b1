"""Measuring CPU time and memory."""

import multiprocessing
import resource
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from cases import Study, model

from steptime.files.versions import read_version
from steptime.pipeline import local
from steptime.simulation import simulate

# A run is repeated until this much time has gone, and the quickest counts.
LEAST_TOTAL_S = 2


class Timing(NamedTuple):
    cpu_s: float
    stages_s: dict[str, float]
    peak_bytes: int


def in_this_process(study: Study, folder: Path = Path()) -> Timing:
    next(local.run_study(model("llama3-8b", 16, 8192, 1)))  # It loads the kernels.
    stages_s = Counter[str]()

    def timed(function: Callable[..., Any], name: str = "") -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            start_s = time.process_time()
            result = function(*arguments)
            stages_s[name or arguments[0]] = time.process_time() - start_s
            return result

        return call

    runs: list[tuple[float, dict[str, float]]] = []
    with (
        mock.patch.object(local, "run_stage", timed(local.run_stage)),
        mock.patch.object(simulate, "solve", timed(simulate.solve, "engine")),
    ):
        while sum(cpu_s for cpu_s, _ in runs) < LEAST_TOTAL_S:
            read_version.cache_clear()  # A repeat must read its files again.
            start_s = time.process_time()
            next(local.run_variants(study, [{}], folder, "metrics"))
            runs.append((time.process_time() - start_s, dict(stages_s)))
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return Timing(*min(runs, key=lambda run: run[0]), peak_bytes)


def in_new_process(study: Study) -> Timing:
    """So that the peak memory is this study's own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(in_this_process, study).result()
