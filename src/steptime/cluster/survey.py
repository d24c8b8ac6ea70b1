"""What the other stages need to know of a cluster, however it was described."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from steptime.arrays import Array
from steptime.cluster.links_table import read_links_table
from steptime.cluster.simai_topology import read_simai_topology
from steptime.errors import InvalidScenario
from steptime.fabrics.blueprint import Blueprint
from steptime.settings.presets import load_presets
from steptime.study.gpus import Generation, Gpu
from steptime.study.hardware import Cluster, IntraNode, Network, Wiring
from steptime.study.interconnect import Interconnect
from steptime.study.stages import Host, TopologySettings


class Survey(NamedTuple):
    topology: TopologySettings
    gpu: Gpu | None
    network: Network
    host: Host
    gpus: int
    gpus_per_node: int
    nvlink_domain: int
    nodes_per_leaf: int

    @property
    def known_gpu(self) -> Gpu:
        if self.gpu is None:
            raise InvalidScenario(
                "cluster.gpu: the topology names no known GPU; add one"
            )
        return self.gpu

    @property
    def interconnect(self) -> Interconnect:
        gpu, network, host = self.known_gpu, self.network, self.host
        on_pcie = host.intra_node == "pcie"
        return Interconnect.model_construct(
            domain=self.gpus_per_node if on_pcie else self.nvlink_domain,
            inner_bandwidth=host.gpu_bandwidth * gpu.nvlink_efficiency,
            outer_bandwidth=host.nic_bandwidth * host.nics_per_gpu * network.efficiency,
            latency=gpu.collective_latency,
            inner_latency=gpu.ll128_latency,
            outer_latency=gpu.ll128_latency + network.latency,
        )


def survey(cluster: Cluster) -> Survey:
    gpu = cluster.gpu
    gpus_per_node: int | None = None
    if cluster.simai_topology:
        file = read_simai_topology(cluster.simai_topology)
        if gpu is None and file.gpu_type in load_presets("gpus.yaml"):
            gpu = Gpu.model_validate(file.gpu_type)
        topology = TopologySettings(simai_topology=cluster.simai_topology)
        plan, gpus_per_node = file.blueprint, file.gpus_per_node
    elif cluster.links:
        topology = TopologySettings(links=cluster.links)
        plan = read_links_table(cluster.links)
        if "gpus_per_node" in cluster.model_fields_set:
            gpus_per_node = cluster.gpus_per_node
    else:
        return _of_wiring(cluster)
    # An unknown GPU is taken for the oldest, which has no NVLS.
    host, island, under_leaf = _of_first_gpu(plan, gpu.generation if gpu else "ampere")
    gpus_per_node = gpus_per_node or island
    domain = 1 if host.intra_node == "pcie" else island
    host = host.model_copy(update={"can_relay": domain >= gpus_per_node})
    nodes = math.ceil(under_leaf / gpus_per_node)
    network, gpus = _network(cluster), len(plan.gpus)
    return Survey(topology, gpu, network, host, gpus, gpus_per_node, domain, nodes)


def _of_wiring(cluster: Cluster) -> Survey:
    assert cluster.gpu and cluster.gpus
    gpus, on_pcie = cluster.gpus_per_node, cluster.intra_node == "pcie"
    nics = cluster.nics_per_node or gpus
    domain = 1 if on_pcie else cluster.nvlink_domain or gpus
    if max(gpus, nics) % min(gpus, nics) and not on_pcie:
        raise InvalidScenario(
            f"cluster.nics_per_node: {nics} NICs cannot be shared evenly by {gpus} "
            "GPUs; make one a multiple of the other"
        )
    if max(gpus, domain) % min(gpus, domain):
        raise InvalidScenario(
            f"cluster.nvlink_domain: {domain} neither holds whole nodes of {gpus} GPUs "
            "nor divides one; change it or gpus_per_node"
        )
    nvlink_bandwidth = cluster.nvlink_bandwidth or cluster.gpu.nvlink_bandwidth
    values: dict[str, Any] = {key: getattr(cluster, key) for key in Wiring.model_fields}
    values |= {"nics_per_node": nics, "nvlink_domain": domain}
    values["nvlink_bandwidth"] = nvlink_bandwidth
    wiring = Wiring.model_construct(**values)
    host = Host.model_construct(
        generation=cluster.gpu.generation,
        intra_node=cluster.intra_node,
        gpu_bandwidth=cluster.pcie_bandwidth if on_pcie else nvlink_bandwidth,
        nic_bandwidth=cluster.nic_bandwidth,
        nics_per_gpu=nics / gpus,
        can_relay=domain >= gpus,
    )
    topology = TopologySettings(wiring=wiring)
    nodes = cluster.fabric.leaf_nodes(math.ceil(cluster.gpus / gpus), nics)
    return Survey(
        topology,
        cluster.gpu,
        _network(cluster),
        host,
        cluster.gpus,
        gpus,
        domain,
        nodes,
    )


def _network(cluster: Cluster) -> Network:
    return cluster.network or Network.model_validate("rdma")


@lru_cache(maxsize=16)
def _of_first_gpu(plan: Blueprint, generation: Generation) -> tuple[Host, int, int]:
    """The first GPU's host, the GPUs in it, and the GPUs up to the last on its leaf."""
    links, gpus = plan.tables["links"], len(plan.gpus)
    source, destination, bandwidth = (
        links[name].to_numpy()
        for name in ("source", "destination", "bandwidth_bytes_per_s")
    )

    def leaving(nodes: Array, tier: str) -> Array:
        return (links["tier"] == tier).to_numpy() & np.isin(source, nodes)

    def island(tier: str) -> Array:
        nodes, count = np.zeros(1, int), 0
        while count < (count := len(nodes)):
            nodes = np.union1d(nodes, destination[leaving(nodes, tier)])
        return nodes

    neighbours, sharers = island("nvlink"), island("pcie")
    intra_node: IntraNode = "nvswitch" if neighbours[-1] >= gpus else "mesh"
    if len(neighbours) == 1:
        intra_node, neighbours = "pcie", sharers
    ports = leaving(sharers, "access")
    within = leaving(neighbours[:1], "pcie" if intra_node == "pcie" else "nvlink")
    inner, outer = float(bandwidth[within].sum()), float(bandwidth[ports].sum())
    host = Host.model_construct(
        generation=generation,
        intra_node=intra_node,
        gpu_bandwidth=inner or outer,
        nic_bandwidth=outer or inner,
        nics_per_gpu=1 / int((sharers < gpus).sum()),
        can_relay=False,
    )
    on_leaf = destination[leaving(destination[ports], "access")]
    under_leaf = np.max(on_leaf[on_leaf < gpus], initial=0) + 1
    return host, int((neighbours < gpus).sum()), int(under_leaf)
