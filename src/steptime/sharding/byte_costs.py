"""MindSpore's costs, which count bytes."""

import math

from steptime.sharding.costs import Cost, Costs, activation_bytes, weights_of
from steptime.sharding.graph import VIEWS, Form, Operand
from steptime.sharding.layouts import (
    Placement,
    Splits,
    dimension_splits,
    members,
    placement_of,
    redistribution,
    slice_bytes,
    slices,
)
from steptime.study.sharding import ShardingRun


class ByteCosts(Costs):
    def __init__(self, run: ShardingRun) -> None:
        super().__init__(run)
        self.threshold, self.const, self.bias = (
            run.search.weight(f"communi_{key}")
            for key in ("threshold", "const", "bias")
        )

    def refined(self, size_bytes: float) -> float:
        """A message costs something however small it is."""
        if not size_bytes:
            return 0
        return self.const if size_bytes <= self.threshold else size_bytes + self.bias

    def operator(self, form: Form, splits: Splits) -> Cost:
        is_summed = placement_of(form.output, splits, self.devices).partial
        summed = slice_bytes(form.output, splits) if is_summed else 0
        read = sum(slice_bytes(operand, splits) for operand in form.inputs)
        computation = 0 if form.kind in VIEWS else read + summed
        weights = weights_of(form) if self.is_training else []
        traffic = summed + sum(
            slice_bytes(weight, splits)
            for weight in weights
            if math.prod(dimension_splits(weight, splits)) < self.devices
        )
        if dimension_splits(form.inputs[0], splits)[:1] == (self.devices,):
            # One byte less, so that data parallelism wins ties.
            computation, summed, traffic = (
                each - (each > 1) for each in (computation, summed, traffic)
            )
        held = sum(slice_bytes(weight, splits) for weight in weights)
        return Cost(
            computation,
            self.refined(summed),
            traffic - summed,
            held + activation_bytes(form, splits),
        )

    def edge(
        self, maker: Form, read: Operand, source: Placement, target: Placement
    ) -> Cost:
        steps, is_reshaped = redistribution(source.layout, target.layout)
        # All four are in slices of the source, whatever earlier steps have made of it.
        forward = backward = 0.0
        computation = memory = 2 * is_reshaped + len(steps)
        for kind, mask, is_leading in steps:
            if kind == "slice":
                continue
            count, is_gather = members(mask), kind == "all_gather"
            forward += count / 2 if is_gather else 2
            backward += 1 / 2 if is_gather else 2
            computation += 1 if is_leading else 1 + 2 * count
            memory += (count if is_gather else 1) if is_leading else 1 + 2 * count
        if forward and read.tensor.is_boolean:
            return Cost(communication=math.inf)
        size_bytes = read.size_bytes // slices(source.layout)
        return Cost(
            computation * size_bytes,
            self.refined(forward * size_bytes)
            + self.refined(backward * size_bytes * self.is_training),
            memory_bytes=memory
            * size_bytes
            * read.tensor.has_gradient
            * self.is_training,
        )
