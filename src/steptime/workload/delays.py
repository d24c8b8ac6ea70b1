"""Time that a GPU loses to its host, and to slower GPUs."""

import math
from collections.abc import Iterable
from typing import TypeVar

import numpy as np

from steptime.arrays import Array
from steptime.study.training import Stack
from steptime.workload.builder import Op

Times = TypeVar("Times", float, Array)

# A launch from C++ takes this share of the time of one through Python.
NATIVE_LAUNCH = 0.4
# Stragglers are counted from one node's worth of GPUs, which every measurement has.
LEAST_GPUS = 8


def launching_s(ops: Iterable[Op], stack: Stack) -> float:
    """Autograd's own backward operators run in C++, and Transformer Engine's in Python."""
    native = 1 if stack.transformer_engine else NATIVE_LAUNCH
    return stack.launch_time * sum(
        op.launches * (native if op.kind == "compute" and "grad" in op.phase else 1)
        for op in ops
    )


def burst_stall_s(compute_s: Times, host_s: Times) -> Times:
    """How long a GPU waits for its host, beyond the longer of their two times.

    Short kernels come in bursts that drain the queue, so neither hides the other whole.
    """
    both_s = (compute_s**3 + host_s**3) ** (1 / 3)
    return np.maximum(both_s - np.maximum(compute_s, host_s), 0)


def straggling(speed_spread: float, gpus: int) -> float:
    """The share by which the slowest of so many GPUs lags, if speeds are normal.

    The GPUs of a stage move in lockstep, while a pipeline's queues absorb some of the
    difference between stages.
    """
    slowest, usual = (math.sqrt(2 * math.log(n)) for n in (gpus, min(gpus, LEAST_GPUS)))
    return speed_spread * (slowest - usual)
