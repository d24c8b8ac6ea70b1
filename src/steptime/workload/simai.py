"""Lowering a SimAI workload to ops."""

import bisect
from collections.abc import Iterator

import numpy as np

from steptime.arrays import Array
from steptime.schedules import Pipeline, Work
from steptime.study.stages import Degrees, SimaiRun
from steptime.vocabulary import Dimension
from steptime.workload.builder import Mode, Op, Program
from steptime.workload.pipelining import Pipeliner
from steptime.workload.simai_file import SimaiFile, read_simai_workload
from steptime.workload.simai_plan import chunk_rows, micro_batch_rows


def simai_program(run: SimaiRun, degrees: Degrees) -> Program:
    file, program = read_simai_workload(run.file), Program()
    every_row = range(len(file.rows))

    def forward(rows: range) -> Array:
        return program.define(op for row in rows for op in _phase(file, row, "forward"))

    def backward(rows: range) -> Array:
        if file.policy == "DISTRIBUTED_INFERENCE":
            return program.define([])
        return program.define(
            op for row in reversed(rows) for op in _backward(file, row)
        )

    if file.policy == "MICRO":  # A list of collectives to time, one after another.
        ops = (op for row in every_row for op in _phase(file, row, "weight_grad"))
        program.issue(0, program.define(op._replace(mode=Mode.BLOCKING) for op in ops))
    elif degrees.pp == 1:
        program.issue(0, np.concatenate([forward(every_row), backward(every_row)]))
    else:
        micro_batches = micro_batch_rows(file)
        head = every_row[: micro_batches[0].start]
        tail = every_row[micro_batches[-1].stop :]
        blocks = {}
        for micro_batch, rows in enumerate(micro_batches):
            for chunk, part in enumerate(chunk_rows(file, rows, run.vpp)):
                blocks["forward", micro_batch, chunk] = forward(part)
                blocks["backward", micro_batch, chunk] = backward(part)

        def block_of(work: Work) -> Array:
            return blocks[work.direction, work.micro_batch, work.chunk // degrees.pp]

        before = forward(head)
        after = np.concatenate([forward(tail), backward(tail), backward(head)])
        pipeline = Pipeline(degrees.pp, degrees.pp * run.vpp, len(micro_batches))
        pipeliner = Pipeliner(program, pipeline, run.schedule, file.header["pp_comm"])
        for stage in range(degrees.pp):
            program.issue(stage, before)
            pipeliner.issue_stage(stage, block_of)
            program.issue(stage, after)
    return program


def _backward(file: SimaiFile, row: int) -> Iterator[Op]:
    if row in file.initiates:
        checkpoint = file.checkpoints[bisect.bisect(file.checkpoints, row) - 1]
        for replayed in range(checkpoint, row):
            for op in _phase(file, replayed, "forward"):
                yield op._replace(phase="recompute")
    yield from _phase(file, row, "input_grad")
    yield from _phase(file, row, "weight_grad")


def _phase(file: SimaiFile, index: int, name: str) -> Iterator[Op]:
    row = file.rows[index]
    compute_s, collectives, expert_group, size_bytes = getattr(row, name)
    if compute_s:
        yield Op(row.name, name, index, duration_s=compute_s)
    is_gradient = name == "weight_grad"
    group = expert_group or (
        row.policy.gradients if is_gradient else row.policy.activations
    )
    dimension: Dimension = expert_group or ("dp" if is_gradient else "tp")
    for collective in collectives if group else ():
        yield Op(
            row.name,
            name,
            index,
            kind="collective",
            stream="gradients" if is_gradient else "activations",
            duration_s=row.update_s,
            collective=collective,
            group=group,
            dimension=dimension,
            size_bytes=size_bytes,
            mode=Mode.BACKGROUND if is_gradient else Mode.BLOCKING,
        )
