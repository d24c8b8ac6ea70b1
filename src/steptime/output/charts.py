"""The look that all charts share, and drawing them as SVG."""

import resource
from typing import Any

import altair as alt
import vl_convert

Chart = alt.Chart | alt.LayerChart | alt.FacetChart | alt.ConcatChart
Specification = dict[str, Any]

RENDERER_BYTES = 256 * 2**30
# Okabe and Ito's colours, which stay apart for colour-blind readers.
BLUE, SKY, GREEN, YELLOW = "#0072b2", "#56b4e9", "#009e73", "#f0e442"
ORANGE, RED, PINK = "#e69f00", "#d55e00", "#cc79a7"
INK, SLATE, GREY, PALE = "#1c2530", "#5b6673", "#b0b7bf", "#e8ecf0"

_TEXT = {"labelFontSize": 12, "labelColor": INK, "titleFontSize": 12}
_TITLE = {"titleColor": SLATE, "titleFontWeight": "normal"}
STYLE = {
    "view": {"stroke": None},
    "axis": _TEXT
    | _TITLE
    | {"gridColor": PALE, "domainColor": GREY, "tickColor": GREY},
    "legend": _TEXT | _TITLE | {"labelLimit": 300},
    "header": _TEXT | {"labelFontWeight": "bold"},
    "text": {"fontSize": 12, "color": INK},
    "mark": {"color": BLUE},
    "range": {"category": [BLUE, ORANGE, GREEN, RED, PINK, SKY, SLATE, YELLOW, GREY]},
}


def can_render() -> bool:
    """The renderer's JavaScript engine needs a vast address space, or ends the process."""
    return not 0 <= resource.getrlimit(resource.RLIMIT_AS)[0] < RENDERER_BYTES


def specify(chart: Chart) -> Specification:
    return chart.to_dict(validate=False) | {"config": STYLE}


def render(specification: Specification) -> str:
    return vl_convert.vegalite_to_svg(specification)


def as_svg(chart: Chart) -> str:
    return render(specify(chart))
