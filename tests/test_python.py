"""`steptime.simulate`."""

import re
import subprocess
import sys

import polars as pl
import pytest
from studies import collective, json_lines, training, write
from test_docs import ROOT

import steptime

STUDY = training(16, sweep={"parallel.tp": [2, 3, 4]}, report={"what_if": False})


def test_a_file_and_a_mapping_give_the_lines_of_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "grid.yaml", STUDY)
    lines = json_lines("simulate", path, "--set", "parallel.pp=2")
    for study in ("grid.yaml", path, STUDY):
        scenarios = steptime.simulate(study, {"parallel.pp": 2})["scenarios"]
        assert scenarios.select(*lines[0]).to_dicts() == lines
        assert scenarios.filter("fits")["parallel.tp"].to_list() == [2, 4]
    assert list(tmp_path.iterdir()) == [path]


def test_a_swept_key_may_hold_numbers_and_words():
    study = training(8, sweep={"parallel.bucket": [0, "1 GiB"]})
    scenarios = steptime.simulate(study, {"report.what_if": False})["scenarios"]
    assert scenarios["parallel.bucket"].to_list() == ["0", "1 GiB"]


def test_a_table_with_no_rows_keeps_its_types():
    frames = steptime.simulate(collective("all_reduce", 2**20, 8))
    assert frames["inputs"].is_empty()
    assert frames["inputs"].schema == {"path": pl.String, "digest": pl.String}


def test_bad_input_raises_with_the_mend():
    with pytest.raises(steptime.InputError, match="did you mean 'tp'"):
        steptime.simulate(training(8), {"parallel.tpp": 2})


def test_importing_it_loads_no_heavy_library():
    code = "import sys, steptime.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"polars", "numpy", "numba", "pydantic", "snakemake"} & set(loaded)


def test_the_manual_s_example_runs(capsys):
    page = (ROOT / "docs" / "python.md").read_text()
    exec(re.findall(r"```python\n(.*?)```", page, re.S)[0], {})
    assert "step_time_s" in capsys.readouterr().out
