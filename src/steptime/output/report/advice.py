"""What the analysis found in one run, and what changing it would gain."""

from collections.abc import Iterator

from steptime.output import charts, formats
from steptime.output.report.blocks import Drawn, Figure, Note, Notes, Section
from steptime.output.report.drawing import colours, share_bars
from steptime.output.report.results import Run

ADVICE = Section[Run]("Findings and advice")

MOST_FINDINGS = 8
# Findings that name a culprit. The others only describe a spread.
FAULTS = {"slow_gpu": "Slow GPU", "slow_nic": "Slow NIC", "slow_group": "Slow links"}
# Contention alone makes many collectives erratic, so the page has only the worst.
WORST_ERRATIC = (
    "GROUP BY iif(kind = 'erratic_collective', 0, rowid) ORDER BY min(rowid)"
)
SAVES, COSTS, TOO_BIG, BOUND = "Saves", "Costs", "Does not fit", "Bound"
PALETTE = {
    SAVES: charts.GREEN,
    COSTS: charts.ORANGE,
    TOO_BIG: charts.RED,
    BOUND: charts.GREY,
}


@ADVICE.add
def advice(run: Run) -> Iterator[Drawn]:
    notes = [
        Note(
            row["dimension"].upper().replace("EXPERT_", "Expert "),
            row["text"],
            "good" if row["is_good"] else "bad",
        )
        for row in run.rows("advice", rest="ORDER BY is_good, rowid")
    ]
    yield Notes("Advice", notes, is_wide=False)


@ADVICE.add
def what_ifs(run: Run) -> Iterator[Drawn]:
    rows = []
    rest = "AND reason IS NULL ORDER BY kind DESC, saving DESC, rowid"
    for row in run.rows("what_ifs", rest=rest):
        outcome = TOO_BIG if row["fits"] == 0 else SAVES if row["saving"] > 0 else COSTS
        step = formats.duration(row["step_time_s"])
        rows.append(
            {
                "change": row["change"],
                "outcome": BOUND if row["kind"] == "bound" else outcome,
                "step_time_s": row["step_time_s"],
                "share": row["saving"],
                "note": f"With {row['change']}, a step takes {step}",
            }
        )
    yield Figure(
        "What if",
        share_bars("change", colours("outcome", PALETTE, rows), 260),
        rows,
        caption="The time that each change saves, simulated alone. A bound is the most "
        "that mending one thing could save.",
        is_wide=False,
    )


@ADVICE.add
def findings(run: Run) -> Iterator[Drawn]:
    notes = [
        Note(FAULTS[kind], row["text"], "bad")
        if (kind := row["kind"]) in FAULTS
        else Note(kind.replace("_", " ").capitalize(), row["text"])
        for row in run.rows("findings", rest=WORST_ERRATIC)
    ]
    cut = f"The first {MOST_FINDINGS} of {len(notes):,}." * (len(notes) > MOST_FINDINGS)
    # It takes the place beside the advice, unless the what-ifs have.
    is_wide = bool(run.rows("what_ifs"))
    yield Notes("Findings", notes[:MOST_FINDINGS], caption=cut, is_wide=is_wide)
