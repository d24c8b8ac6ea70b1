"""Pieces that several charts are drawn with."""

from collections.abc import Sequence
from typing import TypeVar

import altair as alt

from steptime.output import formats
from steptime.output.charts import Chart
from steptime.output.report.results import Row

Item = TypeVar("Item")

# Every chart draws these, which are its figure's rows.
ROWS = alt.NamedData("rows")
# A row's words for the pointer and for screen readers.
NOTE = alt.Description("note:N")
# In pixels, of a plot that has the page's width or half of it, without its labels.
WIDE, NARROW = 940, 400


def time_axis(longest_s: float, title: str) -> alt.Axis:
    """For data in seconds, labelled in the unit that suits them."""
    scale, unit = formats.time_unit(longest_s)
    label = f"format(datum.value / {scale}, ',~r')"
    return alt.Axis(title=f"{title} ({unit})", labelExpr=label, tickCount=6)


def names_axis(width: int) -> alt.Axis:
    return alt.Axis(
        title=None, ticks=False, domain=False, labelPadding=8, labelLimit=width
    )


def share_bars(field: str, colour: alt.Color, width: int = 300) -> Chart:
    """A bar for each row's `share`, with its figure at the end."""
    base = alt.Chart(ROWS, width=width, height=alt.Step(24)).encode(
        alt.X("share:Q").axis(None),
        alt.Y(f"{field}:N").sort(None).axis(names_axis(260)),
        NOTE,
    )
    figures = base.mark_text(align="left", dx=5).encode(
        alt.Text("share:Q").format(".1%"), x=alt.X("end:Q").axis(None)
    )
    bars = base.mark_bar(height=17).encode(colour)
    return bars + figures.transform_calculate(end="max(datum.share, 0)")


def colours(field: str, palette: dict[str, str], rows: list[Row]) -> alt.Color:
    """A legend above the chart, of those in the palette that the rows have."""
    used = {row[field] for row in rows}
    names = [name for name in palette if name in used]
    return (
        alt.Color(f"{field}:N")
        .scale(domain=names, range=[palette[name] for name in names])
        .legend(title=None, orient="top", symbolOpacity=1)
    )


def thinned(items: Sequence[Item], most: int) -> Sequence[Item]:
    """Evenly spaced, from the first."""
    return items[:: -(-len(items) // most) or 1]


def spanned(noun: str, first: int, last: int) -> str:
    return f"{noun} {first}" if first == last else f"{noun}s {first}–{last}"
