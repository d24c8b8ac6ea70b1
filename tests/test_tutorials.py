"""Each tutorial's files and commands, in an empty folder."""

import json
import re
import shlex
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest
from studies import collective, command, simai_row, write
from test_calibration import SIZES, log_of

from steptime.output.database import query

TUTORIALS = Path(__file__).parents[1] / "docs" / "tutorials"
QWEN = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 94,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_attention_heads": 64,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "vocab_size": 151936,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 1536,
    "tie_word_embeddings": False,
}

pytestmark = pytest.mark.tutorial


def follow(name, folder):
    """What the commands print."""
    printed = ""
    page = (TUTORIALS / f"{name}.md").read_text()
    for language, text in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language != "sh":
            (folder / text.split()[1]).write_text(text)
            continue
        for line in text.splitlines():
            result = subprocess.run(
                [sys.executable, "-m", *shlex.split(line)],
                cwd=folder,
                capture_output=True,
                text=True,
            )
            assert result.returncode == 0, result.stderr
            printed += result.stdout
    return printed


def column(folder, study, name):
    database = sqlite3.connect(folder / "results" / study / "results.sqlite")
    return dict(database.execute(f"SELECT name, {name} FROM scenarios"))


def test_the_training_engineer(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN))
    assert "--num-experts 128" in follow("training-engineer", tmp_path)
    database = tmp_path / "results/qwen/results.sqlite"
    (row,) = query(database, "SELECT * FROM what_ifs WHERE kind = 'case'")
    assert 1.02 < row["days"] / min(column(tmp_path, "qwen", "days").values()) < 1.3
    assert all(column(tmp_path, "qwen", "fits").values())
    page = database.with_name("report.html").read_text()
    assert "With one slow GPU" in page and "--num-experts 128" in page


def test_the_network_architect(tmp_path):
    follow("network-architect", tmp_path)
    times_s = column(tmp_path, "fabrics", "step_time_s")
    assert len(times_s) == 24 and all(times_s.values())
    worst = "moe kind=fat-tree routing=ecmp oversubscription="
    assert times_s[f"{worst}7"] > times_s[f"{worst}1"]
    assert min(column(tmp_path, "fabrics", "relative_time").values()) > 0.97
    assert "Every scenario" in (tmp_path / "results/fabrics/report.html").read_text()
    times_s = column(tmp_path, "trouble", "step_time_s")
    assert (
        times_s["whole alone"]
        <= times_s["spine-down alone"]
        < times_s["spine-down shared"]
    )


def test_the_researcher(tmp_path):
    row = simai_row(
        forward=(90_000, "ALLREDUCE", 2**22), weights=(50_000, "ALLREDUCE", 2**24)
    )
    header = "HYBRID_TRANSFORMER model_parallel_NPU_group: 8 all_gpus: 16"
    (tmp_path / "workload.txt").write_text("\n".join([header, "2", row, row]))
    cluster = write(tmp_path / "cluster.yaml", collective("all_reduce", 1, 16))
    command("export", "topology", cluster, "-o", tmp_path / "topology.txt")
    times_us = {size: 40 + size / 2e5 for size in SIZES[::2]}
    (tmp_path / "all_reduce.log").write_text(
        log_of("all_reduce", times_us, [*"aaaaaaaabbbbbbbb"])
    )

    assert "All 3 scenarios agree" in follow("researcher", tmp_path)
    assert (tmp_path / "EndToEnd.csv").read_text().count("\nlayer,") == 2
    figures = tmp_path / "results/paper/figures"
    (data,) = figures.glob("*bus-bandwidth*.csv")
    assert (
        data.read_text().count("\n,algorithm=leaders") == 5
        and data.with_suffix(".pdf").is_file()
    )
