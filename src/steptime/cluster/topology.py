"""The topology stage."""

from steptime.cluster.faults import apply_faults
from steptime.cluster.hosts import build_hosts
from steptime.cluster.links_table import read_links_table
from steptime.cluster.simai_topology import read_simai_topology
from steptime.errors import InvalidScenario
from steptime.fabrics.blueprint import Blueprint
from steptime.fabrics.clos import Clos
from steptime.study.hardware import Wiring
from steptime.study.stages import TopologySettings
from steptime.tables import Tables


def build_topology(settings: TopologySettings, _: Tables) -> Tables:
    tables = blueprint_of(settings).tables
    fabric = settings.wiring.fabric if settings.wiring else None
    if (
        fabric
        and fabric.radix
        and (needed := tables["inventory"]["radix"][0]) > fabric.radix
    ):
        tier = "add a tier, " if isinstance(fabric, Clos) and fabric.tiers == 2 else ""
        raise InvalidScenario(
            f"cluster.fabric.radix: is {fabric.radix}, but a switch needs {needed} ports; "
            f"raise it, {tier}or put fewer nodes under a leaf"
        )
    if settings.faults:
        return tables | {"links": apply_faults(tables, settings.faults)}
    return tables


def blueprint_of(settings: TopologySettings) -> Blueprint:
    if settings.wiring:
        return _generated(settings.wiring)
    if settings.links:
        return read_links_table(settings.links)
    assert settings.simai_topology
    return read_simai_topology(settings.simai_topology).blueprint


def _generated(wiring: Wiring) -> Blueprint:
    assert wiring.gpus
    plan = Blueprint(wiring.gpus)
    nics = build_hosts(plan, wiring)
    plan.nics, plan.port_bandwidth = len(nics.ends), wiring.nic_bandwidth
    wiring.fabric.build(plan, nics)
    return plan
