"""Gradient fusion: each algorithm alone, and in a simulated step."""

import itertools
import random
from pathlib import Path

import pytest
from studies import json_lines, run, summary, training

from steptime.errors import InputError
from steptime.study.training import Fusion
from steptime.workload.fusion import buckets, end_s, fuse, grouped, soonest

STUDY = Path(__file__).parents[1] / "config" / "studies" / "fusion.yaml"
POSITIONS = list(range(10, 101, 10))
BUDGETS = {
    "algorithm": 2,
    "tail_time": "3 s",
    "allreduce_inherent_time": "1 s",
    "allreduce_bandwidth": "0.01 s",
    "computation_time_parameter": 0.5,
}


def groups(positions=POSITIONS, **settings):
    ends = fuse(Fusion(**settings), positions, [100] * len(positions), 1, 1)
    return [(group[0], group[-1]) for group in grouped(positions, ends)]


def test_the_worked_examples():
    assert groups(algorithm=1, times=3) == [(10, 40), (50, 90), (100, 100)]
    assert groups(**BUDGETS) == [(10, 40), (50, 80), (90, 100)]


def test_equal_positions_stay_together_and_no_budget_takes_the_rest():
    assert groups([10, 20, 90, 90, 100], **BUDGETS) == [(10, 20), (90, 100)]
    assert groups(**BUDGETS | {"tail_time": "1.5 s"}) == [(10, 90), (100, 100)]


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ({"algorithm": 1, "times": 3}, {"times": 4}),
        ({"algorithm": 1, "times": 3}, {"tail_percent": 0.3}),
        (BUDGETS, {"tail_time": "5 s"}),
        (BUDGETS, {"allreduce_inherent_time": "2 s"}),
        (BUDGETS, {"allreduce_bandwidth": "0.005 s"}),
        (BUDGETS, {"computation_time_parameter": 0.2}),
        (
            {"algorithm": "optimal"},
            {"allreduce_inherent_time": "50 s", "allreduce_bandwidth": "0.1 s"},
        ),
    ],
)
def test_a_setting_changes_the_groups_with_or_without_its_prefix(before, change):
    long = {f"costmodel_allreduce_fusion_{k}": v for k, v in (before | change).items()}
    assert groups(**before) != groups(**before | change) == groups(**long)


def test_a_bucket_closes_once_it_is_full():
    assert buckets([3, 3, 9, 1, 1], 5) == [2, 3, 5]
    assert buckets([3, 3], 0) == [1, 2]


@pytest.mark.parametrize("seed", range(50))
def test_the_optimal_split_equals_brute_force(seed):
    pick = random.Random(seed)
    count, latency_s = pick.randint(1, 9), pick.choice([0.01, 0.3, 1])
    ready_s = list(
        itertools.accumulate(pick.choice([0, pick.random()]) for _ in range(count))
    )
    transfers_s = [pick.random() ** 2 for _ in range(count)]

    def finish_s(cuts):
        time_s = 0
        for at, is_cut in enumerate([*cuts, True]):
            start = max((cut + 1 for cut in range(at) if cuts[cut]), default=0)
            if is_cut:
                time_s = (
                    max(time_s, ready_s[at])
                    + latency_s
                    + sum(transfers_s[start : at + 1])
                )
        return time_s

    best_s = min(map(finish_s, itertools.product([False, True], repeat=count - 1)))
    ends = soonest(ready_s, transfers_s, latency_s)
    assert finish_s([at in ends for at in range(1, count)]) == pytest.approx(best_s)
    assert end_s(ready_s, transfers_s, latency_s, ends) == pytest.approx(best_s)


@pytest.mark.parametrize("fusion", [{"algorithm": 1, "times": 3}, 2, "optimal"])
@pytest.mark.parametrize(
    "plan",
    [{"zero": 0}, {"pp": 2, "tp": 2}, {"zero": 3, "zero_shards": 8}, {"ep": 4}],
    ids=str,
)
def test_fusion_regroups_the_same_bytes(fusion, plan):
    def sums(**more):
        model = {"experts": 8} if "ep" in plan else {}
        ops = run(training(16, model=model, parallel=plan | more))["ops"]
        return ops.filter(name="gradients")["size_bytes"]

    plain, fused = sums(bucket=0), sums(fusion=fusion)
    assert fused.sum() == pytest.approx(plain.sum())
    assert len(fused) < len(plain)


def test_a_network_with_more_latency_gets_fewer_sums():
    def count(latency):
        cluster = {"network": {"preset": "rdma", "latency": latency}}
        study = training(64, cluster=cluster, parallel={"fusion": "optimal"})
        return len(run(study)["ops"].filter(name="gradients"))

    assert count("1 ms") < count("1 us")


def test_the_shipped_study_favours_fusion_by_the_clusters_costs():
    lines = json_lines("simulate", STUDY, "--set", "cluster.nic_bandwidth=400 Gb/s")
    times_s = {line["name"]: line["step_time_s"] for line in lines}
    assert times_s["optimal"] < times_s["128 MiB buckets"] < times_s["one bucket"]
    assert times_s["optimal"] < 1.005 * min(times_s.values())


@pytest.mark.parametrize(
    ("plan", "message"),
    [
        ({"fusion": 1}, "set that to 2 or more"),
        ({"fusion": 3}, "choose from 0, 1, 2, optimal"),
        ({"fusion": {"times": 3}}, "no effect under algorithm 0"),
        ({"fusion": {"algorithm": 1, "times": 2, "tail_percent": 1}}, "less than 1"),
        ({"fusion": {"algorithm": 2, "tail_time": "1 ns"}}, "tail_time: .*raise it"),
        ({"fusion": 2, "overlap_dp": False}, "set overlap_dp to true"),
        ({"fusion": 2, "zero": 0, "bucket": "1 MiB"}, "bucket: has no effect"),
    ],
)
def test_fusion_that_cannot_work_is_refused(plan, message):
    with pytest.raises(InputError, match=message):
        summary(training(16, parallel=plan))
