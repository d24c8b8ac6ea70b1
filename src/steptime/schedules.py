"""Pipeline schedules, each a function that gives one stage's order of work."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

Direction = Literal["forward", "backward", "input_grad", "weight_grad"]
# In the papers' notation, B is the half of a backward pass that the next stage needs.
LETTERS: dict[str, Direction] = {
    "F": "forward",
    "B": "input_grad",
    "W": "weight_grad",
    "A": "backward",  # all of it
}


class Work(NamedTuple):
    direction: Direction
    micro_batch: int
    chunk: int  # of the whole model, from its input
    is_paired: bool = False  # It is woven with the next work.


class Pipeline(NamedTuple):
    stages: int
    chunks: int  # of the whole model
    micro_batches: int


def gpipe(pipeline: Pipeline, stage: int) -> list[Work]:
    return _passes(pipeline, stage, "forward") + _passes(pipeline, stage, "backward")


def one_forward_one_backward(pipeline: Pipeline, stage: int) -> list[Work]:
    """Megatron's 1F1B, interleaved when a stage has several chunks."""
    warm_up = pipeline.stages - 1 - stage
    if pipeline.chunks > pipeline.stages:
        rounds = pipeline.chunks // pipeline.stages - 1
        warm_up = 2 * warm_up + rounds * max(map(len, _rounds(pipeline)))
    return _staggered(pipeline, stage, {"forward": 0, "backward": warm_up})


def zb_h1(pipeline: Pipeline, stage: int) -> list[Work]:
    """1F1B, with later stages putting off their weight gradients to fill its end."""
    last = pipeline.stages - 1
    lags: Lags = {"forward": 0, "input_grad": last - stage, "weight_grad": last}
    return _staggered(pipeline, stage, lags)


def zb_h2(pipeline: Pipeline, stage: int) -> list[Work]:
    """Twice the warm-up, and twice the memory, fill its start as well."""
    last = pipeline.stages - 1
    lags: Lags = {
        "forward": 0,
        "input_grad": 2 * (last - stage),
        "weight_grad": 2 * last,
    }
    return _staggered(pipeline, stage, lags)


def zb_v(pipeline: Pipeline, stage: int) -> list[Work]:
    """The model runs down the stages and back up, so each has an early and a late chunk."""
    below = pipeline.stages - stage
    count = max(pipeline.micro_batches, 2 * pipeline.stages)
    words = (
        "F0 " * (2 * below - 1)
        + "F1 F0 " * stage
        + "F1 B1 W1 " * below
        + "F0 B0 W0 F1 B1 W1 " * (count - pipeline.stages)
        + "B0 B1 " * stage
        + "B0 W0 " * below
        + "W1 W0 " * stage
    )
    every = range(pipeline.micro_batches)
    return list(_spelt(words, [(stage, every), (pipeline.chunks - 1 - stage, every)]))


def dualpipe(pipeline: Pipeline, stage: int) -> list[Work]:
    """Half the micro-batches enter at each end, through two copies of the model."""
    stages, half = pipeline.stages, pipeline.micro_batches // 2
    depth = min(stage, stages - 1 - stage)
    outer, inner = depth + 1, stages // 2 - depth - 1
    ending = ["A1", "A0"] * outer
    words = (
        "F0 " * 2 * inner
        + "F0 F1 " * outer
        + "B1 W1 F1 " * inner
        # The middle stages' first pair stays apart: the backward's input comes too late.
        + ("F0& A1 " if inner else "F0 A1 ")
        + "F1& A0 "
        + "F0& A1 F1& A0 " * (half - stages + outer - 1)
        + "A1 F1& A0 " * inner
        + " ".join(ending[:outer])
        + " ".join(["", *ending[outer:], ""]).replace("A", "B")
        + "W B0 " * inner
        + "W " * outer
    )
    down, up = (stage, range(half)), (stages - 1 - stage, range(half, 2 * half))
    return list(_spelt(words, [down, up] if stage == depth else [up, down]))


Lags = dict[Direction, int]


def _staggered(pipeline: Pipeline, stage: int, lags: Lags) -> list[Work]:
    """The directions take turns, each so many passes behind the forward ones."""
    turns = [
        (index + lag, order, work)
        for order, (direction, lag) in enumerate(lags.items())
        for index, work in enumerate(_passes(pipeline, stage, direction))
    ]
    return [work for *_, work in sorted(turns)]


def _passes(pipeline: Pipeline, stage: int, direction: Direction) -> list[Work]:
    chunks = range(stage, pipeline.chunks, pipeline.stages)
    return [
        Work(direction, micro_batch, chunk)
        for micro_batches in _rounds(pipeline)
        for chunk in (chunks if direction == "forward" else reversed(chunks))
        for micro_batch in micro_batches
    ]


def _rounds(pipeline: Pipeline) -> list[range]:
    """Micro-batches go through each chunk in rounds of at least one for each stage."""
    count = max(pipeline.micro_batches // pipeline.stages, 1)
    edges = [-(-pipeline.micro_batches * at // count) for at in range(count + 1)]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def _spelt(words: str, lanes: list[tuple[int, range]]) -> Iterator[Work]:
    """`F1` is the next forward pass of lane 1, which is a chunk and its micro-batches.

    `&` pairs a work with the next, and a bare `W` is the oldest that was put off.
    """
    done: Counter[tuple[bool, int]] = Counter()
    put_off: list[tuple[int, Work]] = []
    for word in words.split():
        direction = LETTERS[word[0]]
        if direction == "weight_grad":
            due = (each for each in put_off if word[1:] in ("", str(each[0])))
            if found := next(due, None):
                put_off.remove(found)
                yield found[1]._replace(direction=direction)
            continue
        lane = int(word[1])
        (chunk, micro_batches), key = lanes[lane], (direction == "forward", lane)
        done[key] += 1
        if done[key] <= len(micro_batches):
            work = Work(
                direction, micro_batches[done[key] - 1], chunk, word.endswith("&")
            )
            put_off += [(lane, work)] * (direction == "input_grad")
            yield work


class Schedule(NamedTuple):
    order: Callable[[Pipeline, int], list[Work]]
    chunks_per_stage: int | None = None  # if `vpp` does not choose
    bubble_share: float = 1  # of 1F1B's, if its three kinds of pass are equally long
    defers_weights: bool = False  # It splits backward passes in two.
    # Stages start their next step without waiting for the others to end this one.
    is_staggered: bool = False
    is_folded: bool = False  # The first stage also has the model's last chunk.
    holds_all: bool = False  # No backward pass starts until every forward pass has run.
    is_mirrored: bool = False  # A second copy of the model runs the other way.


SCHEDULES = {
    "1f1b": Schedule(one_forward_one_backward),
    "gpipe": Schedule(gpipe, holds_all=True),
    "zb-h1": Schedule(zb_h1, 1, 1 / 3, defers_weights=True),
    "zb-h2": Schedule(zb_h2, 1, 0, defers_weights=True, is_staggered=True),
    "zb-v": Schedule(
        zb_v, 2, 0, defers_weights=True, is_staggered=True, is_folded=True
    ),
    "dualpipe": Schedule(dualpipe, 1, 1 / 3, defers_weights=True, is_mirrored=True),
}
