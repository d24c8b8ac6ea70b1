"""What must hold of any scenario, on random ones."""

import math
import random

import polars as pl
import pytest
from studies import run, step_s, training

from steptime.analysis.exposure import BREAKDOWN
from steptime.settings.dotted import with_values

# Work that ends sooner can meet other traffic that it would have missed, and faster
# hardware can change NCCL's choice of algorithm. docs/simulation.md states this margin.
TOLERANCE = 0.03
SEEDS = range(16)


def scenario(seed):
    pick = random.Random(seed).choice
    experts = pick([0, 0, 8])
    pp, cp = pick([1, 2, 4]), pick([1, 1, 2])
    return training(
        pick([32, 64]),
        cluster={
            "gpu": {"preset": pick(["A100", "H100"])},
            "nic_bandwidth": "200 Gb/s",
            "fabric": {
                "kind": pick(["rail", "fat-tree"]),
                "nodes_per_leaf": 2,
                "oversubscription": pick([2, 4]),
            },
        },
        model={"hidden": 4096, "heads": 32} | ({"experts": experts} if experts else {}),
        training={
            "seq_len": pick([2048, 8192]),
            "micro_batches": 8,
            "recompute": pick(["none", "selective", "full"]),
        },
        parallel={
            "tp": pick([1, 2, 4]),
            "cp": cp,
            "pp": pp,
            "ep": 2 if experts else 1,
            "zero": pick([0, 1, 2, 3]),
            "overlap_tp": pick([True, False]),
            "schedule": pick(
                ["1f1b", "gpipe", "zb-h1", "zb-v", *["dualpipe"] * (pp > 1)]
            ),
        },
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_better_hardware_does_not_slow_a_step_nor_a_fault_speed_it(seed):
    study, pick = scenario(seed), random.Random(-seed)
    before_s, rank = step_s(study), pick.randrange(32)
    for better in [
        {"cluster.nic_bandwidth": pick.choice(["250 Gb/s", "800 Gb/s"])},
        {"cluster.nvlink_bandwidth": "900 GB/s"},
        {"cluster.fabric.oversubscription": 1},
        {"cluster.gpu.flops": "1200 TFLOP/s"},
    ]:
        assert step_s(with_values(study, better)) <= before_s * (1 + TOLERANCE), better
    for fault in [
        {"kind": "slow_gpu", "rank": rank, "factor": 1.2},
        {"kind": "slow_nic", "rank": rank, "factor": 2},
        {"kind": "slow_switch", "switch": "spine0", "factor": 3},
    ]:
        assert step_s(study | {"faults": [fault]}) >= before_s * (1 - TOLERANCE), fault


@pytest.mark.parametrize("seed", SEEDS)
def test_an_outage_does_not_speed_a_step(seed):
    # With a single spine, losing it would cut the cluster in two.
    study = with_values(scenario(seed), {"cluster.fabric.spines": 2})
    before_s = step_s(study)
    for fault in [
        {"kind": "failed_switch", "switch": "spine0"},
        {"kind": "failed_link", "between": ["leaf0", "spine0"]},
        {"kind": "failed_nic", "rank": random.Random(-seed).randrange(32)},
    ]:
        assert step_s(study | {"faults": [fault]}) >= before_s * (1 - TOLERANCE), fault


@pytest.mark.parametrize("seed", SEEDS)
def test_no_step_beats_its_bounds_and_every_number_is_finite(seed):
    tables = run(
        with_values(scenario(seed), {"cluster.routing": ["adaptive", "ecmp"][seed % 2]})
    )
    figures = tables["summary"].row(0, named=True)
    assert figures["mfu"] <= figures["hfu"] * (1 + 1e-9) < 1
    assert tables["rank_metrics"]["compute_s"].max() <= figures["step_time_s"]
    assert tables["link_metrics"]["utilisation"].max() <= 1
    assert math.fsum(figures[part] for part in BREAKDOWN) == pytest.approx(
        figures["step_time_s"]
    )
    for name, frame in tables.items():
        numbers = frame.select(pl.selectors.float().is_finite().all())
        assert not numbers.width or all(numbers.row(0)), name
