"""Putting the page together."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from altair.utils.schemapi import debug_mode

from steptime.output.report import (
    advice,
    baselines,
    breakdown,
    curves,
    fabric,
    figures,
    left_out,
    listing,
    provenance,
    ranks,
    stages,
    sweeps,
    work,
)
from steptime.output.report.answer import answer, key_figures
from steptime.output.report.blocks import Drawn, Figure, Section, Subject
from steptime.output.report.results import Results

OF_STUDY = [
    baselines.BASELINES,
    curves.CURVES,
    sweeps.SWEEPS,
    breakdown.COMPARED,
    left_out.SEARCHED,
    left_out.LEFT_OUT,
]
OF_RUN = [
    breakdown.EXPLAINED,
    advice.ADVICE,
    stages.STAGES,
    ranks.RANKS,
    fabric.FABRIC,
    work.WORK,
]


class Placed(NamedTuple):
    """A block. A figure comes drawn, or packed for the browser to draw."""

    block: Drawn
    svg: str | None = None
    packed: dict[str, Any] | None = None


Filled = dict[str, list[Placed]]


def write_report(path: Path, study: str, database: Path) -> list[str]:
    """The figures of the study and of its first run also go into `figures`, beside it.

    Drawing every run's here would take long, and fill the page with what few will open.
    Returns what is wrong with `report.figures`, which costs the study nothing else.
    """
    results = Results(database)
    looks = json.loads(results.rows("about")[0]["figures"])
    folder = figures.Folder(path.parent / "figures", looks)
    # Otherwise Altair checks each piece of a chart against a schema, which is slow.
    with debug_mode(False):
        overview = _filled(OF_STUDY, results, folder)
        runs = [
            (run.line, _filled(OF_RUN, run, None if at else folder))
            for at, run in enumerate(results.runs)
        ]
    needs_vega = any(
        placed.packed
        for filled in [overview, *(filled for _, filled in runs)]
        for blocks in filled.values()
        for placed in blocks
    )
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("steptime.output"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"slug": figures.slug, "key_figures": key_figures}
    templates.policies["json.dumps_kwargs"] = {
        "separators": (",", ":"),
        "ensure_ascii": False,
    }
    page = templates.get_template("report.html.j2").render(
        study=study,
        answer=answer(results),
        listing=listing.listing(results) if len(results.lines) > 1 else None,
        overview=overview,
        runs=runs,
        ending=_filled([provenance.PROVENANCE], results, None),
        vega=figures.vega_script() if needs_vega else None,
    )
    path.write_text(page, encoding="utf-8")
    return folder.problems()


def _filled(
    sections: Sequence[Section[Subject]],
    subject: Subject,
    folder: figures.Folder | None,
) -> Filled:
    return {
        section.title: [_placed(block, folder) for block in blocks]
        for section in sections
        if (blocks := section.blocks(subject))
    }


def _placed(block: Drawn, folder: figures.Folder | None) -> Placed:
    if not isinstance(block, Figure):
        return Placed(block)
    if svg := folder and folder.save(block):
        return Placed(block, svg)
    return Placed(block, packed=figures.packed(block))
