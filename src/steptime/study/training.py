"""The sections of a study that say how a model is trained."""

from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import Field, model_validator

from steptime.errors import InvalidScenario
from steptime.schedules import SCHEDULES, Schedule
from steptime.settings.base import Settings
from steptime.settings.numbers import Count, Fraction, Index, Positive
from steptime.settings.presets import Preset, load_presets
from steptime.settings.units import Bytes, Duration, Tokens

if TYPE_CHECKING:
    ScheduleName = str
else:
    ScheduleName = Literal[tuple(SCHEDULES)]
Section = TypeVar("Section", bound=Settings)

FUSION_PREFIX = "costmodel_allreduce_fusion_"
_TIMES = [
    "allreduce_inherent_time",
    "allreduce_bandwidth",
    "computation_time_parameter",
]
FUSION_KEYS: dict[int | str, list[str]] = {
    0: [],
    1: ["times", "tail_percent"],
    2: ["tail_time", *_TIMES],
    "optimal": _TIMES,
}


class Stack(Preset):
    """What a training framework does, and the constants that are fitted for it."""

    preset_file: ClassVar[str | None] = "stacks.yaml"

    defaults: dict[str, bool | int | str]  # for keys of `training` and `parallel`
    dropout: bool
    transformer_engine: bool  # with cuDNN's attention, and fp8 casts fused
    fused_elementwise: bool  # rotary embeddings and gated activations
    fused_accumulation: bool  # of weight gradients, in their matrix product
    fp32_gradients: bool  # of 16-bit weights, but for fp16's, which are scaled instead
    overlaps_backward: bool  # a linear layer's TP traffic, with its other product
    scatters_transfers: bool = True  # between stages, over the ranks of a tensor group
    gathers_logits: bool = False  # for an unfused loss, over the tensor group
    selects_operators: bool  # for selective recompute, in place of whole modules

    traffic: Positive  # of memory-bound kernels, over what plain ones take
    unfused_norm_traffic: Positive  # over a fused norm's
    launch_time: Duration  # that the host takes over each operator
    collective_time: Duration  # that it adds to each collective within a layer
    transfer_time: Duration  # that it adds to each transfer between stages

    @classmethod
    def presets(cls) -> dict[str, dict[str, Any]]:
        fitted = load_presets("stack_costs.yaml")
        return {
            name: facts | fitted["every"] | fitted[name]
            for name, facts in super().presets().items()
        }

    def applied(self, section: Section) -> Section:
        """The section, with this stack's default for each key that it leaves out."""
        left_out = type(section).model_fields.keys() - section.model_fields_set
        defaults = {key: self.defaults[key] for key in left_out & self.defaults.keys()}
        return section.model_copy(update=defaults)


class Training(Settings):
    seq_len: Count
    global_batch: Count | None = None
    micro_batches: Count | None = None
    micro_batch: Count = 1
    precision: Literal["fp16", "bf16", "fp8", "mxfp8"] = "bf16"
    gradient_precision: Literal["fp32", "bf16"] | None = None  # the stack's
    recompute: Literal["none", "selective", "full"] = "none"
    flash_attention: bool = True
    fused_norm: bool = True
    fused_loss: bool = True
    stack: Stack = Field(default="megatron-core", validate_default=True)
    capacity_factor: Annotated[Positive, Field(le=100)] | None = None
    routing_imbalance: Annotated[float, Field(ge=1)] = 1.0
    input_time: Duration = 0.0
    iterations: Count = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.global_batch is None) == (self.micro_batches is None):
            raise ValueError("give either global_batch or micro_batches")
        if self.capacity_factor and self.routing_imbalance > 1:
            self.refuse_keys(
                ["routing_imbalance"], "once experts are padded to capacity"
            )
        return self


def gradient_bytes(
    precision: str, given: str | None, zero: int, fp32_gradients: bool = True
) -> int:
    """Megatron sums in 32 bits, unless it scales the loss or shards the gradients."""
    is_usually_wide = fp32_gradients and precision != "fp16" and zero < 2
    return 4 if (given == "fp32" if given else is_usually_wide) else 2


class Fusion(Settings):
    """Which gradients are summed together. Times left out come from the cluster."""

    algorithm: Literal[0, 1, 2, "optimal"] = 0  # 0 fills buckets of a fixed size
    times: Index = 0
    tail_percent: Annotated[Fraction, Field(lt=1)] = 0.1
    tail_time: Annotated[Duration, Field(gt=0)] | None = None
    allreduce_inherent_time: Annotated[Duration, Field(gt=0)] | None = None
    allreduce_bandwidth: Annotated[Duration, Field(gt=0)] | None = None  # per element
    computation_time_parameter: Positive = 1.0  # over the backward pass's own time

    @model_validator(mode="before")
    @classmethod
    def _shorten_keys(cls, given: Any) -> Any:
        given = {"algorithm": given} if isinstance(given, str | int) else given
        if not isinstance(given, dict):
            return given
        short = {str(k).removeprefix(FUSION_PREFIX): v for k, v in given.items()}
        if len(short) < len(given):
            raise ValueError("has a key both with and without its prefix; remove one")
        return short

    @model_validator(mode="after")
    def _check(self) -> Self:
        unused = Fusion.model_fields.keys() - {
            "algorithm",
            *FUSION_KEYS[self.algorithm],
        }
        self.refuse_keys(unused, f"under algorithm {self.algorithm}")
        if self.algorithm == 1 and self.times < 2:
            raise ValueError("algorithm 1 makes `times` groups; set that to 2 or more")
        return self


class Parallel(Settings):
    tp: Count = 1
    cp: Count = 1
    pp: Count = 1
    dp: Count | None = None  # what remains
    ep: Count = 1
    etp: Count | None = None  # tp
    vpp: Count = 1
    layers_per_chunk: tuple[Index, ...] | None = None
    schedule: ScheduleName = "1f1b"
    cp_comm: Literal["ring", "all_to_all"] = "ring"
    ep_comm: Literal["all_to_all", "deepep"] = "deepep"
    zero: Literal[0, 1, 2, 3] = 1
    zero_shards: Count | None = None  # all the replicas
    prefetch: Annotated[Index, Field(le=64)] = 1
    bucket: Bytes = 128 * 2**20
    fusion: Fusion = Fusion()
    sequence_parallel: bool = True
    overlap_tp: bool = False
    overlap_dp: bool = True

    @property
    def traits(self) -> Schedule:
        return SCHEDULES[self.schedule]

    def check_fusion(self) -> None:
        """Once the stack's defaults are in."""
        if self.fusion.algorithm and not self.overlap_dp and self.zero < 2:
            raise InvalidScenario(
                "parallel.fusion: has no effect while all is summed at the end; set "
                "overlap_dp to true"
            )
        # With the other stages of ZeRO, buckets still group the weights' gathers.
        is_idle = self.fusion.algorithm and self.zero in (0, 3)
        if is_idle and "bucket" in self.model_fields_set:
            raise InvalidScenario(
                "parallel.bucket: has no effect beside fusion; remove it"
            )


class Budget(Settings):
    """A whole run: how much it trains on, and how often it is interrupted."""

    tokens: Tokens
    # Of one GPU, with its share of all else.
    gpu_mtbf: Annotated[Duration, Field(gt=0)] | None = None
    checkpoint_time: Annotated[Duration, Field(gt=0)] = 60.0
    checkpoint_interval: Annotated[Duration, Field(gt=0)] | None = None  # the best
    restart_time: Duration = 600.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.gpu_mtbf:
            self.refuse_keys(["restart_time"], "without gpu_mtbf")
            if not self.checkpoint_interval:
                self.refuse_keys(["checkpoint_time"], "without gpu_mtbf or an interval")
        return self
