"""A study's report: one HTML file that needs nothing else."""

from pathlib import Path

import jinja2

from steptime.output import formats
from steptime.output.charts import PARTS, bandwidth_chart, breakdown_chart
from steptime.output.database import query
from steptime.output.scenarios import best_first

CHARTED_SCENARIOS = 40
CHARTED_POINTS = 2000
LISTED_SCENARIOS = 1000


def write_report(path: Path, study: str, database: Path) -> None:
    lines = query(database, "SELECT * FROM scenarios")
    measured = [line for line in lines if line["status"] == "measured"]
    ranked = best_first(lines) + measured
    best = ranked[0]
    timed = query(
        database,
        "SELECT name, collective, size_bytes, c.bus_bandwidth_bytes_per_s "
        "FROM collectives c JOIN scenarios USING (scenario) WHERE compute_s = 0 "
        "AND job = 0 AND size_bytes > 0 AND c.bus_bandwidth_bytes_per_s > 0 LIMIT ?",
        CHARTED_POINTS,
    )
    sizes = {(row["collective"], row["size_bytes"]) for row in timed}
    has_curves = len(sizes) > len({collective for collective, _ in sizes})
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("steptime.output"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for name in (
        "duration",
        "size",
        "bandwidth",
        "percent",
        "count",
        "times",
        "yes_no",
    ):
        templates.filters[name] = getattr(formats, name)
    page = templates.get_template("report.html.j2").render(
        study=study,
        best=best,
        ranked=ranked,
        invalid=[line for line in lines if line["reason"]],
        listed=LISTED_SCENARIOS,
        charted=CHARTED_SCENARIOS,
        parts=[(label, best[key]) for key, (label, _) in PARTS.items() if best[key]],
        chart=breakdown_chart(ranked[:CHARTED_SCENARIOS]),
        curves=bandwidth_chart(timed) if has_curves else None,
        jobs=query(database, "SELECT * FROM jobs WHERE scenario = ?", best["scenario"]),
        collectives=query(
            database,
            "SELECT * FROM collectives WHERE scenario = ? "
            "ORDER BY calls * time_s DESC LIMIT 12",
            best["scenario"],
        ),
        tiers=query(
            database,
            "SELECT tier, count(*) AS links, sum(carried_bytes) AS carried_bytes, "
            "avg(utilisation) AS mean, max(utilisation) AS busiest "
            "FROM links WHERE scenario = ? GROUP BY tier ORDER BY busiest DESC",
            best["scenario"],
        )
        if best["status"] == "ok"
        else [],
        version=query(database, "SELECT * FROM about")[0]["steptime_version"],
    )
    path.write_text(page, encoding="utf-8")
