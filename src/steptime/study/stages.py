"""The settings that each stage is handed, and that its key therefore hashes."""

from typing import Literal

from steptime.settings.base import Settings
from steptime.settings.numbers import Count, Index, Positive
from steptime.settings.paths import InputFile
from steptime.settings.units import Bandwidth, Duration
from steptime.study.conditions import Fault, Placement
from steptime.study.gpus import Generation, Processor, Signalling
from steptime.study.hardware import IntraNode, Network, Prices, Wiring
from steptime.study.interconnect import Interconnect
from steptime.study.models import Model
from steptime.study.sharding import ShardingRun
from steptime.study.simulation import Collectives, Simulation
from steptime.study.training import Budget, Parallel, Training
from steptime.study.workloads import SingleCollective, TracedWorkload


class Degrees(Settings):
    """Parallel degrees that are known to fit together."""

    tp: Count
    cp: Count
    dp: Count
    pp: Count
    ep: Count
    etp: Count
    zero_shards: Count | None = None

    @property
    def ranks(self) -> int:
        return self.tp * self.cp * self.dp * self.pp

    @property
    def expert_dp(self) -> int:
        return self.tp * self.cp * self.dp // (self.ep * self.etp)


class TopologySettings(Settings):
    wiring: Wiring | None = None
    simai_topology: InputFile | None = None
    links: InputFile | None = None
    faults: tuple[Fault, ...] = ()  # in which `rank` has become the GPU's number


class PlacedJob(Settings):
    degrees: Degrees
    placement: Placement


class GroupsSettings(Settings):
    jobs: tuple[PlacedJob, ...]
    gpus: Count
    gpus_per_node: Count
    nvlink_domain: Count
    nodes_per_leaf: Count | None = None
    seed: Index | None = None


class TransformerRun(Settings):
    model: Model
    training: Training
    parallel: Parallel
    processor: Processor
    nvlink_domain: Count
    # Only for `parallel.fusion`, so that other programs are shared between networks.
    interconnect: Interconnect | None = None


class SimaiRun(Settings):
    file: InputFile
    vpp: Count
    schedule: str


class Replay(Settings):
    traces: TracedWorkload
    processor: Processor | None = None  # for work that a trace sizes but does not time


class JobProgram(Settings):
    name: str
    start: Duration
    degrees: Degrees
    transformer: TransformerRun | None = None
    simai: SimaiRun | None = None
    collective: SingleCollective | None = None
    replay: Replay | None = None
    sharding: ShardingRun | None = None


class ProgramSettings(Settings):
    jobs: tuple[JobProgram, ...]


class Host(Settings):
    """What a collective library can find out about the machine that it runs on."""

    generation: Generation
    intra_node: IntraNode
    gpu_bandwidth: Bandwidth  # to the node's other GPUs
    nic_bandwidth: Bandwidth
    nics_per_gpu: Positive
    can_relay: bool  # NVLink joins all its GPUs, so each can use any NIC


class FlowsSettings(Settings):
    collectives: Collectives
    host: Host


class SimulateSettings(Settings):
    simulation: Simulation
    routing: Literal["adaptive", "ecmp"]
    faults: tuple[Fault, ...] = ()
    faulty_ranks: tuple[Index, ...] = ()  # whose spans are kept, whatever else is not
    toll_s_per_byte: float = 0  # that a transfer takes from the compute at each end
    # SimAI's tuning has the first, and NCCL's the other two.
    send_latency: Duration | None = None
    signalling: Signalling | None = None
    network: Network | None = None


class MetricsSettings(Settings):
    prices: Prices | None = None
    budget: Budget | None = None
    measured_step_time: Duration | None = None
