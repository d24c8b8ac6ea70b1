"""A step's time in closed form, from the very modules that its program is made of.

It knows no network: the caller says how long each collective takes. It is close enough
to say how a simulated time would move with a constant, at a small part of the cost.
"""

from collections import Counter
from collections.abc import Callable

import numpy as np

from steptime.workload.builder import Mode, Op
from steptime.workload.delays import burst_stall_s, launching_s, straggling
from steptime.workload.modules import compute_s
from steptime.workload.operators import Operators
from steptime.workload.transformer import TransformerStep


def pass_costs_s(
    ops: list[Op], operators: Operators, collective_s: Callable[[Op], float]
) -> tuple[float, float, float]:
    """The ops' time on the busiest rank, their compute, and their launching."""
    gpu, load = operators.kernels.gpu, operators.training.routing_imbalance
    toll_s_per_byte = 2 * gpu.overlap_cost / gpu.memory_bandwidth
    total_s = beside_s = toll_s = 0.0
    for op in ops:
        scale = 1 if op.factor is None else load
        if op.kind == "compute":
            time_s = op.duration_s * scale
        else:
            time_s = op.duration_s + collective_s(op) * op.repeats * scale
        if op.mode == Mode.ALONGSIDE:
            beside_s = time_s
            toll_s = toll_s_per_byte * (op.size_bytes or 0) * op.repeats
            continue
        if beside_s:
            overlapped = min(time_s / max(beside_s - toll_s, 1e-12), 1)
            time_s = max(time_s + toll_s * overlapped, beside_s)
        total_s, beside_s = total_s + time_s, 0
    return total_s, compute_s(ops), launching_s(ops, operators.stack)


def estimate_s(step: TransformerStep, collective_s: Callable[[Op], float]) -> float:
    stack = step.ops.stack
    gpu = step.ops.kernels.gpu
    stages, chunks, micro_batches = step.pipeline

    modules = {id(module): module for module in step.layers.values()}
    costs = {
        key: np.array(
            [
                pass_costs_s(ops, step.ops, collective_s)
                for ops in (module.forward, module.backward)
            ]
        )
        for key, module in modules.items()
    }
    paces_s, busy_s = [2 * stack.transfer_time * (chunks == stages > 1)] * stages, 0.0
    for at, chunk in enumerate(step.chunks):
        counts = Counter(map(id, chunk.values())).items()
        for total_s, own_s, host_s in np.sum(
            [costs[key] * n for key, n in counts], 0
        ).tolist():
            paces_s[at % stages] += max(total_s + burst_stall_s(own_s, host_s), host_s)
            busy_s += own_s * micro_batches / stages

    slowest_s = max(paces_s)
    filling_s = (sum(paces_s) - slowest_s) * stages / chunks
    held = [module for chunk in step.chunks[::stages] for module in chunk.values()]
    return (
        micro_batches * slowest_s
        + filling_s * step.plan.traits.bubble_share
        + step.state.clear(held).duration_s
        + step.state.update(held).duration_s
        + busy_s * straggling(gpu.speed_spread, step.degrees.ranks // stages)
    )
