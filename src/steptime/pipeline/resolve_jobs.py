"""Fitting each job of a scenario to its GPUs, as the program stage's settings."""

import math

from steptime.cluster.survey import Survey
from steptime.errors import InputError, InvalidScenario
from steptime.memory import usable_bytes
from steptime.parallel.degrees import fit_degrees
from steptime.study.gpus import Processor
from steptime.study.scenario import Job, Task
from steptime.study.sharding import Batch, Sharding, ShardingRun
from steptime.study.stages import JobProgram, Replay, SimaiRun, TransformerRun
from steptime.study.workloads import (
    ChakraWorkload,
    SimaiWorkload,
    SingleCollective,
    TracedWorkload,
)
from steptime.workload.simai_file import read_simai_workload
from steptime.workload.simai_plan import plan_of
from steptime.workload.transformer_plan import pipeline_of


def job_programs(jobs: tuple[Job, ...], cluster: Survey) -> tuple[JobProgram, ...]:
    """Jobs that do not say how many GPUs they take share what the others leave."""
    asked = sum(job.gpus or 0 for job in jobs)
    sharers = sum(not job.gpus for job in jobs)
    if asked + sharers > cluster.gpus:
        raise InvalidScenario(
            f"gpus: {asked + sharers} are needed, but the cluster has {cluster.gpus}; "
            "ask for fewer, or use a larger cluster"
        )
    programs = []
    for job in jobs:
        try:
            gpus = job.gpus or (cluster.gpus - asked) // sharers
            programs.append(_program(job, gpus, cluster))
        except InputError as error:
            raise type(error)(
                f"job {job.name!r}: {error}" if jobs[1:] else error
            ) from None
    return tuple(programs)


def _program(job: Job, gpus: int, cluster: Survey) -> JobProgram:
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
        sharding = _sharding(job, job.sharding, gpus, cluster)
    elif job.model and job.training:
        run = transformer_run(job, cluster)
        run.parallel.check_fusion()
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


def transformer_run(task: Task, cluster: Survey) -> TransformerRun:
    assert task.model and task.training
    stack = task.training.stack
    return TransformerRun(
        model=task.model,
        training=stack.applied(task.training),
        parallel=stack.applied(task.parallel),
        processor=cluster.known_gpu.part(Processor),
        nvlink_domain=cluster.nvlink_domain,
        interconnect=cluster.interconnect if task.parallel.fusion.algorithm else None,
    )


def _sharding(job: Job, search: Sharding, gpus: int, cluster: Survey) -> ShardingRun:
    """A pass spans all the GPUs. If not given, its size starts at a sequence each."""

    source: object = job.workload
    gpu, passes = cluster.known_gpu, 1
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
        usable_bytes=usable_bytes(gpu.memory),
        interconnect=cluster.interconnect,
    )
