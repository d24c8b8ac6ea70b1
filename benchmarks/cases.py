"""The studies that are timed."""

import random
from typing import Any

from steptime.settings.dotted import with_values

Study = dict[str, Any]


def llama_405b(gpus: int = 16384, **changes: Any) -> Study:
    study = {
        "cluster": {"gpu": "H100", "gpus": gpus},
        "model": "llama3-405b",
        "training": {"seq_len": 8192, "micro_batches": 16},
        "parallel": {"tp": 8, "pp": 16, "vpp": 4, "overlap_tp": True},
    }
    return with_values(study, changes)


def model(name: str, gpus: int, seq_len: int, micro_batches: int, **plan: Any) -> Study:
    return {
        "cluster": {"gpu": "H100", "gpus": gpus},
        "model": name,
        "training": {"seq_len": seq_len, "micro_batches": micro_batches},
        "parallel": plan,
    }


def hosts(count: int, collective: str, routing: str = "adaptive") -> Study:
    """Hosts of one GPU under a fat tree, sending every flow, with nothing folded."""
    fabric = {"kind": "fat-tree", "nodes_per_leaf": 16, "link_latency": 0}
    cluster = {"gpu": "H100", "gpus": count, "gpus_per_node": 1, "fabric": fabric}
    return {
        "cluster": cluster | {"routing": routing},
        "workload": {"collective": collective, "size": "64 GiB"},
        "collectives": {"tuning": "simai", "send_latency": 0},
        "simulation": {"fidelity": "flow", "fold": False},
    }


CONGESTED = {
    "cluster": {"routing": "ecmp", "fabric": {"oversubscription": 3}},
    "faults": [{"kind": "slow_gpu", "rank": 5000, "factor": 1.3}],
}
JITTER = [*CONGESTED["faults"], {"kind": "jitter", "spread": 0.02}]
UNEVEN = {"training.routing_imbalance": 1.3, "training.precision": "fp8"}

STEPS = {
    "Llama 3 405B, 16,384 GPUs": llama_405b(),
    "with ECMP, 3:1 and a slow GPU": llama_405b(**CONGESTED),
    "with jitter on every GPU too": llama_405b(**CONGESTED | {"faults": JITTER}),
    "DeepSeek-V3, 2,048 GPUs, EP 64, uneven": with_values(
        model("deepseek-v3", 2048, 4096, 64, pp=16, ep=64), UNEVEN
    ),
    "Llama 3 405B, 131,072 GPUs": llama_405b(131072),
    "Llama 3 8B, 8 GPUs": model("llama3-8b", 8, 8192, 4, tp=2),
    "odd degrees: 3 × 7 × 11": model("gpt3-175b", 231, 2049, 21, tp=3, pp=7),
    "a million tokens, CP 64": model("llama3-70b", 2048, 2**20, 4, tp=8, cp=64, pp=4),
    "64 stages, 512 micro-batches": model("llama3-405b", 1024, 8192, 512, tp=8, pp=64),
    "FSDP on 4,096 GPUs": model("llama3-70b", 4096, 8192, 2, zero=3),
    "DualPipe, DeepSeek-V3": model(
        "deepseek-v3", 2048, 4096, 64, pp=16, ep=64, schedule="dualpipe"
    ),
    "Hashed all-to-all, 512 hosts, flow": hosts(512, "all_to_all", "ecmp"),
}


def random_step(seed: int) -> Study:
    """A small step with contention of some kind, which `flow` fidelity can still run."""
    pick = random.Random(seed).choice
    sizes = {"layers": 4, "hidden": pick([2048, 4096]), "heads": 16, "gated_mlp": True}
    experts = pick([{}, {"experts": 16, "top_k": 2}])
    fabric = {
        "kind": pick(["rail", "fat-tree"]),
        "nodes_per_leaf": 2,
        "oversubscription": pick([1, 2, 4]),
    }
    return {
        "cluster": {
            "gpu": "H100",
            "gpus": 32,
            "fabric": fabric,
            "routing": pick(["adaptive", "ecmp"]),
        },
        "model": sizes | experts,
        "training": {"seq_len": pick([4096, 8192]), "micro_batches": pick([1, 2, 4])},
        "parallel": {
            "tp": pick([1, 2, 4]),
            "pp": pick([1, 2]),
            "ep": pick([2, 4]) if experts else 1,
            "zero": pick([0, 1, 3]),
            "overlap_tp": pick([True, False]),
        },
        "faults": pick([[], [], [{"kind": "slow_nic", "rank": 3, "factor": 2}]]),
        "simulation": {"seed": seed},
    }
