"""The search is exact, stays within its limits, and heeds each of its settings."""

import itertools
import random

import numpy as np
import pytest
from pydantic import ValidationError
from test_sharding import ASCEND, chosen, linear, mlp, product, relu, run_of, search

from steptime import limits
from steptime.errors import InputError, InvalidScenario
from steptime.sharding.elimination import Elimination, Factor, elimination_order
from steptime.sharding.fronts import cheapest_within
from steptime.sharding.graph import Graph, Tensor, edges_of, parameter
from steptime.sharding.layouts import placement_of
from steptime.sharding.search import costs_of
from steptime.sharding.strategies import candidates
from steptime.sharding.transformer import TransformerGraph
from steptime.study.sharding import Batch, Sharding


def residual_graph(seed, count=8):
    """Sums join any earlier tensors, which makes triangles and stars."""
    pick, graph = random.Random(seed), Graph()
    rows, widths = pick.choice([64, 1024, 8192]), pick.sample([64, 512, 4096], 2)
    made = [linear(graph, "first", Tensor((rows, widths[0]), 4), widths[1])]
    for at in range(1, count):
        x = pick.choice(made[-2:])
        alike = [each for each in made if each.shape == x.shape and each != x]
        if alike and (at == count - 1 or pick.random() < 0.6):
            terms = [x, *pick.sample(alike, min(len(alike), pick.choice([1, 2])))]
            kind, words = (
                pick.choice(["add", "multiply"]),
                ",".join(["mn"] * len(terms)),
            )
            made.append(graph.add(f"sum{at}", kind, f"{words}->mn", *terms))
        elif pick.random() < 0.6:
            made.append(linear(graph, f"linear{at}", x, pick.choice(widths)))
        else:
            made.append(relu(graph, f"relu{at}", x))
    return graph


def every_plan(graph, run):
    """The cost and the memory of each combination of strategies."""
    operators, costs = graph.operators(run.search.is_training), costs_of(run)
    options = [candidates(each, run.search, run.devices) for each in operators]
    grid = np.indices(list(map(len, options)), sparse=True)
    totals = 0
    for at, operator in enumerate(operators):
        own = [costs.operator(operator.form, splits) for splits in options[at]]
        totals = (
            totals + np.array([(costs.score(c), c.memory_bytes) for c in own])[grid[at]]
        )
    for source, target, slot in edges_of(operators):
        maker, read = operators[source].form, operators[target].form.inputs[slot]
        edge = [
            costs.edge(
                maker,
                read,
                placement_of(maker.output, one, run.devices),
                placement_of(read, other, run.devices),
            )
            for one, other in itertools.product(options[source], options[target])
        ]
        cells = grid[source] * len(options[target]) + grid[target]
        totals = (
            totals + np.array([(costs.score(c), c.memory_bytes) for c in edge])[cells]
        )
    return totals.reshape(-1, 2).T


@pytest.mark.parametrize("weights", [{}, ASCEND], ids=["seconds", "bytes"])
@pytest.mark.parametrize("seed", range(12))
def test_the_search_equals_brute_force_under_any_memory_limit(seed, weights):
    graph, settings = residual_graph(seed), weights | {"run_phase": int(seed % 5 == 4)}
    cost, memory = every_plan(graph, run_of(4, **settings))
    for limit in np.linspace(memory.min(), memory[cost.argmin()], 5).astype(int):
        result = search(graph, 4, **settings, device_memory_capacity=f"{limit} B")
        assert result.cost == pytest.approx(cost[memory <= limit].min(), rel=1e-9)
        assert result.memory_bytes <= limit
        assert result.gap == 0
    with pytest.raises(InvalidScenario, match="smallest plan"):
        search(graph, 4, **settings, device_memory_capacity=f"{memory.min() - 1} B")


def test_alike_layers_that_share_their_folds_may_still_differ():
    graph = Graph()
    x = linear(graph, "first", Tensor((8192, 512), 4), 512)
    for at in range(5):
        x = graph.add(f"sum{at}", "add", "mn,mn->mn", x, linear(graph, f"{at}", x, 512))
    cost, memory = every_plan(graph, run_of(2))
    for limit in np.linspace(memory.min(), memory[cost.argmin()], 12).astype(int):
        result = search(graph, 2, device_memory_capacity=f"{limit} B")
        assert result.cost == pytest.approx(cost[memory <= limit].min(), rel=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_elimination_is_exact_on_any_tables(seed):
    """Dense or disconnected, with forbidden pairs, and with tables that recur."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 3, 3, 4], 8).tolist()
    share = rng.choice([0.1, 0.3, 0.7])
    pairs = [p for p in itertools.combinations(range(8), 2) if rng.random() < share]
    grid, tables, factors = np.indices(sizes), {}, []
    for nodes in [*((node,) for node in range(8)), *pairs]:
        shape = tuple(sizes[node] for node in nodes)
        if shape not in tables or seed % 2:
            cost = np.where(rng.random(shape) < 0.1, np.inf, rng.random(shape))
            cost.flat[0] = 1
            tables[shape] = cost, rng.integers(100, size=shape).astype(float)
        factors.append(Factor(nodes, *tables[shape]))
    cost, memory = (
        sum(factor[part][tuple(grid[list(factor.nodes)])] for factor in factors)
        for part in (1, 2)
    )
    graph = Elimination(sizes, factors, elimination_order(sizes, pairs, pytest.fail))
    for limit in np.quantile(memory[cost < np.inf], [0, 0.01, 0.05, 0.2, 1]):
        best = cheapest_within(graph, limit, prunes=True).best
        assert best.cost == pytest.approx(cost[memory <= limit].min())
        assert best.memory <= limit


def transformer(layers=4):
    model = {"layers": layers, "hidden": 1024, "heads": 8, "vocab": 8192}
    return TransformerGraph(Batch(model=model, sequences=16, seq_len=1024))


def rows_then_columns():
    """The first product has few weights for its rows, and the second has many."""
    graph = Graph()
    x = linear(graph, "narrow", Tensor((16, 2048), 4), 16)
    linear(graph, "wide", relu(graph, "act", x), 65536)
    return graph


def two_subgraphs():
    """They start alike, but what follows one of them is better split by columns."""
    graph = Graph()
    weight = graph.shared("weight", parameter((64, 64), 4))
    for name in ("train", "evaluate"):
        x = graph.add(name, "matmul", "mk,kn->mn", Tensor((4096, 64), 4), weight)
    graph.add("softmax", "softmax", ".n->.n", x, shape=x.shape)
    return graph


ALIGNED = {"tensor_slice_alignment_enable": True}
THINNED = {"dp_algo_enable_approxi": True}
TIGHT = {"device_memory_capacity": "700 MiB"}
# A graph, the settings before, and a change that must give another plan.
NEW_PLANS = [
    (transformer(), {}, TIGHT),
    (product(), ASCEND | {"costmodel_gamma": 0.01}, {"costmodel_alpha": 10}),
    (product(), ASCEND, {"costmodel_beta": 4000}),
    (product(), ASCEND | {"costmodel_gamma": 0.01}, {"device_target": "GPU"}),
    (product(), ASCEND, {"costmodel_gamma": 0.01}),
    (mlp(16384, 2048), {}, {"costmodel_gamma": 0}),
    (product(4, 4096, 4), ASCEND, {"costmodel_communi_const": 0}),
    (
        product(4, 4096, 4),
        ASCEND | {"costmodel_communi_bias": 0},
        {"costmodel_communi_threshold": 0},
    ),
    (
        product(4, 4096, 4),
        {"costmodel_communi_threshold": 0},
        {"costmodel_communi_bias": 0},
    ),
    (
        product(512, 64, 128),
        {"costmodel_beta": 1e6} | ALIGNED,
        {"tensor_slice_alignment_size": 64},
    ),
    (product(32, 16, 64), ASCEND | {"costmodel_gamma": 1}, ALIGNED),
    (product(2, 4096, 2), ASCEND, {"fully_use_device": False}),
    (
        rows_then_columns(),
        {"strategies": {"act": [[8, 1]]}},
        {"elementwise_stra_follow": True},
    ),
    (
        two_subgraphs(),
        ASCEND | {"strategies": {"weight": [[1, 1]]}},
        {"is_multi_subgraphs": True},
    ),
    (transformer(), TIGHT, {"dp_algo_single_loop": True}),
    (transformer(), TIGHT, THINNED),
    (transformer(), THINNED, {"dp_algo_approxi_epsilon": 0.5}),
    (
        product(128, 64, 512),
        ASCEND | {"costmodel_gamma": 1},
        {"strategies": {"prod*": [[8, 1]]}},
    ),
    (mlp(4096, 1024), {}, {"run_phase": 1}),
    (transformer(), {}, {"search_mode": "recursive_programming"}),
]


@pytest.mark.parametrize(
    ("graph", "before", "change"), NEW_PLANS, ids=[next(iter(c)) for *_, c in NEW_PLANS]
)
def test_a_setting_changes_the_plan(graph, before, change):
    assert chosen(search(graph, 8, **before)) != chosen(
        search(graph, 8, **before | change)
    )


def test_a_single_loop_gives_every_layer_one_strategy_and_counts_all_their_memory():
    result = search(transformer(), 8, **TIGHT, dp_algo_single_loop=True)
    layers = [
        [splits for name, splits in chosen(result).items() if f".{layer}." in name]
        for layer in range(4)
    ]
    assert layers == layers[:1] * 4
    assert result.memory_bytes <= 700 * 2**20
    assert result.gap is None


def test_thinning_gives_back_the_strategies_of_an_edge_that_it_would_cut():
    settings = {"elementwise_stra_follow": True, "strategies": {"act": [[1, 8]]}}
    result = search(mlp(4096, 64), 8, **settings, **THINNED, dp_algo_approxi_epsilon=1)
    assert chosen(result)["down"] == (1, 1, 8)


def test_pruning_keeps_fewer_entries_for_the_same_cost():
    pruned = search(transformer(), 8, **TIGHT)
    whole = search(transformer(), 8, **TIGHT, costmodel_simplify_cal=False)
    assert whole.cost == pytest.approx(pruned.cost)
    assert whole.entries > pruned.entries


def test_fronts_that_outgrow_their_limit_leave_a_plan_and_a_true_bound(monkeypatch):
    exact = search(transformer(), 8, **TIGHT)
    monkeypatch.setattr(limits, "FRONT_ENTRIES", 10)
    result = search(transformer(), 8, **TIGHT)
    assert result.memory_bytes <= 700 * 2**20
    assert result.cost * (1 - result.gap) < exact.cost <= result.cost


def test_a_star_too_wide_to_fold_has_strategies_imposed_or_is_refused():
    graph = Graph()
    made = [linear(graph, "first", Tensor((4096, 4096), 4), 4096)]
    for at in range(12):
        words = ",".join(["mn"] * len(made))
        made.append(graph.add(f"sum{at}", "add", f"{words}->mn", *made))
    result = search(graph, 64)
    assert result.gap is None
    assert len({chosen(result)[f"sum{at}"] for at in range(12)}) == 1
    with pytest.raises(InvalidScenario, match="exact fold around"):
        search(graph, 64, triangle_star_strategy_overwrite=False)


def test_defaults_are_mindspores():
    names = [
        "alpha",
        "beta",
        "gamma",
        "communi_threshold",
        "communi_const",
        "communi_bias",
    ]
    assert list(map(Sharding(**ASCEND).weight, names)) == [
        1,
        400,
        0.001,
        2048,
        3072,
        1024,
    ]
    assert Sharding(device_target="gpu").weight("beta") == 50
    assert run_of(4, **ASCEND).capacity_bytes == 16 * 2**30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device_memory_capacity": 0}, "greater than 0"),
        ({"costmodel_alpha": 0}, "greater than 0"),
        ({"costmodel_gamma": 1.5}, "less than or equal to 1"),
        ({"costmodel_communi_bias": -1}, "greater than or equal to 0"),
        (THINNED | {"dp_algo_approxi_epsilon": 0}, "greater than 0"),
        ({"run_phase": 2}, "choose from 0, 1"),
        ({"dp_algo_approxi_epsilon": 0.5}, "no effect"),
        ({"tensor_slice_alignment_size": 8}, "no effect"),
        ({"rp_matmul_mem_coef": 1}, "no effect"),
        ({"run_phase": 1, "costmodel_gamma": 1}, "no effect"),
        (
            {"search_mode": "recursive_programming", "fully_use_device": False},
            "no effect",
        ),
    ],
)
def test_a_setting_out_of_range_or_of_no_use_is_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        Sharding(**settings)


@pytest.mark.parametrize(
    ("graph", "devices", "settings", "message"),
    [
        (product(), 6, {}, "set gpus to 4"),
        (product(3, 5, 2), 4, {}, "product has no strategy.*fully_use_device"),
        (product(), 4, {"strategies": {"produce": [[4, 1]]}}, "did you mean 'product'"),
        (product(), 4, {"strategies": {"*": [[2, 2], [1, 1]]}}, "does not suit"),
        (product(), 4, {"strategies": {"*": [[8, 1]]}}, "at most 4 slices"),
        (product(), 4, {"dp_algo_single_loop": True}, "no numbered layers"),
        (mlp(64, 64), 4, {"is_multi_subgraphs": True}, "no subgraphs"),
        (product(), 2048, {"search_mode": "recursive_programming"}, "limit of 1,024"),
        (product(2**20, 2**20, 2**20), 2**32, {}, "strategies for product"),
        (mlp(2**20, 2**20), 2**20, {"fully_use_device": False}, "pairs of layouts"),
    ],
)
def test_a_search_that_cannot_be_made_says_why(graph, devices, settings, message):
    with pytest.raises(InputError, match=message):
        search(graph, devices, **settings)
