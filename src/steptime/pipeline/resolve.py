"""Checking that a scenario can exist, and dealing its settings out to the stages."""

import math
from pathlib import Path

import numpy as np

from steptime.cluster.interconnect import interconnect_of
from steptime.cluster.survey import Survey, survey
from steptime.collectives.algorithms import check_names
from steptime.errors import InputError, InvalidScenario
from steptime.parallel.degrees import fit_degrees
from steptime.parallel.placement import place_jobs
from steptime.settings.base import Settings
from steptime.study.conditions import Fault
from steptime.study.gpus import Gpu, Processor, Signalling
from steptime.study.hardware import Network
from steptime.study.scenario import Job, Scenario
from steptime.study.sharding import Batch, Sharding, ShardingRun
from steptime.study.simai_bandwidths import read_simai_bandwidths
from steptime.study.stages import (
    FlowsSettings,
    GroupsSettings,
    JobProgram,
    MetricsSettings,
    PlacedJob,
    ProgramSettings,
    Replay,
    SimaiRun,
    SimulateSettings,
    TransformerRun,
)
from steptime.study.workloads import (
    ChakraWorkload,
    SimaiWorkload,
    SingleCollective,
    TracedWorkload,
)
from steptime.workload.simai_file import read_simai_workload
from steptime.workload.simai_plan import plan_of
from steptime.workload.transformer_plan import pipeline_of

SIMAI_SEND_LATENCY_S = 3e-6


def resolve(scenario: Scenario) -> dict[str, Settings]:
    check_names(scenario.collectives)
    cluster = survey(scenario.cluster)
    network = scenario.cluster.network
    programs = _programs(scenario.every_job, cluster, network)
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


def _programs(
    jobs: tuple[Job, ...], cluster: Survey, network: Network | None
) -> tuple[JobProgram, ...]:
    """Jobs that do not say how many GPUs they take share what the others leave."""
    asked, sharers = (
        sum(job.gpus or 0 for job in jobs),
        sum(not job.gpus for job in jobs),
    )
    if asked + sharers > cluster.gpus:
        raise InvalidScenario(
            f"gpus: {asked + sharers} are needed, but the cluster has {cluster.gpus}; "
            "ask for fewer, or use a larger cluster"
        )
    programs = []
    for job in jobs:
        try:
            gpus = job.gpus or (cluster.gpus - asked) // sharers
            programs.append(_program(job, gpus, cluster, network))
        except InputError as error:
            raise type(error)(
                f"job {job.name!r}: {error}" if jobs[1:] else error
            ) from None
    return tuple(programs)


def _program(
    job: Job, gpus: int, cluster: Survey, network: Network | None
) -> JobProgram:
    plan, workload, simai, run = job.parallel, job.workload, None, None
    if isinstance(workload, SimaiWorkload):
        file = read_simai_workload(workload.simai)
        plan, gpus = plan_of(file, plan, gpus, cluster.gpus_per_node)
        simai = SimaiRun(file=workload.simai, vpp=plan.vpp, schedule=plan.schedule)
    replay = None
    if isinstance(workload, TracedWorkload):
        from steptime.workload.replay import ranks_of_replay

        gpus = ranks_of_replay(workload, gpus, is_asked=job.gpus is not None)
        gpu = cluster.gpu if isinstance(workload, ChakraWorkload) else None
        replay = Replay(traces=workload, processor=gpu.part(Processor) if gpu else None)
    degrees = fit_degrees(plan, gpus)
    sharding = None
    if job.sharding:
        sharding = _sharding(job, job.sharding, gpus, cluster, network)
    elif job.model and job.training:
        gpu, stack = _gpu_of(cluster), job.training.stack
        plan = stack.applied(plan)
        plan.check_fusion()
        fuses = plan.fusion.algorithm
        run = TransformerRun(
            model=job.model,
            training=stack.applied(job.training),
            parallel=plan,
            processor=gpu.part(Processor),
            nvlink_domain=cluster.nvlink_domain,
            interconnect=interconnect_of(cluster, gpu, _or_rdma(network))
            if fuses
            else None,
        )
        pipeline_of(run, degrees)
    return JobProgram.model_construct(
        name=job.name,
        start=job.start,
        degrees=degrees,
        transformer=run,
        simai=simai,
        collective=workload if isinstance(workload, SingleCollective) else None,
        replay=replay,
        sharding=sharding,
    )


def _sharding(
    job: Job, search: Sharding, gpus: int, cluster: Survey, network: Network | None
) -> ShardingRun:
    """A pass spans all the GPUs. If not given, its size starts at a sequence each."""
    from steptime.analysis.metrics import FRAGMENTATION, RUNTIME_BYTES

    source: object = job.workload
    gpu, passes = _gpu_of(cluster), 1
    job.parallel.model_copy(update={"zero": 0}).check_fusion()
    if job.model and (training := job.training):
        total = training.global_batch or 0
        sequences = math.gcd(gpus, total)
        if is_fixed := "micro_batch" in training.model_fields_set:
            sequences = training.micro_batch
        if total % sequences:
            raise InvalidScenario(
                f"training.global_batch: {total} is not a multiple of micro_batch = "
                f"{sequences}; change one"
            )
        passes = training.micro_batches or total // sequences
        source = Batch(
            model=job.model,
            sequences=sequences,
            seq_len=training.seq_len,
            is_fixed=is_fixed,
        )
    return ShardingRun(
        search=search,
        source=source,
        devices=gpus,
        passes=passes,
        parallel=job.parallel,
        processor=gpu.part(Processor),
        usable_bytes=max(int((gpu.memory - RUNTIME_BYTES) / (1 + FRAGMENTATION)), 1),
        interconnect=interconnect_of(cluster, gpu, _or_rdma(network)),
    )


def _gpu_of(cluster: Survey) -> Gpu:
    if cluster.gpu is None:
        raise InvalidScenario("cluster.gpu: the topology names no known GPU; add one")
    return cluster.gpu


def _or_rdma(network: Network | None) -> Network:
    return network or Network.model_validate("rdma")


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
    network = _or_rdma(scenario.cluster.network)
    signalling = _gpu_of(cluster).part(Signalling)
    return settings.model_copy(update={"signalling": signalling, "network": network})
