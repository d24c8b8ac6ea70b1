"""A picture of the fabric, and its hottest links."""

import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import altair as alt

from steptime.cluster.links_table import GPU_NAME
from steptime.output import charts, formats
from steptime.output.columns import Column
from steptime.output.report.blocks import Drawn, Figure, Section, Table
from steptime.output.report.drawing import NOTE, ROWS, WIDE
from steptime.output.report.results import Row, Run

FABRIC = Section[Run]("Fabric")

MOST_GPUS, MOST_SWITCHES, HOTTEST_OF_TIER = 64, 16, 2
LEVEL_HEIGHT = 85
# A link is red only if it is full, or the hottest and this many times the usual load.
RED_RATIO = 3


class Dot(NamedTuple):
    """A node, or a run of neighbours that are drawn as one."""

    level: int
    x: float
    name: str


@FABRIC.add
def picture(run: Run) -> Iterator[Drawn]:
    links = run.rows(
        "links", "source, destination, tier, utilisation", "AND utilisation > 0"
    )
    if not (levels := _levels(links)):
        return
    dots = {
        name: dot
        for level, names in levels.items()
        for name, dot in _dots(level, names)
    }
    hottest: dict[tuple[Dot, ...], Row] = {}
    for link in sorted(links, key=lambda link: link["utilisation"]):
        hottest[tuple(sorted([dots[link["source"]], dots[link["destination"]]]))] = link
    # The hottest are drawn last, on top.
    rows = [
        _mark(one, other, link["utilisation"], _described(link))
        for (one, other), link in sorted(
            hottest.items(), key=lambda p: p[1]["utilisation"]
        )
    ]
    rows += [_mark(dot, dot, None, dot.name) for dot in sorted(set(dots.values()))]
    top = max(levels)
    # Links within a level are arcs above it.
    has_arcs = any(one.level == other.level == top for one, other in hottest)
    caption = (
        "Links that carried traffic, by the share of their capacity that the run used."
    )
    if len(set(dots.values())) < len(dots):
        caption += " Neighbours are drawn as one, joined by the hottest of their links."
    yield Figure("Fabric load", _chart(rows, levels, has_arcs), rows, caption=caption)


def _chart(
    rows: list[Row], levels: dict[int, list[str]], has_arcs: bool
) -> charts.Chart:
    loads = [row["utilisation"] for row in rows if row["utilisation"]]
    most = max(*loads, min(RED_RATIO * statistics.median(loads), 1))
    kinds = {str(level): _kind(names) for level, names in levels.items()}
    low, top = min(levels), max(levels)
    high = top + (0.5 if has_arcs else 0.1)
    base = alt.Chart(ROWS, width=WIDE - 90, height=LEVEL_HEIGHT * (high - low) + 10)
    x = alt.X("xs:Q").scale(domain=[0, 1]).axis(None)
    y = (
        alt.Y("ys:Q")
        .scale(domain=[low - 0.1, high], nice=False)
        .axis(
            title=None,
            values=sorted(levels),
            labelExpr=f"{kinds}[datum.value]",
            grid=False,
            ticks=False,
            domain=False,
        )
    )
    arc = "datum.level == datum.to_level ? 0.15 + abs(datum.to_x - datum.x) / 2 : 0"
    middle = f"(datum.level + datum.to_level) / 2 + ({arc})"
    lines = (
        base.transform_filter("isValid(datum.utilisation)")
        .transform_window(link="row_number()")
        .transform_calculate(
            xs="[datum.x, (datum.x + datum.to_x) / 2, datum.to_x]",
            ys=f"[datum.level, {middle}, datum.to_level]",
            thickness=f"0.7 + 1.3 * pow(datum.utilisation / {most}, 3)",
        )
        .transform_flatten(["xs", "ys"])
        .mark_line(interpolate="basis", order=False)
        .encode(
            x,
            y,
            alt.Detail("link:N"),
            alt.Color("utilisation:Q")
            .scale(
                domain=[0, most],
                range=["#d5dbe1", "#b9c3cc", charts.ORANGE, "#b3261e"],
                interpolate="rgb",
            )
            .legend(
                type="gradient",
                title="Utilisation",
                format=".2~p",
                gradientThickness=10,
                gradientLength=110,
            ),
            alt.StrokeWidth("thickness:Q").scale(None),
            NOTE,
        )
    )
    nodes = (
        base.transform_filter("!isValid(datum.utilisation)")
        .transform_calculate(xs="datum.x", ys="datum.level")
        .mark_square(size=60, color=charts.SLATE, opacity=1)
        .encode(x, y, NOTE)
    )
    return lines + nodes


def _described(link: Row) -> str:
    return f"{link['source']} → {link['destination']}: {link['utilisation']:.1%}"


def _mark(one: Dot, other: Dot, utilisation: float | None, note: str) -> Row:
    return {
        "level": one.level,
        "x": one.x,
        "to_level": other.level,
        "to_x": other.x,
        "utilisation": utilisation,
        "note": note,
    }


def _levels(links: list[Row]) -> dict[int, list[str]]:
    """Nodes by their hops from a GPU, as users name their own. NVSwitches lie below."""
    beside, inner = defaultdict(set), set()
    for link in links:
        one, other = link["source"], link["destination"]
        beside[one].add(other)
        beside[other].add(one)
        if link["tier"] == "nvlink":
            inner |= {one, other}
    reached = {name for name in beside if GPU_NAME.fullmatch(name)}
    levels, level = {-1: inner - reached, 0: reached}, 0
    seen = inner | reached
    while reached := set().union(*(beside[name] for name in reached)) - seen:
        level += 1
        levels[level] = reached
        seen |= reached
    # Shorter names first, so that leaf9 comes before leaf10.
    return {
        level: sorted(names, key=lambda name: (_stem(name), len(name), name))
        for level, names in levels.items()
        if names
    }


def _stem(name: str) -> str:
    return name.rstrip("0123456789")


def _kind(names: list[str]) -> str:
    """It becomes part of an expression, so it has only plain characters."""
    ((stem, _),) = Counter(map(_stem, names)).most_common(1)
    kind = re.sub(r"[^A-Za-z0-9]+", " ", stem)[:16].strip() or "switch"
    return f"{kind} × {len(names):,}"


def _dots(level: int, names: list[str]) -> Iterator[tuple[str, Dot]]:
    size = -(-len(names) // (MOST_SWITCHES if level else MOST_GPUS))
    runs = [names[at : at + size] for at in range(0, len(names), size)]
    for at, run in enumerate(runs):
        title = run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}"
        dot = Dot(level, round((at + 0.5) / len(runs), 4), title)
        yield from ((name, dot) for name in run)


@FABRIC.add
def links(run: Run) -> Iterator[Drawn]:
    tiers = run.rows(
        "links",
        "tier, count(*) AS links, total(carried_bytes) AS carried_bytes, "
        "avg(utilisation) AS mean, max(utilisation) AS busiest",
        "GROUP BY tier ORDER BY busiest DESC, tier",
    )
    columns = {
        "tier": Column("Tier"),
        "links": Column("Links used", formats.count),
        "carried_bytes": Column("Carried", formats.size),
        "mean": Column("Mean use", formats.percent),
        "busiest": Column("Busiest", formats.percent),
    }
    yield Table("Tiers", columns, tiers, is_wide=False)
    columns = {
        "ends": Column("Link"),
        "tier": Column("Tier"),
        "bandwidth_bytes_per_s": Column("Capacity", formats.bandwidth),
        "utilisation": Column("Use", formats.percent),
    }
    rest = f"AND tier = ? ORDER BY utilisation DESC, link LIMIT {HOTTEST_OF_TIER}"
    hottest = [
        link
        for row in tiers
        for link in run.rows(
            "links", "source || ' → ' || destination AS ends, *", rest, row["tier"]
        )
    ]
    yield Table("Hottest links of each tier", columns, hottest, is_wide=False)
