"""Whether a plan can train a model, and how it divides the batch and the layers."""

import itertools

from steptime.errors import InvalidScenario
from steptime.schedules import Pipeline
from steptime.study.stages import Degrees, TransformerRun
from steptime.workload.architecture import architecture_of
from steptime.workload.builder import check_ops

Problems = list[tuple[object, str]]  # each a condition, and what to say if it is true


def count_micro_batches(run: TransformerRun, degrees: Degrees) -> int:
    training = run.training
    per_round = training.micro_batch * degrees.dp
    return training.micro_batches or (training.global_batch or 0) // per_round


def pipeline_of(run: TransformerRun, degrees: Degrees) -> Pipeline:
    """Check the plan against the model and the batch."""
    plan = run.parallel
    chunks = degrees.pp * (plan.traits.chunks_per_stage or plan.vpp)
    pipeline = Pipeline(degrees.pp, chunks, count_micro_batches(run, degrees))
    for found, message in [
        *_sharding_problems(run, degrees),
        *_expert_problems(run, degrees),
        *_pipeline_problems(run, pipeline),
    ]:
        if found:
            raise InvalidScenario(message)
    layers = run.model.layers + run.model.mtp_layers
    check_ops(6 * layers * pipeline.micro_batches * run.training.iterations)
    return pipeline


def _sharding_problems(run: TransformerRun, degrees: Degrees) -> Problems:
    model, training, plan = architecture_of(run.model), run.training, run.parallel
    tp, cp, gpu = degrees.tp, degrees.cp, run.processor
    sequence_shards = cp * (tp if plan.sequence_parallel else 1)
    return [
        (
            model.heads % tp or (model.kv_heads % tp and tp % model.kv_heads),
            f"parallel.tp: {tp} does not divide {model.heads} heads with "
            f"{model.kv_heads} kv_heads; change tp",
        ),
        (
            plan.cp_comm == "all_to_all" and model.heads % (tp * cp),
            f"parallel.cp_comm: all_to_all needs tp × cp = {tp * cp} to divide the "
            f"{model.heads} heads; use ring",
        ),
        (
            training.seq_len % sequence_shards,
            f"training.seq_len: {training.seq_len} does not divide into the plan's "
            f"{sequence_shards} shards; change it, tp or cp",
        ),
        (
            (training.global_batch or 0) % (training.micro_batch * degrees.dp),
            f"training.global_batch: {training.global_batch} is not a multiple of "
            f"micro_batch × dp = {training.micro_batch} × {degrees.dp}; change one",
        ),
        (
            plan.zero_shards and not plan.zero,
            "parallel.zero_shards: nothing is sharded when zero is 0; remove one",
        ),
        (
            training.precision.endswith("fp8") and not gpu.fp8_flops,
            "training.precision: this GPU has no fp8 arithmetic; use bf16",
        ),
        (
            training.precision == "mxfp8" and gpu.generation != "blackwell",
            "training.precision: mxfp8 needs a Blackwell GPU; use fp8",
        ),
    ]


def _expert_problems(run: TransformerRun, degrees: Degrees) -> Problems:
    model, training = architecture_of(run.model), run.training
    imbalance = training.routing_imbalance
    if not model.experts:
        mend = "need a model with experts; leave them out"
        return [
            (
                degrees.ep > 1 or degrees.etp not in (1, degrees.tp),
                f"parallel: ep and etp {mend}",
            ),
            (
                training.capacity_factor or imbalance > 1,
                f"training: capacity_factor and routing_imbalance {mend}",
            ),
        ]
    most = min(degrees.ep, model.experts / model.top_k)
    return [
        (
            model.experts % degrees.ep,
            f"parallel.ep: {degrees.ep} does not divide {model.experts} experts; change it",
        ),
        (
            degrees.ep > 1 and imbalance > most,
            f"training.routing_imbalance: no rank can take over {most:g} times the mean; "
            "lower it",
        ),
    ]


def _pipeline_problems(run: TransformerRun, pipeline: Pipeline) -> Problems:
    plan = run.parallel
    layers = run.model.layers
    stages, chunks, micro_batches = pipeline
    given = plan.layers_per_chunk
    return [
        (
            plan.vpp > (plan.traits.chunks_per_stage or plan.vpp),
            f"parallel.vpp: {plan.schedule} sets its own chunks; leave vpp out",
        ),
        (
            chunks > layers + 2,
            f"parallel: {chunks} chunks are too many for {layers} layers; lower pp or vpp",
        ),
        (
            given is not None
            and (len(given) != chunks or sum(given) != layers or 0 in given[1:-1]),
            f"parallel.layers_per_chunk: give {chunks} numbers that add up to {layers}, "
            "of which only the first and last may be 0",
        ),
        (
            plan.traits.is_mirrored
            and (stages % 2 or micro_batches % 2 or micro_batches < 2 * stages),
            f"parallel.schedule: {plan.schedule} needs an even pp, and an even number of "
            f"micro-batches that is at least twice that, not {stages} and {micro_batches}",
        ),
    ]


def split_layers(run: TransformerRun, chunks: int) -> list[range]:
    """Each chunk's layers, the first's with the embedding and the last's with the loss.

    Where they do not divide evenly, those two get the fewest. The last also gives up two
    for each further token that it predicts, which takes a layer and another loss.
    """
    layers, further = run.model.layers, 2 * run.model.mtp_layers
    further = min(further, layers // chunks)
    size, extra = divmod(layers + further, chunks)
    first = 1 if extra < chunks - 1 else 0
    even = [size + (first <= at < first + extra) for at in range(chunks)]
    sizes = run.parallel.layers_per_chunk or even
    edges = [-1, *itertools.accumulate(sizes[:-1]), layers + 1]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def chunk_sizes(run: TransformerRun, chunks: int) -> list[int]:
    """As `layers_per_chunk` counts them: without the embedding and the loss."""
    layers = range(run.model.layers)
    return [sum(n in layers for n in each) for each in split_layers(run, chunks)]
