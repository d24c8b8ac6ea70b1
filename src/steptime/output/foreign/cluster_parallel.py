"""msprof's cluster_parallel.db, and its queries."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse import csgraph

from steptime.errors import InputError

US_PER_S = 1e6
PURE_S, RECEIVE_S = pl.col("pure_communication_s"), pl.col("pure_receive_s")
COMMON = {
    "step_time": pl.col("step_s"),
    "computation_time": pl.col("computation_s"),
    "pure_communication_time": PURE_S,
    "communication_time": pl.col("summed_communication_s"),
}
# By mode: the table's further times, as msprof spells them, and a query's headers.
FURTHER = {
    "data": {"interval_of_communication_time": pl.col("interval_s")},
    "model": {},
    "pipeline": {
        "pure_communication_time_only_revice": RECEIVE_S,
        "pure_communication_time_except_revice": PURE_S - RECEIVE_S,
    },
}
HEADERS = {
    "data": {
        "Pure Communication Time": PURE_S,
        "Communication Time": pl.col("summed_communication_s"),
        "Communication Interval": pl.col("interval_s"),
    },
    "model": {"Pure Communication Time": PURE_S},
    "pipeline": {
        "Pure Communication Time(Only Receive Op Included)": RECEIVE_S,
        "Pure Communication Time(Receive Op Not Included)": PURE_S - RECEIVE_S,
        "Stage Time": pl.col("stage_s"),
    },
}
STRATEGY = (
    "ai_frame_type TEXT, stage_num INTEGER, rankId INTEGER, stageId INTEGER, "
    "parallelType TEXT, stageDevices TEXT, parallel_mode TEXT"
)


def mode_of(dimensions: set[str]) -> str:
    if "pp" in dimensions:
        return "pipeline"
    return "model" if dimensions & {"tp", "cp", "ep"} else "data"


def stages_of(spans: pl.DataFrame) -> pl.DataFrame:
    """Each `rank`'s `stage` in a measured run: ranks that share collectives share one.

    A group that also holds the two ends of a transfer reaches across stages.
    """
    ranks = spans["rank"].unique().sort()
    pairs = spans.filter(pl.col("kind").is_in(["send", "receive"]))[
        "group", "tag", "rank"
    ]
    seats = spans.filter(kind="collective").select("rank", across="group").unique()
    ends = pairs.join(seats, on="rank").group_by("across", "group", "tag").len()
    seats = seats.join(ends.filter(pl.col("len") > 1), on="across", how="anti")
    rank, group = ranks.search_sorted(seats["rank"]), seats["across"].rank("dense")
    ties = sparse.csr_array(
        (np.ones(len(seats)), (rank, group)), (len(ranks), len(seats) + 1)
    )
    stage = csgraph.connected_components(ties @ ties.T)[1] * (not pairs.is_empty())
    return pl.DataFrame({"rank": ranks, "stage": stage})


def write_cluster_parallel(path: Path, steps: pl.DataFrame, mode: str) -> None:
    """`steps` have each rank's `stage`. Those with no communication get no row."""
    times = {name: time * US_PER_S for name, time in (COMMON | FURTHER[mode]).items()}
    rows = steps.filter(pl.col("calls") > 0).select(
        rank_id="rank",
        device_id="device",
        model_id="job",
        iteration_id="iteration",
        **times,
        **({"hccl_op_num": "calls"} if mode == "data" else {}),
    )
    columns = (
        f"{name} {'REAL' if name in times else 'INTEGER'}" for name in rows.columns
    )
    stages = steps["rank", "stage"].unique("rank").sort("rank")
    ranks = dict(stages.group_by("stage").agg("rank").iter_rows())
    kind = "data_parallel" if mode == "data" else "semi_auto_parallel"
    name = f"Cluster{mode.title()}Parallel"
    with closing(sqlite3.connect(path)) as database, database:
        # Readers take the first table with Parallel in its name.
        database.execute(f"CREATE TABLE {name} ({', '.join(columns)})")
        marks = ", ".join("?" * rows.width)
        database.executemany(f"INSERT INTO {name} VALUES ({marks})", rows.iter_rows())
        database.execute(f"CREATE TABLE ClusterParallelStrategy ({STRATEGY})")
        listed = {stage: str(members) for stage, members in ranks.items()}
        database.executemany(
            "INSERT INTO ClusterParallelStrategy VALUES ('steptime', ?, ?, ?, ?, ?, ?)",
            (
                (len(ranks), rank, stage, kind, listed[stage], f"{mode}_parallel")
                for rank, stage in stages.iter_rows()
            ),
        )


def query_steps(
    steps: pl.DataFrame,
    mode: str,
    rank: int | None,
    iteration: int | None,
    model: int | None,
) -> dict[str, Any]:
    """A row for each iteration of the rank, or for each rank of the iteration."""
    if (rank is None) == (iteration is None):
        raise InputError("give either --rank or --iteration")
    steps = steps.filter(pl.col("calls") > 0)
    if steps.is_empty():
        raise InputError(
            "no step of this run communicates, so there is nothing to list"
        )
    for option, column, value in [
        ("model", "job", model),
        ("rank", "rank", rank),
        ("iteration", "iteration", iteration),
    ]:
        if value is not None:
            if value not in (known := steps[column].unique().sort()):
                choices = ", ".join(map(str, known[:20])) + ", …" * (len(known) > 20)
                raise InputError(f"--{option}: is {value}; choose from {choices}")
            steps = steps.filter(pl.col(column) == value)
    first = "rank" if rank is None else "iteration"
    times = {"Computation Time": pl.col("computation_s")} | HEADERS[mode]
    rows = steps.sort(first, "job").select(
        pl.col(first).alias(f"{first.title()} ID"),
        **{f"{name}(us)": (time * US_PER_S).round(3) for name, time in times.items()},
    )
    return {
        "parallel_mode": f"{mode.title()} Parallel",
        "headers": rows.columns,
        "data": rows.rows(),
    }
