"""How the results vary across a study's scenarios."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import altair as alt

from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Section
from steptime.output.report.drawing import (
    NOTE,
    ROWS,
    WIDE,
    colours,
    thinned,
)
from steptime.output.report.grid import (
    CASE,
    SEED,
    merit_of,
    over_seeds,
    spread,
    time_merit,
    with_cases,
    words_of,
)
from steptime.output.report.listing import in_order, setting
from steptime.output.report.results import Results, Row
from steptime.settings.dotted import short_names

SWEEPS = Section[Results]("Across the study")

MOST_POINTS, MOST_VALUES, MOST_CURVE_POINTS = 600, 100, 2000
MOST_PANELS, MOST_LINES = 12, 8
BEST, OTHER, TOO_BIG = "Best", "Others", "Does not fit"
PALETTE = {BEST: charts.BLUE, OTHER: charts.GREY, TOO_BIG: charts.RED}


def _standing(line: Row, is_best: bool) -> str:
    return TOO_BIG if line["fits"] == 0 else BEST if is_best else OTHER


def _points(rows: list[Row]) -> alt.Chart:
    is_best = alt.when(alt.datum.standing == BEST)
    return (
        alt.Chart()
        .mark_circle()
        .encode(
            colours("standing", PALETTE, rows),
            NOTE,
            size=is_best.then(alt.value(70)).otherwise(alt.value(32)),
            opacity=is_best.then(alt.value(1)).otherwise(alt.value(0.7)),
        )
    )


def _in_panels(
    chart: alt.Chart | alt.LayerChart, rows: list[Row], columns: int, **resolve: Any
) -> charts.Chart:
    """A lone panel with no name would leave room for one."""
    if not any(row["panel"] for row in rows):
        return chart
    panel = alt.Facet("panel:N").sort(None).header(title=None)
    return chart.facet(panel, columns=columns, resolve=resolve)


@SWEEPS.add
def bandwidth_against_size(results: Results) -> Iterator[Drawn]:
    """A line for each value of the last swept key, in a panel for each of the rest."""
    timed = results.rows(
        "collectives",
        "SELECT name, collective, size_bytes, c.bus_bandwidth_bytes_per_s "
        "FROM collectives c JOIN scenarios USING (scenario) WHERE compute_s = 0 "
        "AND job = 0 AND size_bytes > 0 AND c.bus_bandwidth_bytes_per_s > 0 "
        "ORDER BY c.rowid LIMIT ?",
        MOST_CURVE_POINTS,
    )
    calls = {(row["collective"], row["size_bytes"]) for row in timed}
    if len(calls) == len({collective for collective, _ in calls}):
        return
    rows = []
    for row in timed:
        words = [word for word in words_of(row["name"]) if not word.startswith("size=")]
        *panel, line = words or [row["collective"]]
        size, rate = row["size_bytes"], row["bus_bandwidth_bytes_per_s"]
        rows.append(
            {
                "panel": " ".join(panel),
                "line": line,
                "size_bytes": size,
                "bus_bandwidth_gb_per_s": rate / 1e9,
                "note": f"{line}, {formats.size(size)}: {formats.bandwidth(rate)}",
            }
        )
    power = "floor(log(datum.value * 1.001) / log(1024))"
    units = "[' B', ' KiB', ' MiB', ' GiB', ' TiB']"
    label = f"datum.value / pow(1024, {power}) + {units}[{power}]"
    sizes = sorted({size for _, size in calls})
    ticks = [32**power for power in range(10) if sizes[0] <= 32**power <= sizes[-1]]
    panels = min(len({row["panel"] for row in rows}), 3)
    chart = (
        alt.Chart(ROWS, width=WIDE // panels - 20, height=210)
        .mark_line(point=True)
        .encode(
            alt.X("size_bytes:Q")
            .scale(type="log", base=2, nice=False)
            .axis(
                labelExpr=label,
                values=ticks if sizes[6:] and ticks[1:] else sizes,
                title="Size",
            ),
            alt.Y("bus_bandwidth_gb_per_s:Q").title("Bus bandwidth (GB/s)"),
            alt.Color("line:N").sort(None).legend(title=None, orient="top", columns=6),
            NOTE,
        )
    )
    cut = f"The first {MOST_CURVE_POINTS:,} points." * (len(rows) == MOST_CURVE_POINTS)
    whole = _in_panels(chart, rows, 3, axis={"x": "independent"})
    yield Figure("Bus bandwidth against size", whole, rows, caption=cut)


@SWEEPS.add
def every_scenario_as_lines(results: Results) -> Iterator[Drawn]:
    """Along the numeric key with the most values, in a panel for each case."""
    lines, keys = with_cases(results)
    keys = [key for key in keys if key != SEED]
    numeric = [k for k in keys if all(isinstance(x[k], int | float) for x in lines)]
    if not numeric or len(keys) < 2 or results.rows("searches"):
        return
    along = max(numeric, key=lambda key: len({line[key] for line in lines}))
    others = [key for key in keys if key not in (along, CASE)]
    merit, title, scale = merit_of(lines)
    rows = []
    for name, repeats in over_seeds(sorted(lines, key=lambda x: x["scenario"])).items():
        line = repeats[0]
        mean, least, most = spread([each[merit] / scale for each in repeats])
        words = zip(short_names(others), (line[key] for key in others), strict=True)
        rows.append(
            {
                "panel": line.get(CASE, ""),
                "line": " ".join(f"{key}={setting(value)}" for key, value in words),
                "value": line[along],
                title: mean,
                "least": least,
                "most": most,
                "note": f"{name}: {mean:,.5g} ({title})",
            }
        )
    panels, curves = (len({row[name] for row in rows}) for name in ("panel", "line"))
    if panels > MOST_PANELS or curves > MOST_LINES or len(rows) > MOST_POINTS:
        return
    columns = 2 if panels == 4 else min(panels, 3)
    legend = {"title": None, "orient": "top", "columns": 4} if others else None
    means = (
        alt.Chart()
        .mark_line()
        .encode(
            alt.Y(field=title, type="quantitative")
            .scale(zero=False)
            .axis(title=title, tickCount=5),
        )
    )
    has_seeds = len(rows) < len(lines)
    ranges = alt.Chart().mark_rule(opacity=0.6).encode(y="least:Q", y2="most:Q")
    chart = alt.layer(
        means, *[ranges] * has_seeds, data=ROWS, width=WIDE // columns - 50, height=180
    ).encode(
        alt.X("value:O").axis(title=along, labelAngle=0, labelOverlap=True),
        alt.Color("line:N", sort=None, legend=legend),
        # Lines often lie on each other, and then only their dashes tell them apart.
        alt.StrokeDash("line:N", sort=None, legend=legend),
        NOTE,
    )
    captions = ["Lines are means over the seeds, with their range."] * has_seeds
    if too_big := sum(line["fits"] == 0 for line in lines):
        captions.append(f"The lines include {too_big} that do not fit.")
    whole = _in_panels(chart, rows, columns, scale={"y": "independent"})
    yield Figure("Every scenario", whole, rows, caption=" ".join(captions))


@SWEEPS.add
def along_each_key(results: Results) -> Iterator[Drawn]:
    lines, keys = with_cases(results)
    given = sorted(lines, key=lambda line: line["scenario"])
    if not keys:
        return
    merit, title, scale = merit_of(lines)
    sign = 1 if merit == "step_time_s" else -1
    lines = sorted(lines, key=lambda line: (line["fits"] == 0, sign * line[merit]))
    rows = []
    for key in keys:
        # Each model has a line of its own, unless the key is what tells models apart.
        pairs = {(line["parameters"], line[key]) for line in lines}
        is_by_model = len(pairs) > len(dict(pairs))
        alike: dict[Any, dict[Any, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for line in lines:
            alike[line[key]][line["parameters"] if is_by_model else None].append(line)
        values = thinned(in_order([line[key] for line in given]), MOST_VALUES)
        groups = [(v, *each) for v in values for each in alike[v].items()]
        most = max(MOST_POINTS // len(keys) // len(groups), 1)
        rows += [
            {
                "key": key,
                "value": setting(value),
                "parameters": model,
                "scenario": line["name"],
                title: line[merit] / scale,
                "standing": _standing(line, line is own[0]),
                "note": f"{line['name']}: {line[merit] / scale:,.5g} ({title})",
            }
            for value, model, own in groups[:MOST_POINTS]
            # The best comes last, so that it is drawn on top.
            for line in reversed(thinned(own, most))
        ]
    columns = 2 if len(keys) == 4 else min(len(keys), 3)
    width = WIDE // columns - 20
    labels = [{row["value"] for row in rows if row["key"] == key} for key in keys]
    is_crowded = any(
        len(each) * (7 * max(map(len, each)) + 8) > width for each in labels
    )
    is_dense = any(len(each) * 14 > width for each in labels)
    place = (
        alt.X("value:N")
        .sort(None)
        .axis(
            title=None,
            labelAngle=-35 * is_crowded,
            labelLimit=150,
            labelOverlap=is_dense,
        ),
        alt.Y(field=title, type="quantitative")
        .scale(zero=False, padding=8)
        .axis(tickCount=5),
    )
    best = alt.Chart().mark_line().transform_filter(alt.datum.standing == BEST)
    best = best.encode(detail="parameters:N")
    chart = (
        alt.layer(
            *[best] * (lines[0]["fits"] != 0),
            _points(rows),
            data=ROWS,
            width=width,
            height=190,
        )
        .encode(*place)
        .facet(alt.Facet("key:N").sort(keys).header(title=None), columns=columns)
        .resolve_scale(x="independent")
    )
    caption = (
        "A line joins a model's best scenario at each value, whatever its other keys."
    )
    if len(rows) < len(lines) * len(keys):
        caption += " The points are a sample."
    yield Figure("Along each swept key", chart, rows, caption=caption)


@SWEEPS.add
def time_against_memory(results: Results) -> Iterator[Drawn]:
    lines = [line for line in results.ranked if line["peak_memory_bytes"]]
    if len({line["peak_memory_bytes"] for line in lines}) < 2:
        return
    work = {
        (line["gpus"], round(line["tokens_per_s"] * line["step_time_s"]))
        for line in lines
        if line["tokens_per_s"]
    }
    # Steps of different batches, or on different clusters, do not compare.
    if len(work) > 1 and all(line["tokens_per_s"] for line in lines):
        title = "GPU-seconds per million tokens"
        times = [1e6 / line["tokens_per_s_per_gpu"] for line in lines]
    else:
        key, title, scale = time_merit(lines)
        times = [line[key] / scale for line in lines]
    front: list[Row] = []
    behind: list[Row] = []
    for time, line in sorted(
        zip(times, lines, strict=True), key=lambda p: (p[1]["peak_memory_bytes"], p[0])
    ):
        is_front = not front or time < front[-1][title]
        (front if is_front else behind).append(
            {
                "scenario": line["name"],
                "peak_memory_gib": line["peak_memory_bytes"] / 2**30,
                title: time,
                "is_on_front": is_front,
                "standing": _standing(line, is_front),
                "note": f"{line['name']}: {formats.duration(line['step_time_s'])}, "
                f"{formats.size(line['peak_memory_bytes'])}",
            }
        )
    rows = [*thinned(behind, MOST_POINTS), *thinned(front[::-1], MOST_POINTS)]
    steps = (
        alt.Chart()
        .mark_line(interpolate="step-after", strokeWidth=1.5)
        .transform_filter("datum.is_on_front")
    )
    chart = alt.layer(steps, _points(rows), data=ROWS, width=WIDE, height=260).encode(
        alt.X("peak_memory_gib:Q")
        .scale(zero=False)
        .axis(title="Peak memory (GiB)", tickCount=10),
        alt.Y(field=title, type="quantitative").scale(zero=False).axis(tickCount=6),
    )
    caption = (
        "The line is the front: nothing is both faster and smaller than a point on it."
    )
    if len(rows) < len(lines):
        caption += " The points are a sample."
    yield Figure("Time against memory", chart, rows, caption=caption)
