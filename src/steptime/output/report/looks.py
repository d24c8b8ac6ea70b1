"""Changing a chart's size and words, as the study's `report.figures` asks."""

import copy
import json
from collections.abc import Iterator
from typing import Any

from steptime.errors import InputError, suggest
from steptime.output.charts import Specification
from steptime.output.report.results import Row
from steptime.study.reporting import Look

# Where each channel writes the names of its values.
GUIDES = {"x": "axis", "y": "axis", "facet": "header"}
GUIDES |= dict.fromkeys(["color", "strokeDash"], "legend")


def restyled(chart: Specification, look: Look, rows: list[Row]) -> Specification:
    chart = copy.deepcopy(chart)
    views = list(_views(chart))
    guides = [guide for view in views for guide in _guides(view)]
    for side in ("width", "height"):
        for view in views:
            if side in view and (size := getattr(look, side)):
                view[side] = size
    for axis in "xy":
        if (title := getattr(look, f"{axis}_title")) is not None:
            if not (shown := [guide for at, _, guide in guides if at == axis]):
                raise InputError(f"{axis}_title: it has no such axis; remove it")
            for guide in shown:
                guide["title"] = title
    for _, _, guide in guides:
        guide["labelLimit"] = 0  # On paper, a name that is cut short has no tooltip.
    if look.labels:
        _relabel(guides, look.labels, rows)
    if size := look.font_size:
        config = chart["config"]
        config["text"]["fontSize"] = size
        for part in ("axis", "legend", "header"):
            config[part] |= {"labelFontSize": size, "titleFontSize": size}
    return chart


def _views(chart: Specification) -> Iterator[Specification]:
    yield chart
    inner = [chart["spec"]] if "spec" in chart else []
    for view in inner + chart.get("layer", []) + chart.get("concat", []):
        yield from _views(view)


def _guides(
    view: Specification,
) -> Iterator[tuple[str, dict[str, Any], dict[str, Any]]]:
    """Each axis, legend and header that shows, after its channel and that one's field."""
    for channel, field in (view | view.get("encoding", {})).items():
        is_guided = channel in GUIDES and "field" in field
        if is_guided and field.setdefault(GUIDES[channel], {}) is not None:
            yield channel, field, field[GUIDES[channel]]


def _relabel(
    guides: list[tuple[str, dict[str, Any], dict[str, Any]]],
    labels: dict[str, str],
    rows: list[Row],
) -> None:
    named = [each for each in guides if each[1].get("type") in ("nominal", "ordinal")]
    # A field that the chart works out itself is made from the row's scenario.
    names = {
        str(row.get(field["field"], row.get("scenario", ""))): None
        for _, field, _ in named
        for row in rows
    }
    for name in sorted(labels.keys() - names):
        hint = suggest(name, list(filter(None, names))[:20])
        raise InputError(f"labels: it shows no {name!r}; {hint}")
    tests = (
        f"trim('' + datum.value) === {json.dumps(old)} ? {json.dumps(new)} : "
        for old, new in labels.items()
    )
    expression = "".join(tests) + "datum.label"
    for _, _, guide in named:
        guide["labelExpr"] = expression
