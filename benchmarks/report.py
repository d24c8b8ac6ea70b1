"""The report's size, and its time to write and to open: `python benchmarks/report.py`."""

import json
import resource
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import cases
from cases import Study
from peers import Rows
from playwright.sync_api import sync_playwright

from steptime.pipeline.aggregation import aggregate
from steptime.pipeline.study_plans import plan_file

SWEEP = {
    "cluster": {"gpu": "H100", "gpus": 256},
    "model": "llama3-70b",
    "training": {"seq_len": 8192, "global_batch": 128},
    "sweep": {"parallel.tp": [2, 4, 8], "parallel.pp": [2, 4, 8]},
}
DEEP = {
    "cluster": {"gpu": "H100", "gpus": 16384, "fabric": {"tiers": 3}},
    "model": {"layers": 128, "hidden": 8192, "heads": 64, "vocab": 32000},
    "training": {"seq_len": 4096, "micro_batches": 128},
    "parallel": {"tp": 8, "pp": 64},
    "report": {"what_if": False},
}
PAINTED = "new Promise((done) => requestAnimationFrame(() => setTimeout(done)))"


def reports() -> Rows:
    for name, study, scenarios, named in [
        ("one scenario", cases.STEPS["Llama 3 8B, 8 GPUs"], 0, 0),
        ("9 scenarios", SWEEP, 0, 0),
        ("16,384 GPUs in 64 stages", DEEP, 0, 0),
        ("10,000 scenarios", SWEEP, 10_000, 0),
        ("10,000 scenarios, 50 of them named", SWEEP, 10_000, 50),
    ]:
        with tempfile.TemporaryDirectory() as scratch:
            database = _aggregated(study, Path(scratch))
            if scenarios:
                _multiply(database, scenarios, named)
            cpu_s, page = _job_s(database), database.with_name("report.html")
            yield {
                "work": name,
                "cpu_s": cpu_s,
                "page_MB": page.stat().st_size / 1e6,
                "open_s": _opening_s(page),
            }


def _aggregated(study: Study, folder: Path) -> Path:
    (folder / "study.yaml").write_text(json.dumps(study))
    aggregate(plan_file(folder / "study.yaml", [], folder / "store"), {}, folder)
    return folder / "results.sqlite"


def _multiply(path: Path, scenarios: int, named: int) -> None:
    """Slower copies of the best, each with figures of its own, along three more keys."""
    with closing(sqlite3.connect(path)) as database, database:
        database.row_factory = sqlite3.Row
        keys = {"first.key": 7, "second.key": 11, "third.key": 131}
        for key in keys:
            database.execute(f'ALTER TABLE scenarios ADD "{key}" DEFAULT 0')
        best = dict(
            database.execute("SELECT * FROM scenarios WHERE is_featured").fetchone()
        )

        def insert(table: str, rows: list[dict[str, object]]) -> None:
            for row in rows:
                marks = ", ".join("?" * len(row))
                database.execute(
                    f"INSERT INTO {table} VALUES ({marks})", [*row.values()]
                )

        sql = "SELECT tbl_name FROM sqlite_master WHERE type = 'index'"
        details = {
            table: database.execute(
                f"SELECT * FROM {table} WHERE scenario = ?", [best["scenario"]]
            ).fetchall()
            for (table,) in database.execute(sql).fetchall()
        }
        (first,) = database.execute("SELECT count(*) FROM scenarios").fetchone()
        for number in range(first, scenarios):
            swept = {key: number % values for key, values in keys.items()}
            slowdown = 1.1 + number / scenarios
            line = best | swept
            line |= {
                key: value * (1 / slowdown if "per_s" in key else slowdown)
                for key, value in best.items()
                if isinstance(value, float)
            }
            line |= {
                "scenario": number,
                "name": " ".join(
                    [best["name"], *(f"{k}={v}" for k, v in swept.items())]
                ),
                "peak_memory_bytes": best["peak_memory_bytes"]
                // (1 + number % 997 / 997),
                "is_featured": number < first + named,
            }
            insert("scenarios", [line])
            for table, rows in details.items() if line["is_featured"] else ():
                insert(table, [dict(row) | {"scenario": number} for row in rows])


def _job_s(database: Path) -> float:
    """The workflow's job, as a whole process."""

    def spent_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    start_s = spent_s()
    job = ["-m", "steptime.pipeline.jobs", "report", "1", "study", database]
    subprocess.run([sys.executable, *job], cwd=database.parent, check=True)
    (database.parent / "results" / "study" / "report.html").replace(
        database.with_name("report.html")
    )
    return spent_s() - start_s


def _opening_s(path: Path) -> float:
    """By the clock, until the page is painted with its table filled."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(offline=True)
        start_s = time.monotonic()
        page.goto(path.as_uri())
        page.evaluate(PAINTED)
        return time.monotonic() - start_s
