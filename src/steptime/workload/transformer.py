"""Lowering the training steps of a transformer to ops."""

from collections.abc import Iterator
from functools import cache

from steptime.arrays import Array
from steptime.parallel.groups import communicators
from steptime.schedules import Work
from steptime.study.stages import Degrees, TransformerRun
from steptime.workload.builder import Mode, Op, Program, wait
from steptime.workload.data_parallel import DataParallel, Layers
from steptime.workload.delays import burst_stall_s, launching_s, straggling
from steptime.workload.experts import loads
from steptime.workload.layers import EMBEDDING, model_layers
from steptime.workload.modules import compute_s, pass_of, woven
from steptime.workload.operators import Operators
from steptime.workload.pipelining import Pipeliner
from steptime.workload.transformer_plan import pipeline_of, split_layers


class TransformerStep:
    def __init__(self, run: TransformerRun, degrees: Degrees) -> None:
        self.pipeline, self.degrees = pipeline_of(run, degrees), degrees
        self.ops = Operators(run, degrees)
        self.plan = run.parallel
        self.training = run.training
        self.state = DataParallel(self.ops, run.interconnect)
        self.layers = model_layers(self.ops)
        self.chunks = [
            {number: self.layers[number] for number in numbers}
            for numbers in split_layers(run, self.pipeline.chunks)
        ]
        self.is_staggered = self.plan.traits.is_staggered

    def figures(self) -> dict[str, float]:
        """The step's row of the work table."""
        model, gpu, degrees = self.ops.model, self.ops.kernels.gpu, self.degrees
        passes = degrees.dp * degrees.cp * self.pipeline.micro_batches
        tokens = self.ops.tokens * passes
        run_flops = sum(
            op.flops
            for each in self.layers.values()
            for op in each.forward + each.backward
        )
        return {
            "parameters": model.parameters,
            "tokens": tokens,
            "model_flops": float(tokens * model.flops_per_token(self.training.seq_len)),
            "hardware_flops": float(run_flops * passes * degrees.tp),
            "peak_flops_per_s": degrees.ranks * gpu.flops,
            "gpu_memory_bytes": gpu.memory,
            "is_calibrated": gpu.is_calibrated,
            "iterations": self.training.iterations,
            "is_staggered": self.is_staggered,
        }

    def program(self) -> Program:
        program, ops = Program(), self.ops
        imbalance = self.training.routing_imbalance
        if imbalance > 1 and self.degrees.ep > 1:
            members = communicators(self.degrees)["ep"]
            program.add_factor(members, loads(imbalance, self.degrees.ep))
        pipeliner = Pipeliner(
            program,
            self.pipeline,
            self.plan.schedule,
            self.ops.transfer_bytes,
            ops.stack.transfer_time,
        )
        for stage in range(self.degrees.pp):
            self._issue_stage(pipeliner, stage)
        return program

    def _issue_stage(self, pipeliner: Pipeliner, stage: int) -> None:
        program, order = pipeliner.program, pipeliner.orders[stage]
        chunks = [self.chunks[at] for at in dict.fromkeys(work.chunk for work in order)]
        first = {w.chunk: w for w in reversed(order)}
        last = {w.chunk: w for w in order}
        edges = {*first.values(), *last.values()}

        @cache
        def block(*works: tuple[str, int, bool]) -> Array:
            passes = [list(self._work(*work)) for work in works]
            ops = passes[0] if len(passes) == 1 else list(woven(*passes))
            host_s = launching_s(ops, self.ops.stack)
            phase = works[0][0].replace("backward", "input_grad")
            stall = _on_host("stall", phase, burst_stall_s(compute_s(ops), host_s))
            # The GPU can end no sooner than the host has launched all its work.
            launch = _on_host("launch", phase, host_s)._replace(
                stream="launches", mode=Mode.BACKGROUND, label="launch"
            )
            return program.define([launch, stall, *ops, wait("launch")])

        def block_of(*works: Work) -> Array:
            return block(*((w.direction, w.chunk, w in edges) for w in works))

        layers = {
            number: module for chunk in chunks for number, module in chunk.items()
        }
        resident_bytes = round(self.state.resident_bytes(list(layers.values())))
        for iteration in range(self.training.iterations):
            program.iteration = iteration
            start, *opening = self._opening(chunks, layers)
            start = start._replace(allocated_bytes=0 if iteration else resident_bytes)
            program.issue(stage, program.define([start, *opening]))
            pipeliner.issue_stage(stage, block_of)
            program.issue(stage, program.define(self._closing(layers)))

    def _work(self, direction: str, chunk: int, is_edge: bool) -> Iterator[Op]:
        """`is_edge` marks a chunk's first work in the step, and its last."""
        state, zero, overlaps = self.state, self.plan.zero, self.plan.overlap_dp
        layers = self.chunks[chunk]
        if direction != "forward":
            layers = dict(reversed(layers.items()))
        passes = {
            number: [op._replace(layer=number) for op in pass_of(module, direction)]
            for number, module in layers.items()
        }
        has_input = (
            -1 if direction == "forward" else self.ops.model.layers
        ) not in layers
        if (
            has_input
            and direction != "weight_grad"
            and self.ops.transfer_bytes < self.ops.boundary_bytes
        ):
            # Each rank of a tensor group was sent only its share of the input.
            phase = "forward" if direction == "forward" else "input_grad"
            for op in self.ops.collective(
                phase, "all_gather", "tp", self.ops.gathered_bytes
            ):
                yield op._replace(name="stage_input")
        if zero == 3 and direction != "weight_grad":
            passes = state.fetching(layers, passes)
        if direction == "forward" and is_edge and zero < 3:
            yield from state.awaiting(layers, passes)
        elif direction in ("backward", "weight_grad") and (
            zero >= 2 or (is_edge and overlaps)
        ):
            yield from state.summing(layers, passes, is_edge)
        else:
            yield from (op for ops in passes.values() for op in ops)

    def _opening(self, chunks: list[Layers], layers: Layers) -> Iterator[Op]:
        """Clear the gradients, and start on the weights that the last step updated."""
        yield self.state.clear(list(layers.values()))
        if self.training.input_time:
            yield _on_host("fetch", "input", self.training.input_time)
        if self.plan.overlap_dp and self.plan.zero < 3:
            for chunk in chunks:
                yield from self.state.gathers(chunk)
        if self.is_staggered:  # The last step's: the first stage does not wait for it.
            yield from (op._replace(mode=Mode.BACKGROUND) for op in self._twins(layers))

    def _closing(self, layers: Layers) -> Iterator[Op]:
        state, is_exposed = self.state, not self.plan.overlap_dp
        if is_exposed and self.plan.zero < 2:
            yield from (op._replace(layer=None) for op in state.sum(layers))
        passes = (op for each in layers.values() for op in each.forward + each.backward)
        lag = straggling(
            self.ops.kernels.gpu.speed_spread, self.degrees.ranks // self.degrees.pp
        )
        lag_s = lag * compute_s(passes) * self.pipeline.micro_batches
        if self.plan.traits.is_mirrored:
            lag_s /= 2
        yield wait("gradients")
        yield Op(
            "stragglers", "optimizer", kind="idle", stream="host", duration_s=lag_s
        )
        if self.degrees.pp > 1 and not self.is_staggered:
            yield from self._twins(layers)
            yield _between_stages("gradient_norm", "pp", 4)
        yield state.update(list(layers.values()))
        if is_exposed and self.plan.zero < 3:
            for op in state.gather(layers):
                yield op._replace(layer=None, mode=Mode.BLOCKING)

    def _twins(self, layers: Layers) -> Iterator[Op]:
        """Add up the gradients of weights that another stage holds too."""
        model, width = self.ops.model, self.state.gradient_bytes
        ends = {EMBEDDING, model.layers} & layers.keys()
        if self.plan.traits.is_mirrored:
            owned = self.state.owned(list(layers.values()))
            yield _between_stages("mirrored_weights", "mirror", owned * width)
        elif model.tied_embeddings and len(ends) == 1:
            size_bytes = model.vocab * model.hidden * width / self.degrees.tp
            yield _between_stages("tied_embeddings", "embedding", size_bytes)


def _on_host(name: str, phase: str, duration_s: float) -> Op:
    return Op(name, phase, kind="host", stream="host", duration_s=duration_s)


def _between_stages(name: str, group: str, size_bytes: float) -> Op:
    return Op(
        name,
        "weight_grad",
        kind="collective",
        stream="pp",
        collective="all_reduce",
        group=group,
        dimension="pp",
        size_bytes=round(size_bytes),
    )
