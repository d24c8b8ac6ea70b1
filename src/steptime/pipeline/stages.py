"""The stages, and the keys under which their results are stored."""

import pkgutil
from dataclasses import dataclass

from steptime.settings.base import Settings
from steptime.sources import code_digest, digest, library_versions
from steptime.study import stages as settings
from steptime.study.reporting import MeasuredRun, Questions, Source
from steptime.tables import Tables


@dataclass(frozen=True)
class Stage:
    function: str  # Named, not imported: planning a study should not load numba.
    settings: type[Settings]
    parents: tuple[str, ...] = ()

    def run(self, given: Settings, tables: Tables) -> Tables:
        return pkgutil.resolve_name(self.function)(given, tables)

    @property
    def code(self) -> str:
        return digest(code_digest(self.function.partition(":")[0]), library_versions())

    def key(self, given: Settings, parent_keys: list[str]) -> str:
        content = given.model_dump_json(context="content")
        return digest(self.function, self.code, content, *parent_keys)


INPUTS = ("topology", "groups", "program", "flows")
# What a simulated scenario goes through, in order.
CHAIN = {
    "topology": Stage(
        "steptime.cluster.topology:build_topology", settings.TopologySettings
    ),
    "groups": Stage("steptime.parallel.groups:build_groups", settings.GroupsSettings),
    "program": Stage(
        "steptime.pipeline.program:build_program", settings.ProgramSettings
    ),
    "flows": Stage(
        "steptime.collectives.flows:build_flows",
        settings.FlowsSettings,
        ("groups", "program"),
    ),
    "simulate": Stage(
        "steptime.simulation.simulate:simulate", settings.SimulateSettings, INPUTS
    ),
    "metrics": Stage(
        "steptime.analysis.metrics:measure",
        settings.MetricsSettings,
        ("topology", "program", "flows", "simulate"),
    ),
    "details": Stage(
        "steptime.analysis.details:detail", Settings, (*INPUTS, "simulate")
    ),
}
STAGES = CHAIN | {
    "what_ifs": Stage(
        "steptime.pipeline.what_ifs:try_changes",
        Questions,
        (*INPUTS, "metrics", "details"),
    ),
    "search": Stage("steptime.search.plans:search_plans", Source),
    "analyze": Stage("steptime.analysis.measured:analyze", MeasuredRun),
}
