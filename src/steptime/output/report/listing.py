"""The table of all scenarios, which the page's script sorts and filters."""

from typing import Any

from steptime.output import formats
from steptime.output.columns import Column, figures, filled
from steptime.output.report.results import Results, Row
from steptime.settings.dotted import short_names

FIGURES = figures(
    "step_time_s relative_time tokens_per_s_per_gpu mfu bus_bandwidth_bytes_per_s "
    "peak_memory_bytes fits slowdown cost days error gpus"
)
OF_TRAINING, OF_FABRICS = figures("compute_s bubble_s"), figures("switches links ports")


def setting(value: Any) -> str:
    """A swept value. Mappings are JSON, which reads as YAML without its quotes."""
    text = formats.text(value)
    return text.replace('"', "") if text[:1] in "[{" else text


def listing(results: Results) -> dict[str, Any]:
    """Best first. A column has each distinct text once, in the order that it sorts in."""
    lines = results.ranked + results.measured + results.refused
    has_compute = any(line["compute_s"] for line in lines)
    columns = {"name": Column("Scenario")}
    if len({line["status"] for line in lines}) > 1:
        columns["status"] = Column("Status")
    shown = FIGURES | (OF_TRAINING if has_compute else OF_FABRICS)
    for key, (title, show) in shown.items():
        columns[key] = Column(title[0].upper() + title[1:], show)
    if len({line["gpus"] for line in lines} - {None}) == 1:
        del columns["gpus"]
    for key, title in zip(results.swept, short_names(results.swept), strict=True):
        columns[key] = Column(title, setting)
    return {
        "columns": [
            _column(column, [line[key] for line in lines])
            | {"isChoice": key in ("status", "fits", *results.swept)}
            for key, column in filled(columns, lines).items()
        ],
        "runs": {
            at: line["scenario"] for at, line in enumerate(lines) if line["is_featured"]
        },
        "reasons": {
            at: line["reason"] for at, line in enumerate(lines) if line["reason"]
        },
    }


def in_order(values: list[Any]) -> list[Any]:
    """Each once: numbers rising, then the rest as the study gives them, then nothing."""
    return sorted(
        dict.fromkeys(values),
        key=lambda v: (0, v) if isinstance(v, int | float) else (1 + (v is None), 0),
    )


def _column(column: Column, values: list[Any]) -> Row:
    distinct = in_order(values)
    places = {value: at for at, value in enumerate(distinct)}
    return {
        "title": column.title,
        "isText": any(isinstance(value, str) for value in distinct),
        "texts": [column.format(value) for value in distinct],
        "nothing": places.get(None),
        "places": [places[value] for value in values],
    }
