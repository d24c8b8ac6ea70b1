"""What one run does: its jobs, collectives, layers and sharded operators."""

from collections import defaultdict
from collections.abc import Iterator

import altair as alt

from steptime.output import charts, formats
from steptime.output.columns import Column
from steptime.output.report.blocks import Drawn, Figure, Section, Table
from steptime.output.report.drawing import (
    NOTE,
    ROWS,
    WIDE,
    colours,
    names_axis,
    spanned,
    time_axis,
)
from steptime.output.report.results import Row, Run
from steptime.sharding.graph import REPETITION

WORK = Section[Run]("Work")

MOST_ROWS, MOST_LAYERS, MOST_OPERATORS = 10, 128, 40
LAYER_PARTS = {"compute_s": "Compute", "exposed_s": "Exposed communication"}
COSTS = {
    "computation": charts.BLUE,
    "communication": charts.ORANGE,
    "redistribution": charts.PINK,
    "gradients": charts.RED,
}


@WORK.add
def jobs(run: Run) -> Iterator[Drawn]:
    if len(rows := run.rows("jobs")) > 1:
        columns = {
            "name": Column("Job"),
            "gpus": Column("GPUs", formats.count),
            "start_s": Column("Start", formats.duration),
            "step_time_s": Column("Step", formats.duration),
            "alone_s": Column("Alone", formats.duration),
            "slowdown": Column("Slowdown", formats.times),
        }
        caption = (
            "The step, the advice, the pipeline and the layers are the first job's."
        )
        yield Table("Jobs", columns, rows, caption=caption)


@WORK.add
def collectives(run: Run) -> Iterator[Drawn]:
    columns = {
        "group_name": Column("Group"),
        "collective": Column("Collective"),
        "algorithm": Column("Algorithm"),
        "protocol": Column("Protocol"),
        "channels": Column("Channels", formats.count),
        "members": Column("Ranks", formats.count),
        "size_bytes": Column("Size", formats.size),
        "calls": Column("Calls per rank", formats.count),
        "time_s": Column("Time of one", formats.duration),
        "bus_bandwidth_bytes_per_s": Column("Bus bandwidth", formats.bandwidth),
    }
    rest = f"ORDER BY calls * time_s DESC, rowid LIMIT {MOST_ROWS}"
    rows = [
        # A trace may not give sizes, and then there is no bandwidth.
        row if row["size_bytes"] else row | {"bus_bandwidth_bytes_per_s": None}
        for row in run.rows("collectives", rest=rest)
    ]
    yield Table("Costliest collectives", columns, rows)


@WORK.add
def layers(run: Run) -> Iterator[Drawn]:
    numbered = "AND job = 0 AND layer >= 0"
    found = run.rows(
        "layers", "max(layer) AS last, max(name IS 'loss') AS has_loss", numbered
    )
    if not found or not found[0]["last"]:
        return
    size = found[0]["last"] // MOST_LAYERS + 1
    sums = run.rows(
        "layers",
        "min(layer) AS first, max(layer) AS last, total(compute_s) AS compute_s, "
        "total(exposed_s) AS exposed_s",
        f"{numbered} GROUP BY layer / {size} ORDER BY 1",
    )
    rows = [
        {
            "layer": row["first"],
            "part": part,
            "time_s": row[key],
            "note": f"{spanned('Layer', row['first'], row['last'])}, {part.lower()}: "
            f"{formats.duration(row[key])}",
        }
        for row in sums
        for key, part in LAYER_PARTS.items()
    ]
    longest_s = max(row["compute_s"] + row["exposed_s"] for row in sums)
    palette = dict(zip(LAYER_PARTS.values(), [charts.BLUE, charts.ORANGE], strict=True))
    chart = (
        alt.Chart(ROWS, width=min(WIDE, 260 + 30 * len(sums)), height=150)
        .mark_bar()
        .encode(
            alt.X("layer:O").axis(
                title="Layer",
                labelAngle=0,
                labelOverlap=True,
                labelSeparation=6,
                ticks=False,
            ),
            alt.Y("time_s:Q").axis(time_axis(longest_s, "Time")),
            colours("part", palette, rows),
            alt.Order("part:O"),
            NOTE,
        )
    )
    caption = "Time in a step, on a rank that has the layer."
    caption += " The last is the output layer, with the loss." * found[0]["has_loss"]
    yield Figure("Layers", chart, rows, caption=caption)


@WORK.add
def operators(run: Run) -> Iterator[Drawn]:
    columns = {
        "name": Column("Operator"),
        "phase": Column("Phase"),
        "compute_s": Column("Compute", formats.duration),
        "communication_s": Column("Communication", formats.duration),
        "exposed_s": Column("Exposed", formats.duration),
    }
    rows = run.rows(
        "layers",
        "name, phase,  total(compute_s) AS compute_s, "
        "total(communication_s) AS communication_s, total(exposed_s) AS exposed_s",
        "AND job = 0 GROUP BY name, phase "
        f"ORDER BY total(compute_s) + total(exposed_s) DESC, 1, 2 LIMIT {MOST_ROWS}",
    )
    caption = "Time in a step, summed over all layers and so over all stages."
    if run.line["compute_s"]:
        yield Table("Costliest operators", columns, rows, caption=caption)


def _alike_as_one(operators: list[Row]) -> list[Row]:
    """Those that differ only in their layer, summed."""
    alike = defaultdict(list)
    for row in operators:
        name = REPETITION.sub("*", row["name"], count=1)
        alike[name, row["kind"], row["input_splits"], row["output_splits"]].append(row)
    return [
        rows[0]
        | {
            key: sum(row[key] for row in rows)
            for key in [*COSTS, "cost", "memory_bytes"]
        }
        | ({"name": f"{name} × {len(rows)}"} if len(rows) > 1 else {})
        for (name, *_), rows in alike.items()
    ]


@WORK.add
def sharding(run: Run) -> Iterator[Drawn]:
    found = _alike_as_one(run.rows("sharding", rest="AND job = 0 ORDER BY operator"))
    total = sum(row["cost"] for row in found) or 1
    costliest = sorted(found, key=lambda row: -row["cost"])[:MOST_OPERATORS]
    rows = [
        {
            "operator": f"{row['operator']}. {row['name']}",
            "splits": f"{row['input_splits'] or formats.NOTHING} → {row['output_splits']}",
            "part": part,
            "order": order,
            "share": row[part] / total,
            "note": f"{row['name']} ({row['kind']}), {part}: {row[part] / total:.2%} of "
            f"the cost; {formats.size(row['memory_bytes'])} on each device",
        }
        for row in sorted(costliest, key=lambda row: row["operator"])
        for order, part in enumerate(COSTS)
    ]
    base = alt.Chart(ROWS, height=alt.Step(19))
    y = alt.Y("operator:N").sort(None)
    splits = (
        base.transform_filter("datum.order == 0")
        .mark_text(align="left", limit=290, aria=False)
        .encode(y.axis(names_axis(240)), alt.Text("splits:N"), x=alt.value(8))
        .properties(
            width=min(7 * max((len(row["splits"]) for row in rows), default=0), 300)
        )
    )
    bars = (
        base.mark_bar(height=13)
        .encode(
            alt.X("share:Q").axis(
                title="Share of the plan's cost", format="~%", tickCount=6
            ),
            y.axis(None),
            colours("part", COSTS, rows),
            alt.Order("order:Q"),
            NOTE,
        )
        .properties(width=460)
    )
    caption = "Operators in order, with how their inputs and their outputs are split."
    if len(found) > MOST_OPERATORS:
        caption += f" These are the costliest {MOST_OPERATORS} of {len(found):,}."
    yield Figure("Operator sharding", alt.concat(splits, bars), rows, caption=caption)
