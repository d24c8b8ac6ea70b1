"""Which plans Megatron-LM can launch, and with what flags."""

import math
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import polars as pl

from steptime.arrays import Array
from steptime.pipeline.planning import plan_scenario
from steptime.search.space import Space
from steptime.study.conditions import Placement
from steptime.study.megatron import (
    LATENT_VALUES,
    PIPELINE_FIRST,
    SWITCHES,
    VALUES,
    ZERO_OF_STRATEGY,
)
from steptime.study.reader import expand_study
from steptime.study.scenario import Scenario
from steptime.study.stages import Degrees, ProgramSettings, TransformerRun
from steptime.workload.architecture import Architecture, architecture_of
from steptime.workload.data_parallel import DataParallel
from steptime.workload.operators import Operators
from steptime.workload.transformer_plan import chunk_sizes, pipeline_of

Flags = dict[str, Any]  # True stands for a flag alone, and False or None for no flag
# Read from other tools' command lines, or written only under a condition.
UNWRITTEN = {
    "num-key-value-heads",
    "padded-vocab-size",
    "num-virtual-stages-per-pipeline-rank",
}
WORDS = {
    "rms": "RMSNorm",
    "layer": "LayerNorm",
    "ring": "p2p",
    "all_to_all": "a2a",
    "none": None,
}


def is_launchable(plans: pl.DataFrame, space: Space) -> Array:
    """Megatron has only 1F1B, interleaved in whole rounds, and FSDP with no stages."""
    per_round = (
        space.gpus
        // (pl.col("tp") * pl.col("cp") * pl.col("pp"))
        * pl.col("micro_batch")
    )
    micro_batches = pl.col("tokens") // space.base.training.seq_len // per_round
    is_flat = pl.col("pp") == 1
    return (
        plans.select(
            (pl.col("schedule").cast(pl.String) == "1f1b")
            & (is_flat | (pl.col("zero") < 2))
            & ((pl.col("vpp") == 1) | (~is_flat & (micro_batches % pl.col("pp") == 0)))
            & (~pl.col("overlap_tp") | space.base.parallel.sequence_parallel)
        )
        .to_series()
        .to_numpy()
    )


def flags_for(
    given: dict[str, Any], folder: Path, changes: dict[str, Any]
) -> tuple[str, list[str]]:
    """The plan's flags, and the keys that change its step but that no flag can say."""
    (named,) = expand_study("study", given, folder, changes)
    program = plan_scenario(named, "study").settings["program"]
    assert isinstance(program, ProgramSettings)
    run, degrees = program.jobs[0].transformer, program.jobs[0].degrees
    assert run
    flags, left_out = _of_run(run, degrees), []
    for key, more in _of_tuning(named.scenario, run, degrees):
        flags |= more or {}
        left_out += [key] if more is None else []
    return " ".join(_words(flags)), left_out


def _of_tuning(
    scenario: Scenario, run: TransformerRun, degrees: Degrees
) -> Iterator[tuple[str, Flags | None]]:
    """Each key that only a study sets, and never a search, with its flags if it has any."""
    plan, given = run.parallel, scenario.parallel.model_fields_set
    if shards := degrees.zero_shards:
        # Megatron keeps as many copies of the experts as of the other weights.
        copies = degrees.dp * degrees.cp // shards
        of_experts = degrees.expert_dp // math.gcd(degrees.expert_dp, shards)
        is_same = not run.model.experts or of_experts == copies
        flags = {"num-distributed-optimizer-instances": copies}
        yield "parallel.zero_shards", flags if is_same else None
    if "bucket" in given:
        count = plan.bucket // DataParallel(Operators(run, degrees)).gradient_bytes
        flags = {"ddp-bucket-size": max(count, 1)}
        yield "parallel.bucket", flags if plan.zero < 2 else None
    yield from (
        (f"parallel.{key}", None) for key in ("prefetch", "fusion") if key in given
    )
    placement = scenario.placement
    if placement.kind != "packed" or placement.gpus or placement.table:
        yield "placement", None
    if placement.order:
        yield "placement.order", _of_order(placement, run, degrees)


def _of_order(
    placement: Placement, run: TransformerRun, degrees: Degrees
) -> Flags | None:
    def is_like(order: tuple[str, ...]) -> bool:
        """An axis of one rank may be anywhere."""
        own, other = (
            [axis for axis in each if getattr(degrees, axis) > 1]
            for each in (placement.axes, order)
        )
        return own == other

    if is_like(Placement().axes):
        return {}
    has_same_replicas = not run.model.experts or degrees.expert_dp == degrees.dp
    if is_like(PIPELINE_FIRST) and has_same_replicas:
        return {"use-tp-pp-dp-mapping": True}
    return None


def _of_run(run: TransformerRun, degrees: Degrees) -> Flags:
    model = architecture_of(run.model)
    sections = {"model": model, "training": run.training, "parallel": run.parallel}

    def value(dotted: str) -> Any:
        section, key = dotted.split(".")
        return getattr(sections[section], key)

    flags = {
        name: value(key) for name, (key, _) in VALUES.items() if name not in UNWRITTEN
    }
    flags = {name: WORDS.get(each, each) or None for name, each in flags.items()}
    flags |= {name: value(key) for name, key in SWITCHES.items()}
    flags |= _model(model, run) | _training(run, degrees)
    return flags | _parallel(model, run, degrees)


def _words(flags: Flags) -> Iterator[str]:
    for name, value in flags.items():
        if value is not None and value is not False:
            words = (
                [] if value is True else value if isinstance(value, list) else [value]
            )
            yield shlex.join([f"--{name}", *map(str, words)])


def _model(model: Architecture, run: TransformerRun) -> Flags:
    flags: Flags = {
        "max-position-embeddings": max(model.learned_positions, run.training.seq_len),
        "position-embedding-type": "rope" if model.rotary else None,
        "untie-embeddings-and-output-weights": not model.tied_embeddings,
        "disable-bias-linear": model.biases != "all",
        "add-qkv-bias": model.biases in ("qkv", "attention"),
        "window-size": model.sliding_window and f"{model.sliding_window},0",
    }
    if not run.training.stack.dropout:
        flags |= {"attention-dropout": 0, "hidden-dropout": 0}
    if model.is_latent:
        flags |= {"multi-latent-attention": True, "kv-channels": None}
        flags |= {
            name: getattr(model, key.split(".")[1]) or None
            for name, (key, _) in LATENT_VALUES.items()
        }
    elif model.kv_heads < model.heads:
        flags |= {"group-query-attention": True, "num-query-groups": model.kv_heads}
    if model.experts:
        dense, sparse = model.dense_layers, model.layers - model.dense_layers
        flags |= {
            "moe-grouped-gemm": True,
            "moe-layer-freq": f"([0]*{dense}+[1]*{sparse})" if dense else None,
        }
    return flags


def _training(run: TransformerRun, degrees: Degrees) -> Flags:
    training, micro_batches = run.training, pipeline_of(run, degrees).micro_batches
    is_fp8, is_full = training.precision.endswith("fp8"), training.recompute == "full"
    is_selective = training.recompute == "selective" and training.flash_attention
    model = architecture_of(run.model)
    modules = [
        "layernorm",
        *["mla_up_proj"] * model.is_latent,
        *["moe_act"] * bool(model.experts),
    ]
    has_engine = training.stack.transformer_engine
    return {
        "global-batch-size": micro_batches * training.micro_batch * degrees.dp,
        "fp16" if training.precision == "fp16" else "bf16": True,
        "fp8-format": "hybrid" if is_fp8 else None,
        # Its default, delayed scaling, cannot recompute norms.
        "fp8-recipe": {"mxfp8": "mxfp8", "fp8": "tensorwise"}.get(training.precision),
        "grad-reduce-in-bf16": training.gradient_precision == "bf16"
        or (
            training.precision != "fp16"
            and run.parallel.zero > 1
            and not training.gradient_precision
        ),
        "recompute-method": "uniform" if is_full else None,
        "recompute-num-layers": 1 if is_full else None,
        "recompute-modules": modules if is_selective else None,
        "transformer-impl": None if has_engine else "local",
        "use-flash-attn": training.flash_attention and not has_engine,
        "attention-backend": "unfused"
        if has_engine and not training.flash_attention
        else None,
        "moe-pad-expert-input-to-capacity": bool(training.capacity_factor),
        "moe-expert-capacity-factor": training.capacity_factor,
    }


def _parallel(model: Architecture, run: TransformerRun, degrees: Degrees) -> Flags:
    plan, chunks = run.parallel, pipeline_of(run, degrees).chunks
    strategies = {zero: name for name, zero in ZERO_OF_STRATEGY.items()}
    is_deepep = plan.ep_comm == "deepep" and degrees.ep > 1
    flags: Flags = {
        "sequence-parallel": plan.sequence_parallel and degrees.tp > 1,
        "tp-comm-overlap": plan.overlap_tp and degrees.tp > 1,
        "cp-comm-type": WORDS[plan.cp_comm] if degrees.cp > 1 else None,
        "expert-model-parallel-size": degrees.ep if model.experts else None,
        "expert-tensor-parallel-size": degrees.etp if model.experts else None,
        "moe-token-dispatcher-type": ("flex" if is_deepep else "alltoall")
        if model.experts
        else None,
        "use-distributed-optimizer": plan.zero > 0,
        "overlap-param-gather": plan.zero > 0 and plan.overlap_dp,
    }
    if plan.zero > 1:
        flags |= {
            "use-megatron-fsdp": True,
            "data-parallel-sharding-strategy": strategies[plan.zero],
            "ckpt-format": "fsdp_dtensor",
        }
    if chunks > 1:
        sizes = chunk_sizes(run, chunks)
        layout = "|".join(f"t*{size}" if size else "" for size in sizes)
        flags["pipeline-model-parallel-layout"] = f"E{layout}{'m' * model.mtp_layers}L"
    return flags
