"""Drawing a figure for the page, and saving it for papers."""

import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import vl_convert

from steptime.errors import InputError
from steptime.files.delimited import write_csv
from steptime.files.plain import replacing
from steptime.output import charts
from steptime.output.report.blocks import Figure
from steptime.output.report.drawing import ROWS

# The renderer ends the process if a label has one of these.
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def slug(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-")


def _values(figure: Figure) -> list[list[Any]]:
    return [[row[key] for key in figure.rows[0]] for row in figure.rows]


def packed(figure: Figure) -> dict[str, Any]:
    """For the browser to draw: rows without their keys, and no more digits than show."""
    return {
        "specification": charts.specify(figure.chart),
        "name": ROWS.name,
        "keys": list(figure.rows[0]),
        "rows": [
            [float(f"{v:.6g}") if isinstance(v, float) else v for v in row]
            for row in _values(figure)
        ],
    }


def vega_script() -> str:
    """Bundling it takes over a second, so it is kept where bytecode is, if it can be."""
    name = f"vega-embed-{version('vl-convert-python')}.js"
    path = Path(__file__).parent / "__pycache__" / name
    if path.is_file():
        return path.read_text(encoding="utf-8")
    script = vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")
    with suppress(InputError), replacing(path) as draft:
        draft.write_text(script, encoding="utf-8")
    return script


def save(figure: Figure, folder: Path) -> str | None:
    """Write its data, SVG and PDF. Return the SVG, if this process can draw."""
    name = slug(figure.title)
    write_csv(folder / f"{name}.csv", [figure.rows[0], *_values(figure)])
    if not charts.can_render():
        return None
    rows = [
        {
            key: NOT_XML.sub(" ", v) if isinstance(v, str) else v
            for key, v in row.items()
        }
        for row in figure.rows
    ]
    whole = charts.specify(figure.chart) | {"datasets": {ROWS.name: rows}}
    svg = _with_own_ids(charts.render(whole), name)
    (folder / f"{name}.svg").write_text(svg, encoding="utf-8")
    (folder / f"{name}.pdf").write_bytes(vl_convert.svg_to_pdf(svg))
    return svg


def _with_own_ids(svg: str, name: str) -> str:
    """The renderer's ids count all that it ever drew, and would clash on one page."""
    for at, old in enumerate(re.findall(r'<\w+ id="(\w+)"', svg)):
        svg = svg.replace(f' id="{old}"', f' id="{name}-{at}"')
        svg = svg.replace(f'="url(#{old})"', f'="url(#{name}-{at})"')
    return svg
