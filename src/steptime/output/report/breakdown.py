"""The parts of a step: for many scenarios side by side, and for one."""

from collections.abc import Iterator

import altair as alt

from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Section
from steptime.output.report.drawing import (
    NARROW,
    NOTE,
    ROWS,
    colours,
    names_axis,
    share_bars,
    thinned,
    time_axis,
)
from steptime.output.report.results import Results, Row, Run

COMPARED = Section[Results]("Where the time goes")
EXPLAINED = Section[Run]("Time")

MOST_BARS, MOST_PATH_PARTS, MOST_STEPS = 20, 10, 500
PARTS = {
    "compute_s": ("Compute", charts.BLUE),
    "exposed_tp_s": ("Exposed TP", charts.ORANGE),
    "exposed_cp_s": ("Exposed CP", charts.YELLOW),
    "exposed_ep_s": ("Exposed EP", charts.PINK),
    "exposed_pp_s": ("Exposed PP", charts.GREEN),
    "exposed_expert_dp_s": ("Exposed expert DP", charts.SKY),
    "exposed_dp_s": ("Exposed DP", charts.RED),
    "host_s": ("Host", charts.SLATE),
    "bubble_s": ("Bubble", charts.GREY),
}
# With nothing to hide behind, and no plan to belong to.
BARE = "Communication"
PALETTE = {BARE: charts.SKY} | dict(PARTS.values())
MEANING = (
    "The mean over ranks. Communication counts only while nothing computes; the bubble "
    "is time spent idle or waiting for another stage."
)


def parts_of(line: Row) -> list[Row]:
    times_s = {label: line[key] for key, (label, _) in PARTS.items()}
    if not line["compute_s"]:
        times_s = {BARE: line["step_time_s"]}
    return [
        {
            "part": label,
            "order": order,
            "time_s": time_s,
            "share": (share := time_s / line["step_time_s"]),
            "note": f"{label}: {formats.duration(time_s)}, {share:.1%} of the step",
        }
        for order, (label, time_s) in enumerate(times_s.items())
        if time_s and line["step_time_s"]
    ]


def _stacked(lines: list[Row], width: int) -> tuple[alt.Chart, list[Row]]:
    rows = [
        {"scenario": _label(line)} | part for line in lines for part in parts_of(line)
    ]
    longest_s = max((line["step_time_s"] for line in lines), default=0)
    chart = (
        alt.Chart(ROWS, width=width, height=alt.Step(24))
        # Vega stacks by the keys of an object, where a name like "constructor" is taken.
        .transform_calculate(label="datum.scenario + ' '")
        .mark_bar(height=17)
        .encode(
            alt.X("time_s:Q").axis(time_axis(longest_s, "Step time")),
            alt.Y("label:N").sort(None).axis(names_axis(330)),
            colours("part", PALETTE, rows),
            alt.Order("order:Q"),
            NOTE,
        )
    )
    return chart, rows


def _label(line: Row) -> str:
    if line["status"] == "measured":
        return f"{line['name']} (measured)"
    return line["name"] + (" (does not fit)" if line["fits"] == 0 else "")


@COMPARED.add
def scenarios(results: Results) -> Iterator[Drawn]:
    if len(lines := results.ranked) > 1:
        caption = MEANING * any(line["compute_s"] for line in lines)
        caption += f" The best {MOST_BARS} are drawn." * (len(lines) > MOST_BARS)
        chart, rows = _stacked(lines[:MOST_BARS], 700)
        yield Figure("Step time by scenario", chart, rows, caption=caption)


@COMPARED.add
def measured_beside_simulated(results: Results) -> Iterator[Drawn]:
    if results.measured and len(results.runs) > 1:
        simulated = [run.line for run in results.runs if not run.is_measured]
        times, rows = _stacked(results.measured + simulated, 350)
        shares = times.encode(
            alt.X("share:Q")
            .scale(domain=[0, 1])
            .axis(format="%", title="Share of the step", tickCount=5),
            alt.Y("label:N").sort(None).axis(None),
        )
        yield Figure(
            "Measured beside simulated" if simulated else "Measured runs",
            alt.concat(times, shares, spacing=30),
            rows,
            caption="One analysis splits them all, so their parts mean the same.",
        )


@EXPLAINED.add
def parts(run: Run) -> Iterator[Drawn]:
    rows = parts_of(run.line) if run.line["compute_s"] else []
    chart = share_bars("part", colours("part", PALETTE, rows).legend(None))
    yield Figure("Breakdown", chart, rows, caption=MEANING, is_wide=False)


@EXPLAINED.add
def step_by_step(run: Run) -> Iterator[Drawn]:
    """Measured steps differ, and a mean would hide a warm-up or a stall."""
    if not run.is_measured:
        return
    # A device may run several models. The training is the one that takes longest.
    main = run.rows("steps", "job", "GROUP BY job ORDER BY total(step_s) DESC")[0][
        "job"
    ]
    steps = run.rows(
        "steps",
        "iteration, min(step_s) AS fastest_s, max(step_s) AS slowest_s",
        f"AND job = {main} GROUP BY iteration ORDER BY iteration",
    )
    if len(steps) < 2:
        return
    rows: list[Row] = [
        step
        | {
            "note": f"Step {step['iteration']}: {formats.duration(step['fastest_s'])} "
            f"to {formats.duration(step['slowest_s'])}"
        }
        for step in thinned(steps, MOST_STEPS)
    ]
    longest_s = max(row["slowest_s"] for row in rows)
    chart = (
        alt.Chart(ROWS, width=NARROW, height=130)
        .mark_line(point=True)
        .encode(
            alt.X("iteration:Q").axis(title="Step", tickMinStep=1, grid=False),
            alt.Y("slowest_s:Q").axis(time_axis(longest_s, "Time")),
            NOTE,
        )
    )
    caption = "Each step's time on its slowest rank."
    yield Figure("Step by step", chart, rows, caption=caption, is_wide=False)


@EXPLAINED.add
def critical_path(run: Run) -> Iterator[Drawn]:
    found = run.rows("critical_path", "work, tier, share", "ORDER BY share DESC, rowid")
    if rest := found[MOST_PATH_PARTS:]:
        share = sum(row["share"] for row in rest)
        found[MOST_PATH_PARTS:] = [{"work": "all else", "tier": None, "share": share}]
    rows = [
        row
        | {
            "label": (label := ", ".join(filter(None, [row["work"], row["tier"]]))),
            "part": _part_of(row["work"]) if run.line["compute_s"] else BARE,
            "note": f"{label}: {row['share']:.1%} of the critical path",
        }
        for row in found
    ]
    yield Figure(
        "Critical path",
        share_bars("label", colours("part", PALETTE, rows).legend(None), 260),
        rows,
        caption="The chain of work that sets the step's length. A transfer has the tier "
        "of links that limits it.",
        is_wide=False,
    )


def _part_of(work: str) -> str:
    word = work.split()[0].rstrip(",")
    keys = (key for key in (f"{word}_s", f"exposed_{word}_s") if key in PARTS)
    return PARTS[next(keys, "bubble_s")][0]
