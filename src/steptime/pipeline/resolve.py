"""Checking that a scenario can exist, and dealing its settings out to the stages."""

from pathlib import Path

import numpy as np

from steptime.cluster.survey import Survey, survey
from steptime.collectives.algorithms import check_names
from steptime.errors import InvalidScenario
from steptime.parallel.placement import place_jobs
from steptime.pipeline.resolve_jobs import job_programs
from steptime.settings.base import Settings
from steptime.study.conditions import Fault
from steptime.study.gpus import Signalling
from steptime.study.scenario import Scenario
from steptime.study.simai_bandwidths import read_simai_bandwidths
from steptime.study.stages import (
    FlowsSettings,
    GroupsSettings,
    JobProgram,
    MetricsSettings,
    PlacedJob,
    ProgramSettings,
    SimulateSettings,
)

SIMAI_SEND_LATENCY_S = 3e-6


def resolve(scenario: Scenario) -> dict[str, Settings]:
    check_names(scenario.collectives)
    cluster = survey(scenario.cluster)
    programs = job_programs(scenario.every_job, cluster)
    groups = _groups(scenario, programs, cluster)
    faults = _link_faults(scenario, groups)
    ranks = sum(program.degrees.ranks for program in programs)
    if (last := max(scenario.simulation.trace_ranks, default=0)) >= ranks:
        raise InvalidScenario(
            f"simulation.trace_ranks: has {last}; choose from 0 to {ranks - 1}"
        )
    return {
        "topology": cluster.topology.model_copy(update={"faults": faults}),
        "groups": groups,
        "program": ProgramSettings.model_construct(jobs=programs),
        "flows": FlowsSettings(collectives=scenario.collectives, host=cluster.host),
        "simulate": _simulation(scenario, cluster),
        "metrics": MetricsSettings.model_construct(
            prices=scenario.cluster.prices,
            budget=scenario.budget,
            measured_step_time=scenario.measured_step_time,
        ),
    }


def _groups(
    scenario: Scenario, programs: tuple[JobProgram, ...], cluster: Survey
) -> GroupsSettings:
    kinds = {job.placement.kind for job in scenario.every_job}
    return GroupsSettings(
        jobs=tuple(
            PlacedJob(degrees=program.degrees, placement=job.placement)
            for job, program in zip(scenario.every_job, programs, strict=True)
        ),
        gpus=cluster.gpus,
        gpus_per_node=cluster.gpus_per_node,
        nvlink_domain=cluster.nvlink_domain,
        # Left out where they do nothing, so that more scenarios share one result.
        nodes_per_leaf=cluster.nodes_per_leaf if "spread" in kinds else None,
        seed=scenario.simulation.seed if "random" in kinds else None,
    )


def _link_faults(scenario: Scenario, groups: GroupsSettings) -> tuple[Fault, ...]:
    if not scenario.faults:
        return ()
    gpus, faults = np.concatenate(place_jobs(groups)), []
    for at, fault in enumerate(scenario.faults):
        if (fault.rank or 0) >= len(gpus):
            raise InvalidScenario(
                f"faults.{at}.rank: is {fault.rank}; choose from 0 to {len(gpus) - 1}"
            )
        if not fault.is_in_compute:
            gpu = None if fault.rank is None else int(gpus[fault.rank])
            faults.append(fault.model_copy(update={"rank": gpu}))
    return tuple(faults)


def _simulation(scenario: Scenario, cluster: Survey) -> SimulateSettings:
    simulation, collectives = scenario.simulation, scenario.collectives
    if isinstance(simulation.bus_bandwidth, Path):
        bandwidths = read_simai_bandwidths(simulation.bus_bandwidth)
        simulation = simulation.model_copy(update={"bus_bandwidth": bandwidths})
    settings = SimulateSettings.model_construct(
        simulation=simulation,
        routing=scenario.cluster.routing,
        faulty_ranks=tuple(f.rank for f in scenario.faults if f.rank is not None),
        faults=tuple(fault for fault in scenario.faults if fault.is_in_compute),
    )
    # Other workloads bring compute times that were measured, overlap and all.
    is_modelled = any(job.model or job.sharding for job in scenario.every_job)
    if (gpu := cluster.gpu) and is_modelled:
        toll_s_per_byte = gpu.overlap_cost / gpu.memory_bandwidth
        settings = settings.model_copy(update={"toll_s_per_byte": toll_s_per_byte})
    if collectives.tuning == "simai":
        given = collectives.send_latency
        latency_s = SIMAI_SEND_LATENCY_S if given is None else given
        return settings.model_copy(update={"send_latency": latency_s})
    network = cluster.network
    signalling = cluster.known_gpu.part(Signalling)
    return settings.model_copy(update={"signalling": signalling, "network": network})
