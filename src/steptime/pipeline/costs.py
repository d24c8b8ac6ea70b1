"""Roughly what each stage of a scenario will take, to size shards and Slurm's requests."""

from pathlib import Path

from steptime.files.traces import profile_files
from steptime.pipeline.planning import PlannedScenario
from steptime.pipeline.records import Cost
from steptime.study.reporting import MeasuredRun
from steptime.study.stages import (
    GroupsSettings,
    JobProgram,
    ProgramSettings,
    SimulateSettings,
)
from steptime.workload.transformer_plan import count_micro_batches

# Read off benchmarks/run.py. Each is a stage's CPU seconds and bytes for one unit.
FIXED, SEARCH = Cost(0.005, 0), Cost(60, 2**30)
PER_OP = {
    "program": Cost(1e-6, 400),
    "flows": Cost(0.4e-6, 400),
    "simulate": Cost(1e-6, 700),
    "metrics": Cost(0.4e-6, 700),
}
PER_GPU = {
    "topology": Cost(2e-6, 2e3),
    "groups": Cost(1e-6, 1e3),
    "flows": Cost(10e-6, 3e3),
    "simulate": Cost(50e-6, 15e3),
}
PER_UNFOLDED_OP, PER_TRACE_BYTE = Cost(0.2e-6, 4), Cost(0.1e-6, 100)
PER_PAIR = Cost(8e-6, 2e3)  # of GPUs in an all-to-all
OPS_PER_LAYER, OPS_OF_A_FILE = 40, 100_000


def costs_of(scenario: PlannedScenario) -> dict[str, Cost]:
    """By key."""
    if "search" in scenario.keys:
        return {scenario.keys["search"]: SEARCH}
    if isinstance(run := scenario.settings.get("analyze"), MeasuredRun):
        size_bytes = sum(Path.stat(f).st_size for f in profile_files(run.profile))
        return {scenario.keys["analyze"]: _total((size_bytes, PER_TRACE_BYTE))}
    groups, program, simulate = map(
        scenario.settings.get, ("groups", "program", "simulate")
    )
    assert isinstance(groups, GroupsSettings) and isinstance(program, ProgramSettings)
    assert isinstance(simulate, SimulateSettings)
    ops = [_count_ops(job) for job in program.jobs]
    pairs = sum(job.degrees.ranks * _peers(job) for job in program.jobs)
    is_flow = simulate.simulation.fidelity == "flow"
    unfolded_ops = (
        simulate.routing == "ecmp" or is_flow or bool(simulate.faults)
    ) * sum(
        count * job.degrees.ranks / job.degrees.pp * (20 if is_flow else 1)
        for count, job in zip(ops, program.jobs, strict=True)
    )
    return {
        key: _total(
            (sum(ops), PER_OP.get(stage)),
            (groups.gpus, PER_GPU.get(stage)),
            (pairs, PER_PAIR if stage == "simulate" else None),
            (unfolded_ops, PER_UNFOLDED_OP if stage == "simulate" else None),
        )
        for stage, key in scenario.keys.items()
    }


def _peers(job: JobProgram) -> int:
    if job.collective and job.collective.collective == "all_to_all":
        return getattr(job.degrees, job.collective.group, job.degrees.ranks) // 2
    return job.degrees.ep - 1


def _count_ops(job: JobProgram) -> float:
    if run := job.transformer:
        passes = count_micro_batches(run, job.degrees) * run.training.iterations
        return OPS_PER_LAYER * run.model.layers * passes
    return job.degrees.ranks if job.collective else OPS_OF_A_FILE


def _total(*parts: tuple[float, Cost | None]) -> Cost:
    known = [(1, FIXED), *((count, each) for count, each in parts if each)]
    return Cost(
        sum(count * each.cpu_s for count, each in known if each),
        sum(count * each.memory_bytes for count, each in known if each),
    )
