"""The workflow's jobs: `python -m steptime.pipeline.jobs JOB THREADS ARGUMENT…`.

Each imports only what it needs, because every job is a new process.
"""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from steptime.errors import BAD_INPUT_STATUS, InputError
from steptime.output.database import query
from steptime.pipeline.publishing import publish
from steptime.pipeline.records import LAST_ERROR, StudyPlan, load

FAILURES_SHOWN = 10
# The libraries read these when they load, which nothing above has made them do.
THREAD_VARIABLES = [
    "POLARS_MAX_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "TOKIO_WORKER_THREADS",
]


def compile_kernels() -> None:
    """Run something tiny, so that the shards do not each compile the engine."""
    from steptime.pipeline.local import run_variants

    study = {
        "cluster": {"gpu": "H100", "gpus": 2},
        "workload": {"collective": "all_reduce", "size": "1 MiB"},
    }
    list(run_variants(study, [{}], Path(), "simulate"))


def shard(*arguments: str) -> None:
    from steptime.pipeline.filling import fill_shard

    fill_shard(*arguments)


def aggregate(plan_file: str, database: str) -> None:
    from steptime.pipeline import aggregation

    plan, folder = load(plan_file, StudyPlan), Path(database).parent
    failures: dict[str, str] = {}
    for manifest in load(Path(plan_file).with_suffix(".shards"), list[str]):
        failures |= load(manifest, dict[str, str])
    aggregation.aggregate(plan, failures, folder)
    for name in ("results.sqlite", "summary.csv"):
        publish(folder / name, plan.name)


def timelines(plan_file: str, database: str, mark: str) -> None:
    from steptime.pipeline.aggregation import write_timelines

    plan, folder = load(plan_file, StudyPlan), Path(mark).with_name("timelines")
    shutil.rmtree(folder, ignore_errors=True)
    write_timelines(plan, Path(database), folder)
    publish(folder, plan.name)
    shutil.rmtree(folder)


def report(study: str, database: str) -> None:
    from steptime.output.report import write_report

    folder = Path(database).parent
    (folder / "figures").mkdir(exist_ok=True)
    problems = write_report(folder / "report.html", study, Path(database))
    for name in ("figures", "report.html"):
        publish(folder / name, study)
    if problems:
        raise InputError("\n".join(f"{study}: {each}" for each in problems))


def check(*databases: str) -> None:
    """Fail the run if a scenario failed, now that the others' results are safe."""
    failed = [
        f"{Path(path).parent.name}: scenario {row['name']!r} failed: {row['reason']}"
        for path in databases
        for row in query(Path(path), "SELECT * FROM scenarios WHERE status = 'failed'")
    ]
    if more := failed[FAILURES_SHOWN:]:
        failed[FAILURES_SHOWN:] = [f"and {len(more):,} more, which summary.csv lists"]
    if failed:
        raise InputError("\n".join(failed))


JOBS: dict[str, Callable[..., None]] = {
    "compile": compile_kernels,
    "shard": shard,
    "aggregate": aggregate,
    "timeline": timelines,
    "report": report,
    "check": check,
}

if __name__ == "__main__":
    os.environ |= dict.fromkeys(THREAD_VARIABLES, sys.argv[2])
    try:
        JOBS[sys.argv[1]](*sys.argv[3:])
    except InputError as error:
        LAST_ERROR.write_text(str(error), encoding="utf-8")
        print(f"error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT_STATUS)
