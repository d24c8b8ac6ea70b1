"""Slowing and cutting a topology's links."""

import numpy as np
import polars as pl

from steptime.arrays import Array
from steptime.cluster.links_table import node_name
from steptime.errors import InvalidScenario, listed
from steptime.study.conditions import Fault
from steptime.tables import LINKS, Tables, conform


def apply_faults(tables: Tables, faults: tuple[Fault, ...]) -> pl.DataFrame:
    """The links that are left, at the speeds that are left."""
    links = tables["links"]
    slowdown = np.ones(len(links))
    for fault in faults:
        slowdown[_affected(tables, fault)] *= fault.factor or np.inf
    bandwidth = pl.col("bandwidth_bytes_per_s")
    links = links.with_columns(bandwidth / slowdown).filter(bandwidth > 0)
    return conform(LINKS, links.drop("link").with_row_index("link"))


def _affected(tables: Tables, fault: Fault) -> Array:
    source, destination = (
        tables["links"][end].to_numpy() for end in ("source", "destination")
    )
    if fault.switch:
        node = _find(tables, fault.switch, fault)
        return (source == node) | (destination == node)
    if fault.between:
        one, other = (_find(tables, name, fault) for name in fault.between)
        far = np.array([other])
    else:
        assert fault.rank is not None
        one, far = _nic_of(tables, fault.rank)
    outward = (source == one) & np.isin(destination, far)
    if not outward.any():
        neighbours = tables["nodes"]["name"].gather(destination[source == one])
        raise InvalidScenario(
            f"faults: a {fault.kind} finds no such link; {tables['nodes']['name'][one]} "
            f"is joined to {listed(list(dict.fromkeys(neighbours)))}"
        )
    return outward | ((destination == one) & np.isin(source, far))


def _nic_of(tables: Tables, gpu: int) -> tuple[int, Array]:
    """The node from which the GPU's traffic leaves its host, and the leaves it goes to."""

    def beyond(node: int, tier: str) -> Array:
        return tables["links"].filter(source=node, tier=tier)["destination"].to_numpy()

    if len(leaves := beyond(gpu, "access")) or not len(inner := beyond(gpu, "pcie")):
        return gpu, leaves
    # GPUs behind one PCIe switch are dealt its NICs in order.
    shared = int(inner[0])
    sharers, leaves = beyond(shared, "pcie").tolist(), beyond(shared, "access")
    first = sharers.index(gpu) * len(leaves) // len(sharers)
    if tables["nodes"]["kind"][shared] == "nic":
        return shared, leaves
    return shared, leaves[first : first + max(len(leaves) // len(sharers), 1)]


def _find(tables: Tables, name: str, fault: Fault) -> int:
    nodes = tables["nodes"]
    if fault.switch:
        nodes = nodes.filter(pl.col("kind") != "gpu")
    found = nodes.filter(name=node_name(name))
    if found.is_empty():
        kinds = nodes.partition_by("kind", maintain_order=True)
        raise InvalidScenario(
            f"faults: a {fault.kind} names {name!r}, which the cluster lacks; choose "
            f"from {'; '.join(listed(list(kind['name'])) for kind in kinds)}"
        )
    return found["node"][0]
