"""The operators that layers are made of, as one GPU runs them for one micro-batch."""

from steptime.study.stages import Degrees, TransformerRun
from steptime.vocabulary import Collective, Dimension
from steptime.workload.architecture import architecture_of
from steptime.workload.builder import Mode, Op
from steptime.workload.delays import NATIVE_LAUNCH
from steptime.workload.kernels import VALUE_BYTES, Kernels
from steptime.workload.modules import NOTHING, Module, in_sequence, recomputed, saving
from steptime.workload.transformer_plan import count_micro_batches

# Per-operator recompute keeps every other product, so about this share runs again.
RECOMPUTED_PRODUCTS = 1 / 3
DIMENSIONS: dict[str, Dimension] = {"tp": "tp", "etp": "tp", "cp": "cp", "ep": "ep"}


class Operators:
    def __init__(self, run: TransformerRun, degrees: Degrees) -> None:
        self.model, self.degrees = architecture_of(run.model), degrees
        self.training = run.training
        self.plan = run.parallel
        self.stack = run.training.stack
        self.kernels, self.nvlink_domain = Kernels(run.processor), run.nvlink_domain
        self.tokens = run.training.micro_batch * run.training.seq_len // degrees.cp
        self.gathered_bytes = VALUE_BYTES * self.tokens * self.model.hidden
        # Between the matrix products, only sequence parallelism shards activations.
        self.shards = degrees.tp if run.parallel.sequence_parallel else 1
        self.boundary_bytes = self.gathered_bytes // self.shards
        self.transfer_bytes = self.boundary_bytes  # between stages
        if self.stack.scatters_transfers:
            self.transfer_bytes = self.gathered_bytes // degrees.tp
        self.is_fp8 = run.training.precision.endswith("fp8")
        self.micro_batches = count_micro_batches(run, degrees)
        self.accumulates = self.micro_batches > 1 or run.parallel.zero > 1
        self.is_selective = run.training.recompute == "selective"

    def kernel(self, phase: str, moved_bytes: float, launches: float = 1) -> Op:
        duration_s = self.kernels.streaming_s(moved_bytes * self.stack.traffic)
        return Op("", phase, duration_s=duration_s, launches=launches)

    def streaming(
        self, forward_bytes: float, backward_bytes: float, launches: float = 1
    ) -> Module:
        return Module(
            [self.kernel("forward", forward_bytes, launches)],
            [self.kernel("input_grad", backward_bytes, launches)],
        )

    def cheap(self, module: Module) -> Module:
        """What selective recompute drops when fused attention leaves it no scores to."""
        is_dropped = self.is_selective and self.training.flash_attention
        return recomputed(module) if is_dropped else module

    def _feeding(self, module: Module, output_bytes: float) -> Module:
        """An operator whose output the next matrix product needs again."""
        output = saving(output_bytes / (2 if self.is_fp8 else 1))
        return self.cheap(in_sequence(module, output))

    def norm(self, size_bytes: float, output_bytes: float = 0) -> Module:
        if self.training.fused_norm:
            norm = self.streaming(2 * size_bytes, 4 * size_bytes)
        else:
            moved_bytes = size_bytes * self.stack.unfused_norm_traffic
            steps = self.streaming(2 * moved_bytes, 4 * moved_bytes, launches=6)
            norm = in_sequence(steps, saving(size_bytes))
        return in_sequence(saving(size_bytes), self._feeding(norm, output_bytes))

    def input_norm(self) -> Module:
        """Megatron gathers a sharded input again for the backward pass; others keep it."""
        kept_bytes = (
            self.boundary_bytes if self._overlaps_backward else self.gathered_bytes
        )
        norm = self.norm(self.boundary_bytes, kept_bytes)
        return norm._replace(parameters=self.model.hidden)

    def residual(self) -> Module:
        size_bytes = self.boundary_bytes
        if not self.stack.dropout:
            return self.streaming(3 * size_bytes, 3 * size_bytes)
        masked = self.streaming(3.5 * size_bytes, 5.5 * size_bytes, launches=2)
        return in_sequence(masked, saving(size_bytes / 2))

    def activation(self, size_bytes: float) -> Module:
        """Of an MLP, with an output of this size.

        A gate that is not fused takes two kernels, and four for its gradient.
        """
        inputs = self.model.up_ratio
        is_split = self.model.gated_mlp and not self.stack.fused_elementwise
        kernel = self.streaming(
            (inputs + 1 + 2 * is_split) * size_bytes,
            (2 * inputs + 1 + 8 * is_split) * size_bytes,
            launches=1 + is_split,
        )
        kept = 1 if self.is_selective and self.stack.selects_operators else inputs
        kernel = in_sequence(kernel, saving(is_split * size_bytes))
        module = in_sequence(
            saving(kept * size_bytes), self._feeding(kernel, size_bytes)
        )
        return module._replace(
            workspace_bytes=module.workspace_bytes + inputs * size_bytes
        )

    def product(
        self,
        phase: str,
        shape: tuple[float, float, float],
        precision: str = "bf16",
        count: float = 1,
    ) -> Op:
        adds_to_gradient = (
            phase == "weight_grad"
            and self.accumulates
            and self.stack.fused_accumulation
        )
        output_bytes = 8 if adds_to_gradient else VALUE_BYTES
        duration_s = self.kernels.matmul_s(shape, precision, count, output_bytes)
        flops = 2 * count * shape[0] * shape[1] * shape[2]
        return Op("", phase, duration_s=duration_s, launches=1, flops=flops)

    def linear(
        self,
        rows: float,
        inputs: float,
        outputs: float,
        count: float = 1,
        precise: bool = False,
    ) -> Module:
        """`count` linear layers side by side. Its lists end with the three products."""
        precision = "bf16" if precise else self.training.precision
        forward = [self.product("forward", (rows, inputs, outputs), precision, count)]
        backward = [
            self.product("input_grad", (rows, outputs, inputs), precision, count),
            self.product("weight_grad", (inputs, rows, outputs), precision, count),
        ]
        launches = 1 + NATIVE_LAUNCH * (count - 1)
        forward, backward = (
            [op._replace(launches=launches) for op in ops]
            for ops in (forward, backward)
        )
        weights, row_bytes = count * inputs * outputs, VALUE_BYTES * count * rows
        before = []
        if self.is_selective and self.stack.selects_operators:
            before.append(
                scaled(forward[0], RECOMPUTED_PRODUCTS)._replace(phase="recompute")
            )
        if precision.endswith("fp8"):
            # A copy for each orientation is written, and unless that is fused, read for.
            cast_bytes = row_bytes * (1 if self.stack.transformer_engine else 2)
            forward.insert(0, self.kernel("forward", cast_bytes * inputs))
            before.append(self.kernel("input_grad", cast_bytes * outputs))
        if self.plan.zero >= 2 and not self.stack.transformer_engine:
            # FSDP copies weights out of a gather, and widens gradients into a scatter.
            if self.plan.zero == 3:
                forward.insert(0, self.kernel("forward", 2 * VALUE_BYTES * weights))
                before.append(self.kernel("input_grad", 2 * VALUE_BYTES * weights))
            before.append(self.kernel("weight_grad", (VALUE_BYTES + 4) * weights))
        if self.model.biases == "all" and not precise:
            before.append(self.kernel("weight_grad", row_bytes * outputs))
        if self.micro_batches > 1 and not self.stack.fused_accumulation:
            # Autograd keeps the first micro-batch's gradient, and adds the others to it.
            adding = self.kernel("weight_grad", 3 * VALUE_BYTES * weights)
            before.append(scaled(adding, 1 - 1 / self.micro_batches))
        return Module(
            forward,
            before + backward,
            parameters=weights,
            deferred_bytes=row_bytes * (inputs + outputs),
            matrices=frozenset([(inputs, outputs)]),
        )

    def column(self, inputs: float, outputs: float, precise: bool = False) -> Module:
        """A linear layer whose outputs, of which this GPU has so many, are split."""
        linear = self.linear(self.tokens, inputs, outputs, precise=precise)
        *casts, forward = linear.forward
        *before, input_grad, weight_grad = linear.backward
        size_bytes = VALUE_BYTES * self.tokens * inputs
        sent_bytes = size_bytes / (2 if self.is_fp8 and not precise else 1)
        scatter = self.scatter("input_grad", size_bytes)
        if self._overlaps_backward:
            gather = self.gather("weight_grad", sent_bytes)
            backward = [*beside(gather), input_grad, *beside(scatter), weight_grad]
        else:
            backward = [input_grad, weight_grad, *scatter]
        gather, overlaps = self.gather("forward", sent_bytes), not precise
        casts = [scaled(op, 1 / self.shards) for op in casts]
        return linear._replace(
            forward=[*casts, *self._pipelined(gather, forward, overlaps)],
            backward=before + backward,
            deferred_bytes=VALUE_BYTES * self.tokens * (inputs / self.shards + outputs),
        )

    def row(self, inputs: float) -> Module:
        """A linear layer whose inputs, of which this GPU has so many, are split."""
        linear = self.linear(self.tokens, inputs, self.model.hidden)
        *casts, forward = linear.forward
        *before, input_grad, weight_grad = linear.backward
        scatter = self.scatter("forward", self.gathered_bytes)
        gather = self.gather(
            "input_grad", self.gathered_bytes / (2 if self.is_fp8 else 1)
        )
        if self.is_fp8:
            before = [
                scaled(op, 1 / self.shards) if op.phase == "input_grad" else op
                for op in before
            ]
        return linear._replace(
            forward=[*casts, *self._pipelined(scatter, forward)],
            backward=[*before, *self._pipelined(gather, input_grad), weight_grad],
            deferred_bytes=VALUE_BYTES * self.tokens * inputs + self.boundary_bytes,
        )

    def mlp(self, width: float) -> Module:
        width /= self.degrees.tp
        return in_sequence(
            self.column(self.model.hidden, self.model.up_ratio * width),
            self.activation(VALUE_BYTES * self.tokens * width),
            self.row(width),
        )

    @property
    def _overlaps_backward(self) -> bool:
        return self.stack.overlaps_backward or self.plan.overlap_tp

    def _pipelined(
        self, exchange: list[Op], product: Op, may_overlap: bool = True
    ) -> list[Op]:
        """A product and the collective that feeds or follows it.

        To overlap them, the product runs in a piece for each rank. One piece has nothing
        to hide: the first, before a scatter, and the last, after a gather.
        """
        if not exchange:
            return [product]
        first, rest = [], product
        if self.plan.overlap_tp and may_overlap:
            most, rest = cut(product, self.degrees.tp)
            first = [*beside(exchange), most]
        first = first or exchange
        return (
            [*first, rest] if exchange[0].collective == "all_gather" else [rest, *first]
        )

    def gather(self, phase: str, size_bytes: float) -> list[Op]:
        if not self.plan.sequence_parallel:
            return []
        return self.collective(phase, "all_gather", "tp", size_bytes)

    def scatter(self, phase: str, size_bytes: float) -> list[Op]:
        how: Collective = (
            "reduce_scatter" if self.plan.sequence_parallel else "all_reduce"
        )
        return self.collective(phase, how, "tp", size_bytes)

    def collective(
        self, phase: str, collective: Collective, group: str, size_bytes: float
    ) -> list[Op]:
        if getattr(self.degrees, group) == 1:
            return []
        op = Op(
            "",
            phase,
            kind="collective",
            stream=DIMENSIONS[group],
            collective=collective,
            group=group,
            dimension=DIMENSIONS[group],
            size_bytes=round(size_bytes),
            duration_s=self.stack.collective_time,
            launches=1,
        )
        return [op]

    def exchange(self, collective: Collective, group: str, size_bytes: float) -> Module:
        """A collective in the forward pass, and its transpose in the backward."""
        transposes: dict[Collective, Collective] = {
            "all_gather": "reduce_scatter",
            "reduce_scatter": "all_gather",
        }
        back = transposes.get(collective, collective)
        return NOTHING._replace(
            forward=self.collective("forward", collective, group, size_bytes),
            backward=self.collective("input_grad", back, group, size_bytes),
        )


def beside(ops: list[Op]) -> list[Op]:
    return [op._replace(mode=Mode.ALONGSIDE) for op in ops]


def scaled(op: Op, share: float) -> Op:
    return op._replace(duration_s=op.duration_s * share, flops=op.flops * share)


def cut(op: Op, pieces: int) -> tuple[Op, Op]:
    """All but one of the op's pieces, and that one. The host launches the op once."""
    return scaled(op, 1 - 1 / pieces), scaled(op, 1 / pieces)._replace(launches=0)
