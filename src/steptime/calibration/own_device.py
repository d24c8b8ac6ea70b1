"""Kernels timed on the user's device, as cases and the constants to fit to them."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import polars as pl
import torch
from torch.nn import attention, functional
from torch.utils import benchmark

from steptime.calibration.kernels import constants_of_kernels, kernel_cases
from steptime.calibration.own import OWN, Evidence, gpu_preset
from steptime.errors import InputError
from steptime.settings.dotted import with_values

# A shape grows until it takes this long, so that a slow device is done in seconds too.
LONGEST_US = 10_000
# Below this, the host's own time would show.
SHORTEST_US = 100
BACKENDS = {
    "flash2": attention.SDPBackend.FLASH_ATTENTION,
    "cudnn": attention.SDPBackend.CUDNN_ATTENTION,
}

Row = dict[str, Any]


class Bench:
    def __init__(self, device: torch.device) -> None:
        self.device, self.on_gpu = device, device.type == "cuda"

    def random(self, *shape: int) -> torch.Tensor:
        dtype = torch.bfloat16 if self.on_gpu else torch.float32
        return torch.randn(shape, device=self.device, dtype=dtype)

    def gemm(self, inputs: int, outputs: int, size: int) -> Row:
        m, k, n = size, inputs * size // 4, outputs * size // 4
        x, weight, gradient = self.random(m, k), self.random(n, k), self.random(m, n)
        return {
            "tokens": m,
            "in_features": k,
            "out_features": n,
            "forward_us": _time_us(lambda: x @ weight.T),
            "input_grad_us": _time_us(lambda: gradient @ weight),
            "weight_grad_us": _time_us(lambda: gradient.T @ x),
        }

    def attention(self, kernel: str, head_dim: int, size: int) -> Row:
        heads = 32 if self.on_gpu else 2
        qkv = [self.random(1, heads, size, head_dim).requires_grad_() for _ in range(3)]
        forward = partial(functional.scaled_dot_product_attention, *qkv, is_causal=True)
        with attention.sdpa_kernel(BACKENDS[kernel]):
            output = forward()
            backward = partial(
                torch.autograd.grad, output, qkv, output.detach(), retain_graph=True
            )
            times_us = {
                "forward_us": _time_us(forward),
                "backward_us": _time_us(backward),
            }
        shape = {"batch": 1, "heads": heads, "seq_len": size, "head_dim": head_dim}
        return {"kernel": kernel} | shape | times_us

    def streaming(self, size: int) -> Row:
        one, other, total = (self.random(size, 2**15) for _ in range(3))
        time_us = _time_us(lambda: torch.add(one, other, out=total))
        return {"bytes_moved": 3 * one.nbytes, "time_us": time_us}


def _time_us(kernel: Callable[[], object]) -> float:
    timer = benchmark.Timer(
        "kernel()", globals={"kernel": kernel}, num_threads=torch.get_num_threads()
    )
    return 1e6 * timer.blocked_autorange(min_run_time=0.1).median


def _growing(time_at: Callable[[int], Row]) -> Iterator[Row]:
    for size in (256, 512, 1024, 2048, 4096, 8192):
        row = time_at(size)
        time_us = row.get("forward_us") or row["time_us"]
        if time_us >= SHORTEST_US:
            yield row
        if time_us >= LONGEST_US:
            return


def evidence_of_device(name: str, overrides: dict[str, Any]) -> Evidence:
    try:
        bench = Bench(torch.device(name))
        bench.random(1)
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"--device {name}: cannot be used ({error}); try cuda"
        ) from None
    cluster = with_values({"cluster": {}}, overrides)["cluster"]
    kernels = ["flash2"]
    if bench.on_gpu:
        torch.cuda.set_device(bench.device.index or 0)  # The timer waits for this one.
        kernels += ["cudnn"] * (torch.cuda.get_device_capability()[0] >= 9)
    if "gpu" not in cluster:
        model = torch.cuda.get_device_name() if bench.on_gpu else name
        cluster["gpu"] = gpu_preset([model], f"--device {name}")
    series: dict[str, list[Callable[[int], Row]]] = {
        "gemm": [partial(bench.gemm, *ratio) for ratio in [(4, 4), (2, 8), (8, 1)]],
        "attention": [
            partial(bench.attention, *each)
            for each in itertools.product(kernels, (64, 128))
        ],
        "streaming": [bench.streaming],
    }
    tables = {
        kind: pl.DataFrame([row for each in timers for row in _growing(each)])
        for kind, timers in series.items()
    }
    cases = kernel_cases(cluster["gpu"], OWN, tables)
    constants = [c for c in constants_of_kernels(OWN) if not c.key.endswith("latency")]
    return Evidence(cluster, list(cases), list(cases.values()), constants, [])
