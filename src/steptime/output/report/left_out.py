"""What is not among the results: refused scenarios, and the plans that a search dropped."""

from collections import defaultdict
from collections.abc import Iterator

from steptime.output import formats
from steptime.output.columns import Column
from steptime.output.report.blocks import Code, Drawn, Section, Table
from steptime.output.report.results import Results

LEFT_OUT = Section[Results]("Left out")
SEARCHED = Section[Results]("Plan search")
MOST_REASONS = 30


@LEFT_OUT.add
def refusals(results: Results) -> Iterator[Drawn]:
    for status, title in [
        ("failed", "Scenarios that failed"),
        ("invalid", "Scenarios that cannot exist"),
    ]:
        names = defaultdict(list)
        for line in results.refused:
            if line["status"] == status:
                names[line["reason"]].append(line["name"])
        rows = [
            {"reason": reason, "count": len(each), "example": each[0]}
            for reason, each in sorted(names.items(), key=lambda item: -len(item[1]))
        ]
        columns = {
            "reason": Column("Reason"),
            "count": Column("Scenarios", formats.count),
            "example": Column("Such as"),
        }
        cut = f"The commonest {MOST_REASONS} reasons; summary.csv has them all."
        caption = cut * (len(rows) > MOST_REASONS)
        yield Table(title, columns, rows[:MOST_REASONS], caption=caption)


@SEARCHED.add
def searches(results: Results) -> Iterator[Drawn]:
    found = results.rows("searches")
    columns = {
        "search": Column("Search"),
        "plans": Column("Plans", formats.count),
        "simulated": Column("Simulated", formats.count),
        "note": Column("Note"),
    }
    yield Table("Searches", columns, found)
    columns = {
        **({"search": Column("Search")} if len(found) > 1 else {}),
        "reason": Column("Reason"),
        "plans": Column("Plans", formats.count),
        "example": Column("Such as"),
    }
    fallen = sorted(results.rows("fallen"), key=lambda row: -row["plans"])
    cut = f"The commonest {MOST_REASONS} reasons." * (len(fallen) > MOST_REASONS)
    yield Table("Why plans fell", columns, fallen[:MOST_REASONS], caption=cut)
    for row in found:
        for key, title in [
            ("study", "as a study"),
            ("megatron", "as Megatron's flags"),
        ]:
            lines = (row[key] or "").splitlines()
            whose = f" of {row['search']}" * (len(found) > 1)
            yield Code(f"The winner{whose}, {title}", lines)
