"""Timings beside HolisticTraceAnalysis, which must be installed to run them."""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

from peers import Rows

from steptime.analysis.steps import step_metrics
from steptime.profiles.reader import read_profiles

REPEATS = 3


def against_hta(folder: Path) -> Rows:
    """Each folder under `folder` that holds gzipped PyTorch traces is one run."""
    from hta.common.trace import Trace
    from hta.trace_analysis import TraceAnalysis

    def with_hta(run: Path) -> None:
        analysis = TraceAnalysis(trace_dir=str(run), include_last_profiler_step=True)
        analysis.get_temporal_breakdown(visualize=False)
        analysis.get_comm_comp_overlap(visualize=False)

    logging.getLogger("hta").setLevel(logging.ERROR)
    # Its workers' time would not be counted, so it has to parse in this process.
    parse = Trace.parse_traces

    def parse_here(trace: Trace, *_: object, **__: object) -> None:
        parse(trace, use_multiprocessing=False)

    for run in sorted({file.parent for file in folder.rglob("*.json.gz")}):
        own_s = _least_cpu_s(partial(_with_steptime, run))
        with mock.patch.object(Trace, "parse_traces", parse_here):
            peer_s = _least_cpu_s(partial(with_hta, run))
        yield {
            "work": run.name,
            "cpu_s": own_s,
            "hta_s": peer_s,
            "ratio": peer_s / own_s,
        }


def _with_steptime(run: Path) -> None:
    step_metrics(**read_profiles(run))


def _least_cpu_s(work: Callable[[], None]) -> float:
    times_s = []
    for _ in range(REPEATS):
        start_s = time.process_time()
        work()
        times_s.append(time.process_time() - start_s)
    return min(times_s)
