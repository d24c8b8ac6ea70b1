"""The shortcuts that make large runs quick, against runs without them."""

import json
import random
import shutil
import signal
import subprocess
import sys

import polars as pl
import pytest
from studies import collective, command, merged, run, training, write

from steptime.locations import PACKAGE
from steptime.output.timeline import write_timeline

FAULTS = [
    {"kind": "slow_gpu", "rank": 5, "factor": 1.4},
    {"kind": "slow_nic", "rank": 9, "factor": 3},
    {"kind": "failed_nic", "rank": 2},
    {"kind": "slow_switch", "switch": "leaf1", "factor": 2},
    {"kind": "jitter", "spread": 0.05},
]


def random_step(seed):
    generator = random.Random(seed)
    pick, experts = generator.choice, seed % 3 == 0
    fabric = {
        "kind": pick(["rail", "fat-tree"]),
        "nodes_per_leaf": 2,
        "oversubscription": pick([1, 4]),
    }
    return training(
        32,
        cluster={"fabric": fabric, "routing": pick(["adaptive", "adaptive", "ecmp"])},
        model={"layers": 4, "hidden": 4096} | ({"experts": 8} if experts else {}),
        training={"seq_len": 8192, "micro_batches": 2},
        parallel={
            "tp": pick([1, 2, 4]),
            "cp": pick([1, 2]),
            "pp": pick([1, 2]),
            "ep": 2 if experts else 1,
            "zero": pick([0, 1, 3]),
            "overlap_tp": pick([True, False]),
            "schedule": pick(["1f1b", "zb-h1"]),
        },
        faults=generator.sample(FAULTS, pick([0, 0, 1, 2])),
    )


@pytest.mark.parametrize("seed", range(30))
def test_folding_changes_no_rank_and_no_link(seed):
    fidelity = ["flow", "fluid", "analytical"][seed // 10]
    folded, unfolded = (
        run(random_step(seed) | {"simulation": {"fidelity": fidelity, "fold": on}})
        for on in (True, False)
    )
    for table, column in [("outcomes", "finish_s"), ("link_loads", "carried_bytes")]:
        assert folded[table][column].to_list() == pytest.approx(
            unfolded[table][column].to_list(), rel=1e-9
        )


@pytest.mark.parametrize("seed", range(20))
def test_lockstep_keeps_the_step_and_every_byte(seed):
    exact, merged_ranks = (
        run(random_step(seed) | {"simulation": {"lockstep": on}})
        for on in (False, True)
    )
    assert merged_ranks["summary"]["step_time_s"].item() == pytest.approx(
        exact["summary"]["step_time_s"].item(), rel=0.03
    )
    assert merged_ranks["link_loads"]["carried_bytes"].to_list() == pytest.approx(
        exact["link_loads"]["carried_bytes"].to_list()
    )


@pytest.mark.parametrize("zero", [1, 3])
@pytest.mark.parametrize(
    "plan",
    [{}, {"vpp": 2, "overlap_tp": True}, {"schedule": "zb-h1"}, {"pp": 1}, {"cp": 2}],
)
def test_groups_that_run_whole_passes_as_one_op_end_as_the_others_do(plan, zero):
    fabric = {"kind": "fat-tree", "nodes_per_leaf": 2, "oversubscription": 2}
    study = training(
        128,
        cluster={"routing": "ecmp", "fabric": fabric},
        model={"hidden": 4096},
        training={"seq_len": 8192},
        parallel={"tp": 8, "pp": 2, "zero": zero} | plan,
        faults=[{"kind": "slow_gpu", "rank": 9, "factor": 1.01}],
    )
    whole, abridged = (
        run(study | {"simulation": {"lockstep": True, "max_spans": most}})
        for most in (10**7, 1)
    )
    for name, column in [("outcomes", "finish_s"), ("link_loads", "carried_bytes")]:
        assert abridged[name][column].to_list() == pytest.approx(
            whole[name][column].to_list(), rel=5e-3
        )


def test_the_tolerance_bounds_what_a_hashed_all_to_all_loses(tmp_path):
    fabric = {"kind": "fat-tree", "nodes_per_leaf": 8}
    study = collective(
        "all_to_all",
        2**28,
        64,
        cluster={"gpus_per_node": 1, "fabric": fabric, "routing": "ecmp"},
        collectives={"tuning": "simai"},
    )

    def ends_s(tolerance):
        path = write(
            tmp_path / "s.yaml", study | {"simulation": {"tolerance": tolerance}}
        )
        command("export", "flows", path, "-o", tmp_path / "f.parquet")
        return pl.read_parquet(tmp_path / "f.parquet").sort("source", "destination")[
            "end_s"
        ]

    usual, loose = ((ends_s(each) / ends_s(0) - 1).abs().max() for each in (1e-3, 0.1))
    assert usual < 1e-3 < loose < 0.1


@pytest.mark.parametrize("faults", [[], FAULTS[-1:]])
def test_any_rank_can_be_drawn(faults, tmp_path):
    study = training(32, parallel={"tp": 2, "pp": 2}, faults=faults)
    tables = run(study | {"simulation": {"max_spans": 1, "trace_ranks": [27]}})
    write_timeline(tmp_path / "t.json", tables, [27])
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]

    whole = run(study | {"simulation": {"fold": False}})["spans"].filter(rank=27)
    assert {event["pid"] for event in events} == {27}
    starts_us = [
        event["ts"] for event in events if event["ph"] == "X" and event["cat"] != "step"
    ]
    assert starts_us == pytest.approx((whole["start_s"] * 1e6).to_list(), abs=1e-3)
    assert tables["outcomes"].select(pl.sum("weight")).item() == pytest.approx(32)


def test_a_long_run_shows_progress_and_stops_at_ctrl_c(tmp_path):
    endless = merged(
        collective("all_reduce", 2**30, 64, workload={"repeats": 7_000}),
        {
            "collectives": {"tuning": "simai"},
            "simulation": {"fidelity": "flow", "fold": False},
        },
    )
    arguments = [
        sys.executable,
        "-m",
        "steptime",
        "simulate",
        write(tmp_path / "s.yaml", endless),
    ]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as process:
        line = process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=20) != 0
    assert line.startswith("simulating: ")


def test_a_kernel_is_cached_under_all_the_code_that_it_uses(tmp_path):
    copy = tmp_path / "steptime"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    script = (
        "from steptime.simulation.fluid import _time_crowds as k; print(k.__qualname__)"
    )

    def name():
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)

    before, elsewhere = name(), copy / "engine" / "problem.py"
    elsewhere.write_text(elsewhere.read_text().replace("NONE = -1", "NONE = -2"))
    assert name() != before
