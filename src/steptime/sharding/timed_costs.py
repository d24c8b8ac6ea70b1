"""Costs in seconds of a step, from the kernels and collectives that would be run."""

import math
from collections.abc import Iterable

from steptime.sharding.costs import Cost, Costs, activation_bytes, weights_of
from steptime.sharding.graph import VIEWS, Form, Operand
from steptime.sharding.layouts import (
    Exchange,
    Placement,
    Splits,
    exchanges,
    members,
    placement_of,
    slice_bytes,
    slice_elements,
    slices,
)
from steptime.study.sharding import ShardingRun
from steptime.workload.data_parallel import OPTIMIZER_BYTES, UPDATE_BYTES
from steptime.workload.kernels import VALUE_BYTES, Kernels

# A weight, its gradient and Adam's state. In 32 bits they come to the same, with no copy.
TRAINED_BYTES = 2 * VALUE_BYTES + OPTIMIZER_BYTES
Exchanges = tuple[Exchange, ...]


class TimedCosts(Costs):
    def __init__(self, run: ShardingRun) -> None:
        super().__init__(run)
        self.kernels = Kernels(run.processor)
        self._rates: dict[tuple[str, int], tuple[float, float]] = {}

    def operator(self, form: Form, splits: Splits) -> Cost:
        kernels_s = sum(self.kernels_s(form, splits).values())
        sums_s = self._exchanges_s(self.sums(form, splits), form.output)
        # Gradients are sent together, so that none pays a latency of its own.
        gradients_s = sum(
            size_bytes * self.rates(Exchange("all_reduce", mask, 1))[1]
            for mask, size_bytes, _ in self.gradients(form, splits)
        )
        return Cost(
            self.run.passes * kernels_s + self.update_s(form, splits),
            self.run.passes * sums_s,
            gradients_s,
            self.resident_bytes(form, splits) + activation_bytes(form, splits),
        )

    def edge(
        self, maker: Form, read: Operand, source: Placement, target: Placement
    ) -> Cost:
        forward, backward = self.transfers(maker, source, target)
        is_copied = (
            read.is_needed and not read.is_held and source.layout != target.layout
        )
        return Cost(
            communication=self.run.passes * self._exchanges_s(forward + backward, read),
            memory_bytes=is_copied * read.size_bytes // slices(target.layout),
        )

    def sums(self, form: Form, splits: Splits) -> Exchanges:
        """What completes an output. For a sole reader, `transfers` does, for less."""
        placement = placement_of(form.output, splits, self.devices)
        return () if form.readers == 1 else exchanges(placement, placement.layout)

    def transfers(
        self, maker: Form, source: Placement, target: Placement
    ) -> tuple[Exchanges, Exchanges]:
        """What takes a tensor to a reader, and what brings its gradient back."""
        sent = source if maker.readers == 1 else Placement(source.layout)
        returns = self.is_training and maker.output.tensor.has_gradient
        backward = exchanges(target, source.layout) if returns else ()
        return exchanges(sent, target.layout), backward

    def gradients(self, form: Form, splits: Splits) -> list[tuple[int, int, int]]:
        """The mask, the bytes and the elements of each sum over a parameter's replicas."""
        return [
            (mask, slice_bytes(weight, splits), slice_elements(weight, splits))
            for weight in weights_of(form) * self.is_training
            if (mask := placement_of(weight, splits, self.devices).partial)
        ]

    def resident_bytes(self, form: Form, splits: Splits) -> int:
        return sum(
            slice_elements(weight, splits)
            * (TRAINED_BYTES if self.is_training else weight.tensor.element_bytes)
            for weight in weights_of(form)
        )

    def update_s(self, form: Form, splits: Splits) -> float:
        """Its part in the optimiser's one kernel."""
        count = sum(slice_elements(weight, splits) for weight in weights_of(form))
        whole_s = self.kernels.streaming_s(count * UPDATE_BYTES * self.is_training)
        return whole_s - self.kernels.streaming_s(0)

    def kernels_s(self, form: Form, splits: Splits) -> dict[str, float]:
        """By phase, for one pass."""
        if form.kind in VIEWS:
            return {}
        if form.kind == "matmul":
            times_s = self._product_s(form, splits)
        elif form.scores:
            queries, keys, dim = form.scores
            share = queries / math.prod(splits)
            times_s = {
                phase: self.kernels.attention_s(share, keys, dim, backward, cudnn=True)
                for phase, backward in [("forward", False), ("input_grad", True)]
            }
        else:
            times_s = self._streaming_s(form, splits)
        returns = self.is_training and form.output.tensor.has_gradient
        return times_s if returns else {"forward": times_s["forward"]}

    def _product_s(self, form: Form, splits: Splits) -> dict[str, float]:
        count, (m, k, n) = product_shape(form, splits)
        left, right = (operand.tensor for operand in form.inputs[:2])
        times_s = {"forward": self.kernels.matmul_s((m, k, n), count=count)}
        for tensor, shape in [(left, (m, n, k)), (right, (k, m, n))]:
            if tensor.has_gradient:
                phase = "weight_grad" if tensor.is_parameter else "input_grad"
                time_s = self.kernels.matmul_s(shape, count=count)
                times_s[phase] = times_s.get(phase, 0) + time_s
        return times_s

    def _streaming_s(self, form: Form, splits: Splits) -> dict[str, float]:
        written = slice_bytes(form.output, splits)
        sizes = [(operand, slice_bytes(operand, splits)) for operand in form.inputs]
        read = written if form.kind == "lookup" else sum(size for _, size in sizes)
        back = sum(size * (o.tensor.has_gradient + o.is_needed) for o, size in sizes)
        return {
            "forward": self.kernels.streaming_s(read + written),
            "input_grad": self.kernels.streaming_s(written + back),
        }

    def rates(self, exchange: Exchange) -> tuple[float, float]:
        """Its latency, and its time for each byte."""
        collective, mask, _ = exchange
        if (collective, mask) not in self._rates:
            network = self.run.interconnect
            inner = (1 << (network.domain.bit_length() - 1)) - 1
            group = collective, members(mask), members(mask & inner)
            rates = network.latency_s(*group), network.s_per_byte(*group)
            self._rates[collective, mask] = rates
        return self._rates[collective, mask]

    def _exchanges_s(self, each: Iterable[Exchange], operand: Operand) -> float:
        total_s = 0.0
        for exchange in each:
            latency_s, s_per_byte = self.rates(exchange)
            total_s += latency_s + s_per_byte * exchange.share * operand.size_bytes
        return total_s


def product_shape(form: Form, splits: Splits) -> tuple[int, tuple[int, int, int]]:
    """A slice of a matmul, or of a convolution, as so many m × k × n products."""
    (left, right), count, n = form.inputs[:2], 1, 1
    for axis in set(right.axes) & set(form.output.axes):
        if axis is not None and axis in left.axes:
            count *= form.sizes[axis] // splits[axis]
        elif axis is not None:
            n *= form.sizes[axis] // splits[axis]
    k, m = (
        slice_elements(each, splits) // (count * n) for each in (right, form.output)
    )
    return count, (m, k, n)
