"""What a strategy costs, and the objective that weighs those costs."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from steptime.sharding.graph import Form, Operand
from steptime.sharding.layouts import Placement, Splits, slice_bytes
from steptime.study.sharding import ShardingRun


class Cost(NamedTuple):
    """The first three are seconds, or MindSpore's counts of bytes."""

    computation: float = 0
    communication: float = 0  # in inference, of the forward pass alone
    gradients: float = 0  # the summing of parameters' gradients
    memory_bytes: float = 0


class Costs(ABC):
    def __init__(self, run: ShardingRun) -> None:
        self.run, self.devices = run, run.devices
        self.is_training = run.search.is_training
        self.alpha, self.beta, self.gamma = map(
            run.search.weight, ["alpha", "beta", "gamma"]
        )

    def score(self, cost: Cost) -> float:
        traffic = cost.communication + self.gamma * cost.gradients
        return self.alpha * cost.computation + self.beta * traffic

    @abstractmethod
    def operator(self, form: Form, splits: Splits) -> Cost: ...

    @abstractmethod
    def edge(
        self, maker: Form, read: Operand, source: Placement, target: Placement
    ) -> Cost:
        """Of bringing the maker's output to where another operator reads it."""


def weights_of(form: Form) -> list[Operand]:
    return [operand for operand in form.inputs if operand.tensor.is_parameter]


def activation_bytes(form: Form, splits: Splits) -> int:
    operands = (*form.inputs, form.output)
    return sum(slice_bytes(each, splits) for each in operands if each.is_held)
