"""The program stage: any workload, as the ops table."""

import numpy as np
import polars as pl

from steptime.errors import InputError, InvalidScenario
from steptime.parallel.groups import Layout, communicators, members_table, stage_roles
from steptime.study.stages import Degrees, JobProgram, ProgramSettings
from steptime.study.workloads import SingleCollective
from steptime.tables import FACTORS, RANKS, WORK, Tables, table
from steptime.workload.builder import Op, Program
from steptime.workload.explicit import ExplicitProgram
from steptime.workload.simai import simai_program
from steptime.workload.transformer import TransformerStep

# A job's program, its row of the work table, any layout of its own, and further tables.
Lowered = tuple[Program | ExplicitProgram, dict[str, float], Layout | None, Tables]


def build_program(settings: ProgramSettings, _: Tables) -> Tables:
    """Ops, roles, ranks and factors count on from one job to the next.

    If any job has a layout of its own, there are two more tables, for `regroup`.
    """
    parts, roles, members = [], [], []
    first_op = first_role = first_rank = first_factor = 0
    for number, job in enumerate(settings.jobs):
        program, work, layout, more = _lower(job)
        if job.start or len(settings.jobs) > 1:
            program.open_with(Op("start", "input", kind="idle", duration_s=job.start))
        ops = program.table().with_columns(
            pl.col("op") + first_op,
            pl.col("after") + first_op,
            pl.col("role") + first_role,
            pl.col("factor") + first_factor,
            job=pl.lit(number, pl.Int32),
        )
        if (ops["kind"] == "idle").all():
            raise InputError("workload: has no compute and no collective; add some")
        values = np.reshape(program.factors, (-1, job.degrees.ranks))
        factor, rank = np.indices(values.shape).reshape(2, -1)
        parts.append(
            {
                "ops": ops,
                "factors": table(
                    FACTORS,
                    factor=first_factor + factor,
                    rank=first_rank + rank,
                    value=values.ravel(),
                ),
                "work": table(
                    WORK, job=[number], name=job.name, start_s=job.start, **work
                ),
            }
        )
        for name, frame in more.items():
            parts[-1][name] = frame.with_columns(job=pl.lit(number, pl.Int32))
        if layout:
            roles.append(first_role + layout.roles)
            members.append(members_table(layout.groups, number, first_rank))
        else:
            roles.append(first_role + stage_roles(job.degrees))
        first_op, first_factor = first_op + len(ops), first_factor + len(values)
        first_role = int(roles[-1].max()) + 1
        first_rank = first_rank + job.degrees.ranks
    tables = {
        name: pl.concat(part[name] for part in parts if name in part)
        for name in sorted(set().union(*parts))
    }
    if members:
        role = np.concatenate(roles)
        tables["own_roles"] = table(RANKS, role=role).select("role")
        tables["own_members"] = pl.concat(members)
    return tables


def _lower(job: JobProgram) -> Lowered:
    if run := job.transformer:
        step = TransformerStep(run, job.degrees)
        return step.program(), step.figures(), None, {}
    if job.simai:
        return simai_program(job.simai, job.degrees), {}, None, {}
    if job.replay:
        from steptime.workload.replay import replay_program

        program, work = replay_program(job.replay, job.degrees.ranks)
        return program, work, program.layout, {}
    if job.sharding:
        from steptime.sharding.program import sharded_program

        return sharded_program(job.sharding)
    assert job.collective
    return _collective_program(job.collective, job.degrees), {}, None, {}


def _collective_program(workload: SingleCollective, degrees: Degrees) -> Program:
    program, factor = Program(), None
    if workload.weights:
        members = communicators(degrees)[workload.group]
        if len(workload.weights) != members.shape[1]:
            raise InvalidScenario(
                f"workload.weights: has {len(workload.weights)} numbers for "
                f"{members.shape[1]} ranks in the group; give one for each"
            )
        factor = program.add_factor(
            members, np.divide(workload.weights, np.mean(workload.weights))
        )
    op = Op(
        workload.collective,
        "forward",
        kind="collective",
        stream="communication",
        collective=workload.collective,
        group=workload.group,
        dimension="dp" if workload.group == "world" else workload.group,
        repeats=workload.repeats,
        factor=factor,
    )
    for stage in range(degrees.pp):
        program.issue(
            stage, program.define(op._replace(size_bytes=s) for s in workload.size)
        )
    return program
