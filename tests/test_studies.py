"""Studies as people write them, through `steptime simulate`."""

import os
import subprocess
import sys

import pytest
from studies import collective, command, json_lines, training, write

from steptime.settings.units import parse_bandwidth, parse_size_bytes

STUDY = """\
cluster:
  gpu: H100
  gpus: 16
  nic_bandwidth: 400 Gb/s
workload: {collective: all_reduce, size: 256 MiB}
"""


def simulate(folder, text, *options):
    (folder / "my étude.yaml").write_text(text, newline="")
    return command("simulate", folder / "my étude.yaml", *options)


@pytest.mark.parametrize(
    ("text", "bytes_per_s"),
    [
        ("400 Gb/s", 50e9),
        ("400Gbps", 50e9),
        ("50 GB/s", 50e9),
        ("1 GiB/s", 2**30),
        ("1e3 MB/s", 1e9),
    ],
)
def test_bits_bytes_and_binary_prefixes_differ(text, bytes_per_s):
    assert parse_bandwidth(text) == bytes_per_s


@pytest.mark.parametrize(
    ("parse", "text"), [(parse_bandwidth, "400 gb/s"), (parse_size_bytes, "8 Mb")]
)
def test_an_ambiguous_unit_is_refused(parse, text):
    with pytest.raises(ValueError, match="cannot tell"):
        parse(text)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + STUDY.replace("\n", "\r\n\r\n"),
        STUDY.replace("  ", "\t"),
        STUDY.replace("H100", "h100")
        .replace("all_reduce", "All-Reduce")
        .replace(" Gb/s", "Gbps"),
    ],
)
def test_a_study_reads_the_same_however_it_was_saved(text, tmp_path):
    assert (
        simulate(tmp_path, text, "--json").stdout
        == simulate(tmp_path, STUDY, "--json").stdout
        != ""
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (STUDY.replace("gpus", "gpuz"), "cluster: unknown key 'gpuz'; did you mean"),
        (STUDY.replace("workload", "worklod"), "did you mean 'workload'"),
        (STUDY.replace("H100", "H1000"), "did you mean 'H100'"),
        (STUDY.replace(" Gb/s", ""), "cluster.nic_bandwidth: 400 needs a unit"),
        (STUDY.replace("16", "0"), "cluster.gpus"),
        (STUDY.replace("16", "99999999"), "cluster.gpus"),
        (STUDY + "cluster: {}", "line 6: found duplicate key"),
        (STUDY[:-8], "line 5"),
        (STUDY + "parallel: {tp: 2}", "parallel.tp has no effect"),
        (STUDY + "sweep: {cluster.gpus: 8}", "sweep.cluster.gpus: should be a list"),
        (
            STUDY
            + "sweep: {"
            + ", ".join(f"k{n}: [0,1,2,3,4,5,6,7,8,9]" for n in range(9))
            + "}",
            "over the limit",
        ),
        ("", "should be a mapping"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_file_and_the_place(
    text, message, tmp_path
):
    result = simulate(tmp_path, text, "--json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "my étude.yaml" in result.stderr and message in result.stderr


def test_each_case_is_swept_with_the_last_key_fastest(tmp_path):
    study = training(8) | {
        "cases": [{"name": "a"}, {"name": "b", "cluster.gpu": "A100"}],
        "sweep": {"parallel.tp": [1, 3], "parallel.pp": [1, 2]},
    }
    lines = json_lines("simulate", write(tmp_path / "s.yaml", study))
    assert [line["name"] for line in lines[:5]] == [
        "a tp=1 pp=1",
        "a tp=1 pp=2",
        "a tp=3 pp=1",
        "a tp=3 pp=2",
        "b tp=1 pp=1",
    ]
    assert [line["status"] for line in lines] == ["ok", "ok", "invalid", "invalid"] * 2
    assert (
        "does not divide the 8 GPUs" in lines[2]["reason"]
        and lines[2]["parallel.tp"] == 3
    )
    assert lines[4]["step_time_s"] > lines[0]["step_time_s"]
    assert not list(tmp_path.glob("results"))


def test_a_scenario_found_impossible_late_is_a_line_unless_all_are(tmp_path):
    study = collective("all_reduce", 2**20, 16) | {
        "sweep": {"collectives.algorithm": ["nvls", "ring"]}
    }
    path = write(tmp_path / "s.yaml", study)
    assert [line["status"] for line in json_lines("simulate", path)] == [
        "invalid",
        "ok",
    ]
    result = command("simulate", path, "--json", "--set", "collectives.algorithm=nvls")
    assert (result.exit_code, result.stdout) == (2, "")


def test_the_table_shows_each_job(tmp_path):
    study = collective("all_reduce", 2**20, 16)
    job = {"workload": study.pop("workload")}
    study["jobs"] = [job | {"name": "ours"}, job | {"name": "[theirs]"}]
    printed = command("simulate", write(tmp_path / "s.yaml", study)).stdout
    assert "s: ours" in printed and "s: [theirs]" in printed and "1.00×" in printed


def test_a_table_prints_in_an_ascii_locale(tmp_path):
    study = write(tmp_path / "s.yaml", collective("all_reduce", 1, 2))
    printed = subprocess.check_output(
        [sys.executable, "-m", "steptime", "simulate", study],
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert b" ?s " in printed
