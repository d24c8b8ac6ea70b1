"""Drawing a figure for the page, and saving it for papers."""

import json
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import vl_convert

from steptime.errors import InputError, suggest
from steptime.files.delimited import write_csv
from steptime.files.plain import replacing
from steptime.output import charts
from steptime.output.report.blocks import Figure
from steptime.output.report.drawing import ROWS
from steptime.output.report.looks import restyled
from steptime.study.reporting import Look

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


class Folder:
    """Where figures are saved, each with the look that the study gives it."""

    def __init__(self, path: Path, looks: dict[str, Any]) -> None:
        self._path, self._saved = path, list[str]()
        self._looks = {slug(name): Look(**look) for name, look in looks.items()}
        self._problems: list[str] = []

    def save(self, figure: Figure) -> str | None:
        """Write its files. Return the page's SVG, if this process can draw."""
        name = slug(figure.title)
        self._saved.append(name)
        write_csv(self._path / f"{name}.csv", [figure.rows[0], *_values(figure)])
        rows = [{key: _drawable(v) for key, v in row.items()} for row in figure.rows]
        plain = saved = charts.specify(figure.chart) | {"datasets": {ROWS.name: rows}}
        try:
            if look := self._looks.get(name):
                saved = restyled(plain, look, rows)
        except InputError as error:
            self._problems.append(f"report.figures.{name}.{error}")
        text = json.dumps(saved, indent=1, ensure_ascii=False)
        (self._path / f"{name}.vl.json").write_text(text, encoding="utf-8")
        if not charts.can_render():
            return None
        svg = _with_own_ids(charts.render(saved), name)
        (self._path / f"{name}.svg").write_text(svg, encoding="utf-8")
        (self._path / f"{name}.pdf").write_bytes(vl_convert.svg_to_pdf(svg))
        return svg if saved is plain else _with_own_ids(charts.render(plain), name)

    def problems(self) -> list[str]:
        """With the looks. Which figures a study has is known only once they are drawn."""
        return self._problems + [
            f"report.figures: there is no figure {name!r}; {suggest(name, self._saved)}"
            for name in self._looks
            if name not in self._saved
        ]


def _drawable(value: Any) -> Any:
    return NOT_XML.sub(" ", value) if isinstance(value, str) else value


def _with_own_ids(svg: str, name: str) -> str:
    """The renderer's ids count all that it ever drew, and would clash on one page."""
    for at, old in enumerate(re.findall(r'<\w+ id="(\w+)"', svg)):
        svg = svg.replace(f' id="{old}"', f' id="{name}-{at}"')
        svg = svg.replace(f'="url(#{old})"', f'="url(#{name}-{at})"')
    return svg
