"""Training steps, against counts that can be worked out by hand."""

import itertools
import random

import numpy as np
import polars as pl
import pytest
from studies import TINY_MODEL, carried, run, summary, training

from steptime.analysis.exposure import BREAKDOWN
from steptime.settings.dotted import with_values
from steptime.study.reader import parse_overrides

HIDDEN, LAYERS = TINY_MODEL["hidden"], TINY_MODEL["layers"]


def test_tensor_and_pipeline_parallelism_leave_replicas_of_four():
    tables = run(training(32, parallel={"tp": 4, "pp": 2}))
    calls = tables["collective_metrics"]
    assert set(calls.filter(dimension="dp")["members"]) == {4}
    transfers = calls.filter(collective="send_recv")
    assert transfers["size_bytes"].item() == 2 * 1024 * HIDDEN // 4
    assert transfers["calls"].item() == 2 * 4


@pytest.mark.parametrize("sequence_parallel", [True, False])
def test_a_layer_sums_its_activations_twice_in_each_pass(sequence_parallel):
    plan = {"tp": 8, "sequence_parallel": sequence_parallel}
    spans = run(training(8, parallel=plan))["spans"].filter(
        pl.col("collective").is_in(["all_reduce", "reduce_scatter"]),
        rank=0,
        layer=3,
        micro_batch=0,
    )
    assert spans["size_bytes"].to_list() == [2 * 1024 * HIDDEN] * 4


@pytest.mark.parametrize(
    "plan",
    [{"tp": 2, "pp": 4}, {"pp": 2, "vpp": 2, "cp": 2}, {"pp": 4, "schedule": "gpipe"}],
)
@pytest.mark.parametrize("fidelity", ["flow", "fluid", "analytical"])
def test_the_breakdown_adds_up_with_or_without_folding(plan, fidelity):
    folded, unfolded = (
        summary(
            training(16, parallel=plan, simulation={"fidelity": fidelity, "fold": on})
        )
        for on in (True, False)
    )
    assert sum(folded[part] for part in BREAKDOWN) == pytest.approx(
        folded["step_time_s"]
    )
    for key in [*BREAKDOWN, "step_time_s", "peak_memory_bytes"]:
        assert folded[key] == pytest.approx(unfolded[key], rel=1e-9, abs=1e-12)


def test_a_model_that_cannot_fit_is_still_timed():
    result = summary(training(16, model="gpt3-175b", parallel={"tp": 2}))
    assert result["fits"] is False
    assert result["peak_memory_bytes"] > 175e9 / 2 * 6
    assert 0 < result["mfu"] < 1


MOE = {"experts": 16, "top_k": 4, "expert_ffn_hidden": 512, "gated_mlp": True}
LATENT = MOE | {
    "attention": "mla",
    "dense_layers": 1,
    "shared_expert_ffn_hidden": 512,
    "mtp_layers": 1,
}


def moved(tables, **where):
    spans = tables["spans"].filter(rank=0, kind="collective", **where)
    return (spans["size_bytes"] * spans["repeats"]).sum()


def test_experts_dispatch_and_combine_in_both_passes_with_no_tensor_traffic():
    tables = run(training(8, model=LATENT, parallel={"ep": 8}))
    for phase in ("forward", "input_grad"):
        each_bytes = moved(tables, layer=3, phase=phase, group="ep", micro_batch=0)
        assert each_bytes == 2 * (2 * 1024 * 4 * HIDDEN)
    assert moved(tables, layer=0, group="ep") == moved(tables, dimension="tp") == 0


def test_experts_that_are_not_spread_send_no_tokens():
    tables = run(training(16, model=MOE, parallel={"tp": 4}))
    assert moved(tables, dimension="ep") == 0
    assert moved(tables, group="etp") > 0


def test_deepep_sends_a_token_once_to_each_node():
    def sent(how):
        return moved(
            run(training(16, model=MOE, parallel={"ep": 16, "ep_comm": how})),
            group="ep",
        )

    picks = list(itertools.combinations(range(16), 4))
    nodes = sum(len({expert // 8 for expert in pick}) for pick in picks) / len(picks)
    assert sent("deepep") == pytest.approx(sent("all_to_all") * nodes / 4, rel=1e-5)


def test_the_busiest_expert_rank_receives_and_returns_more():
    def link_bytes(imbalance, **where):
        study = training(
            8, model=MOE, parallel={"ep": 8}, training={"routing_imbalance": imbalance}
        )
        return carried(run(study), **where)

    # Its extra share goes in and out twice in each of 8 layers of 4 micro-batches.
    extra = link_bytes(2, source="gpu0") - link_bytes(1, source="gpu0")
    assert extra == pytest.approx(
        link_bytes(2, destination="gpu0") - link_bytes(1, destination="gpu0")
    )
    assert extra >= 2 * 8 * 4 * (2 * 1024 * 4 * HIDDEN) * 6 / 8


@pytest.mark.parametrize(
    ("zero", "per_weight", "gathers", "sums"),
    [(0, 16, 0, 1), (1, 4 + 12 / 8, 1, 1), (2, 2 + 14 / 8, 1, 4), (3, 16 / 8, 8, 4)],
)
def test_zero_holds_and_moves_what_its_paper_says(zero, per_weight, gathers, sums):
    model = {"layers": 200, "biases": "none", "norm": "rms"}
    settings = {"seq_len": 8, "stack": "pytorch"}
    tables = run(training(8, model=model, training=settings, parallel={"zero": zero}))
    count = tables["summary"]["parameters"].item()
    assert tables["summary"]["peak_memory_bytes"].item() == pytest.approx(
        per_weight * count, rel=0.03
    )
    assert moved(tables, name="weights") == 2 * count * gathers
    assert moved(tables, name="gradients") == 2 * count * sums


def test_hybrid_sharding_sends_only_a_shard_between_nodes():
    tables = run(training(32, parallel={"zero": 3, "zero_shards": 8}))
    calls = tables["collective_metrics"]
    assert set(calls.filter(collective="all_gather")["members"]) == {8}
    assert set(calls.filter(collective="all_reduce")["members"]) == {4}
    assert moved(tables, collective="all_reduce") * 8 * 4 == pytest.approx(
        moved(tables, collective="reduce_scatter")
    )


@pytest.mark.parametrize(
    ("recompute", "per_value"), [("none", 34 + 5 * 8), ("selective", 34), ("full", 2)]
)
@pytest.mark.parametrize("tp", [1, 4])
def test_activations_are_korthikantis(recompute, per_value, tp):
    """Of a layer, in units of sequence × hidden: 34 + 5 × heads × sequence / hidden."""

    def peak_bytes(count):
        settings = {
            "stack": "megatron-lm",
            "recompute": recompute,
            "micro_batches": count,
        }
        plan = {"tp": tp, "sequence_parallel": True, "schedule": "gpipe"}
        studies = (
            training(tp, model={"layers": n}, training=settings, parallel=plan)
            for n in (8, 9)
        )
        return np.diff([summary(study)["peak_memory_bytes"] for study in studies])[0]

    sharded = 1024 * HIDDEN / tp
    assert peak_bytes(3) - peak_bytes(2) == pytest.approx(per_value * sharded, abs=4)


def test_uneven_layers_spare_the_ends_or_go_as_asked():
    def layers(**plan):
        spans = run(training(4, model={"layers": 10}, parallel={"pp": 4, **plan}))[
            "spans"
        ]
        return [
            spans.filter(rank=rank, name="mlp")["layer"].n_unique() for rank in range(4)
        ]

    assert layers() == [2, 3, 3, 2]
    assert layers(layers_per_chunk=[4, 3, 3, 0]) == [4, 3, 3, 0]


def test_dualpipe_hides_one_passs_dispatch_behind_the_other():
    def exposed_s(schedule):
        model = MOE | {"hidden": 4096, "expert_ffn_hidden": 2048}
        settings = {"seq_len": 4096, "micro_batches": 32}
        plan = {"pp": 2, "ep": 8, "schedule": schedule}
        return summary(training(16, model=model, training=settings, parallel=plan))[
            "exposed_ep_s"
        ]

    assert exposed_s("dualpipe") < 0.4 * exposed_s("1f1b")


# Each change, and whether it makes a step longer (+) or shorter (-), and its memory.
CHANGES = {
    "training.recompute=full": "+-",
    "training.recompute=selective": "+-",
    "training.precision=fp8": "--",
    "training.precision=mxfp8": "--",
    "training.gradient_precision=bf16": "- ",
    "training.flash_attention=false": "++",
    "training.fused_norm=false": "++",
    "training.fused_loss=false": "+ ",
    "training.capacity_factor=1.5": "++",
    "training.routing_imbalance=1.5": "++",
    "training.input_time=5 ms": "+ ",
    "training.stack=megatron-deepspeed": "++",
    "model.sliding_window=512": "- ",
    "model.mtp_layers=1": "++",
    "model.qk_norm=true": "++",
    "parallel.overlap_tp=true": "- ",
    "parallel.overlap_dp=false": "+ ",
    "parallel.sequence_parallel=false": " +",
    "parallel.cp_comm=all_to_all": " +",
    "parallel.bucket=1 TB": "+ ",
    "parallel.zero=0": " +",
    "parallel.zero=3": " -",
    "cluster.gpu.overlap_cost=5": "+ ",
    "cluster.gpu.speed_spread=0.1": "+ ",
}


@pytest.mark.parametrize(("change", "signs"), CHANGES.items())
def test_a_setting_acts_as_one_would_expect(change, signs):
    base = training(
        32,
        cluster={"gpu": "B200"},
        model=MOE
        | {"hidden": 8192, "heads": 64, "layers": 4, "expert_ffn_hidden": 4096},
        training={"seq_len": 16384, "micro_batches": 2},
        parallel={"tp": 2, "cp": 2, "ep": 4},
    )
    before, after = summary(base), summary(with_values(base, parse_overrides([change])))
    for key, sign in zip(["step_time_s", "peak_memory_bytes"], signs, strict=True):
        assert sign == " " or np.sign(after[key] - before[key]) == int(sign + "1"), key


def test_prefetching_hides_the_gathers():
    def exposed_s(prefetch):
        study = training(16, training={"seq_len": 8192}) | {"model": "llama3-8b"}
        return summary(study | {"parallel": {"zero": 3, "prefetch": prefetch}})[
            "exposed_dp_s"
        ]

    assert exposed_s(1) < 0.3 * exposed_s(0)


@pytest.mark.parametrize("seed", range(60))
def test_any_plan_ends_adds_up_and_frees_what_it_takes(seed):
    pick = random.Random(seed).choice
    schedule = pick(["gpipe", "1f1b", "zb-h1", "zb-h2", "zb-v", "dualpipe"])
    model, zero = (
        pick([{}, MOE, LATENT, {"kv_heads": 1, "tied_embeddings": False}]),
        pick(range(4)),
    )
    plan = {
        "tp": pick([1, 2]),
        "cp": pick([1, 2]),
        "pp": pick([2, 4] if schedule == "dualpipe" else [1, 2, 4]),
        "ep": pick([1, 2]) if "experts" in model else 1,
        "etp": pick([1, None]),
        "vpp": pick([1, 2]) if schedule in ("gpipe", "1f1b") else 1,
        "schedule": schedule,
        "zero": zero,
        "zero_shards": pick([None, 2]) if zero else None,
        "cp_comm": pick(["ring", "all_to_all"]),
        **{
            key: pick([True, False])
            for key in ("sequence_parallel", "overlap_tp", "overlap_dp")
        },
    }
    settings = {
        "micro_batches": 8 if schedule == "dualpipe" else pick([1, 3, 5, 8]),
        "recompute": pick(["none", "selective", "full"]),
        "precision": pick(["fp16", "fp8"]),
        "stack": pick(
            ["megatron-core", "megatron-lm", "megatron-deepspeed", "pytorch"]
        ),
        "routing_imbalance": pick([1, 1.5]) if "experts" in model else 1,
        "iterations": pick([1, 2]),
    }
    tables = run(training(32, model=model, training=settings, parallel=plan))
    result = tables["summary"].row(0, named=True)
    assert sum(result[part] for part in BREAKDOWN) == pytest.approx(
        result["step_time_s"]
    )
    assert 0 < result["mfu"] <= result["hfu"] * 1.001
    passes = tables["ops"].filter(pl.col("name") != "clear")
    held = passes.group_by("role").agg(
        (pl.col("allocated_bytes") - pl.col("freed_bytes")).sum()
    )
    assert held["allocated_bytes"].abs().max() < 1000


def test_days_are_those_of_a_run_played_with_random_failures():
    budget = {
        "tokens": "20B",
        "gpu_mtbf": "8 h",
        "checkpoint_time": "2 min",
        "restart_time": "5 min",
    }
    result = summary(training(8) | {"budget": budget})
    interval_s, generator = result["checkpoint_interval_s"], random.Random(0)
    assert interval_s == pytest.approx((2 * 120 * 3600) ** 0.5 - 80, rel=0.01)

    total_s, intervals = 0, 50_000
    for _ in range(intervals):
        needed_s = interval_s + 120
        while (failure_s := generator.expovariate(1 / 3600)) < needed_s:
            total_s, needed_s = total_s + failure_s, 300 + interval_s + 120
        total_s += needed_s
    assert result["goodput"] == pytest.approx(
        intervals * interval_s / total_s, rel=0.01
    )
    work_s = 20e9 / result["tokens_per_s"]
    assert result["days"] * 86400 == pytest.approx(work_s / result["goodput"])
    assert result["gpu_hours"] == pytest.approx(result["days"] * 24 * 8)


def test_communication_does_not_depend_on_how_compute_is_timed():
    def calls(gpu):
        plan = {"tp": 8, "sequence_parallel": False}
        table = run(training(16, cluster={"gpu": gpu}, parallel=plan))[
            "collective_metrics"
        ]
        return table.select("group_name", "collective", "size_bytes", "calls").rows()

    assert calls("H100") == calls({"preset": "H100", "flops": "1 TFLOP/s"})
