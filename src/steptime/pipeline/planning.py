"""A study as a list of stage results to compute."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from steptime.errors import InputError, InvalidScenario
from steptime.pipeline.resolve import resolve
from steptime.pipeline.stages import CHAIN, STAGES
from steptime.settings.base import Settings
from steptime.sources import digest
from steptime.study.reader import NamedScenario, expand_study
from steptime.study.reporting import MeasuredRun, Source


@dataclass(frozen=True)
class PlannedScenario:
    name: str
    origin: str  # where it comes from, for messages
    varied: dict[str, Any]
    reason: str | None = None  # why it cannot exist
    settings: dict[str, Settings] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)

    def up_to(self, last_stage: str) -> Self:
        later = list(CHAIN)[list(CHAIN).index(last_stage) + 1 :]
        return replace(
            self, keys={s: k for s, k in self.keys.items() if s not in later}
        )

    def then(self, **stages: Settings) -> Self:
        """The scenario, with more stages to go through."""
        keys = dict(self.keys)
        for name, given in stages.items():
            stage = STAGES[name]
            keys[name] = stage.key(given, [keys[parent] for parent in stage.parents])
        return replace(self, settings=self.settings | stages, keys=keys)


def plan_scenarios(study: str, scenarios: list[NamedScenario]) -> list[PlannedScenario]:
    planned = [
        plan_scenario(
            each, f"{study}: scenario {each.name!r}" if scenarios[1:2] else study
        )
        for each in scenarios
    ]
    if planned and all(scenario.reason for scenario in planned):
        raise InputError(f"{planned[0].origin}: {planned[0].reason}")
    return planned


def plan_scenario(named: NamedScenario, origin: str) -> PlannedScenario:
    planned = PlannedScenario(named.name, origin, named.varied)
    if named.search:
        # A search runs the stages by their names, so its own code does not lead to theirs.
        codes = (stage.code for stage in CHAIN.values())
        content = digest(named.scenario.model_dump_json(context="content"), *codes)
        folder = str(named.folder.absolute())
        return planned.then(
            search=Source(given=named.given, folder=folder, content=content)
        )
    try:
        return planned.then(**resolve(named.scenario), details=Settings())
    except InvalidScenario as error:
        return replace(planned, reason=str(error))
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None


def plan_variant(
    given: dict[str, Any], folder: Path, changes: dict[str, Any], origin: str = "study"
) -> PlannedScenario:
    return plan_scenario(expand_study("study", given, folder, changes)[0], origin)


def reason_of(error: InputError) -> str:
    """Why a variant cannot be, without the origin that it has by default."""
    return str(error).removeprefix("study: ")


def plan_measured(name: str, run: MeasuredRun) -> PlannedScenario:
    return PlannedScenario(name, f"measured run {name!r}", {}).then(analyze=run)
