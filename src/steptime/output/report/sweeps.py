"""A study's scenarios as points: along each key, and in time against memory."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

import altair as alt

from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Section
from steptime.output.report.drawing import NOTE, ROWS, WIDE, colours, thinned
from steptime.output.report.grid import merit_of, time_merit, with_cases
from steptime.output.report.listing import in_order, setting
from steptime.output.report.results import Results, Row
from steptime.output.scenarios import model_of

SWEEPS = Section[Results]("Trade-offs")
MOST_POINTS, MOST_VALUES = 600, 100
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


@SWEEPS.add
def along_each_key(results: Results) -> Iterator[Drawn]:
    lines, keys = with_cases(results)
    given = sorted(lines, key=lambda line: line["scenario"])
    if not keys:
        return
    merit, title, scale = merit_of(lines)
    sign = 1 if merit == "step_time_s" else -1
    lines = sorted(lines, key=lambda line: (line["fits"] == 0, sign * line[merit]))
    number = {model: at for at, model in enumerate(dict.fromkeys(map(model_of, given)))}
    rows = []
    for key in keys:
        # Each model has a line of its own, unless the key is what tells models apart.
        pairs = {(model_of(line), line[key]) for line in lines}
        is_by_model = len(pairs) > len(dict(pairs))
        alike: dict[Any, dict[Any, list[Row]]] = defaultdict(lambda: defaultdict(list))
        for line in lines:
            alike[line[key]][number[model_of(line)] if is_by_model else 0].append(line)
        values = thinned(in_order([line[key] for line in given]), MOST_VALUES)
        groups = [(v, *each) for v in values for each in alike[v].items()]
        most = max(MOST_POINTS // len(keys) // len(groups), 1)
        rows += [
            {
                "key": key,
                "value": setting(value),
                "model": model,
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
    best = best.encode(detail="model:N")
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
    least: dict[Hashable, float] = {}  # by model, among those that are no larger
    front: list[Row] = []
    behind: list[Row] = []
    for time, line in sorted(
        zip(times, lines, strict=True), key=lambda p: (p[1]["peak_memory_bytes"], p[0])
    ):
        model = model_of(line)
        if is_front := time < least.get(model, math.inf):
            least[model] = time
        (front if is_front else behind).append(
            {
                "scenario": line["name"],
                "model": list(least).index(model),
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
        .encode(detail="model:N")
    )
    chart = alt.layer(steps, _points(rows), data=ROWS, width=WIDE, height=260).encode(
        alt.X("peak_memory_gib:Q")
        .scale(zero=False)
        .axis(title="Peak memory (GiB)", tickCount=10),
        alt.Y(field=title, type="quantitative").scale(zero=False).axis(tickCount=6),
    )
    caption = (
        "A line is a model's front: nothing is both faster and smaller than its points."
    )
    if len(rows) < len(lines):
        caption += " The points are a sample."
    yield Figure("Time against memory", chart, rows, caption=caption)
