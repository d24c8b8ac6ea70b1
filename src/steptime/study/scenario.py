"""One thing to simulate: a study's settings, after its sweep and cases."""

from functools import cached_property
from typing import Annotated, Self

from pydantic import Field, model_validator

from steptime.settings.base import Settings
from steptime.settings.numbers import Count
from steptime.settings.units import Duration
from steptime.study.conditions import Fault, Placement
from steptime.study.hardware import Cluster
from steptime.study.models import Model
from steptime.study.sharding import PARALLEL_KEYS, TRAINING_KEYS, Sharding
from steptime.study.simulation import Collectives, Simulation
from steptime.study.training import Budget, Parallel, Training
from steptime.study.workloads import (
    OnnxWorkload,
    SimaiWorkload,
    SingleCollective,
    TracedWorkload,
    Workload,
)

DEGREES = {"tp", "cp", "pp", "dp", "ep", "etp"}
SIMAI_PLAN = {"tp", "pp", "dp", "ep", "vpp", "schedule"}


class Task(Settings):
    """What runs, and where."""

    model: Model | None = None
    training: Training | None = None
    workload: Workload | None = None
    parallel: Parallel = Parallel()
    search: Sharding | None = None
    gpus: Count | None = None  # all that other jobs leave
    placement: Placement = Placement()

    @property
    def sharding(self) -> Sharding | None:
        """An ONNX graph has no plan but the one that a search gives it."""
        is_graph = isinstance(self.workload, OnnxWorkload)
        return self.search or (Sharding() if is_graph else None)

    def check_workload(self) -> None:
        if self.sharding:
            self._check_sharding(self.sharding)
        if self.workload is None:
            if self.model is None or self.training is None:
                raise ValueError("give model and training, or else a workload")
            return
        self.refuse_keys(["model", "training"], "beside a workload")
        if isinstance(self.workload, OnnxWorkload):
            return
        self.refuse_keys(["search"], "without a model or an ONNX graph")
        if isinstance(self.workload, SimaiWorkload):
            used, reason = SIMAI_PLAN, "on a SimAI workload"
        elif isinstance(self.workload, TracedWorkload):
            used, reason = set(), "on a trace, which has its own groups"
        elif self.workload.group == "world":
            used, reason = set(), "on a collective over all GPUs"
        else:
            used, reason = DEGREES, "on a single collective"
        unused = set(Parallel.model_fields) - used
        self.parallel.refuse_keys(unused, reason, "parallel.")

    def _check_sharding(self, search: Sharding) -> None:
        used = PARALLEL_KEYS if search.is_training else set()
        reason = "in a sharding search" if search.is_training else "in inference"
        self.parallel.refuse_keys(
            Parallel.model_fields.keys() - used, reason, "parallel."
        )
        if self.training:
            unused = Training.model_fields.keys() - TRAINING_KEYS
            self.training.refuse_keys(unused, "in a sharding search", "training.")
            if self.training.precision.endswith("fp8"):
                raise ValueError(
                    "training.precision: a sharding search needs bf16 or fp16"
                )


class Job(Task):
    name: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
    start: Duration = 0.0

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.check_workload()
        return self


class Scenario(Task):
    cluster: Cluster
    jobs: Annotated[tuple[Job, ...], Field(min_length=1, max_length=1000)] | None = None
    collectives: Collectives = Collectives()
    simulation: Simulation = Simulation()
    faults: tuple[Fault, ...] = ()
    budget: Budget | None = None
    measured_step_time: Annotated[Duration, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.collectives.tuning == "simai":
            self.cluster.refuse_keys(["network"], "under SimAI's tuning", "cluster.")
        if all(isinstance(job.workload, SingleCollective) for job in self.every_job):
            for fault in filter(lambda fault: fault.is_in_compute, self.faults):
                raise ValueError(
                    f"faults: {fault.kind} has no compute to slow; remove it"
                )
        if self.budget and not self.every_job[0].model:
            self.refuse_keys(["budget"], "without a model")
        if self.jobs is None:
            self.check_workload()
            return self
        self.refuse_keys(Task.model_fields, "beside jobs, which each have their own")
        if len({job.name for job in self.jobs}) < len(self.jobs):
            raise ValueError("jobs: two have the same name; rename one")
        if self.simulation.fidelity == "analytical" and len(self.jobs) > 1:
            raise ValueError("jobs never meet at analytical fidelity; use fluid")
        return self

    @cached_property
    def every_job(self) -> tuple[Job, ...]:
        own = {name: getattr(self, name) for name in Task.model_fields}
        return self.jobs or (Job.model_construct(name="main", **own),)
