"""What each scenario adds to the time of its baseline."""

from collections.abc import Iterator

import altair as alt

from steptime.errors import listed
from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Section
from steptime.output.report.drawing import NOTE, ROWS, colours, names_axis
from steptime.output.report.grid import over_seeds, spread
from steptime.output.report.results import Results, Row

BASELINES = Section[Results]("Baseline")
MOST_BARS = 40
LEAST_CHANGE = 0.0005  # that shows in a figure with one decimal
PALETTE = {
    "Faster": charts.GREEN,
    "The same": charts.GREY,
    "Slower": charts.ORANGE,
    "Does not fit": charts.RED,
}


@BASELINES.add
def against_the_baseline(results: Results) -> Iterator[Drawn]:
    lines = [
        line
        for line in results.lines
        if line.get("relative_time") and line["baseline"] != line["name"]
    ]
    bars = [_bar(name, repeats) for name, repeats in over_seeds(lines).items()]
    largest = sorted(range(len(bars)), key=lambda at: -abs(bars[at]["change"]))
    rows = [bars[at] for at in sorted(largest[:MOST_BARS])]

    base = alt.Chart(ROWS, width=480, height=alt.Step(24)).encode(
        alt.Y("scenario:N").sort(None).axis(names_axis(460)), NOTE
    )
    axis = alt.Axis(title="Time added", format="~%", tickCount=6)
    means = base.mark_bar(height=17).encode(
        alt.X("change:Q").axis(axis), colours("outcome", PALETTE, rows)
    )
    ranges = base.mark_rule(color=charts.INK).encode(x="least:Q", x2="most:Q")
    figures = (
        base.mark_text(align="left", dx=5)
        .transform_calculate(end="max(datum.most, 0)")
        .encode(x="end:Q", text="figure:N")
    )
    twins = list(over_seeds([{"name": line["baseline"]} for line in lines]))
    caption = "The time that each scenario adds, for the same work, to that of its "
    caption += f"baseline: {listed(twins, '; ')}."
    if len(bars) < len(lines):
        caption += " A bar is the mean over the seeds, and its line is their range."
    if len(rows) < len(bars):
        caption += f" These are the {MOST_BARS} largest changes of {len(bars):,}."
    yield Figure(
        "Against the baseline", means + ranges + figures, rows, caption=caption
    )


def _bar(name: str, repeats: list[Row]) -> Row:
    mean, least, most = spread([line["relative_time"] for line in repeats])
    outcome = "Slower" if mean > 1 else "Faster"
    if abs(mean - 1) < LEAST_CHANGE:
        outcome = "The same"
    note = f"{name}: {formats.change(mean)} against {repeats[0]['baseline']}"
    if repeats[1:]:
        ends = " to ".join(map(formats.change, (least, most)))
        note = f"{name}: {ends} over {len(repeats)} seeds"
    return {
        "scenario": name,
        "change": mean - 1,
        "least": least - 1,
        "most": most - 1,
        "figure": formats.change(mean),
        "outcome": "Does not fit" if repeats[0]["fits"] == 0 else outcome,
        "note": note,
    }
