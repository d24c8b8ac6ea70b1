"""The `search` section of a study that shards operators. Keys are MindSpore's."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from steptime.settings.base import Settings
from steptime.settings.numbers import Amount, Count, Efficiency, Fraction, Positive
from steptime.settings.units import Bytes
from steptime.study.gpus import Processor
from steptime.study.interconnect import Interconnect
from steptime.study.models import Model
from steptime.study.training import Parallel
from steptime.study.workloads import OnnxWorkload

# These weigh bytes, so giving any of them chooses MindSpore's costs over seconds.
BYTE_KEYS = {
    "device_target",
    "costmodel_alpha",
    "costmodel_beta",
    "costmodel_communi_threshold",
    "costmodel_communi_const",
    "costmodel_communi_bias",
}
DYNAMIC_KEYS = {
    "costmodel_simplify_cal",
    "tensor_slice_alignment_enable",
    "fully_use_device",
    "elementwise_stra_follow",
    "is_multi_subgraphs",
    "dp_algo_single_loop",
    "triangle_star_strategy_overwrite",
    "dp_algo_enable_approxi",
}
# What a sharded graph heeds of the other sections.
TRAINING_KEYS = {"seq_len", "global_batch", "micro_batches", "micro_batch", "precision"}
PARALLEL_KEYS = {"bucket", "fusion", "overlap_dp"}


class Sharding(Settings):
    kind: Literal["sharding"] = "sharding"
    search_mode: Literal["dynamic_programming", "recursive_programming"] = (
        "dynamic_programming"
    )
    run_phase: Literal[0, 1] = 0  # training, inference
    # For operators whose names match a pattern, the splits of each input.
    strategies: dict[str, tuple[tuple[Count, ...], ...]] = Field(default_factory=dict)
    device_memory_capacity: Annotated[Bytes, Field(gt=0)] | None = None

    device_target: Literal["Ascend", "GPU"] | None = None
    costmodel_alpha: Positive | None = None
    costmodel_beta: Positive | None = None
    costmodel_gamma: Fraction | None = None
    costmodel_communi_threshold: Amount | None = None
    costmodel_communi_const: Amount | None = None
    costmodel_communi_bias: Amount | None = None

    costmodel_simplify_cal: bool = True
    tensor_slice_alignment_enable: bool = False
    tensor_slice_alignment_size: Count = 16
    fully_use_device: bool = True
    elementwise_stra_follow: bool = False
    is_multi_subgraphs: bool = False
    dp_algo_single_loop: bool = False
    triangle_star_strategy_overwrite: bool = True
    dp_algo_enable_approxi: bool = False
    dp_algo_approxi_epsilon: Efficiency = 0.1
    rp_matmul_mem_coef: Positive = 0.1

    @model_validator(mode="after")
    def _check(self) -> Self:
        unused = DYNAMIC_KEYS if self.is_recursive else ["rp_matmul_mem_coef"]
        self.refuse_keys(unused, f"under {self.search_mode}")
        for key, switch in [
            ("tensor_slice_alignment_size", "tensor_slice_alignment_enable"),
            ("dp_algo_approxi_epsilon", "dp_algo_enable_approxi"),
        ]:
            if not getattr(self, switch):
                self.refuse_keys([key], f"unless {switch} is true")
        if not self.is_training:
            self.refuse_keys(["costmodel_gamma"], "in inference, with no gradients")
        return self

    @property
    def is_training(self) -> bool:
        return self.run_phase == 0

    @property
    def is_recursive(self) -> bool:
        return self.search_mode == "recursive_programming"

    @property
    def counts_bytes(self) -> bool:
        return any(getattr(self, key) is not None for key in BYTE_KEYS)

    def weight(self, key: str) -> float:
        """A `costmodel_` key's value, or else its default."""
        if (given := getattr(self, f"costmodel_{key}")) is not None:
            return given
        if not self.counts_bytes:
            return 1  # A second is a second, whatever it is spent on.
        return {
            "alpha": 1,
            "beta": 50 if self.device_target == "GPU" else 400,
            "gamma": 0.001,
            "communi_threshold": 2048,
            "communi_const": 3072,
            "communi_bias": 1024,
        }[key]


class Batch(Settings):
    """A model, and what one pass of it takes in over all the devices."""

    model: Model
    sequences: Count
    seq_len: Count
    is_fixed: bool = True  # If not, it is a power of two, and is halved until it fits.


class ShardingRun(Settings):
    """What the program stage is handed."""

    search: Sharding
    source: Batch | OnnxWorkload
    devices: Count
    passes: Count = 1
    parallel: Parallel = Parallel()
    processor: Processor
    usable_bytes: int  # of a GPU's memory, for tensors
    interconnect: Interconnect

    @property
    def capacity_bytes(self) -> int:
        default = 16 * 2**30 if self.search.counts_bytes else self.usable_bytes
        return self.search.device_memory_capacity or default
