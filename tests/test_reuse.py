"""The workflow in Snakemake's ecosystem: as a module, in its reports, and in conda."""

import os
import re
import sqlite3
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML
from studies import training, write

import steptime
from steptime.pipeline.interpreter import environment_file, job_command

ROOT = Path(__file__).parents[1]


def snakemake(folder, *arguments):
    command = [sys.executable, "-m", "snakemake", *arguments]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout + result.stderr


@pytest.fixture(scope="module")
def importer(tmp_path_factory):
    """A folder in which the manual's workflow, which imports steptime's, has run."""
    folder = tmp_path_factory.mktemp("importer")
    page = (ROOT / "docs" / "hpc.md").read_text()
    (folder / "Snakefile").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[0])
    write(folder / "study.yaml", training(16, sweep={"parallel.tp": [2, 3, 4]}))
    snakemake(folder, "--cores", "2")
    return folder


def test_another_workflow_s_rule_can_read_the_results(importer):
    assert len((importer / "head.csv").read_text().splitlines()) == 3
    assert (importer / "results" / "study" / "report.html").is_file()


def test_python_gives_the_tables_of_the_workflow(importer):
    frames = steptime.simulate(importer / "study.yaml")
    database = sqlite3.connect(importer / "results" / "study" / "results.sqlite")
    names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
    assert [name for (name,) in names] == list(frames)
    for name, frame in frames.items():
        rows = database.execute(f"SELECT * FROM {name}")
        assert frame.columns == [column for column, *_ in rows.description]
        assert frame.rows() == rows.fetchall()


def test_snakemake_s_report_has_the_results_and_their_captions(importer):
    snakemake(importer, "--report", "all.zip")
    with zipfile.ZipFile(importer / "all.zip") as archive:
        page = archive.read("all/report.html").decode()
        held = {Path(name).name for name in archive.namelist()}
    figures = {path.name for path in importer.glob("results/study/figures/*.svg")}
    assert figures and {"summary.csv", *figures} <= held
    assert "One row for each scenario" in page and "where the time of the best" in page
    assert page.count("It is drawn from") == len(figures)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_job_s_pools_have_the_threads_that_it_was_given(threads):
    code = (
        "import runpy; runpy.run_module('steptime.pipeline.jobs', run_name='__main__'); "
        "import numba, polars; "
        "print(polars.thread_pool_size(), numba.config.NUMBA_NUM_THREADS)"
    )
    sizes = subprocess.check_output(
        [sys.executable, "-c", code, "compile", str(threads)],
        env=os.environ | {"POLARS_MAX_THREADS": "8"},
    )
    assert list(map(int, sizes.split())) == [threads, threads]


def test_a_profile_of_the_user_s_own_comes_before_the_package_s(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    write(tmp_path / "study.yaml", training(8))
    command = [sys.executable, "-m", "steptime", "run", "study.yaml", "--dry-run"]
    command += ["--profile=default"]

    def used():
        said = subprocess.run(
            command, capture_output=True, text=True, check=True
        ).stderr
        return re.search(r"Using profiles? (.*?) and", said)[1]

    assert used() == str(ROOT / "profiles" / "default")
    (tmp_path / "snakemake" / "default").mkdir(parents=True)
    (tmp_path / "snakemake" / "default" / "config.yaml").write_text("cores: 1")
    assert used() == "default"


@pytest.mark.parametrize("snakefile", ["Snakefile", "workflow/Snakefile"])
def test_either_snakefile_runs_the_configured_studies(snakefile, tmp_path):
    planned = snakemake(tmp_path, "--snakefile", ROOT / snakefile, "--dry-run")
    studies = YAML().load(ROOT / "config" / "config.yaml")["studies"]
    assert re.search(rf"^report +{len(studies)}$", planned, re.M)


def test_the_conda_environment_has_the_package_s_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    environment = YAML().load(ROOT / "workflow" / "envs" / "steptime.yaml")
    assert environment["dependencies"] == [
        f"python {project['requires-python']}",
        "pip",
        {"pip": project["dependencies"]},
    ]


def test_a_run_pins_that_environment_to_its_own_versions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    python, *_, rest = YAML().load(Path(environment_file(True)))["dependencies"]
    assert python == "python ={}.{}".format(*sys.version_info)
    assert f"numpy=={np.__version__}" in rest["pip"]


def test_a_conda_job_is_lent_the_package_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = (
        "import steptime; from importlib.metadata import distributions; "
        "print(*(each.name for each in distributions()))"
    )
    bare = [*job_command(in_conda=True)[:2], sys.executable, "-S", "-c", code]
    assert subprocess.check_output(bare, text=True).split() == ["steptime"]


def test_the_citation_is_of_this_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    citation = YAML().load(ROOT / "CITATION.cff")
    assert all(citation[key] == project[key] for key in ("version", "license"))


def test_one_target_rebuilds_the_validation(tmp_path):
    start = ["--snakefile", ROOT / "validation" / "Snakefile", "--cores", "1"]
    planned = snakemake(tmp_path, *start, "-nF", "--config", f"simai={tmp_path}")
    made = {Path(path).name for path in re.findall(r"output: (.*)", planned)}
    tables = {f"{name}.txt" for name in ("collectives", "kernels", "training", "simai")}
    assert made == tables | {"training-error.svg"}
    snakemake(tmp_path, *start, "results/validation/kernels.txt")
    assert "%" in (tmp_path / "results" / "validation" / "kernels.txt").read_text()
