"""How the results vary across a study's scenarios."""

from collections import defaultdict
from collections.abc import Iterator

import altair as alt

from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Section
from steptime.output.report.drawing import (
    NOTE,
    ROWS,
    WIDE,
    colours,
    share_bars,
    thinned,
)
from steptime.output.report.grid import CASE, merit_of, time_merit, with_cases, words_of
from steptime.output.report.listing import in_order, setting
from steptime.output.report.results import Results, Row

SWEEPS = Section[Results]("Across the study")

MOST_POINTS, MOST_VALUES, MOST_CURVE_POINTS = 600, 100, 2000
MOST_PANELS, MOST_LINES, MOST_BARS = 12, 8, 40
BEST, OTHER, TOO_BIG = "Best", "Others", "Does not fit"
PALETTE = {BEST: charts.BLUE, OTHER: charts.GREY, TOO_BIG: charts.RED}
FASTER, SLOWER = "Faster", "Slower"
OUTCOMES = {FASTER: charts.GREEN, SLOWER: charts.ORANGE, TOO_BIG: charts.RED}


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


@SWEEPS.add
def against_the_baseline(results: Results) -> Iterator[Drawn]:
    lines = [
        line
        for line in results.lines
        if line.get("relative_time") and line["baseline"] != line["name"]
    ]
    largest = sorted(lines, key=lambda line: -abs(line["relative_time"] - 1))
    rows = [
        {
            "scenario": line["name"],
            "baseline": line["baseline"],
            "share": (share := line["relative_time"] - 1),
            "outcome": TOO_BIG
            if line["fits"] == 0
            else SLOWER
            if share > 0
            else FASTER,
            "note": f"{line['name']}: {formats.change(line['relative_time'])} against "
            f"{line['baseline']}",
        }
        for line in sorted(largest[:MOST_BARS], key=lambda line: line["scenario"])
    ]
    caption = "The time that each scenario adds to its baseline's, for the same work."
    if len(rows) < len(lines):
        caption += f" These are the {MOST_BARS} largest changes of {len(lines):,}."
    chart = share_bars("scenario", colours("outcome", OUTCOMES, rows), 480, 460)
    yield Figure("Against the baseline", chart, rows, caption=caption)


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
            alt.Facet("panel:N", columns=3).sort(None).header(title=None),
            NOTE,
        )
        .resolve_axis(x="independent")
    )
    cut = f"The first {MOST_CURVE_POINTS:,} points." * (len(rows) == MOST_CURVE_POINTS)
    yield Figure("Bus bandwidth against size", chart, rows, caption=cut)


@SWEEPS.add
def every_scenario_as_lines(results: Results) -> Iterator[Drawn]:
    """Along the numeric key with the most values, in a panel for each case."""
    lines, keys = with_cases(results)
    numeric = [k for k in keys if all(isinstance(x[k], int | float) for x in lines)]
    if not numeric or len(keys) < 2 or results.rows("searches"):
        return
    along = max(numeric, key=lambda key: len({line[key] for line in lines}))
    others = [k for k in keys if k not in (along, CASE)]
    merit, title, scale = merit_of(lines)
    rows = [
        {
            "panel": line.get(CASE, ""),
            "line": " ".join(
                f"{k.rpartition('.')[2]}={setting(line[k])}" for k in others
            ),
            "value": line[along],
            title: line[merit] / scale,
            "note": f"{line['name']}: {line[merit] / scale:,.5g} ({title})",
        }
        for line in sorted(lines, key=lambda line: line["scenario"])
    ]
    panels, curves = (len({row[name] for row in rows}) for name in ("panel", "line"))
    if panels > MOST_PANELS or curves > MOST_LINES or len(rows) > MOST_POINTS:
        return
    columns = 2 if panels == 4 else min(panels, 3)
    legend = {"title": None, "orient": "top", "columns": 4} if others else None
    chart = (
        alt.Chart(ROWS, width=WIDE // columns - 50, height=180)
        .mark_line()
        .encode(
            alt.X("value:O").axis(title=along, labelAngle=0, labelOverlap=True),
            alt.Y(field=title, type="quantitative").scale(zero=False).axis(tickCount=5),
            alt.Color("line:N", sort=None, legend=legend),
            # Lines often lie on each other, and then only their dashes tell them apart.
            alt.StrokeDash("line:N", sort=None, legend=legend),
            alt.Facet("panel:N", columns=columns).sort(None).header(title=None),
            NOTE,
        )
        .resolve_scale(y="independent")
    )
    too_big = sum(line["fits"] == 0 for line in lines)
    caption = f"The lines include {too_big} that do not fit." if too_big else ""
    yield Figure("Every scenario", chart, rows, caption=caption)


@SWEEPS.add
def along_each_key(results: Results) -> Iterator[Drawn]:
    lines, keys = with_cases(results)
    given = sorted(lines, key=lambda line: line["scenario"])
    if not keys:
        return
    merit, title, scale = merit_of(lines)
    if merit == "bus_bandwidth_bytes_per_s":
        lines = sorted(lines, key=lambda line: -line[merit])
    rows = []
    for key in keys:
        alike = defaultdict(list)
        for line in lines:
            alike[line[key]].append(line)
        values = thinned(in_order([line[key] for line in given]), MOST_VALUES)
        most = max(MOST_POINTS // len(keys) // len(values), 1)
        rows += [
            {
                "key": key,
                "value": setting(value),
                "scenario": line["name"],
                title: line[merit] / scale,
                "standing": _standing(line, line is alike[value][0]),
                "note": f"{line['name']}: {line[merit] / scale:,.5g} ({title})",
            }
            for value in values
            # The best comes last, so that it is drawn on top.
            for line in reversed(thinned(alike[value], most))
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
    caption = "The line joins the best scenario at each value, whatever its other keys."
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
