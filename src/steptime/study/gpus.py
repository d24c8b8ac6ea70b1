"""A GPU: its data sheet, and the constants that are fitted for its generation."""

from typing import Any, ClassVar, Literal, TypeVar, cast

from steptime.settings.base import Settings
from steptime.settings.numbers import Amount, Efficiency, Fraction
from steptime.settings.presets import Preset, find_preset, load_presets
from steptime.settings.units import Bandwidth, Bytes, Duration, FlopRate

Generation = Literal["ampere", "hopper", "blackwell"]
Part = TypeVar("Part", bound=Settings)


class Processor(Settings):
    """What the timing of kernels needs to know of a GPU."""

    generation: Generation = "hopper"
    flops: FlopRate  # dense, in 16 bits
    fp8_flops: FlopRate | None = None
    memory: Bytes
    memory_bandwidth: Bandwidth
    # Whether its constants were fitted to training on it, or only on its generation.
    is_calibrated: bool = False

    kernel_latency: Duration
    memory_efficiency: Efficiency
    matmul_efficiency: Efficiency
    fp8_efficiency: Efficiency
    mxfp8_ratio: Efficiency = 1.0  # of fp8's speed
    matmul_ramp: Amount  # what writing a tile costs, as more of the inner dimension
    matmul_tail: Amount  # what the last wave wastes, as more outputs
    attention_efficiency: Efficiency  # of cuDNN's products, in the forward pass
    attention_backward_ratio: Efficiency
    flash2_efficiency: Efficiency
    softmax_cost: Amount  # as more of the head's dimension, at the peak rate
    attention_ramp: Amount  # what starting a row costs, as more keys for each product
    attention_tail: Amount  # what the last wave wastes, as more queries
    # What a byte sent or received takes from compute, as bytes of memory traffic.
    overlap_cost: Amount
    speed_spread: Fraction  # between one such GPU and another, as a deviation


class Signalling(Settings):
    """What NCCL's kernels achieve on a GPU."""

    collective_latency: Duration  # of starting and ending one
    ll_latency: Duration  # of one hop to another GPU, by protocol
    ll128_latency: Duration
    simple_latency: Duration
    nvls_latency: Duration  # of one hop to or from the NVSwitch
    fence_latency: Duration  # after each chunk of a pipeline, under Simple
    nvlink_efficiency: Efficiency
    nvls_efficiency: Efficiency  # against plain writes over NVLink
    direct_efficiency: Efficiency  # of sends and receives, against a ring
    channel_bandwidth: Bandwidth  # that one thread block can send
    ll_channel_bandwidth: Bandwidth
    copy_bandwidth: Bandwidth  # of one thread block, in a ring's last, local step


class Gpu(Preset, Processor, Signalling):
    preset_file: ClassVar[str | None] = "gpus.yaml"

    nvlink_bandwidth: Bandwidth  # one way

    @classmethod
    def completed(cls, values: dict[str, Any]) -> dict[str, Any]:
        for fitted in map(
            load_presets, ["signalling.yaml", "generations.yaml", "kernels.yaml"]
        ):
            values = (
                fitted["hopper"]
                | fitted.get("every", {})
                | find_preset(str(values.get("generation")), fitted)
                | values
            )
        return values

    def part(self, kind: type[Part]) -> Part:
        figures = {name: getattr(self, name) for name in kind.model_fields}
        return cast(Part, kind.model_construct(**figures))
