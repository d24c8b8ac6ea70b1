"""Schedules against their papers' formulas, played by a plain scheduler and the engine."""

import itertools

import pytest
from studies import IDEAL, merged, run, summary, training

from steptime.schedules import SCHEDULES, Pipeline

F, B, W = 10, 12, 7


def orders_of(name, stages, micro_batches, chunks=1):
    pipeline = Pipeline(stages, stages * chunks, micro_batches)
    return [SCHEDULES[name].order(pipeline, stage) for stage in range(stages)]


def play(orders, f=F, b=B, w=W):
    """Each stage's first start and last end, when transfers are free."""
    cost = {"forward": f, "input_grad": b, "weight_grad": w, "backward": b + w}
    last = max(work.chunk for order in orders for work in order)

    def needs(work):
        _, batch, chunk, _ = work
        if work.direction == "forward":
            return [("F", batch, chunk - 1)] * (chunk > 0)
        if work.direction == "weight_grad":
            return [("B", batch, chunk)]
        return [("F", batch, chunk)] + [("B", batch, chunk + 1)] * (chunk < last)

    queues, ended = [list(order) for order in orders], {}
    starts, clocks = {}, [0] * len(orders)
    while any(queues):
        left = sum(map(len, queues))
        for stage, queue in enumerate(queues):
            works = queue[: 2 if queue and queue[0].is_paired else 1]
            inputs = [ended.get(need) for work in works for need in needs(work)]
            if works and None not in inputs:
                start = max([clocks[stage], *inputs])
                starts.setdefault(stage, start)
                clocks[stage] = start + sum(cost[work.direction] for work in works)
                for direction, batch, chunk, _ in works:
                    letter = {"forward": "F", "weight_grad": "W"}.get(direction, "B")
                    ended[letter, batch, chunk] = clocks[stage]
                del queue[: len(works)]
        assert sum(map(len, queues)) < left, "deadlock"
    return [(starts[stage], clock) for stage, clock in enumerate(clocks)]


def bubble(orders, work, **costs):
    return max(end - start for start, end in play(orders, **costs)) - work


@pytest.mark.parametrize(("p", "m"), [(2, 4), (4, 8), (4, 12), (6, 18), (8, 32)])
def test_bubbles_are_the_papers(p, m):
    work = m * (F + B + W)
    assert bubble(orders_of("gpipe", p, m), work) == (p - 1) * (F + B + W)
    assert bubble(orders_of("1f1b", p, m), work) == (p - 1) * (F + B + W)
    # With three chunks in a stage, the same bubble is a third as much of the work.
    assert bubble(orders_of("1f1b", p, m, 3), 3 * work) == (p - 1) * (F + B + W)
    assert bubble(orders_of("zb-h1", p, m), work) == (p - 1) * (F + B - W)
    assert bubble(orders_of("zb-h2", p, m), work) == (p - 1) * (F + B - 2 * W)
    assert bubble(orders_of("zb-v", p, m, 2), 6 * m, f=1, b=1, w=1) == 0
    # DualPipe's formula takes a forward pass to be as long as an input gradient.
    paired, whole = B + B + W, B + W
    expected = (p // 2 - 1) * (paired + whole - 3 * W)
    assert bubble(orders_of("dualpipe", p, m), m * paired, f=B) == expected


@pytest.mark.parametrize(
    ("name", "chunks", "most"),
    [
        ("gpipe", 1, 32),
        ("1f1b", 1, 8),
        ("zb-h1", 1, 8),
        ("zb-h2", 1, 15),
        ("zb-v", 2, 16),
        ("dualpipe", 1, 9),
    ],
)
def test_activations_in_flight_are_the_papers(name, chunks, most):
    change = {"forward": 1, "input_grad": 0, "weight_grad": -1, "backward": -1}
    held = (
        itertools.accumulate(change[work.direction] for work in order)
        for order in orders_of(name, 8, 32, chunks)
    )
    assert max(map(max, held)) == most


@pytest.mark.parametrize(
    ("name", "chunks"),
    [("gpipe", 2), ("1f1b", 1), ("1f1b", 3), ("zb-h1", 1), ("zb-h2", 1), ("zb-v", 2)],
)
def test_any_batch_is_done_exactly_once(name, chunks):
    for stages, count in itertools.product(range(1, 7), range(1, 16)):
        orders = orders_of(name, stages, count, chunks)
        play(orders)
        works = [work for order in orders for work in order]
        passes = 3 if name.startswith("zb") else 2
        assert len(set(works)) == len(works) == passes * count * stages * chunks


def bare(**plan):
    """Layers so heavy that all else is negligible."""
    quiet = dict.fromkeys(["launch_time", "transfer_time"], 0)
    study = training(
        4,
        model={"layers": 16, "hidden": 8192, "heads": 64, "vocab": 8},
        training={
            "seq_len": 8192,
            "micro_batches": 8,
            "stack": {"preset": "megatron-core", **quiet},
        },
        parallel={"pp": 4, **plan},
    )
    return merged(
        merged(study, IDEAL),
        {"cluster": {"nvlink_bandwidth": "1 PB/s", "gpu": {"overlap_cost": 0}}},
    )


@pytest.mark.parametrize(
    ("schedule", "vpp"),
    [
        ("gpipe", 1),
        ("1f1b", 1),
        ("1f1b", 2),
        ("zb-h1", 1),
        ("zb-h2", 1),
        ("zb-v", 2),
        ("dualpipe", 1),
    ],
)
def test_the_engine_agrees_with_the_plain_scheduler(schedule, vpp):
    tables = run(bare(schedule=schedule, vpp=vpp))
    layer = tables["layer_metrics"].filter(layer=5)
    f, b, w = (
        layer.filter(phase=phase)["compute_s"].sum()
        * 4
        / vpp
        / (4 if schedule == "dualpipe" else 8)
        for phase in ("forward", "input_grad", "weight_grad")
    )
    expected_s = bubble(
        orders_of(schedule, 4, 8, vpp), 8 * vpp * (f + b + w), f=f, b=b, w=w
    )
    result = tables["summary"].row(0, named=True)
    assert result["bubble_s"] == pytest.approx(
        expected_s, abs=0.005 * result["step_time_s"]
    )


@pytest.mark.parametrize("schedule", ["1f1b", "zb-h2", "zb-v", "dualpipe"])
def test_more_iterations_take_as_long_each(schedule):
    one = summary(bare(schedule=schedule))
    three = summary(merged(bare(schedule=schedule), {"training": {"iterations": 3}}))
    for key in ("step_time_s", "compute_s", "tokens_per_s", "peak_memory_bytes"):
        assert three[key] == pytest.approx(one[key], rel=0.01)
