"""Strategies, redistribution and costs, against examples that are worked by hand."""

import itertools
import math

import numpy as np
import pytest

from steptime.cluster.survey import survey
from steptime.errors import InvalidScenario
from steptime.sharding.graph import Graph, Tensor, parameter
from steptime.sharding.layouts import Placement, exchanges, placement_of, redistribution
from steptime.sharding.recursive import cut_costs
from steptime.sharding.search import Sharded, costs_of, shard, total
from steptime.sharding.strategies import candidates
from steptime.sharding.transformer import TransformerGraph
from steptime.study.gpus import Processor
from steptime.study.hardware import Cluster
from steptime.study.sharding import Batch, Sharding, ShardingRun
from steptime.workload.architecture import architecture_of

CLUSTER = survey(Cluster.model_validate({"gpu": "H100", "gpus": 64}))
ASCEND = {"device_target": "Ascend"}
ROWS, COLUMNS, WHOLE = ((2, 2), (0, 0)), ((0, 0), (2, 2)), ((0, 0), (0, 0))


def run_of(devices, **search):
    return ShardingRun.model_construct(
        search=Sharding(**search),
        devices=devices,
        processor=CLUSTER.gpu.part(Processor),
        usable_bytes=2**50,
        interconnect=CLUSTER.interconnect,
    )


def search(graph, devices, **settings):
    run = run_of(devices, **settings)
    return shard(graph.operators(run.search.is_training), run)


def chosen(result):
    operators, strategies, _ = result.sharded
    return {
        each.name: splits for each, splits in zip(operators, strategies, strict=True)
    }


def linear(graph, name, x, width):
    """Its strategies are (m, n, k): the output's axes come first."""
    return graph.add(name, "matmul", "mk,kn->mn", x, parameter((x.shape[1], width), 4))


def relu(graph, name, x):
    return graph.add(name, "activation", "mn->mn", x)


def product(m=128, k=64, n=32):
    graph = Graph()
    linear(graph, "product", Tensor((m, k), 4), n)
    return graph


def mlp(tokens, hidden):
    graph = Graph()
    x = linear(graph, "up", Tensor((tokens, hidden), 4), 4 * hidden)
    linear(graph, "down", relu(graph, "act", x), hidden)
    return graph


@pytest.mark.parametrize(
    ("m", "k", "n", "parts", "score"),
    [
        (4, 1, 1, (16383, 0, 8191), 19659.4),
        (2, 1, 2, (20480, 0, 4096), 22118.4),
        (1, 1, 4, (34816, 0, 0), 34816),
        (1, 4, 1, (26624, 17408, 0), 6989824),
    ],
)
def test_the_costs_of_a_matmul(m, k, n, parts, score):
    costs = costs_of(run_of(4, **ASCEND))
    cost = costs.operator(product().operators(True)[0].form, (m, n, k))
    assert cost[:3] == parts
    assert costs.score(cost) == pytest.approx(score)


def test_dearer_gradients_turn_data_parallelism_into_model_parallelism():
    assert chosen(search(product(), 4, **ASCEND))["product"] == (4, 1, 1)
    dearer = search(product(), 4, **ASCEND, costmodel_gamma=0.01)
    assert chosen(dearer)["product"] == (1, 4, 1)


@pytest.mark.parametrize(
    ("source", "target", "parts"),
    [
        (ROWS, WHOLE, (8192, 9216 + 3072, 0, 5 * 4096)),
        (WHOLE, ROWS, (16384, 0, 0, 16384)),
        (ROWS, COLUMNS, (8192, 2 * 9216, 0, 8192)),
        (COLUMNS, WHOLE, (10 * 4096, 9216 + 3072, 0, 10 * 4096)),
        (COLUMNS, ROWS, (10 * 4096, 2 * 9216, 0, 10 * 4096)),
        # Half of a split is gathered, so the rows must first be reshaped into two.
        (ROWS, ((2, 1), (0, 0)), (8 * 4096, 5120 + 3072, 0, 8 * 4096)),
    ],
)
def test_the_costs_of_a_redistribution(source, target, parts):
    costs, form = costs_of(run_of(4, **ASCEND)), product().operators(True)[0].form
    cost = costs.edge(form, form.output, Placement(source), Placement(target))
    assert cost == parts
    if (source, target) == (ROWS, WHOLE):
        assert costs.score(cost) == 4923392


def test_collectives_bring_any_layout_to_any_other():
    graph = Graph()
    graph.add(
        "product", "matmul", "bmk,kn->bmn", Tensor((8, 8, 8), 2), Tensor((8, 8), 2)
    )
    (operator,) = graph.operators(True)
    options = candidates(operator, Sharding(fully_use_device=False), 8)
    placements = {
        placement_of(operand, splits, 8)
        for splits in options
        for operand in (operator.form.inputs[0], operator.form.output)
    }

    def parts(layout):
        """Which part of the tensor each device holds."""
        held = np.zeros((8, 8, 8, 8), bool)
        for device in range(8):
            index = [(device >> (top - n)) % 2**n for top, n in layout]
            cuts = zip(index, [8 >> n for _, n in layout], strict=True)
            held[device, *(slice(i * size, (i + 1) * size) for i, size in cuts)] = True
        return held

    for source, target in itertools.product(placements, repeat=2):
        reach, summed = parts(source.layout), 0
        for collective, mask, _ in exchanges(source, target.layout):
            summed |= mask * ("reduce" in collective)
            groups = np.arange(8) & ~mask
            reach = np.array([reach[groups == each].any(axis=0) for each in groups])
        assert summed == source.partial
        assert (reach >= parts(target.layout)).all()


def test_a_sum_that_is_sliced_is_scattered_and_swapped_axes_are_not_stuck():
    assert exchanges(Placement(WHOLE, 3), ROWS) == (("reduce_scatter", 3, 1),)
    assert exchanges(Placement(WHOLE, 3), WHOLE) == (("all_reduce", 3, 1),)
    assert exchanges(Placement(ROWS), COLUMNS) == (("all_to_all", 3, 1 / 4),)
    steps, _ = redistribution(((2, 1), (1, 1)), ((1, 1), (2, 1)))
    assert [step.kind for step in steps] == ["all_gather", "all_to_all", "slice"]


def test_booleans_are_never_sent():
    graph = Graph()
    mask = graph.add("mask", "cast", "mn->mn", Tensor((64, 64), 1, is_boolean=True))
    graph.add("use", "cast", "mn->mn", mask)
    fixed = {"mask": [[4, 1]], "use": [[1, 4]]}
    with pytest.raises(InvalidScenario, match="booleans"):
        search(graph, 4, **ASCEND, strategies=fixed)


def test_the_recursive_search_halves_columns_and_then_rows():
    graph, recursive = (
        product(256, 1024, 4096),
        {"search_mode": "recursive_programming"},
    )
    form = graph.operators(True)[0].form
    first, second = (cut_costs(form, splits, 0.1) for splits in [(1, 1, 1), (1, 2, 1)])
    assert [first[0], first[1], second[0]] == pytest.approx(
        [209715.2, 131072, 104857.6]
    )
    assert first[None] == (1.5 * 131072) ** 2 / 350
    assert 2 not in second  # The columns and the inner axis are never both split.
    assert chosen(search(graph, 4, **recursive))["product"] == (2, 2, 1)
    dearer = search(graph, 4, **recursive, rp_matmul_mem_coef=1)
    assert chosen(dearer)["product"] == (1, 4, 1)


def test_the_recursive_search_follows_its_neighbours_and_checks_memory():
    recursive = {"search_mode": "recursive_programming"}
    result = search(mlp(64, 1024), 4, **recursive)
    assert chosen(result) == {"up": (1, 4, 1), "act": (1, 4), "down": (1, 1, 4)}
    fixed = search(mlp(64, 1024), 4, **recursive, strategies={"down": [[4, 1]]})
    assert chosen(fixed)["act"] == (4, 1)
    with pytest.raises(InvalidScenario, match="larger rp_matmul_mem_coef"):
        search(mlp(64, 1024), 4, **recursive, device_memory_capacity="1 MiB")
    # MindSpore's own check divides the slices by the devices again.
    lax = search(
        mlp(64, 1024), 4, **recursive, **ASCEND, device_memory_capacity="3 MiB"
    )
    assert lax.memory_bytes > 3 * 2**20


@pytest.mark.parametrize(
    ("weights", "capacity"), [({}, "400 MiB"), (ASCEND, "150 MiB")]
)
def test_an_mlp_too_large_to_replicate_is_split_by_columns_and_then_rows(
    weights, capacity
):
    graph = mlp(2048, 4096)
    result = search(graph, 8, **weights, device_memory_capacity=capacity)
    assert chosen(result) == {"up": (1, 8, 1), "act": (1, 8), "down": (1, 1, 8)}


def test_a_tensor_and_a_weight_that_several_operators_need_count_once():
    graph = Graph()
    weight = graph.shared("weight", parameter((64, 64), 4))
    x = linear(graph, "first", Tensor((32, 64), 4), 64)
    for name in ("one", "other"):
        graph.add(name, "matmul", "mk,kn->mn", x, weight)
    assert search(graph, 1, **ASCEND).memory_bytes == 4 * (2 * 64 * 64 + 2 * 32 * 64)


def test_inference_holds_the_outputs_alive_at_the_peak():
    result = search(mlp(32, 64), 1, **ASCEND, run_phase=1)
    assert result.memory_bytes == 2 * 4 * 32 * 256


def test_costs_are_seconds_by_default():
    operators = mlp(4096, 4096).operators(True)
    sharded = Sharded(operators, [(8, 1, 1), (8, 1), (8, 1, 1)], 8)
    cost = total([own for own, _ in sharded.costs(costs_of(run_of(8)))])
    flops = 5 * 2 * 512 * 4096 * 16384  # The input needs no gradient.
    assert 1 < cost.computation / (flops / CLUSTER.gpu.flops) < 10
    bandwidth = 450e9 * CLUSTER.gpu.nvlink_efficiency
    assert cost.gradients == pytest.approx(2 * 7 / 8 * 8 * 4096 * 16384 / bandwidth)


@pytest.mark.parametrize(
    "name", ["gpt2-large", "llama3-8b", "mixtral-8x7b", "deepseek-v3"]
)
def test_a_models_graph_has_its_parameters(name):
    batch = Batch(model={"preset": name, "mtp_layers": 0}, sequences=2, seq_len=512)
    counted = sum(
        math.prod(operand.tensor.shape)
        for operator in TransformerGraph(batch).operators(True)
        for operand in operator.form.inputs
        if operand.tensor.is_parameter
    )
    assert counted == pytest.approx(architecture_of(batch.model).parameters, rel=1e-6)
