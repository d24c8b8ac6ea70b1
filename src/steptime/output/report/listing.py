"""The table of all scenarios, which the page's script sorts and filters."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from steptime.output import formats
from steptime.output.report.blocks import Code, Column, Drawn, Section, Table, filled
from steptime.output.report.results import Results, Row

LEFT_OUT = Section[Results]("Left out")
SEARCHED = Section[Results]("Plan search")

MOST_REASONS = 30
FIGURES = {
    "step_time_s": Column("Step", formats.duration),
    "tokens_per_s_per_gpu": Column("Tokens/s/GPU", formats.count),
    "mfu": Column("MFU", formats.percent),
    "bus_bandwidth_bytes_per_s": Column("Bus bandwidth", formats.bandwidth),
    "peak_memory_bytes": Column("Memory", formats.size),
    "fits": Column("Fits", formats.yes_no),
    "slowdown": Column("Slowdown", formats.times),
    "cost": Column("Cost", formats.count),
    "days": Column("Days", formats.decimal),
    "error": Column("Error", formats.percent),
    "gpus": Column("GPUs", formats.count),
}
OF_TRAINING = {
    "compute_s": Column("Compute", formats.duration),
    "bubble_s": Column("Bubble", formats.duration),
}
OF_FABRICS = {
    name: Column(name.title(), formats.count) for name in ("switches", "links", "ports")
}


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
    columns |= FIGURES | (OF_TRAINING if has_compute else OF_FABRICS)
    if len({line["gpus"] for line in lines} - {None}) == 1:
        del columns["gpus"]
    ends = [key.rpartition(".")[2] for key in results.swept]
    columns |= {
        key: Column(end if ends.count(end) == 1 else key, setting)
        for key, end in zip(results.swept, ends, strict=True)
    }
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


@LEFT_OUT.add
def refusals(results: Results) -> Iterator[Drawn]:
    for status, title in [
        ("failed", "Scenarios that failed"),
        ("invalid", "Scenarios that cannot exist"),
    ]:
        names = defaultdict(list)
        for line in results.refused:
            if line["status"] == status:
                names[line["reason"]].append(line["name"])
        rows = [
            {"reason": reason, "count": len(each), "example": each[0]}
            for reason, each in sorted(names.items(), key=lambda item: -len(item[1]))
        ]
        columns = {
            "reason": Column("Reason"),
            "count": Column("Scenarios", formats.count),
            "example": Column("Such as"),
        }
        cut = f"The commonest {MOST_REASONS} reasons; summary.csv has them all."
        caption = cut * (len(rows) > MOST_REASONS)
        yield Table(title, columns, rows[:MOST_REASONS], caption=caption)


@SEARCHED.add
def searches(results: Results) -> Iterator[Drawn]:
    found = results.rows("searches")
    columns = {
        "search": Column("Search"),
        "plans": Column("Plans", formats.count),
        "simulated": Column("Simulated", formats.count),
        "note": Column("Note"),
    }
    yield Table("Searches", columns, found)
    columns = {
        **({"search": Column("Search")} if len(found) > 1 else {}),
        "reason": Column("Reason"),
        "plans": Column("Plans", formats.count),
        "example": Column("Such as"),
    }
    fallen = sorted(results.rows("fallen"), key=lambda row: -row["plans"])
    cut = f"The commonest {MOST_REASONS} reasons." * (len(fallen) > MOST_REASONS)
    yield Table("Why plans fell", columns, fallen[:MOST_REASONS], caption=cut)
    for row in found:
        for key, title in [
            ("study", "as a study"),
            ("megatron", "as Megatron's flags"),
        ]:
            lines = (row[key] or "").splitlines()
            whose = f" of {row['search']}" * (len(found) > 1)
            yield Code(f"The winner{whose}, {title}", lines)
