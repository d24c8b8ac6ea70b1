"""Running a study's stages in this process, with no store."""

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from steptime.errors import InputError, InvalidScenario
from steptime.output.scenarios import Line, plan_lines, scenario_line
from steptime.pipeline.planning import PlannedScenario, plan_scenarios
from steptime.pipeline.stages import STAGES
from steptime.settings.base import Settings
from steptime.study.reader import expand_study
from steptime.tables import REFUSAL, Tables, table


def run_study(study: dict[str, Any], folder: Path = Path()) -> Iterator[Tables]:
    """Every table of each scenario of a study, whose paths are relative to `folder`."""
    return run_scenarios(
        plan_scenarios("study", expand_study("study", study, folder, {}))
    )


def run_variants(
    study: dict[str, Any],
    overrides: list[dict[str, Any]],
    folder: Path,
    last_stage: str,
) -> Iterator[Tables]:
    """One scenario's tables under each set of overrides, as far as the last stage."""
    named = [expand_study("study", study, folder, each)[0] for each in overrides]
    return run_scenarios(
        [each.up_to(last_stage) for each in plan_scenarios("study", named)]
    )


def run_scenarios(scenarios: list[PlannedScenario]) -> Iterator[Tables]:
    """Every table of each scenario. An invalid one has a refusal; not all may be so."""
    results = _compute(scenarios)
    refused: list[Tables] = []
    for tables in results:
        if "refusal" not in tables:
            yield from itertools.chain(refused, [tables], results)
            return
        refused.append({"refusal": tables["refusal"]})
    raise InputError(f"{scenarios[0].origin}: {refused[0]['refusal'].item()}")


def run_scenario(scenario: PlannedScenario, last_stage: str = "metrics") -> Tables:
    return next(run_scenarios([scenario.up_to(last_stage)]))


def run_lines(scenarios: list[PlannedScenario]) -> Iterator[tuple[str, Line, Tables]]:
    """Each scenario's name, its line of results and its tables. A search has several."""
    results = run_scenarios([scenario.up_to("metrics") for scenario in scenarios])
    for each, tables in zip(scenarios, results, strict=True):
        if "plans" in tables:
            found = plan_lines(each.name if scenarios[1:] else "", each.varied, tables)
            yield from ((each.name, line, tables) for _, line in found)
        else:
            yield each.name, scenario_line(each.name, each.varied, tables), tables


def _compute(scenarios: list[PlannedScenario]) -> Iterator[Tables]:
    uses = Counter(key for scenario in scenarios for key in scenario.keys.values())
    kept: dict[str, Tables] = {}
    for scenario in scenarios:
        if scenario.reason:
            yield {"refusal": table(REFUSAL, reason=[scenario.reason])}
            continue
        for stage, key in scenario.keys.items():
            if key not in kept:
                parents = [kept[scenario.keys[name]] for name in STAGES[stage].parents]
                kept[key] = run_stage(
                    stage, scenario.settings[stage], parents, scenario.origin
                )
        yield merged([kept[key] for key in scenario.keys.values()])
        for key in scenario.keys.values():
            uses[key] -= 1
            if not uses[key]:
                del kept[key]


def run_stage(
    stage: str, settings: Settings, parents: list[Tables], origin: str
) -> Tables:
    """The stage's tables, or only a refusal if the scenario proves unable to exist."""
    tables = merged(parents)
    if "refusal" in tables:
        return {"refusal": tables["refusal"]}
    try:
        return STAGES[stage].run(settings, tables)
    except InvalidScenario as error:
        return {"refusal": table(REFUSAL, reason=[str(error)])}
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def merged(results: list[Tables]) -> Tables:
    return {name: frame for tables in results for name, frame in tables.items()}
