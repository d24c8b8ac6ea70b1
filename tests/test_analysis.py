"""Metrics, advice and suspects, against msprof's examples, brute force and known faults."""

import random

import numpy as np
import polars as pl
import pytest
from studies import collective, merged, run, training

from steptime.analysis.advice import advise
from steptime.analysis.outliers import erratic_collectives, uneven_ranks, votes
from steptime.analysis.steps import marks_of, step_metrics
from steptime.pipeline.local import run_scenarios
from steptime.pipeline.planning import plan_variant
from steptime.study.reporting import Questions
from steptime.tables import MARKS, SPANS, from_rows

WIDE = {"layers": 4, "hidden": 4096, "heads": 32}


def spans_of(*rows):
    """Each row is a rank, a kind or a dimension, a start and an end."""
    named = []
    for rank, what, start_s, end_s in rows:
        kind = what if what in ("compute", "send", "receive") else "collective"
        dimension = {"compute": None, "collective": what}.get(kind, "pp")
        named.append(
            {"rank": rank, "job": 0, "iteration": 0, "kind": kind, "name": what}
            | {"dimension": dimension, "collective": dimension and "all_reduce"}
            | {"start_s": start_s, "joined_s": start_s, "end_s": end_s}
        )
    return from_rows(SPANS, named)


def marks(ranks, end_s):
    step = {"job": 0, "iteration": 0, "start_s": 0, "end_s": end_s}
    return from_rows(MARKS, (step | {"rank": rank} for rank in range(ranks)))


def test_msprofs_example():
    spans = spans_of((0, "compute", 0, 60), (0, "dp", 40, 70), (0, "dp", 80, 100))
    step = step_metrics(spans, marks(1, 100)).row(0, named=True)
    expected = {"computation_s": 60, "summed_communication_s": 50, "interval_s": 10}
    expected |= {"pure_communication_s": 30, "stage_s": 70, "calls": 2, "free_s": 10}
    assert {name: step[name] for name in expected} == expected


@pytest.mark.parametrize("seed", range(20))
def test_metrics_equal_a_count_of_ticks(seed):
    pick = random.Random(seed)
    rows = [
        (
            rank,
            pick.choice(["compute", "dp", "receive"]),
            *sorted(pick.sample(range(60), 2)),
        )
        for rank in range(3)
        for _ in range(pick.randint(1, 6))
    ]
    for step in step_metrics(spans_of(*rows), marks(3, 60)).iter_rows(named=True):
        own = [(what, set(range(a, b))) for r, what, a, b in rows if r == step["rank"]]
        compute = set().union(*(ticks for what, ticks in own if what == "compute"))
        calls = [(what, ticks) for what, ticks in own if what != "compute"]
        talking = set().union(*(ticks for _, ticks in calls))
        expected = {
            "computation_s": len(compute),
            "communication_s": len(talking),
            "overlapped_s": len(compute & talking),
            "free_s": 60 - len(compute | talking),
            "pure_communication_s": sum(len(ticks - compute) for _, ticks in calls),
            "pure_receive_s": sum(len(t - compute) for w, t in calls if w == "receive"),
        }
        assert {name: step[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("calls", "verdicts"),
    [
        ([("dp", 50, 70)], [(False, "one piece")]),
        ([("dp", 30, 45), ("dp", 45, 80)], [(True, "40.0%")]),
        ([("dp", 30, 45), ("dp", 45, 81)], [(False, "41.2% of it is exposed;")]),
        ([("dp", 0, 10), ("dp", 19, 29)], [(False, "gaps take 31.0%")]),
        ([("dp", 0, 10), ("dp", 18, 28)], [(True, "0.0%")]),
        ([("tp", 60, 66)], [(True, "9.1%")]),
        ([("tp", 60, 67)], [(False, "overlap_tp")]),
        ([("receive", 60, 66)], [(True, "balanced")]),
        (
            [("receive", 60, 70), ("send", 70, 80)],
            [(False, "Sending"), (False, "12.5%")],
        ),
        ([("tp", 60, 90), ("receive", 90, 91)], [(False, "TP"), (True, "balanced")]),
    ],
)
def test_each_rule_fires_at_its_threshold_on_its_own_dimension(calls, verdicts):
    spans = spans_of((0, "compute", 0, 60), *((0, *call) for call in calls))
    advice = advise(spans, marks(1, 100), pl.DataFrame({"rank": [0], "weight": 1.0}))
    for (_, is_good, text), (expected, words) in zip(
        advice.rows(), verdicts, strict=True
    ):
        assert is_good == expected and words in text


def calls_taking(*runs):
    rows = [(rank, "dp", 0, time) for times in runs for rank, time in enumerate(times)]
    turns = [turn for turn, times in enumerate(runs) for _ in times]
    return spans_of(*rows).with_columns(
        turn=pl.Series(turns), communicator=0, size_bytes=8, members=len(runs[0])
    )


@pytest.mark.parametrize(
    ("times", "late"),
    [
        ([100, 7, 99.5, 99], [1]),  # (99 - 7) / (100 - 7) is over 0.920
        ([100, 7, 99, 92], []),
        ([100, 7, 100, 99], []),  # only three distinct values
        ([30, 80, 81, 82, 83, 84, 85, 900], [0]),  # the largest is left out
        ([30, 31, *range(80, 88), 900], [0]),  # and so is the second
        ([*range(900, 1010), 1, 2], [110, 111]),
    ],
)
def test_the_shortest_duration_gets_a_vote_if_it_is_an_outlier(times, late):
    assert votes(calls_taking(times))["rank"].to_list() == late


def test_a_run_beyond_three_sigmas_is_listed():
    times = [10] * 19 + [30]
    (finding,) = erratic_collectives(calls_taking(*([t, t + 50] for t in times)))
    assert finding.value == pytest.approx((30 - np.mean(times)) / np.std(times))
    assert not list(erratic_collectives(calls_taking([10, 60], [12, 60], [30, 60])))


@pytest.mark.parametrize(("end_s", "count"), [(64, 0), (66, 2)])
def test_ranks_are_uneven_past_a_twentieth_of_the_step(end_s, count):
    spans = spans_of((0, "compute", 0, 60), (1, "compute", 0, end_s))
    steps = step_metrics(spans, marks(2, 100)).with_columns(program=0)
    assert len(list(uneven_ranks(steps))) == count


def random_plan(seed):
    pick = random.Random(seed).choice
    tp, pp, experts = pick([2, 4, 8]), pick([2, 4]), pick([0, 0, 8])
    fabric = {"kind": pick(["rail", "fat-tree"]), "nodes_per_leaf": pick([2, 4])}
    return training(
        16 * pp,
        cluster={"routing": pick(["adaptive", "adaptive", "ecmp"]), "fabric": fabric},
        model=WIDE | ({"experts": experts, "top_k": 2} if experts else {}),
        training={"seq_len": 4096, "routing_imbalance": 1.4 if experts else None},
        parallel={
            "tp": tp,
            "pp": pp,
            "ep": 2 if experts else 1,
            "zero": pick([0, 1, 3]),
        },
        faults=pick([[], [], [{"kind": "jitter", "spread": 0.02}]]),
        simulation={"seed": seed},
    )


def named(study):
    findings = run(study)["findings"].filter(
        pl.col("kind").is_in(["slow_gpu", "slow_nic"])
    )
    return findings["kind", "rank"].rows()


def test_a_slow_gpu_or_nic_is_named_from_the_spans():
    found = 0
    for seed in range(100):
        study, pick = random_plan(seed), random.Random(-seed)
        kind, least = [("slow_gpu", 1.1), ("slow_nic", 1.5)][seed % 2]
        rank, factor = (
            pick.randrange(study["cluster"]["gpus"]),
            pick.uniform(1, 2) * least,
        )
        study["faults"] = [
            *study["faults"],
            {"kind": kind, "rank": rank, "factor": factor},
        ]
        found += named(study) == [(kind, rank)]
    assert found >= 95


def test_no_rank_of_a_healthy_run_is_named():
    assert [seed for seed in range(100, 150) if named(random_plan(seed))] == []


def test_a_faulty_rank_is_found_when_only_a_sample_is_kept():
    faults = [{"kind": "slow_gpu", "rank": 37, "factor": 1.3}]
    study = training(64, model=WIDE, cluster={"routing": "ecmp"}, faults=faults)
    assert named(study | {"simulation": {"max_spans": 1}}) == [("slow_gpu", 37)]


@pytest.mark.parametrize("seed", range(10))
def test_the_critical_path_is_unbroken_and_as_long_as_the_step(seed):
    schedule = ["1f1b", "dualpipe", "zb-v"][seed % 3]
    plan = {"parallel": {"schedule": schedule}, "training": {"micro_batches": 8}}
    tables = run(merged(random_plan(seed), plan | {"model": {"layers": 8}}))
    path = tables["critical_path"]
    assert "waiting" not in path["work"]
    assert path["time_s"].sum() == pytest.approx(tables["outcomes"]["finish_s"].max())


def test_the_critical_path_predicts_what_a_little_more_speed_gains():
    study = training(32, model=WIDE, parallel={"tp": 4, "pp": 2})
    tables = run(study)
    slower = run(
        study
        | {
            "faults": [
                {"kind": "slow_gpu", "rank": r, "factor": 1.0001} for r in range(32)
            ]
        }
    )
    added_s = slower["summary"]["step_time_s"][0] - tables["summary"]["step_time_s"][0]
    compute = tables["critical_path"].filter(pl.col("work").str.starts_with("compute"))
    assert added_s / 1e-4 == pytest.approx(compute["time_s"].sum(), rel=0.05)


@pytest.mark.parametrize(("ratio", "tier"), [(1, "access"), (4, "uplink")])
def test_the_path_names_the_tier_that_limits_it(ratio, tier):
    fabric = {"kind": "fat-tree", "nodes_per_leaf": 4, "oversubscription": ratio}
    study = collective("all_to_all", 2**28, 128, cluster={"fabric": fabric})
    assert run(study)["critical_path"]["tier"].to_list() == [tier]


def test_the_matrix_of_a_ring_has_its_closed_form():
    study = collective("all_reduce", 2**24, 16, collectives={"algorithm": "ring"})
    sent = run(study)["matrix"].group_by("source").agg(pl.sum("size_bytes"))
    assert sent["size_bytes"].to_list() == pytest.approx([2 * 2**24 * 15 / 16] * 16)


def test_the_passes_are_those_of_the_schedule():
    passes = run(training(4, parallel={"pp": 4}))["passes"].drop_nulls("micro_batch")
    order = passes.filter(stage=2).select(
        pl.format("{}{}", pl.col("phase").str.head(1), "micro_batch")
    )
    assert " ".join(order.to_series()) == "f0 f1 b0 f2 b1 f3 b2 b3"


def test_each_iteration_has_its_marks():
    study = training(2, training={"iterations": 3, "input_time": "1 s"})
    spans = run(study)["spans"]
    waits_s = step_metrics(spans, marks_of(spans))["input_wait_s"].to_list()
    assert waits_s == [None, pytest.approx(1, abs=0.01), pytest.approx(1, abs=0.01)]


def test_advice_is_simulated_and_bounded(tmp_path):
    study = training(
        32,
        model=WIDE,
        training={"seq_len": 8192},
        parallel={"tp": 2, "pp": 2, "overlap_dp": False},
    )
    source = Questions(given=study, folder=str(tmp_path), cases={})
    tables = next(
        run_scenarios([plan_variant(study, tmp_path, {}).then(what_ifs=source)])
    )
    before, tried = (
        tables["summary"].row(0, named=True),
        tables["what_ifs"].rows_by_key("change", named=True, unique=True),
    )
    after = run(merged(study, {"parallel": {"overlap_dp": True}}))["summary"]
    assert tried["parallel.overlap_dp: true"]["saving"] == pytest.approx(
        1 - after["step_time_s"][0] / before["step_time_s"]
    )
    busiest_s = tables["rank_metrics"]["compute_s"].max()
    for bound in ("an infinite network", "no bubble"):
        assert busiest_s < tried[bound]["step_time_s"] < before["step_time_s"]
    assert 0 < tried["compute twice as fast"]["saving"] < 0.5
