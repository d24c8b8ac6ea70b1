"""Every setting of a scenario changes some result."""

import json
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import UnionType
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from studies import collective, training

from steptime.errors import InputError
from steptime.pipeline.local import run_variants
from steptime.settings.base import Settings
from steptime.settings.dotted import with_values
from steptime.study.reader import expand_study
from steptime.study.scenario import Scenario

# Each of these is a file, a list of things or a search, and has tests of its own.
ELSEWHERE = {
    "jobs": "test_placement",
    "faults": "test_fabrics",
    "workload": "test_collectives",
    "search": "test_sharding_search",
    "parallel.fusion": "test_fusion",
    "placement.table": "test_placement",
    "cluster.links": "test_fabrics",
    "cluster.simai_topology": "test_fabrics",
    "collectives.rules": "test_collectives",
    "collectives.plugin": "test_algorithms",
    "simulation.trace_ranks": "test_scale",
}
MODEL = {"layers": 4, "hidden": 2048, "heads": 16}
DENSE = training(
    32,
    cluster={
        "fabric": {"nodes_per_leaf": 2},
        "prices": dict.fromkeys(["gpu", "nic", "switch", "port", "link"], 1),
    },
    model=MODEL,
    parallel={"tp": 2, "pp": 2},
    budget={"tokens": "1T", "gpu_mtbf": "5000 h"},
)
SIZES = {"workload.size": ["1 KiB", "256 KiB", "8 MiB", "1 GiB"]}
LATENT = {"attention": "mla", "experts": 16, "gated_mlp": True, "head_dim": 128}
BASES = [
    DENSE,
    with_values(
        DENSE,
        {
            "model": MODEL | LATENT,
            "parallel": {"ep": 8, "cp": 2, "zero": 3},
            "training.precision": "fp8",
        },
    ),
    with_values(
        DENSE,
        {
            "training": {
                "stack": "pytorch",
                "fused_norm": False,
                "recompute": "selective",
            },
            "parallel.sequence_parallel": False,
            "model.gated_mlp": True,
        },
    ),
    with_values(
        DENSE,
        {
            "cluster.gpu": "B200",
            "training.precision": "mxfp8",
            "cluster.routing": "ecmp",
            "parallel.tp": 8,
        },
    ),
    with_values(DENSE, {"model": MODEL | LATENT, "parallel": {"tp": 1, "ep": 16}}),
    with_values(DENSE, {"simulation.fidelity": "analytical"}),
    *(
        with_values(
            collective(name, 1, gpus, cluster={"fabric": {"nodes_per_leaf": 2}}),
            SIZES | more,
        )
        for name, gpus, more in [
            ("all_reduce", 8, {}),
            ("all_gather", 8, {"collectives.algorithm": "ring"}),
            ("all_reduce", 32, {"collectives.protocol": "ll"}),
            ("all_reduce", 8, {"cluster.intra_node": "pcie"}),
            ("all_reduce", 32, {"collectives.tuning": "simai"}),
            (
                "all_to_all",
                64,
                {"cluster.routing": "ecmp", "simulation.fidelity": "flow"},
            ),
            ("all_reduce", 1024, {"cluster.fabric.nodes_per_leaf": None}),
            ("all_reduce", 1024, {}),
            ("all_to_all", 64, {"cluster.fabric": {"tiers": 3, "nodes_per_pod": 4}}),
            ("all_to_all", 32, {"cluster.fabric.dual_tor": True}),
            (
                "all_to_all",
                32,
                {"cluster.fabric.sites": {"bandwidth": "1 TB/s", "latency": "1 ms"}},
            ),
            (
                "all_to_all",
                64,
                {"cluster.fabric": {"kind": "torus", "nodes_per_leaf": 1}},
            ),
            ("all_to_all", 64, {"cluster.fabric.kind": "dragonfly"}),
        ]
    ),
]
# Values for settings that are empty or zero by default, or that cannot simply be halved.
VALUES = {
    "gpus": 16,
    "measured_step_time": "1 s",
    "model.ffn_hidden": 512,
    "model.kv_heads": 4,
    "model.norm": "rms",
    "model.sliding_window": 128,
    "model.attention": "mla",
    "model.top_k": 4,
    "model.expert_ffn_hidden": 512,
    "model.shared_expert_ffn_hidden": 512,
    "training.capacity_factor": 2,
    "training.input_time": "1 ms",
    "training.stack.defaults": {"zero": 0},
    "parallel.etp": 1,
    "parallel.zero_shards": 2,
    "parallel.layers_per_chunk": [3, 1],
    "placement.order": "pp-dp",
    "placement.gpus": [*range(1, 32), 0],
    "cluster.nics_per_node": 2,
    "cluster.nvlink_bandwidth": "9 GB/s",
    "cluster.nvlink_domain": 16,
    "cluster.fabric.radix": 128,
    "cluster.fabric.leaves_per_group": 4,
    "cluster.gpu.memory": "1 GiB",
    "cluster.fabric.uplink_bandwidth": "1 GB/s",
    "cluster.fabric.dimensions": [8],
    "collectives.algorithm": "tree",
    "collectives.send_latency": "9 us",
    "simulation.max_spans": 1,
    "simulation.tolerance": 0.1,
    "simulation.bus_bandwidth": {"tp": {"all_gather": "1 GB/s"}},
    "simulation.overlap": {"tp": 0.5},
    "budget.checkpoint_interval": "1 h",
}
# These two only check, or restate, what other keys have said.
RESTATED = {
    "parallel.dp": ({}, 4),
    "training.global_batch": ({"training.micro_batches": None}, 8),
}


def options(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType, Annotated):
        kinds = arguments[:1] if origin is Annotated else arguments
        return [each for kind in kinds for each in options(kind)]
    return list(arguments) if origin is Literal else [annotation]


def settings_of(kind, prefix=""):
    for name, field in kind.model_fields.items():
        kinds = options(field.annotation)
        inner = [k for k in kinds if isinstance(k, type) and issubclass(k, Settings)]
        if prefix + name not in {**ELSEWHERE, **RESTATED}:
            found = defaultdict(list)
            for each in inner:
                for key, own in settings_of(each, f"{prefix}{name}."):
                    found[key] += own
            yield from found.items() or [(prefix + name, kinds)]


@cache
def result(study):
    try:
        tables = next(run_variants(json.loads(study), [{}], Path(), "metrics"))
    except InputError as error:
        return str(error)
    return [
        tables[name].rows()
        for name in ("summary", "rank_metrics", "collective_metrics", "links")
    ]


def other_values(key, kinds, base):
    value = expand_study("s", base, Path(), {})[0].scenario.model_dump(mode="json")
    for part in key.split("."):
        value = (value or {}).get(part)
    if key in VALUES:
        return [VALUES[key]]
    if bool in kinds:
        return [not value, bool(value)]
    if words := [kind for kind in kinds if isinstance(kind, str | int)]:
        return [word for word in words if word != value]
    if isinstance(value, str):
        number, _, unit = value.partition(" ")
        return [f"{float(number) * times + 1e-6} {unit}" for times in (2, 0.1)]
    return (
        [value // 2, value * 2]
        if isinstance(value, int) and value
        else [value / 2, value * 2]
        if value
        else [2, 0.5]
    )


def with_network(base):
    is_simai = base.get("collectives", {}).get("tuning") == "simai"
    stack = (
        {"training.stack": base["training"].get("stack", "megatron-core")}
        if "model" in base
        else {}
    )
    return with_values(base, stack | ({} if is_simai else {"cluster.network": "rdma"}))


@pytest.mark.parametrize(
    ("key", "kinds"),
    list(settings_of(Scenario)),
    ids=lambda p: p if isinstance(p, str) else "",
)
def test_a_setting_changes_some_result(key, kinds):
    for base in map(with_network, BASES):
        for value in other_values(key, kinds, base):
            changed = result(json.dumps(with_values(base, {key: value})))
            if not isinstance(changed, str) and changed != result(json.dumps(base)):
                return
    pytest.fail(f"{key} changed nothing")


def test_the_other_settings_act_or_have_their_tests():
    assert all(not isinstance(result(json.dumps(with_network(b))), str) for b in BASES)
    for key, (changes, value) in RESTATED.items():
        assert result(json.dumps(with_values(DENSE, changes | {key: value}))) != result(
            json.dumps(DENSE)
        )
    assert all(Path(__file__).with_stem(name).is_file() for name in ELSEWHERE.values())
