"""A sharding search as a workload: from its settings to a program and its tables."""

import json
import math

import numpy as np
import polars as pl

from steptime.parallel.groups import Layout
from steptime.sharding.costs import Cost, weights_of
from steptime.sharding.graph import Form, Graph, Operand
from steptime.sharding.layouts import Splits, dimension_splits
from steptime.sharding.lowering import ShardedStep
from steptime.sharding.search import DoesNotFit, Result, costs_of, shard, total
from steptime.sharding.timed_costs import product_shape
from steptime.sharding.transformer import TransformerGraph
from steptime.study.sharding import Batch, ShardingRun
from steptime.tables import SHARDING, SHARDING_SEARCHES, Tables, table
from steptime.workload.architecture import architecture_of
from steptime.workload.builder import Program, check_ops

# A plan that takes less than this share of the memory is not held back by it.
SLACK = 0.95


def sharded_program(
    run: ShardingRun,
) -> tuple[Program, dict[str, float], Layout, Tables]:
    run = _with_best_pass(run)
    result = _search(run)
    step = ShardedStep(result.sharded, run)
    program = step.program()
    layout = Layout(np.zeros(run.devices, int), step.communicators())
    searches = table(
        SHARDING_SEARCHES,
        cost=[result.cost],
        unit="bytes" if run.search.counts_bytes else "s",
        memory_bytes=result.memory_bytes,
        capacity_bytes=run.capacity_bytes,
        passes=run.passes,
        gap=result.gap,
        entries=result.entries,
    )
    tables = {"sharding": _operators(result, run), "sharding_searches": searches}
    return program, _figures(result, run), layout, tables


def _with_best_pass(run: ShardingRun) -> ShardingRun:
    """Halve a pass of no fixed size until it fits, and then while that saves time.

    A smaller pass leaves memory for copies of the weights, which spare communication.
    """
    best, least = None, math.inf
    while isinstance(batch := run.source, Batch) and not batch.is_fixed:
        parts = 2
        try:
            found = _search(run, is_rough=True)
        except DoesNotFit as error:
            # Memory falls no faster than the pass, so no larger one can fit.
            parts = 2 ** math.ceil(math.log2(error.ratio))
        else:
            if found.cost >= least:
                break
            best, least = run, found.cost
            # Counts of bytes are for one pass, so they cannot compare two sizes.
            if (
                run.search.counts_bytes
                or found.memory_bytes < SLACK * run.capacity_bytes
            ):
                break
        if batch.sequences == 1:
            break
        parts = min(parts, batch.sequences)
        batch = batch.model_copy(update={"sequences": batch.sequences // parts})
        run = run.model_copy(update={"source": batch, "passes": run.passes * parts})
    return best or run


def _search(run: ShardingRun, is_rough: bool = False) -> Result:
    operators = _graph(run).operators(run.search.is_training)
    check_ops(len(operators) * run.passes)
    return shard(operators, run, is_rough)


def _graph(run: ShardingRun) -> Graph:
    if isinstance(run.source, Batch):
        return TransformerGraph(run.source)
    from steptime.sharding.onnx_file import read_onnx

    return read_onnx(run.source)


def _operators(result: Result, run: ShardingRun) -> pl.DataFrame:
    model, sharded, rows = costs_of(run), result.sharded, []
    for at, (own, arriving) in enumerate(sharded.costs(model)):
        name, form, sources, layer = sharded.operators[at]
        splits, both = sharded.strategies[at], total([own, arriving])
        rows.append(
            {
                "operator": at,
                "name": name,
                "kind": form.kind,
                "layer": layer,
                "input_splits": ", ".join(_text(each, splits) for each in form.inputs),
                "output_splits": _text(form.output, splits),
                "inputs": json.dumps([each for each in sources if each is not None]),
                "computation": model.score(Cost(computation=own.computation)),
                "communication": model.score(Cost(communication=own.communication)),
                "redistribution": model.score(arriving),
                "gradients": model.score(Cost(gradients=own.gradients)),
                "cost": model.score(both),
                "memory_bytes": round(both.memory_bytes),
            }
        )
    return pl.DataFrame(rows, schema=SHARDING)


def _text(operand: Operand, splits: Splits) -> str:
    return "×".join(map(str, dimension_splits(operand, splits))) or "1"


def _figures(result: Result, run: ShardingRun) -> dict[str, float]:
    """The step's row of the work table."""
    (operators, strategies, _), gpu = result.sharded, run.processor
    forms, is_training = [each.form for each in operators], run.search.is_training
    wholes = [_flops(form, (1,) * len(form.sizes), is_training) for form in forms]
    slices = [
        _flops(*each, is_training) for each in zip(forms, strategies, strict=True)
    ]
    figures: dict[str, float] = {
        "parameters": sum(
            math.prod(weight.tensor.shape)
            for form in forms
            for weight in weights_of(form)
        ),
        "model_flops": run.passes * sum(wholes),
        "hardware_flops": run.passes * run.devices * sum(slices),
        "peak_flops_per_s": run.devices * gpu.flops,
        "gpu_memory_bytes": gpu.memory,
        "is_calibrated": False,  # No measured run has had its operators split this way.
    }
    if isinstance(batch := run.source, Batch):
        figures["tokens"] = run.passes * batch.sequences * batch.seq_len
        figures["parameters"] = architecture_of(batch.model).parameters
    else:  # The last product has a row for each token, or for each sample classified.
        products = [form for form in forms if form.kind == "matmul"] or forms
        figures["tokens"] = math.prod(products[-1].output.tensor.shape[:-1])
    return figures


def _flops(form: Form, splits: Splits, is_training: bool) -> float:
    """Of one device's products. Each gradient takes as many as the forward pass."""
    if form.scores:
        return 4.0 * math.prod(form.scores) / math.prod(splits) * (1 + 2 * is_training)
    if form.kind != "matmul":
        return 0.0
    count, shape = product_shape(form, splits)
    gradients = sum(each.tensor.has_gradient for each in form.inputs[:2])
    return 2.0 * count * math.prod(shape) * (1 + gradients * is_training)
