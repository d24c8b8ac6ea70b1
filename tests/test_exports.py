"""Timelines and other tools' formats, and reading them back."""

import csv
import json
import sqlite3

import polars as pl
import pytest
from studies import command, json_lines, run, training, write

from steptime.analysis.exposure import BREAKDOWN
from steptime.analysis.measured import analyze
from steptime.output.foreign.step_trace import Iteration, step_events
from steptime.study.reporting import MeasuredRun

STUDY = training(
    16,
    model={"hidden": 4096},
    training={"iterations": 2, "input_time": "3 ms"},
    parallel={"tp": 2, "pp": 2},
    faults=[{"kind": "slow_gpu", "rank": 5, "factor": 1.5}],
    simulation={"fold": False, "trace_ranks": list(range(16))},
)


@pytest.fixture(scope="module")
def simulated():
    return run(STUDY)


@pytest.fixture
def export(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def export(what, name, source=None):
        source = source or write(tmp_path / "study.yaml", STUDY)
        result = command("export", what, source, "-o", tmp_path / name)
        assert result.exit_code == 0, result.stderr
        return tmp_path / name

    return export


def assert_close(one, other, columns):
    for name in columns:
        assert one[name].to_list() == pytest.approx(other[name].to_list(), abs=2e-7), (
            name
        )


def test_a_timeline_read_back_gives_the_same_metrics(export, simulated):
    read = analyze(MeasuredRun(profile=export("timeline", "t.json")), {})
    assert_close(read["steps"], simulated["steps"], simulated["steps"].columns)
    assert_close(read["summary"], simulated["summary"], ["step_time_s", *BREAKDOWN])
    assert_close(read["rank_metrics"], simulated["rank_metrics"], BREAKDOWN)
    assert read["findings"].filter(kind="slow_gpu")["rank"].to_list() == [5]
    assert read["advice"].equals(simulated["advice"])


def test_a_timeline_has_lanes_arrows_and_counters(export, simulated):
    events = json.loads(export("timeline", "t.json").read_text())["traceEvents"]
    lanes = {e["args"]["name"] for e in events if e["name"] == "thread_name"}
    assert lanes >= {"Iteration", "FP_BP", "Iteration Refresh", "Data_aug Bound"}
    assert lanes >= {"GetNext", "Reduce (dp)", "compute", "tp", "dp"}
    starts, ends = ({e["id"]: e for e in events if e["ph"] == ph} for ph in "sf")
    assert len(starts) == 2 * 4 * 2 and starts.keys() == ends.keys()
    assert all(starts[n]["pid"] // 8 != ends[n]["pid"] // 8 for n in starts)
    peak_gib = max(e["args"]["GiB"] for e in events if e["name"] == "memory")
    assert peak_gib == pytest.approx(
        simulated["summary"]["peak_memory_bytes"][0] / 2**30, abs=1e-3
    )
    assert {e["name"] for e in events if e["ph"] == "C"} == {
        "memory",
        "nvlink",
        "access",
    }


def test_msprofs_reference_step_trace():
    end = 830082823198
    times = end - 9598772, 830074691065, 830082803479, end, 7134923284
    events = list(
        step_events([Iteration(13, 0, 1, *times, [(5, 7)], [])], process=10008)
    )
    iteration, passes, refresh, step, start = events[:5]
    assert (iteration["pid"], iteration["tid"]) == (10248640, 70013)
    assert (iteration["ts"], iteration["dur"]) == ("830073224.426", 9598.772)
    assert (passes["dur"], refresh["dur"]) == (8112.414, 19.719)
    assert (step["name"], start["ts"]) == ("Data_aug Bound 0", "833650265.121")
    assert [event["ph"] for event in events[5:]] == [*"MMMMM", "X"]
    assert events[-1]["args"] == {
        "Iteration ID": 1,
        "Reduce Start 0": "5",
        "Reduce End 0": "7",
    }


@pytest.mark.parametrize("name", ["step_trace.json", "step_trace.csv"])
def test_a_step_trace_read_back_has_the_same_marks(export, simulated, name):
    read = analyze(MeasuredRun(profile=export("step-trace", name)), {})["steps"]
    columns = ["rank", "step_s", "forward_backward_s", "refresh_s", "input_wait_s"]
    assert_close(read, simulated["steps"], columns)


def test_cluster_parallel_has_msprofs_tables_in_order(export, simulated):
    database = sqlite3.connect(export("cluster-parallel", "cluster_parallel.db"))
    names = [name for (name,) in database.execute("SELECT name FROM sqlite_master")]
    assert names == ["ClusterPipelineParallel", "ClusterParallelStrategy"]
    receiving = database.execute(
        f"SELECT pure_communication_time_only_revice FROM {names[0]}"
    )
    expected_us = (simulated["steps"]["pure_receive_s"] * 1e6).to_list()
    assert [time for (time,) in receiving] == pytest.approx(expected_us)
    last = database.execute(f"SELECT * FROM {names[1]}").fetchall()[-1]
    assert last[1:4] == (2, 15, 1) and last[5:] == (
        str([*range(8, 16)]),
        "pipeline_parallel",
    )


def test_a_stage_row_is_the_most_over_ranks_that_share_collectives(export):
    from_study = pl.read_csv(export("step-times", "a.csv"))
    from_trace = pl.read_csv(
        export("step-times", "b.csv", export("timeline", "t.json"))
    )
    for rows in (from_study.filter(Step=0), from_trace.filter(Step=0)):
        stages = rows.filter(Type="stage")
        assert stages["Index"].to_list() == [str((*range(8),)), str((*range(8, 16),))]
        assert stages["Computing"][0] == rows.filter(Index="5")["Computing"].item()


def test_the_matrix_has_each_pair_and_its_bandwidth(export):
    tree = json.loads(export("matrix", "m.json").read_text())
    forward = tree["(0, 8)"]["step"]["send_recv@pp"]["0-8"]
    assert forward["Transport Type"] == "RDMA" and 30 < forward["Bandwidth(GB/s)"] < 50
    assert forward["Transit Size(MB)"] == 2 * 4 * 1024 * 4096 * 2 / 2 / 1e6
    assert tree["(0, 1)"]["step"]["Total Op Info@tp"]["1-0"]["Transport Type"] == "HCCS"


def test_end_to_end_has_simais_columns(export, simulated):
    lines = list(csv.reader(export("end-to-end", "e.csv").read_text().splitlines()))
    assert len(lines[0]) == len(lines[1]) == 10 and len(lines[2]) == len(lines[3]) == 18
    assert lines[2][8:11] == ["fwd total comm", "algbw", "busbw"]
    assert float(lines[-1][-1]) == pytest.approx(
        simulated["summary"]["step_time_s"][0] * 1e6
    )
    compute_us = simulated["layer_metrics"]["compute_s"].sum() * 1e6
    assert sum(map(float, lines[-2][2:5])) == pytest.approx(compute_us)


def test_analyze_prints_each_step_and_its_results_can_be_queried(export, simulated):
    lines = json_lines("analyze", export("timeline", "traces/t.json").parent)
    assert_close(
        pl.DataFrame(lines),
        simulated["steps"],
        ["rank", "computation_s", "overlapped_s"],
    )
    by_rank = json.loads(command("query", "results/traces", "--iteration", 1).stdout)
    assert (
        by_rank["parallel_mode"] == "Pipeline Parallel" and len(by_rank["data"]) == 16
    )
    assert by_rank["headers"][::4] == ["Rank ID", "Stage Time(us)"]
    by_step = json.loads(command("query", "results/traces", "--rank", 3).stdout)
    assert by_step["data"][1] == [1, *by_rank["data"][3][1:]]
    for wrong in (["--rank", 16], ["--rank", 1, "--model", 2], []):
        assert command("query", "results/traces", *wrong).exit_code == 2
