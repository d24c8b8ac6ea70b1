"""A fabric, a schedule and a chart can each be added in one file, as the manual says."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from studies import training, write

from steptime.locations import PACKAGE
from steptime.output.database import query

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"
SCRIPT = """
from pathlib import Path
from steptime.output.report import write_report
from steptime.pipeline.aggregation import aggregate
from steptime.pipeline.study_plans import plan_file

aggregate(plan_file(Path("s.yaml"), [], Path("store")), {}, Path())
write_report(Path("report.html"), "s", Path("results.sqlite"))
"""


def test_the_manuals_additions_work(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / "steptime")
    examples = re.findall(r"```python\n# (\S+)\n(.*?)```", PAGE.read_text(), re.S)
    assert len(examples) == 3
    for name, code in examples:
        with (copy / name).open("a") as file:
            file.write(f"\n\n{code}")
    fabric = {"kind": "full-mesh", "nodes_per_leaf": 1, "mesh_bandwidth": "7 GB/s"}
    study = training(
        32,
        cluster={"fabric": fabric},
        training={"micro_batches": 8},
        parallel={"pp": 4},
        sweep={"parallel.schedule": ["1f1b", "eager"]},
        report={"what_if": False},
    )
    write(tmp_path / "s.yaml", study)
    (tmp_path / "figures").mkdir()
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    subprocess.check_call([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)

    database = tmp_path / "results.sqlite"
    plain, eager = query(database, "SELECT * FROM scenarios")
    assert (eager["switches"], eager["links"]) == (4, 32 + 6)
    assert eager["peak_memory_bytes"] > plain["peak_memory_bytes"]
    assert eager["compute_s"] == pytest.approx(plain["compute_s"], rel=0.01)
    sql = (
        "SELECT DISTINCT bandwidth_bytes_per_s AS rate FROM links WHERE tier = 'local'"
    )
    assert query(database, sql) == [{"rate": 7e9}]
    assert (tmp_path / "figures" / "when-ranks-finish.pdf").is_file()
