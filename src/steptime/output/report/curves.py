"""Small grids, drawn whole as lines."""

from collections.abc import Iterator
from typing import Any

import altair as alt

from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Section
from steptime.output.report.drawing import NOTE, ROWS, WIDE
from steptime.output.report.grid import (
    CASE,
    SEED,
    merit_of,
    over_seeds,
    spread,
    with_cases,
    words_of,
)
from steptime.output.report.listing import setting
from steptime.output.report.results import Results, Row
from steptime.settings.dotted import short_names

MOST_PANELS, MOST_LINES = 12, 8
MOST_POINTS, MOST_CURVE_POINTS = 600, 2000
CURVES = Section[Results]("Across the study")


def _in_panels(
    chart: alt.Chart | alt.LayerChart, rows: list[Row], columns: int, **resolve: Any
) -> charts.Chart:
    """A lone panel with no name would leave room for one."""
    if not any(row["panel"] for row in rows):
        return chart
    panel = alt.Facet("panel:N").sort(None).header(title=None)
    return chart.facet(panel, columns=columns, resolve=resolve)


@CURVES.add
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


@CURVES.add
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
