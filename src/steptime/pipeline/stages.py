"""The stages, and the keys under which their results are stored."""

import pkgutil
from dataclasses import dataclass

from steptime.sources import code_digest, digest
from steptime.study import stages as settings
from steptime.study.base import Settings
from steptime.tables import Tables


@dataclass(frozen=True)
class Stage:
    function: str  # Named, not imported: planning a study should not load numba.
    settings: type[Settings]
    parents: tuple[str, ...] = ()

    def run(self, given: Settings, tables: Tables) -> Tables:
        return pkgutil.resolve_name(self.function)(given, tables)

    def key(self, given: Settings, parent_keys: list[str]) -> str:
        code = code_digest(self.function.partition(":")[0])
        return digest(
            self.function, code, given.model_dump_json(context="content"), *parent_keys
        )


STAGES = {
    "topology": Stage(
        "steptime.cluster.topology:build_topology", settings.TopologySettings
    ),
    "groups": Stage("steptime.parallel.groups:build_groups", settings.GroupsSettings),
    "program": Stage(
        "steptime.workload.program:build_program", settings.ProgramSettings
    ),
    "flows": Stage(
        "steptime.collectives.flows:build_flows",
        settings.FlowsSettings,
        ("groups", "program"),
    ),
    "simulate": Stage(
        "steptime.simulation.simulate:simulate",
        settings.SimulateSettings,
        ("topology", "groups", "program", "flows"),
    ),
    "metrics": Stage(
        "steptime.analysis.metrics:measure",
        settings.MetricsSettings,
        ("topology", "program", "flows", "simulate"),
    ),
    "details": Stage(
        "steptime.analysis.details:detail",
        Settings,
        ("topology", "groups", "program", "flows", "simulate"),
    ),
}
