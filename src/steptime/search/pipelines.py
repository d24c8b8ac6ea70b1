"""Pipeline layouts as matrices, so that one product prices them all."""

from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from steptime.arrays import Array
from steptime.schedules import SCHEDULES, Pipeline
from steptime.search.parts import KINDS, kind_of
from steptime.search.space import Layout, Space
from steptime.study.stages import Degrees, TransformerRun
from steptime.workload.pipelining import posts_early
from steptime.workload.transformer_plan import pipeline_of, split_layers


class Layouts(NamedTuple):
    """Chunks with the same layers are of one `make`. Fields go by layout and stage."""

    listed: list[Layout]
    makes: Array  # make × kind of layer: how many it has
    chunks: Array  # layout × make: those of the whole model
    pace: Array  # … × make: the chunks that a stage runs for each micro-batch
    lead: Array  # … × make: those that the first micro-batch passes to reach it
    trail: Array  # … × make: those that the last one's gradient must still pass
    held: Array  # … × kind: the layers whose weights it has
    hops: Array  # the transfers on that way there and back
    waits: Array  # the receives that it waits for in each micro-batch
    # Micro-batches of work that can hide the weights' or gradients' traffic.
    window: Array
    woven: Array  # the share of its passes that run in pairs
    is_mirrored: Array  # by layout, as is the next
    is_staggered: Array
    # Moment × 3 kinds: the layers saved, put off, and in their backward pass.
    moments: Array
    moment_stage: Array  # a flat index of layout and stage


def layouts_of(space: Space, run: TransformerRun, degrees: Degrees) -> Layouts | None:
    if not (listed := list(space.layouts(run, degrees))):
        return None
    makes: dict[tuple[int, ...], int] = {}
    chunks, pipelines = [], []
    for layout in listed:
        own = space.run(run, **layout._asdict())
        pipelines.append(pipeline_of(own, degrees))
        kinds = (
            np.bincount([kind_of(space.model, n) for n in numbers], minlength=KINDS)
            for numbers in split_layers(own, pipelines[-1].chunks)
        )
        chunks.append(np.array([makes.setdefault(tuple(k), len(makes)) for k in kinds]))
    made, stages = np.array(list(makes)), degrees.pp
    fields, moments, moment_stage = [], [], []
    for at, (layout, pipeline, make) in enumerate(
        zip(listed, pipelines, chunks, strict=True)
    ):
        # Where one stage has both ends of the model, they may share their weights.
        is_shared = SCHEDULES[layout.schedule].is_folded and space.model.tied_embeddings
        weighed = made * (np.arange(KINDS) < KINDS - is_shared)
        fields.append(
            _stages(layout.schedule, pipeline, np.eye(len(made))[make], weighed)
        )
        # The first stages hold the most passes, and later ones put off the most.
        for stage in {each % stages for each in (0, 1, 2, stages // 2, -2, -1)}:
            moments.append(_moments(layout.schedule, pipeline, stage, made[make]))
            moment_stage += [at * stages + stage] * len(moments[-1])
    return Layouts._make(
        [
            listed,
            made,
            *map(np.array, zip(*fields, strict=True)),
            np.concatenate(moments),
            np.array(moment_stage),
        ]
    )


def _stages(
    schedule: str, pipeline: Pipeline, make: Array, made: Array
) -> tuple[Array | bool, ...]:
    """One layout's fields, from `chunks` to `is_staggered`. `make` is chunk × make."""
    stages, chunks, micro_batches = pipeline
    stage, traits = np.arange(stages), SCHEDULES[schedule]
    is_mirrored, is_staggered = traits.is_mirrored, traits.is_staggered
    if is_mirrored or traits.is_folded:
        owned = make[:stages] + make[::-1][:stages]
    else:
        owned = make.reshape(-1, stages, make.shape[1]).sum(axis=0)
    lead = (np.cumsum(make, axis=0) - make)[:stages] * (not is_staggered)
    if is_mirrored:
        nearer = (np.cumsum(make[::-1], axis=0) - make[::-1])[::-1]
        lead = np.where((2 * stage < stages)[:, np.newaxis], lead, nearer)
    # Other schedules put weight gradients off, to work on while the last ones travel.
    comes_back = not traits.defers_weights
    waits = (stage > 0) * 1 + (stage < stages - 1)
    rounds = chunks // stages
    window = min(stages, micro_batches) * (rounds - 1) / rounds + 1 / rounds
    return (
        make.sum(axis=0),
        owned / (1 + is_mirrored),
        lead,
        lead * comes_back,
        owned @ made,
        lead.sum(axis=1) * (1 + comes_back),
        waits * (not posts_early(schedule, pipeline)),
        np.full(stages, window if comes_back else min(2 * stages, micro_batches)),
        np.array([_woven(schedule, pipeline, each) for each in stage])
        if is_mirrored
        else 0.0 * stage,
        is_mirrored,
        is_staggered,
    )


@cache
def _woven(schedule: str, pipeline: Pipeline, stage: int) -> float:
    """Past two micro-batches for each stage, all further passes are in pairs."""
    order = SCHEDULES[schedule].order(
        pipeline._replace(micro_batches=2 * pipeline.stages), stage
    )
    unpaired = 2 * pipeline.stages - sum(work.is_paired for work in order)
    return 1 - unpaired / pipeline.micro_batches


def _moments(schedule: str, pipeline: Pipeline, stage: int, layers: Array) -> Array:
    """What the stage holds whenever it could be fullest. `layers` is by chunk."""
    stages, _, micro_batches = pipeline
    traits = SCHEDULES[schedule]
    # Longer runs repeat themselves, but for the size of an interleaved schedule's rounds.
    if not traits.holds_all and micro_batches > 5 * stages:
        rest = 0 if traits.chunks_per_stage else micro_batches % stages
        pipeline = pipeline._replace(micro_batches=4 * stages + rest)
    saved, put_off, chunk = _passes_held(schedule, pipeline, stage)
    last = KINDS - 1 - np.argmax(layers[chunk, ::-1] > 0, axis=1)
    working = np.eye(KINDS)[last] * (chunk >= 0)[:, np.newaxis]
    moments = np.unique(np.hstack([saved @ layers, put_off @ layers, working]), axis=0)
    is_matched = (moments[:, np.newaxis] <= moments).all(axis=2).sum(axis=1) > 1
    return moments[~is_matched]


@lru_cache(maxsize=4096)
def _passes_held(
    schedule: str, pipeline: Pipeline, stage: int
) -> tuple[Array, Array, Array]:
    """By chunk, the passes saved and put off; and the chunk going backward, or -1."""
    saved, put_off = [0] * pipeline.chunks, [0] * pipeline.chunks
    order, seen = SCHEDULES[schedule].order(pipeline, stage), set()
    # Of a pair, one frees as the other takes, so the forward pass counts as the later.
    for at in [at for at, work in enumerate(order) if work.is_paired]:
        order[at], order[at + 1] = order[at + 1], order[at]
    for direction, _, chunk, _ in order:
        if direction in ("backward", "input_grad"):
            seen.add((chunk, *saved, *put_off))
        saved[chunk] += {"forward": 1, "weight_grad": 0}.get(direction, -1)
        put_off[chunk] += {"input_grad": 1, "weight_grad": -1}.get(direction, 0)
        if direction == "input_grad":
            seen.add((-1, *saved, *put_off))
    rows = np.array(sorted(seen))
    return rows[:, 1 : 1 + pipeline.chunks], rows[:, 1 + pipeline.chunks :], rows[:, 0]
