"""The files of msprof-analyze's cluster analysis."""

import json
from pathlib import Path
from typing import Any

import polars as pl

from steptime.output.foreign.cluster_parallel import US_PER_S

TRANSPORTS = {"nvlink": "HCCS"}


def write_step_times(path: Path, steps: pl.DataFrame) -> None:
    """cluster_step_trace_time.csv. A stage's row is the most over its ranks."""
    exposed_s = pl.col("communication_s") - pl.col("overlapped_s")
    bubble_s = pl.col("summed_receive_s")
    times = {
        "Computing": pl.col("computation_s"),
        "Communication(Not Overlapped)": exposed_s,
        "Overlapped": pl.col("overlapped_s"),
        "Communication": pl.col("communication_s"),
        "Free": pl.col("free_s"),
        "Stage": pl.col("computation_s") + exposed_s + pl.col("free_s") - bubble_s,
        "Bubble": bubble_s,
        "Communication(Not Overlapped and Exclude Receive)": exposed_s - bubble_s,
        "Preparing": pl.col("preparing_s"),
    }
    rows = steps.sort("iteration", "rank").select(
        "stage",
        Step="iteration",
        Type=pl.lit("rank"),
        Index=pl.col("rank").cast(pl.String),
        **{name: (time * US_PER_S).round(3) for name, time in times.items()},
    )
    index = pl.col("Index").unique(maintain_order=True)
    closing_mark = pl.when(index.len() == 1).then(pl.lit(",)")).otherwise(pl.lit(")"))
    stages = rows.group_by("stage", "Step", maintain_order=True).agg(
        pl.lit("stage").alias("Type"),
        pl.format("({}{}", index.str.join(", "), closing_mark).alias("Index"),
        pl.col(*times).max(),
    )
    pl.concat([rows, stages]).drop("stage").write_csv(path)


def write_matrix(path: Path, matrix: pl.DataFrame, members: pl.DataFrame) -> None:
    """cluster_communication_matrix.json, with the whole run as one step."""
    party = ["job", "group", "communicator"]
    seats = members.with_columns(ranks=pl.col("rank").sort().implode().over(party))
    named = matrix.join(
        seats.select("ranks", group_name="group", source="rank"),
        on=["group_name", "source"],
        maintain_order="left",
    )
    totals = named.group_by(
        "ranks", "group_name", "source", "destination", "transport", maintain_order=True
    ).agg(pl.sum("size_bytes", "time_s"))
    tree: dict[str, Any] = {}
    for row in [*named.iter_rows(named=True), *totals.iter_rows(named=True)]:
        size_mb, time_ms = (row["size_bytes"] or 0) / 1e6, row["time_s"] * 1e3
        step = tree.setdefault(str(tuple(row["ranks"])), {}).setdefault("step", {})
        operator = f"{row.get('collective', 'Total Op Info')}@{row['group_name']}"
        step.setdefault(operator, {})[f"{row['source']}-{row['destination']}"] = {
            "Transport Type": TRANSPORTS.get(row["transport"], "RDMA"),
            "Transit Time(ms)": time_ms,
            "Transit Size(MB)": size_mb,
            "Op Name": row.get("collective", ""),
            "Bandwidth(GB/s)": round(size_mb / time_ms, 4) if time_ms else 0,
        }
    path.write_text(json.dumps(tree), encoding="utf-8")
