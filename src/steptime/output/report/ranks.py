"""How ranks differ, and what they send to each other."""

from collections.abc import Iterator

import altair as alt

from steptime.output import charts, formats
from steptime.output.columns import Column
from steptime.output.report.blocks import Drawn, Figure, Section, Table
from steptime.output.report.breakdown import PARTS
from steptime.output.report.drawing import NOTE, ROWS, spanned
from steptime.output.report.results import Row, Run

RANKS = Section[Run]("Ranks")

MOST_COLUMNS, MOST_SLOTS = 32, 16
# The database lists only some senders beyond these.
MOST_RANKS = 1024
MOST_BLOCKS, MOST_CELLS = 64, 1100
MEASURES = {
    "compute_s": ("Compute", "blues", ["compute_s"]),
    "exposed_s": (
        "Exposed communication",
        "oranges",
        [key for key in PARTS if key.startswith("exposed")],
    ),
}


@RANKS.add
def heat_map(run: Run) -> Iterator[Drawn]:
    seats = run.seats
    if run.is_measured:
        # A trace does not say where its rank ran.
        seats = [
            row | {"host": row["rank"], "slot": 0}
            for row in run.rows("ranks", rest="ORDER BY rank")
        ]
    if len(seats) < 2:
        return
    rows, is_merged = _cells(seats)
    maps = []
    for key, (title, scheme, _) in MEASURES.items():
        if not (most_s := max(row[key] for row in rows)):
            continue
        # A least range keeps ranks that hardly differ from looking unlike.
        least_s = min(row[key] for row in rows)
        most_s = max(most_s, 1.1 * least_s)
        scale, unit = formats.time_unit(most_s)
        columns = len({row["host"] for row in rows})
        slots = len({row["slot"] for row in rows})
        maps.append(
            alt.Chart(ROWS, width=min(60 * columns, 440), height=min(24 * slots, 128))
            .mark_rect(stroke="white", strokeWidth=1)
            .encode(
                alt.X("host:O").axis(_cell_axis("Rank" if run.is_measured else "Host")),
                alt.Y("slot:O").axis(None if run.is_measured else _cell_axis("GPU")),
                alt.Color(f"{key}:Q")
                .scale(scheme={"name": scheme}, domain=[least_s, most_s])
                .legend(
                    title=f"{title} ({unit})",
                    orient="top",
                    labelExpr=f"format(datum.value / {scale}, '.3~r')",
                    gradientThickness=8,
                    gradientLength=180,
                    titleOrient="left",
                    titlePadding=12,
                    offset=8,
                    titleLimit=300,
                ),
                NOTE,
            )
        )
    caption = (
        "Time in a step. A slow GPU computes for longer, and its peers wait for it."
    )
    if is_merged:
        caption += " A cell has the greatest of the ranks that it covers."
    if run.is_sampled:
        caption += f" Only a sample of {len(seats):,} ranks was kept."
    if maps:
        chart = alt.concat(*maps, columns=1).resolve_scale(color="independent")
        yield Figure("Rank heat map", chart, rows, caption=caption, is_wide=False)


def _cell_axis(title: str) -> alt.Axis:
    return alt.Axis(
        title=title,
        labelAngle=0,
        labelOverlap=True,
        labelSeparation=6,
        ticks=False,
        domain=False,
        labelPadding=4,
    )


def _cells(seats: list[Row]) -> tuple[list[Row], bool]:
    """A cell for each rank, or for each few hosts' ranks in the same place."""
    hosts = sorted({seat["host"] for seat in seats})
    across = -(-len(hosts) // MOST_COLUMNS)
    down = max(seat["slot"] for seat in seats) // MOST_SLOTS + 1
    column = {host: hosts[at - at % across] for at, host in enumerate(hosts)}
    cells: dict[tuple[int, int], Row] = {}
    for seat in seats:
        place = column[seat["host"]], seat["slot"] - seat["slot"] % down
        cell = cells.setdefault(place, {"host": place[0], "slot": place[1]})
        for key, (_, _, parts) in MEASURES.items():
            if (time_s := sum(seat[part] for part in parts)) > cell.get(key, -1):
                cell |= {key: time_s, key.replace("_s", "_rank"): seat["rank"]}
    for cell in cells.values():
        cell["note"] = (
            f"Rank {cell['compute_rank']} computes for "
            f"{formats.duration(cell['compute_s'])}; rank {cell['exposed_rank']} has "
            f"{formats.duration(cell['exposed_s'])} of exposed communication"
        )
    return list(cells.values()), across * down > 1


@RANKS.add
def matrix(run: Run) -> Iterator[Drawn]:
    ends = run.rows("matrix", "max(max(source, destination)) + 1 AS ranks")
    if not ends or not ends[0]["ranks"]:
        return
    ranks = min(ends[0]["ranks"], MOST_RANKS)
    for blocks in (MOST_BLOCKS, MOST_BLOCKS // 2):
        size = -(-ranks // blocks)
        cells = run.rows(
            "matrix",
            f"source / {size} * {size} AS sender, "
            f"destination / {size} * {size} AS receiver, total(size_bytes) AS size_bytes",
            f"AND max(source, destination) < {ranks} AND size_bytes > 0 "
            "GROUP BY 1, 2 ORDER BY 1, 2",
        )
        if len(cells) <= MOST_CELLS:
            break
    rows: list[Row] = [
        cell
        | {
            "sender_end": (bottom := min(cell["sender"] + size, ranks)),
            "receiver_end": (right := min(cell["receiver"] + size, ranks)),
            "note": f"From {spanned('rank', cell['sender'], bottom - 1)} to "
            f"{spanned('rank', cell['receiver'], right - 1)}: "
            f"{formats.size(cell['size_bytes'])}",
        }
        for cell in cells
    ]
    most_bytes = max((row["size_bytes"] for row in rows), default=0)
    axis = alt.Axis(grid=False, tickMinStep=1, tickCount=min(ranks, 8), format="d")
    chart = (
        alt.Chart(
            ROWS, width=340, height=340, view=alt.ViewBackground(stroke=charts.GREY)
        )
        .mark_rect()
        .encode(
            alt.X("receiver:Q", title="Receiving rank", axis=axis).scale(
                domain=[0, ranks], nice=False
            ),
            alt.X2("receiver_end:Q"),
            alt.Y("sender:Q", title="Sending rank", axis=axis).scale(
                domain=[0, ranks], nice=False, reverse=True
            ),
            alt.Y2("sender_end:Q"),
            alt.Color("size_bytes:Q")
            .scale(
                type="log",
                scheme="blues",
                domain=[most_bytes / 1000, most_bytes],
                clamp=True,
            )
            .legend(title="Bytes", format="~s", gradientThickness=8, tickCount=3),
            NOTE,
        )
    )
    caption = "What ranks send to each other in the whole run."
    if run.is_measured:
        caption += " A trace shows only sends, not how collectives were routed."
    if run.is_sampled:
        caption += " Only a sample of the senders was kept."
    if ends[0]["ranks"] > ranks:
        caption += f" These are the first {ranks:,} ranks."
    yield Figure("Communication matrix", chart, rows, caption=caption, is_wide=False)


@RANKS.add
def latecomers(run: Run) -> Iterator[Drawn]:
    yield Table(
        "Ranks that others wait for",
        {"rank": Column("Rank", str), "votes": Column("Votes", formats.count)},
        run.rows("votes", rest="AND votes > 0 ORDER BY votes DESC, rank LIMIT 8"),
        caption="A rank gets a vote for each collective that it is clearly late for.",
        is_wide=False,
    )
