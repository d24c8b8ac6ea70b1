"""Every algorithm computes its collective, on any shape, and the checker can tell."""

import copy
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from studies import NVLINK, ideal, run

from steptime.collectives import algorithms
from steptime.collectives.catalogue import ALGORITHMS, Request
from steptime.collectives.checker import WrongResult, check
from steptime.collectives.graph import Shape
from steptime.collectives.rings import ring_orders
from steptime.collectives.simai import SimaiTuner
from steptime.study.simulation import Collectives
from steptime.study.stages import FlowsSettings


def shape_of(sizes, intra_node="nvswitch", seed=None):
    host = np.repeat(np.arange(len(sizes)), sizes)
    rail = np.concatenate([np.arange(size) for size in sizes])
    if seed is not None:
        order = np.random.default_rng(seed).permutation(len(host))
        host, rail = host[order], rail[order]
    first = np.array([host.tolist().index(each) for each in host])
    return Shape(first, rail, first, intra_node)


@st.composite
def graphs(draw, name, kind, least=1):
    most_local = 1 if name == "pat" else 5
    nodes = 1 if name == "nvls" else 13 if name == "pat" else 7
    sizes = draw(st.lists(st.integers(least, most_local), min_size=1, max_size=nodes))
    intra_node = (
        "nvswitch" if "nvls" in name else draw(st.sampled_from(["nvswitch", "mesh"]))
    )
    shape = shape_of(sizes, intra_node, draw(st.none() | st.integers(0, 99)))
    assume(len(shape) > 1 and not ALGORITHMS[name, kind].lacks(shape))
    steps = draw(st.integers(1, 3)) if ALGORITHMS[name, kind].is_pipelined else 1
    request = Request(kind, draw(st.integers(least, 8)), steps, draw(st.booleans()))
    return algorithms.build(shape, name, request), len(shape)


@pytest.mark.parametrize(("name", "kind"), ALGORITHMS)
@given(data=st.data())
def test_it_computes_its_collective(name, kind, data):
    graph, members = data.draw(graphs(name, kind))
    check(graph, kind, members)


@pytest.mark.parametrize(("name", "kind"), ALGORITHMS)
@given(data=st.data())
def test_the_checker_misses_no_removed_flow(name, kind, data):
    # A lone slice's owner is sent, by multicast, only what it already has.
    graph, members = data.draw(graphs(name, kind, least=1 + (name == "nvls_tree")))
    flow = data.draw(
        st.sampled_from(np.flatnonzero(graph.flows["chunk_count"]).tolist())
    )
    graph.flows["chunk_count"][flow] = graph.flows["share"][flow] = 0
    with pytest.raises(WrongResult):
        check(graph, kind, members)


def test_the_checker_sees_a_missing_wait_a_doubled_sum_and_a_wrong_size():
    graph = algorithms.build(shape_of([2, 2, 2]), "tree", Request("all_reduce", 2))
    hasty, doubled, light = (copy.deepcopy(graph) for _ in range(3))
    hasty.replace(hasty.flows, hasty.parents[hasty.parents["lag"] == 1])
    doubled.send(
        graph.flows["source"][0], graph.flows["destination"][0], reducing_steps=1
    )
    doubled.wait(len(graph.flows), np.arange(len(graph.flows)))
    light.flows["share"] /= 2
    for wrong, reason in [(hasty, "race"), (doubled, "ends with"), (light, "size")]:
        with pytest.raises(WrongResult, match=reason):
            check(wrong, "all_reduce", 6)


@pytest.mark.parametrize(
    "kind", ["all_reduce", "all_gather", "reduce_scatter", "broadcast"]
)
def test_simais_relayed_rings_compute_their_collective(kind):
    collectives = Collectives(tuning="simai", pxn=True)
    tuner = SimaiTuner(FlowsSettings.model_construct(collectives=collectives))
    check(
        tuner.build(shape_of([4, 4, 4]), kind, algorithms.Choice("ring", None, 4)),
        kind,
        12,
    )


def test_simais_nvls_computes_an_all_reduce():
    graph = SimaiTuner(None).build(
        shape_of([8]), "all_reduce", algorithms.Choice("nvls")
    )
    check(graph, "all_reduce", 8)


@pytest.mark.parametrize("nodes", range(2, 34))
def test_two_trees_send_at_most_twice_the_buffer_from_a_node(nodes):
    graph = algorithms.build(shape_of([1] * nodes), "tree", Request("all_reduce", 2))
    assert np.bincount(graph.flows["source"], graph.flows["share"]).max() <= 2


@pytest.mark.parametrize("members", range(2, 9))
def test_rings_load_a_mesh_evenly(members):
    orders = ring_orders(shape_of([members], "mesh"), Request("all_reduce", 24))
    hops = np.bincount((orders * members + np.roll(orders, -1, axis=1)).ravel())
    assert hops[hops > 0].tolist() == [2] * (members * (members - 1))


@pytest.fixture
def star(tmp_path):
    page = (Path(__file__).parents[1] / "docs" / "collectives.md").read_text()
    source = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]

    def run_with(old="", new="", algorithm="star"):
        (tmp_path / "star.py").write_text(source.replace(old, new))
        tuning = {"plugin": "star.py", "algorithm": algorithm}
        return run(ideal("all_reduce", 2**20, 8, collectives=tuning), tmp_path)

    return run_with


def test_the_algorithm_in_the_docs_runs_only_where_it_is_named(star):
    assert star()["summary"]["step_time_s"][0] == pytest.approx(2 * 7 * 2**20 / NVLINK)
    assert star(algorithm="auto")["collective_metrics"]["algorithm"][0] != "star"
    assert ("star", "all_reduce") not in ALGORITHMS


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        (", reducing_steps=1", "", "the algorithm is wrong"),
        ("np.arange", "np.arrange", "line 10: AttributeError"),
        ('"star"', '"ring"', "built in"),
        ("@algorithm", "# ", "has no algorithm"),
    ],
)
def test_a_faulty_plugin_is_refused(star, old, new, words):
    with pytest.raises(ValueError, match=words):
        star(old, new)
