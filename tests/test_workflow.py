"""The Snakemake workflow, as whole processes."""

import csv
import json
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from studies import collective, json_lines, training, write

from steptime.analysis.exposure import BREAKDOWN

ROOT = Path(__file__).parents[1]
HOSTILE = "=1+1</script><b>'; DROP TABLE x"
STUDY = training(32, cluster={"routing": "ecmp", "fabric": {"nodes_per_leaf": 2}}) | {
    "parallel": {"pp": 2},
    "cases": [
        {"name": HOSTILE},
        {
            "name": "faulty",
            "faults": [{"kind": "slow_nic", "rank": 3, "factor": 2}],
            "placement": "random",
        },
        {"name": "impossible", "collectives.algorithm": "pat", "parallel.zero": 0},
    ],
    "sweep": {"parallel.tp": [2, 3, 4]},
}


def start(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", *map(str, arguments)],
        cwd=folder,
        capture_output=True,
        text=True,
    )


def snakemake(folder, cores, *config):
    result = start(
        folder,
        "snakemake",
        "-s",
        ROOT / "Snakefile",
        "--cores",
        cores,
        "--config",
        "studies=grid.yaml",
        *config,
    )
    assert result.returncode == 0, result.stderr
    return result.stderr


def database(folder):
    return sqlite3.connect(folder / "results" / "grid" / "results.sqlite")


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a folder")
    write(folder / "grid.yaml", STUDY)
    snakemake(folder, 2)
    return folder


def test_the_database_has_the_lines_of_simulate_and_they_add_up(done):
    connection = database(done)
    connection.row_factory = sqlite3.Row
    rows = [dict(row) for row in connection.execute("SELECT * FROM scenarios")]
    for row, line in zip(rows, json_lines("simulate", done / "grid.yaml"), strict=True):
        assert all(row[key] == value for key, value in line.items() if key != "faults")
        if row["status"] == "ok":
            assert sum(row[part] for part in BREAKDOWN) == pytest.approx(
                row["step_time_s"]
            )
    assert [row["status"] for row in rows].count("ok") == 4


def test_a_second_run_does_nothing(done):
    assert "Nothing to be done" in snakemake(done, 2)


def test_results_are_identical_for_any_cores_and_shards(done, tmp_path):
    write(tmp_path / "grid.yaml", STUDY)
    snakemake(tmp_path, 1, "shards=1")
    one, other = (
        [line.replace(str(folder), "") for line in database(folder).iterdump()]
        for folder in (tmp_path, done)
    )
    assert one == other


def test_it_writes_only_inside_its_folder_and_names_stay_text(done):
    assert {path.name for path in done.iterdir()} == {
        "grid.yaml",
        "results",
        ".snakemake",
    }
    results = done / "results" / "grid"
    page = (results / "report.html").read_text()
    assert "<svg" in page and "</script><b>" not in page and "&lt;/script&gt;" in page
    assert not re.search(r'(src|href)="(https?:)?//', page)
    with (results / "summary.csv").open() as file:
        assert next(csv.DictReader(file))["name"].startswith("'=1+1")
    for timeline in (results / "timelines").glob("*.json"):
        assert {
            event["ph"] for event in json.loads(timeline.read_text())["traceEvents"]
        } >= {"M", "X", "C", "s", "f"}


def test_every_column_is_documented(done):
    page, connection = (ROOT / "docs" / "outputs.md").read_text(), database(done)
    varied = {"faults", "placement"}
    for (table,) in connection.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table'"
    ).fetchall():
        columns = {row[1] for row in connection.execute(f"PRAGMA table_info({table})")}
        missing = [
            name
            for name in {table, *columns} - varied
            if f"`{name}`" not in page and "." not in name
        ]
        assert not missing


def test_a_study_with_no_valid_scenario_fails_with_2(tmp_path):
    write(
        tmp_path / "grid.yaml",
        collective("all_reduce", 1, 16, collectives={"algorithm": "nvls"}),
    )
    result = start(tmp_path, "steptime", "run", "grid.yaml", "--cores", 2)
    assert result.returncode == 2 and "share one node" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "study", sorted((ROOT / "config" / "studies").glob("*.yaml")), ids=lambda p: p.stem
)
def test_shipped_studies_run(study):
    assert any(line["status"] == "ok" for line in json_lines("simulate", study))
