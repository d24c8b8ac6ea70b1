"""A study as a list of stage results to compute."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from steptime.errors import InputError, InvalidScenario
from steptime.pipeline.resolve import resolve
from steptime.pipeline.stages import STAGES
from steptime.study.base import Settings
from steptime.study.reader import NamedScenario, read_study


@dataclass(frozen=True)
class PlannedScenario:
    name: str
    origin: str  # where it comes from, for messages
    varied: dict[str, Any]
    reason: str | None = None  # why it cannot exist
    settings: dict[str, Settings] = field(default_factory=dict)
    keys: dict[str, str] = field(default_factory=dict)

    def up_to(self, last_stage: str) -> Self:
        stages = list(STAGES)[: list(STAGES).index(last_stage) + 1]
        return replace(
            self, keys={s: key for s, key in self.keys.items() if s in stages}
        )


def plan_study(path: Path, overrides: dict[str, Any]) -> list[PlannedScenario]:
    return plan_scenarios(str(path), read_study(path, overrides))


def plan_scenarios(study: str, scenarios: list[NamedScenario]) -> list[PlannedScenario]:
    planned = []
    for name, varied, scenario in scenarios:
        origin = f"{study}: scenario {name!r}" if len(scenarios) > 1 else study
        try:
            settings = resolve(scenario) | {"details": Settings()}
        except InvalidScenario as error:
            planned.append(PlannedScenario(name, origin, varied, reason=str(error)))
            continue
        except InputError as error:
            raise InputError(f"{origin}: {error}") from None
        keys: dict[str, str] = {}
        for title, stage in STAGES.items():
            keys[title] = stage.key(settings[title], [keys[p] for p in stage.parents])
        planned.append(PlannedScenario(name, origin, varied, None, settings, keys))
    if all(scenario.reason for scenario in planned):
        raise InputError(f"{planned[0].origin}: {planned[0].reason}")
    return planned
