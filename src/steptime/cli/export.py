"""`steptime export`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from steptime.cli.choosing import chosen_scenario
from steptime.cluster.simai_topology import simai_topology_text
from steptime.errors import InputError
from steptime.files.delimited import inert
from steptime.files.plain import check_output, replacing
from steptime.files.traces import profile_files
from steptime.files.versions import watching
from steptime.files.yaml import is_yaml
from steptime.output.foreign import (
    cluster_analysis,
    cluster_parallel,
    end_to_end,
    step_trace,
)
from steptime.output.timeline import write_timeline
from steptime.pipeline.local import run_scenario
from steptime.pipeline.planning import PlannedScenario, plan_measured, plan_scenarios
from steptime.simulation.flow_log import log_flows
from steptime.study.reader import parse_overrides, read_study, validated
from steptime.study.reporting import MeasuredRun
from steptime.study.stages import FlowsSettings, GroupsSettings, SimulateSettings
from steptime.tables import Tables

# SimAI's word for the GPU decides only whether it may use NVLS.
SIMAI_GPU_TYPES = {"ampere": "A100", "hopper": "H100", "blackwell": "H100"}


@dataclass
class Run:
    """A scenario or a measured run, with the views of it that the formats need."""

    scenario: PlannedScenario

    @cached_property
    def tables(self) -> Tables:
        return run_scenario(self.scenario, "details")

    @property
    def is_measured(self) -> bool:
        return "analyze" in self.scenario.keys

    def simulated_up_to(self, stage: str) -> Tables:
        if self.is_measured:
            raise InputError(f"{self.scenario.origin}: has no such data; name a study")
        return run_scenario(self.scenario, stage)

    def steps(self) -> pl.DataFrame:
        """Those of every rank that is known, with its stage."""
        steps = self.tables["steps"]
        if self.is_measured:
            stages = cluster_parallel.stages_of(self.tables["spans"])
            return steps.join(stages, on="rank", maintain_order="left")
        ranks = self.tables["placement"].select(
            "rank", "same_as", "stage", device="rank"
        )
        return ranks.join(
            steps.drop("device"),
            left_on="same_as",
            right_on="rank",
            maintain_order="left_right",
        )

    def iterations(self) -> list[step_trace.Iteration]:
        return step_trace.iterations_of(self.tables["steps"], self.tables["spans"])


def export_run(
    what: str, source: Path, output: Path, name: str | None, assignments: list[str]
) -> None:
    overrides = parse_overrides(assignments)
    check_output(output, [source])
    write, suffixes = FORMATS[what]
    if suffixes and output.suffix.lower() not in suffixes:
        raise InputError(f"{output}: end the name with {' or '.join(suffixes)}")
    if what == "flows":
        overrides["simulation.fidelity"] = "flow"
    if is_yaml(source):
        with watching() as inputs:
            scenario = one_scenario(source, name, overrides)
        check_output(output, inputs)
    elif (source / "results.sqlite").exists():
        raise InputError(
            f"{source}: holds results; name their study, or their profiles"
        )
    elif assignments or name:
        raise InputError(f"{source}: is no study; leave out --set and --scenario")
    else:
        scenario = plan_measured(
            str(source), validated(MeasuredRun, {"profile": source}, Path())
        )
        check_output(output, profile_files(source))
    with replacing(output) as draft:
        write(draft, Run(scenario))
    print(output)


def one_scenario(
    study: Path, name: str | None, overrides: dict[str, Any]
) -> PlannedScenario:
    scenarios = {each.name: each for each in read_study(study, overrides).scenarios}
    name = chosen_scenario(name, list(scenarios), study)
    return plan_scenarios(str(study), [scenarios[name]])[0]


def _flows(path: Path, run: Run) -> None:
    tables, settings = run.simulated_up_to("flows"), run.scenario.settings["simulate"]
    assert isinstance(settings, SimulateSettings)
    try:
        flows = log_flows(settings, tables)
        if flows.is_empty():
            raise InputError("no GPU sends anything; use more GPUs")
    except InputError as error:
        raise InputError(f"{run.scenario.origin}: {error}") from None
    if path.suffix.lower() == ".parquet":
        flows.write_parquet(path)
        return
    safe = {name: inert(name) for name in tables["nodes"]["name"]}
    flows.with_columns(
        pl.col("source", "destination").replace(safe),
        pl.col("parents").cast(pl.List(pl.String)).list.join(" "),
    ).write_csv(path)


def _topology(path: Path, run: Run) -> None:
    tables = run.simulated_up_to("topology")
    groups, flows = run.scenario.settings["groups"], run.scenario.settings["flows"]
    assert isinstance(groups, GroupsSettings) and isinstance(flows, FlowsSettings)
    gpu_type = SIMAI_GPU_TYPES[flows.host.generation]
    path.write_text(simai_topology_text(tables, groups.gpus_per_node, gpu_type))


def _timeline(path: Path, run: Run) -> None:
    settings = run.scenario.settings.get("simulate")
    asked = (
        settings.simulation.trace_ranks
        if isinstance(settings, SimulateSettings)
        else ()
    )
    write_timeline(path, run.tables, asked)


def _step_trace(path: Path, run: Run) -> None:
    is_json = path.suffix.lower() == ".json"
    write = (
        step_trace.write_step_trace_json if is_json else step_trace.write_step_trace_csv
    )
    write(path, run.iterations())


def _cluster_parallel(path: Path, run: Run) -> None:
    mode = cluster_parallel.mode_of(set(run.tables["spans"]["dimension"].unique()))
    cluster_parallel.write_cluster_parallel(path, run.steps(), mode)


def _matrix(path: Path, run: Run) -> None:
    tables = run.simulated_up_to("details")
    cluster_analysis.write_matrix(path, tables["matrix"], tables["members"])


def _step_times(path: Path, run: Run) -> None:
    cluster_analysis.write_step_times(path, run.steps())


def _end_to_end(path: Path, run: Run) -> None:
    end_to_end.write_end_to_end(path, run.scenario.name, run.simulated_up_to("details"))


# Each format's writer, and the suffixes that choose between its forms.
FORMATS: dict[str, tuple[Callable[[Path, Run], None], list[str]]] = {
    "flows": (_flows, [".parquet", ".csv"]),
    "topology": (_topology, []),
    "timeline": (_timeline, []),
    "step-trace": (_step_trace, [".json", ".csv"]),
    "cluster-parallel": (_cluster_parallel, []),
    "step-times": (_step_times, []),
    "matrix": (_matrix, []),
    "end-to-end": (_end_to_end, []),
}
