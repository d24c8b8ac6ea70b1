"""What it costs a flow to cross its route, under each tuning."""

from typing import NamedTuple

import numpy as np
import polars as pl

from steptime.arrays import Array
from steptime.study.gpus import Signalling
from steptime.study.hardware import Network
from steptime.study.stages import SimulateSettings


class Crossing(NamedTuple):
    """Each field has a value for each flow of each party."""

    graph: Array
    flow: Array  # its row of the flows table
    call_bytes: Array
    size_bytes: Array  # in each step
    is_first: Array  # it waits for nothing in its first step
    on_network: Array
    s_per_byte: Array  # on its slowest link, alone
    wire_s: Array  # the latencies of its links
    # What switches add by taking a packet in before sending it.
    stored_s_per_byte: Array


class Costs(NamedTuple):
    delay_s: Array  # of each step
    first_delay_s: Array
    wire_bytes: Array  # flags included
    max_rate: Array  # of those bytes


class SimaiTransport:
    """Packets of 9,000 bytes and a header, over NVLink too, and each flow acknowledged."""

    PACKET_BYTES, HEADER_BYTES = 9000, 52
    SETUP_S, REDUCTION_S = 10e-9, 30e-9
    inner_efficiency = network_efficiency = PACKET_BYTES / (PACKET_BYTES + HEADER_BYTES)
    hashes_each_flow, queues_steps = True, False

    def __init__(self, send_latency_s: float) -> None:
        self.send_latency_s = send_latency_s

    def costs(self, graphs: pl.DataFrame, flows: pl.DataFrame, on: Crossing) -> Costs:
        reducing_steps = flows["reducing_steps"].to_numpy()[on.flow]
        reducing = reducing_steps / graphs["steps"].to_numpy()[on.graph]
        delay_s = self.send_latency_s + self.SETUP_S + self.REDUCTION_S * reducing
        delay_s *= flows["chunk_count"].to_numpy()[on.flow] > 0
        stored_s = np.minimum(on.size_bytes, self.PACKET_BYTES) * on.stored_s_per_byte
        unlimited = np.full(len(delay_s), np.inf)
        return Costs(
            delay_s + 2 * on.wire_s + stored_s, 0 * delay_s, on.size_bytes, unlimited
        )


class NcclTransport:
    # By protocol: LL, LL128, Simple.
    PAYLOAD_SHARE = np.array([1 / 2, 120 / 128, 1])
    WINDOW_BYTES = np.array([512, 4800, 4096]) * 1024
    # Over a network, Simple must flush the NIC's writes. The ratio is from NCCL's table.
    SIMPLE_LATENCY_RATIO = 14 / 5
    hashes_each_flow, queues_steps = False, True

    def __init__(self, gpu: Signalling, network: Network) -> None:
        self.gpu, self.network = gpu, network
        self.inner_efficiency = gpu.nvlink_efficiency
        self.network_efficiency = network.efficiency

    def costs(self, graphs: pl.DataFrame, flows: pl.DataFrame, on: Crossing) -> Costs:
        gpu, network = self.gpu, self.network
        algorithm = pl.col("algorithm")
        protocol, is_nvls, is_direct = (
            column.to_numpy()[on.graph]
            for column in graphs.select(
                pl.col("protocol").replace_strict({"ll": 0, "ll128": 1}, default=2),
                is_nvls=algorithm.str.starts_with("nvls"),
                is_direct=algorithm.is_in(["direct", "transfer"]),
            )
        )
        members, channels, lanes, is_pipelined, local_share = (
            graphs[name].to_numpy()[on.graph]
            for name in ("members", "channels", "lanes", "is_pipelined", "local_share")
        )
        inner, moves = ~on.on_network, flows["chunk_count"].to_numpy()[on.flow] > 0
        hop_s = on.wire_s + moves * np.select(
            [on.on_network, is_nvls],
            [
                network.latency * np.where(protocol == 2, self.SIMPLE_LATENCY_RATIO, 1),
                gpu.nvls_latency,
            ],
            np.array([gpu.ll_latency, gpu.ll128_latency, gpu.simple_latency])[protocol],
        )
        local_s = local_share * on.call_bytes / (channels * gpu.copy_bandwidth)
        opening_s = (gpu.collective_latency + local_s) * (on.is_first & (members > 1))
        # The flags of the other protocols need no fence after a chunk.
        fence_s = gpu.fence_latency * (moves & (protocol == 2))

        share = self.PAYLOAD_SHARE[protocol] * np.select(
            [inner & is_nvls, inner & is_direct],
            [gpu.nvls_efficiency, gpu.direct_efficiency],
            1,
        )
        channel_rate = np.select(
            [is_nvls, protocol > 0, inner],
            [np.inf, gpu.channel_bandwidth, gpu.ll_channel_bandwidth],
            network.ll_channel_bandwidth,
        )
        # A sender may be only one buffer ahead of what the receiver has confirmed.
        round_trip_s = np.maximum(2 * on.wire_s, 1e-12)
        window_rate = np.ceil(lanes) * self.WINDOW_BYTES[protocol] / round_trip_s
        # A NIC sends a step in two slices, and the first is in flight behind the second.
        hidden_s = on.size_bytes / 2 * on.s_per_byte * (on.on_network & ~is_direct)
        return Costs(
            delay_s=np.where(is_pipelined, fence_s, np.maximum(hop_s - hidden_s, 0)),
            first_delay_s=opening_s + hop_s * is_pipelined,
            wire_bytes=on.size_bytes / share,
            max_rate=np.minimum(lanes * channel_rate / share, window_rate),
        )


def transport_of(settings: SimulateSettings) -> SimaiTransport | NcclTransport:
    if settings.send_latency is not None:
        return SimaiTransport(settings.send_latency)
    assert settings.signalling and settings.network
    return NcclTransport(settings.signalling, settings.network)
