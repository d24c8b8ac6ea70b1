"""Reading a Megatron-LM command line as a study."""

import re
from collections.abc import Callable
from typing import Any

from steptime.errors import InputError
from steptime.study.flags import Flags
from steptime.study.training import gradient_bytes

# Flags whose value is a key's value, and flags that set a key by being there.
VALUES: dict[str, tuple[str, Callable[[str], Any]]] = {
    "num-layers": ("model.layers", int),
    "hidden-size": ("model.hidden", int),
    "ffn-hidden-size": ("model.ffn_hidden", int),
    "num-attention-heads": ("model.heads", int),
    "num-key-value-heads": ("model.kv_heads", int),
    "kv-channels": ("model.head_dim", int),
    "vocab-size": ("model.vocab", int),
    "padded-vocab-size": ("model.vocab", int),
    "normalization": ("model.norm", lambda word: word.lower().removesuffix("norm")),
    "window-size": (
        "model.sliding_window",
        lambda pair: int(pair.strip("()").split(",")[0]),
    ),
    "num-experts": ("model.experts", int),
    "moe-router-topk": ("model.top_k", int),
    "moe-ffn-hidden-size": ("model.expert_ffn_hidden", int),
    "moe-shared-expert-intermediate-size": ("model.shared_expert_ffn_hidden", int),
    "mtp-num-layers": ("model.mtp_layers", int),
    "seq-length": ("training.seq_len", int),
    "micro-batch-size": ("training.micro_batch", int),
    "global-batch-size": ("training.global_batch", int),
    "recompute-granularity": ("training.recompute", str),
    "tensor-model-parallel-size": ("parallel.tp", int),
    "pipeline-model-parallel-size": ("parallel.pp", int),
    "context-parallel-size": ("parallel.cp", int),
    "expert-model-parallel-size": ("parallel.ep", int),
    "expert-tensor-parallel-size": ("parallel.etp", int),
    "num-virtual-stages-per-pipeline-rank": ("parallel.vpp", int),
    "cp-comm-type": (
        "parallel.cp_comm",
        {"p2p": "ring", "a2a": "all_to_all"}.__getitem__,
    ),
}
LATENT_VALUES = {
    "q-lora-rank": ("model.q_rank", 0),
    "kv-lora-rank": ("model.kv_rank", 32),
    "qk-head-dim": ("model.head_dim", 128),
    "qk-pos-emb-head-dim": ("model.rope_dim", 64),
    "v-head-dim": ("model.value_dim", 128),
}
SWITCHES = {
    "swiglu": "model.gated_mlp",
    "qk-layernorm": "model.qk_norm",
    "cross-entropy-loss-fusion": "training.fused_loss",
    "sequence-parallel": "parallel.sequence_parallel",
    "tp-comm-overlap": "parallel.overlap_tp",
    "overlap-grad-reduce": "parallel.overlap_dp",
}
# Flags that leave a step's time and memory as they are.
HARMLESS = re.compile(
    r"(.*-)?(lr|adam|log|logging|eval|save|load|ckpt|data|tokenizer|tensorboard|wandb|seed"
    r"|init|eps|epsilon|decay|clip|rotary|split|exit|timeout|master|rdzv|workers|coeff)(-.*)?"
    r"|train-(iters|samples)|node-rank|(vocab|merge)-file|bf16|max-position-embeddings"
    r"|use-(mcore-models|flash-attn)|overlap-param-gather|moe-grouped-gemm|fp8-amax-.*"
)
PIPELINE_FIRST = ("tp", "cp", "pp", "dp")
ZERO_OF_STRATEGY = {
    "no_shard": 0,
    "optim": 1,
    "optim_grads": 2,
    "optim_grads_params": 3,
}


def study_keys(flags: Flags) -> dict[str, Any]:
    """Dotted keys. What the command leaves out is off, as in Megatron."""
    for name in ("num-layers", "hidden-size", "num-attention-heads", "seq-length"):
        if name not in flags:
            raise InputError(f"{flags.origin}: has no --{name}; give the whole command")
    keys = {
        key: flags.get(name, None, read)
        for name, (key, read) in VALUES.items()
        if name in flags
    }
    keys |= {key: name in flags for name, key in SWITCHES.items()}
    keys |= _model(flags, keys) | _training(flags) | _parallel(flags, keys)
    if "use-tp-pp-dp-mapping" in flags:
        keys["placement.order"] = "-".join(PIPELINE_FIRST)
    if count := flags.get("ddp-bucket-size"):
        given = keys.get("training.gradient_precision")
        width_bytes = gradient_bytes(
            keys["training.precision"], given, keys["parallel.zero"]
        )
        keys["parallel.bucket"] = f"{count * width_bytes} B"
    # A launcher may leave these to the scheduler, or to the shell.
    per_node, nodes = (
        flags.get(name, "", str) for name in ("nproc-per-node", "nnodes")
    )
    if per_node.isdecimal():
        keys["cluster.gpus_per_node"] = int(per_node)
        if nodes.isdecimal() or not (
            nodes or re.search(r"\b(srun|mpirun)\b", flags.text)
        ):
            keys["cluster.gpus"] = int(per_node) * int(nodes or 1)
    return keys


def sharding_keys(flags: Flags, known: dict[str, Any]) -> dict[str, Any]:
    """Megatron counts copies, where a study counts shards, so this needs the GPUs."""
    copies, gpus = (
        flags.get("num-distributed-optimizer-instances", 1),
        known["cluster.gpus"],
    )
    if copies <= 1 or not isinstance(gpus, int):
        return {}
    per_replica = known.get("parallel.tp", 1) * known.get("parallel.pp", 1)
    shards, rest = divmod(gpus, max(per_replica, 1) * copies)
    if rest:
        raise InputError(
            f"{flags.origin}: {copies} instances of the optimizer do not divide the "
            f"replicas on {gpus} GPUs; change one"
        )
    return {"parallel.zero_shards": shards}


def remarks(flags: Flags) -> list[str]:
    """What the study may lack. Ask once the keys have been read."""
    found = []
    if "vocab-size" not in flags and "padded-vocab-size" not in flags:
        found.append(
            "The command does not give the vocabulary's size; set model.vocab."
        )
    if "bf16" not in flags and "fp16" not in flags:
        found.append("Training in fp32 is not modelled, so bf16 is taken.")
    if re.search(r"\b(then|esac)\b", flags.text):
        found.append(
            "The script has branches, and the flags of all of them were taken."
        )
    if unread := [f"--{name}" for name in flags.unread if not HARMLESS.fullmatch(name)]:
        found.append(f"Left out, though they may matter: {' '.join(unread)}")
    return found


def _model(flags: Flags, known: dict[str, Any]) -> dict[str, Any]:
    positions = flags.get("position-embedding-type", "learned_absolute", str)
    is_rotary = (
        positions.endswith(("rope", "yarn"))
        or "use-rotary-position-embeddings" in flags
    )
    biases = "qkv" if "add-qkv-bias" in flags else "none"
    keys = {
        "model.tied_embeddings": "untie-embeddings-and-output-weights" not in flags,
        "model.norm": known.get("model.norm", "layer"),
        "model.biases": biases if "disable-bias-linear" in flags else "all",
        "model.rotary": is_rotary,
    }
    if positions == "learned_absolute" and not is_rotary:
        keys["model.learned_positions"] = flags.get("max-position-embeddings", 0)
    if "multi-latent-attention" in flags:
        keys["model.attention"] = "mla"
        keys |= {
            key: flags.get(name, usual) for name, (key, usual) in LATENT_VALUES.items()
        }
    elif "group-query-attention" in flags:
        keys["model.kv_heads"] = flags.get("num-query-groups", 1)
    if "num-experts" in flags:
        keys["model.dense_layers"] = flags.get(
            "moe-layer-freq", 0, _leading_dense_layers
        )
    return keys


def _leading_dense_layers(pattern: str) -> int:
    match = re.fullmatch(
        r"1|\(?(\[0\](?:\*(\d+))?\+)?\[1\]\*\d+\)?", pattern.replace(" ", "")
    )
    if not match:
        raise ValueError(pattern)
    return int(match[2] or bool(match[1]))


def _chunk_sizes(layout: str) -> list[int]:
    """`Et*3|(tt|)*2L` is the embedding and three layers; two chunks of two; the loss."""
    for repeated in (r"\(([^)]{1,99})\)\*(\d{1,3})", r"(\w)\*(\d{1,3})"):
        layout = re.sub(repeated, lambda found: found[1] * int(found[2]), layout)
    if not re.fullmatch(r"E[t|,m]*L", layout):
        raise ValueError(layout)
    return [chunk.count("t") for chunk in layout.split("|")]


def _training(flags: Flags) -> dict[str, Any]:
    precision = "fp16" if "fp16" in flags else "bf16"
    if "fp8-format" in flags:
        precision = "mxfp8" if flags.get("fp8-recipe", read=str) == "mxfp8" else "fp8"
    keys: dict[str, Any] = {"training.precision": precision}
    if "global-batch-size" not in flags:
        keys["training.micro_batches"] = 1
    if "recompute-activations" in flags:
        keys["training.recompute"] = "selective"
    if "checkpoint-activations" in flags:
        keys["training.recompute"] = "full"
    if "moe-pad-expert-input-to-capacity" in flags:
        keys["training.capacity_factor"] = flags.get(
            "moe-expert-capacity-factor", 1, float
        )
    if "accumulate-allreduce-grads-in-fp32" in flags:
        keys["training.gradient_precision"] = "fp32"
    if "grad-reduce-in-bf16" in flags:
        keys["training.gradient_precision"] = "bf16"
    is_local = flags.get("transformer-impl", read=str) == "local"
    if is_local or "use-legacy-models" in flags or "deepspeed" in flags:
        keys["training.stack"] = (
            "megatron-deepspeed" if "deepspeed" in flags else "megatron-lm"
        )
        keys["training.flash_attention"] = "use-flash-attn" in flags
    elif flags.get("attention-backend", read=str) in ("unfused", "local"):
        keys["training.flash_attention"] = False
    return keys


def _parallel(flags: Flags, known: dict[str, Any]) -> dict[str, Any]:
    keys: dict[str, Any] = {"parallel.zero": int("use-distributed-optimizer" in flags)}
    if "zero-stage" in flags:
        keys["parallel.zero"] = flags.get("zero-stage")
    if any(
        f"use-{kind}" in flags
        for kind in ("megatron-fsdp", "custom-fsdp", "torch-fsdp2")
    ):
        strategy = "data-parallel-sharding-strategy"
        keys["parallel.zero"] = flags.get(strategy, 3, ZERO_OF_STRATEGY.__getitem__)
    if "num-experts" in flags:
        is_flex = flags.get("moe-token-dispatcher-type", read=str) == "flex"
        keys["parallel.ep_comm"] = "deepep" if is_flex else "all_to_all"

    layers, stages = known["model.layers"], max(known.get("parallel.pp", 1), 1)
    if per_chunk := flags.get("num-layers-per-virtual-pipeline-stage"):
        ends = sum(
            f"account-for-{end}-in-pipeline-split" in flags
            for end in ("embedding", "loss")
        )
        keys["parallel.vpp"] = (layers + ends) // (stages * per_chunk)
    if sizes := flags.get("pipeline-model-parallel-layout", None, _chunk_sizes):
        keys |= {
            "parallel.vpp": len(sizes) // stages,
            "parallel.layers_per_chunk": sizes,
        }
    first, last = (
        flags.get(f"decoder-{end}-pipeline-num-layers") for end in ("first", "last")
    )
    if (first, last) != (None, None):
        chunks = (keys | known).get("parallel.vpp", 1)
        sizes = [first, *[None] * (stages - 2), last]
        rest = (layers - (first or 0) - (last or 0)) // max(sizes.count(None), 1)
        keys["parallel.layers_per_chunk"] = [
            (rest if size is None else size) // chunks for size in sizes
        ] * chunks
    return keys
