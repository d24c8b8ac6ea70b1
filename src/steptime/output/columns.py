"""How each figure of a scenario is titled and written, in the terminal and the report."""

from collections.abc import Callable
from typing import Any, NamedTuple

from steptime.output import formats


class Column(NamedTuple):
    title: str
    format: Callable[[Any], str] = formats.text

    @property
    def is_text(self) -> bool:
        return self.format is formats.text


FIGURES = {
    "gpus": Column("GPUs", formats.count),
    "step_time_s": Column("step", formats.duration),
    "relative_time": Column("against baseline", formats.change),
    "slowdown": Column("slowdown", formats.times),
    "bus_bandwidth_bytes_per_s": Column("bus bandwidth", formats.bandwidth),
    "compute_s": Column("compute", formats.duration),
    "exposed_s": Column("exposed", formats.duration),
    "host_s": Column("host", formats.duration),
    "bubble_s": Column("bubble", formats.duration),
    "tokens_per_s": Column("tokens/s", formats.count),
    "tokens_per_s_per_gpu": Column("tokens/s/GPU", formats.count),
    "mfu": Column("MFU", formats.percent),
    "peak_memory_bytes": Column("memory", formats.size),
    "fits": Column("fits", formats.yes_no),
    "switches": Column("switches", formats.count),
    "links": Column("links", formats.count),
    "ports": Column("ports", formats.count),
    "cost": Column("cost", formats.count),
    "days": Column("days", formats.decimal),
    "gpu_hours": Column("GPU-hours", formats.count),
    "goodput": Column("goodput", formats.percent),
    "error": Column("error", formats.percent),
}


def figures(keys: str) -> dict[str, Column]:
    return {key: FIGURES[key] for key in keys.split()}


def filled(columns: dict[str, Column], rows: list[dict[str, Any]]) -> dict[str, Column]:
    return {
        key: column
        for key, column in columns.items()
        if any(row.get(key) is not None for row in rows)
    }
