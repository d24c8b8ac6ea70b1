"""The `cluster` section of a study."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from steptime import limits
from steptime.settings.base import Settings
from steptime.settings.numbers import Count, Efficiency, Positive
from steptime.settings.paths import InputFile
from steptime.settings.presets import Preset, find_preset, load_presets
from steptime.settings.units import Bandwidth, Duration
from steptime.study.gpus import Gpu

IntraNode = Literal["nvswitch", "mesh", "pcie"]
Price = Annotated[float, Field(ge=0)]

UPLINK_KEYS = {"oversubscription", "uplink_bandwidth"}
POD_KEYS = {"nodes_per_pod", "spine_oversubscription"}
CLOS_KEYS = {"tiers", "spines", "dual_tor", "planes", "sites", *UPLINK_KEYS, *POD_KEYS}
KEYS_OF_KIND = {
    "rail": CLOS_KEYS,
    "fat-tree": CLOS_KEYS,
    "rail-only": set(),
    "torus": {"dimensions", *UPLINK_KEYS},
    "dragonfly": {"leaves_per_group", "oversubscription"},
}


class Sites(Settings):
    count: Annotated[Count, Field(ge=2, le=64)] = 2
    bandwidth: Bandwidth  # between each two sites
    latency: Duration


class Fabric(Settings):
    kind: Literal[
        "rail",
        "fat-tree",
        "rail-only",
        "torus",
        "dragonfly",
        "spectrum-x",
        "hpn-single-plane",
        "hpn-dual-plane",
        "dcn-single-tor",
        "dcn-dual-tor",
    ] = "rail"
    nodes_per_leaf: Count | None = None
    radix: Count | None = None
    link_latency: Duration = 500e-9
    oversubscription: Positive | None = None
    uplink_bandwidth: Bandwidth | None = None
    spines: Count | None = None  # in a pod, over all its planes
    dual_tor: bool = False
    planes: Literal[1, 2] = 1
    tiers: Literal[2, 3] = 2
    nodes_per_pod: Count | None = None
    spine_oversubscription: Positive = 1.0
    sites: Sites | None = None
    dimensions: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    leaves_per_group: Count | None = None

    @model_validator(mode="before")
    @classmethod
    def _apply_design(cls, given: Any) -> Any:
        """A published design stands for one of the general kinds, with its figures."""
        given = {"kind": given} if isinstance(given, str) else given
        if not isinstance(given, dict):
            return given
        design = find_preset(str(given.get("kind")), load_presets("fabrics.yaml"))
        if design and given.get("oversubscription"):
            del design["spines"]
        return design | {k: v for k, v in given.items() if k != "kind" or not design}

    @model_validator(mode="after")
    def _check_kind(self) -> Self:
        others = set().union(*KEYS_OF_KIND.values()) - KEYS_OF_KIND[self.kind]
        self.refuse_keys(others, f"in a {self.kind} fabric")
        if self.tiers == 2:
            self.refuse_keys(POD_KEYS, "unless tiers is 3")
        if self.uplink_bandwidth and (self.spines or self.kind == "torus"):
            self.refuse_keys(["oversubscription"], "once the uplinks are given")
        if self.planes == 2 and (not self.dual_tor or (self.spines or 0) % 2):
            raise ValueError("two planes need dual_tor, and an even number of spines")
        return self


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
    fabric: Fabric = Fabric()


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
