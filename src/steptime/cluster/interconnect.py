"""What a search is told of a cluster's network."""

from steptime.cluster.survey import Survey
from steptime.study.gpus import Gpu
from steptime.study.hardware import Network
from steptime.study.interconnect import Interconnect


def interconnect_of(cluster: Survey, gpu: Gpu, network: Network) -> Interconnect:
    host, on_pcie = cluster.host, cluster.host.intra_node == "pcie"
    return Interconnect.model_construct(
        domain=cluster.gpus_per_node if on_pcie else cluster.nvlink_domain,
        inner_bandwidth=host.gpu_bandwidth * gpu.nvlink_efficiency,
        outer_bandwidth=host.nic_bandwidth * host.nics_per_gpu * network.efficiency,
        latency=gpu.collective_latency,
        inner_latency=gpu.ll128_latency,
        outer_latency=gpu.ll128_latency + network.latency,
    )
