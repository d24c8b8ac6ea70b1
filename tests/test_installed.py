"""The package as others get it, and on a real Slurm: `./run pytest -m installed`."""

import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

pytestmark = pytest.mark.installed
# These share one install, and the test of git runs beside them.
on_the_wheel = pytest.mark.xdist_group("wheel")

ROOT = Path(__file__).parents[1]
UV = os.environ.get("UV", "uv")
SMALL = [
    "--set=cluster.gpus=64",
    "--set=training.global_batch=16",
    "--set=parallel.tp=8",
]
# Root may write anywhere, so only a mount makes a folder read-only.
READ_ONLY = ["unshare", "--mount", "sh", "-ec"]
READ_ONLY += ['mount --bind -o ro "$0" "$0"; exec "$@"']
# Runs the workflow, cancels one of its first jobs, and lists them all at the end.
WATCHED = """
"$@" &
for _ in $(seq 600); do
    job=$(squeue --noheader --format "%i %k" | awk '/rule_topology/ {print $1; exit}')
    [ -n "$job" ] && scancel "$job" && break
    sleep 0.1
done
wait $! && squeue --states all --noheader --format "job %k %T %C %m %l"
"""


class Job(NamedTuple):
    name: str
    state: str
    cpus: int
    memory_mb: int
    time_minutes: int


def call(*command, **options):
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


class Site:
    """An install and a home, neither of which can be written."""

    def __init__(self, folder, source):
        self.folder, locked = folder, folder / "locked.txt"
        (folder / "home").mkdir()
        locked.write_text(
            call(UV, "export", "--frozen", "--no-hashes", "--no-emit-project", cwd=ROOT)
        )
        call(UV, "venv", "--python", sys.executable, folder / "env", cwd=folder)
        install = [UV, "pip", "install", "--compile-bytecode", "--python", "env"]
        call(*install, "--constraint", locked, source, cwd=folder)

    def steptime(self, folder, *arguments, under=()):
        environment = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(self.folder / "home"),
            "NUMBA_DEBUG_CACHE": "1",
        }
        command = [*READ_ONLY, self.folder, self.folder / "env/bin/steptime"]
        return call(*under, *command, *arguments, cwd=folder, env=environment)

    def first_run(self, folder):
        self.steptime(folder, "init", *SMALL)
        self.steptime(folder, "run", "study.yaml")
        return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    call(UV, "build", "--wheel", "--out-dir", folder, ROOT)
    return Site(folder, next(folder.glob("*.whl")))


@pytest.fixture(scope="module")
def local(wheel, tmp_path_factory):
    return wheel.first_run(tmp_path_factory.mktemp("local"))


def has_report(folder):
    return "<svg" in (folder / "results/study/report.html").read_text()


def tables(folder):
    return list(sqlite3.connect(folder / "results/study/results.sqlite").iterdump())


@on_the_wheel
def test_a_wheel_gives_a_report(local):
    assert has_report(local)


def test_a_git_url_gives_a_report(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("git"), f"git+{ROOT.as_uri()}")
    assert has_report(site.first_run(tmp_path_factory.mktemp("empty")))


@on_the_wheel
def test_one_job_compiles_for_all(local):
    logs = (local / "results/.work/logs").rglob("*.log")
    compilers = [log.name for log in logs if "data saved" in log.read_text()]
    assert compilers == ["compile_kernels.log"]


@pytest.fixture(scope="module")
def cluster(wheel, local, tmp_path_factory):
    """The folder of a run on Slurm, and each job's state, CPUs, memory and time."""
    folder = tmp_path_factory.mktemp("on a cluster")
    listing = wheel.steptime(
        folder,
        *("run", local / "study.yaml", "--profile", "slurm"),
        under=[ROOT / "tests/with-slurm", "sh", "-c", WATCHED, "sh"],
    )
    jobs = re.findall(r"^job (\S+) (\w+) (\d+) (\d+)M (\d+):00$", listing, re.M)
    return folder, [Job(name, state, *map(int, rest)) for name, state, *rest in jobs]


@on_the_wheel
def test_slurm_gives_the_local_tables(cluster, local):
    folder, jobs = cluster
    assert has_report(folder) and tables(folder) == tables(local)
    assert {job.cpus for job in jobs} == {1}
    assert len({job.memory_mb for job in jobs}) > 3


@on_the_wheel
def test_a_lost_job_is_submitted_again_and_asks_for_more(cluster):
    _, jobs = cluster
    (lost,) = [job for job in jobs if job.state != "COMPLETED"]
    (again,) = [job for job in jobs if job.name == lost.name and job != lost]
    assert again.memory_mb == pytest.approx(2 * lost.memory_mb, abs=1)
    assert again.time_minutes > 2 * lost.time_minutes
