"""The `cluster` section of a study."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from steptime import limits
from steptime.fabrics import kinds
from steptime.fabrics.kinds import AnyFabric
from steptime.settings.base import Settings
from steptime.settings.numbers import Count, Efficiency
from steptime.settings.paths import InputFile
from steptime.settings.presets import Preset
from steptime.settings.units import Bandwidth, Duration
from steptime.study.gpus import Gpu

IntraNode = Literal["nvswitch", "mesh", "pcie"]
Price = Annotated[float, Field(ge=0)]


class Wiring(Settings):
    """What a generated topology depends on."""

    gpus: Annotated[Count, Field(le=limits.GPUS)] | None = None
    gpus_per_node: Count = 8
    nics_per_node: Count | None = None  # one for each GPU
    nic_bandwidth: Bandwidth = 50e9
    intra_node: IntraNode = "nvswitch"
    nvswitches: Count = 1  # in each NVLink domain
    nvlink_bandwidth: Bandwidth | None = None  # the GPU's own
    nvlink_latency: Duration = 25e-9
    nvlink_domain: Count | None = None  # one node
    pcie_bandwidth: Bandwidth = 64e9
    fabric: AnyFabric = kinds.DEFAULT


class Network(Preset):
    """What NCCL achieves over a kind of NIC."""

    preset_file: ClassVar[str | None] = "networks.yaml"

    efficiency: Efficiency
    latency: Duration  # of one hop under LL or LL128, beyond the wires' own
    ll_channel_bandwidth: Bandwidth  # LL goes through the host's memory


class Prices(Settings):
    gpu: Price = 0
    nic: Price = 0
    switch: Price = 0
    port: Price = 0  # of a switch, in use
    link: Price = 0


class Cluster(Preset, Wiring):
    gpu: Gpu | None = None
    network: Network | None = None
    simai_topology: InputFile | None = None
    links: InputFile | None = None
    routing: Literal["adaptive", "ecmp"] = "adaptive"
    prices: Prices | None = None

    @classmethod
    def beneath(cls, values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
        """A calibrated cluster's constants hold on a topology from a file too."""
        if changes.keys().isdisjoint(["simai_topology", "links"]):
            return values
        return {k: value for k, value in values.items() if k not in Wiring.model_fields}

    @model_validator(mode="after")
    def _check_hardware(self) -> Self:
        if self.simai_topology:
            self.refuse_keys([*Wiring.model_fields, "links"], "beside simai_topology")
        elif self.gpu is None or not (self.gpus or self.links):
            raise ValueError("give gpu and gpus (as in H100 and 64), or simai_topology")
        elif self.links:
            self.refuse_keys(
                set(Wiring.model_fields) - {"gpus_per_node"}, "beside links"
            )
        unused = {
            "nvswitch": ["pcie_bandwidth"],
            "mesh": ["pcie_bandwidth", "nvswitches"],
            "pcie": [
                "nvswitches",
                "nvlink_bandwidth",
                "nvlink_latency",
                "nvlink_domain",
            ],
        }
        self.refuse_keys(
            unused[self.intra_node], f"when intra_node is {self.intra_node}"
        )
        return self
