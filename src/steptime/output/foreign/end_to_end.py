"""SimAI's EndToEnd.csv, as its packet simulator writes it."""

import csv
from pathlib import Path

import polars as pl

from steptime.files.delimited import inert
from steptime.tables import Tables

US_PER_S, GIB = 1e6, 2**30
PHASES = {"fwd": ["forward"], "wg": ["weight_grad"], "ig": ["input_grad", "recompute"]}
EXPOSED = {
    "Expose DP comm": ["dp"],
    "Expose DP_EP comm": ["expert_dp"],
    "Expose TP comm": ["tp", "cp"],
    "Expose_EP_comm": ["ep"],
    "Expose_PP_comm": ["pp"],
}


def write_end_to_end(path: Path, name: str, tables: Tables) -> None:
    """A row is a layer, on the ranks that run it. The optimiser counts as `wg`."""
    figures = tables["summary"].row(0, named=True)
    parts = {
        title: sum(figures[f"exposed_{each}_s"] for each in dimensions)
        for title, dimensions in EXPOSED.items()
    }
    exposed_s, total_s = sum(parts.values()), figures["step_time_s"]
    parts |= {
        "bubble time": figures["bubble_s"] + figures["host_s"],
        "total comp": figures["compute_s"],
        "total exposed comm": exposed_s,
    }
    name = inert(name.replace(",", " ").replace("\n", " "))
    shares = (f"{s * US_PER_S:.0f} ({s / (total_s or 1):.2%})" for s in parts.values())
    rows = _rows(tables["layer_metrics"].filter(job=0))
    sums = [
        "NONE" if "bw" in column else f"{rows[column].sum():f}"
        for column in rows.columns[1:]
    ]
    with path.open("w", newline="", encoding="utf-8") as file:
        print("File name", *parts, "Total time", sep=", ", file=file)
        print(name, *shares, f"{total_s * US_PER_S:.0f}", sep=", ", file=file)
        writer = csv.writer(file, lineterminator="\n")
        titles = (column.rpartition(":")[2] for column in rows.columns[1:])
        writer.writerow(["layer_name", name, *titles, "workload finished at"])
        for layer, *values in rows.iter_rows():
            writer.writerow(
                [inert(layer), name, *(f"{v:f}" for v in [*values, total_s * US_PER_S])]
            )
        writer.writerow(["SUM", name, *sums])
        totals = {
            "exposed comm": exposed_s,
            "comp": figures["compute_s"],
            "time": total_s,
        }
        writer.writerow(
            [
                cell
                for title, s in totals.items()
                for cell in (f"total {title}", f"{s * US_PER_S:f}")
            ]
        )


def _rows(layers: pl.DataFrame) -> pl.DataFrame:
    phase = pl.col("phase").cast(pl.String).replace({"optimizer": "weight_grad"})

    def of(short: str, column: str) -> pl.Expr:
        return pl.col(column).filter(phase.is_in(PHASES[short]))

    columns = {
        f"{short} {title}": of(short, column).sum() * US_PER_S
        for title, column in [("compute", "compute_s"), ("exposed comm", "exposed_s")]
        for short in PHASES
    }
    for short in PHASES:
        columns[f"{short} total comm"] = of(short, "communication_s").sum() * US_PER_S
        for title, kind in [("algbw", "algorithm"), ("busbw", "bus")]:
            rate = of(short, f"{kind}_bandwidth_bytes_per_s").mean().fill_null(0)
            columns[f"{short}:{title}"] = rate / GIB
    return (
        layers.group_by("layer", "name", maintain_order=True)
        .agg(**columns)
        .drop("layer")
    )
