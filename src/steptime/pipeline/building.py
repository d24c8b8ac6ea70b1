"""Getting a stage's result from the store, and computing whatever is not there."""

from collections.abc import Iterable
from functools import lru_cache

from steptime.errors import InputError
from steptime.pipeline.local import merged, run_stage
from steptime.pipeline.planning import PlannedScenario
from steptime.pipeline.records import Recipe
from steptime.pipeline.stages import STAGES
from steptime.pipeline.store import Store
from steptime.tables import Tables

# Results in memory, for each stage. Work comes in order of its parents, so few will do.
KEPT = {"topology": 8, "groups": 8, "program": 2, "flows": 2}


def recipes_of(
    scenario: PlannedScenario, known: dict[str, Recipe]
) -> dict[str, Recipe]:
    """Those of the scenario's recipes that are not yet known, by key."""
    return {
        key: Recipe(
            stage,
            # Settings refuse keys that would do nothing, so they are given no defaults.
            scenario.settings[stage].model_dump_json(exclude_defaults=True),
            [scenario.keys[parent] for parent in STAGES[stage].parents],
            scenario.origin,
            scenario.settings[stage].model_dump_json(exclude_none=True),
        )
        for stage, key in scenario.keys.items()
        if key not in known
    }


class Builder:
    def __init__(
        self, store: Store, recipes: dict[str, Recipe], unstored: Iterable[str] = ()
    ) -> None:
        self.store, self.recipes, self.unstored = store, recipes, set(unstored)
        self.used: dict[str, str] = {}  # each key's stage
        self._cached = {
            name: lru_cache(KEPT.get(name, 1))(self._get) for name in STAGES
        }

    def get(self, key: str) -> Tables:
        return self._cached[self.recipes[key].stage](key)

    def tables(self, scenario: PlannedScenario, *stages: str) -> Tables:
        self.recipes |= recipes_of(scenario, self.recipes)
        return merged([self.get(scenario.keys[stage]) for stage in stages])

    def _get(self, key: str) -> Tables:
        name, text, parents, origin, _ = self.recipes[key]
        if name not in self.unstored:
            self.used[key] = name
        if (tables := self.store.read(name, key)) is not None:
            return tables
        stage = STAGES[name]
        settings = stage.settings.model_validate_json(text)
        tables = run_stage(name, settings, list(map(self.get, parents)), origin)
        if stage.key(settings, parents) != key:
            what = "a file, the code or a library"
            raise InputError(f"{origin}: {what} changed during the run; run it again")
        if name not in self.unstored:
            self.store.write(name, key, tables)
        return tables
