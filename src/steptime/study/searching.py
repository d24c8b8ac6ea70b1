"""The section of a study that asks for the best plan."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError, model_validator

from steptime.errors import suggest
from steptime.files.yaml import as_text
from steptime.settings.base import Settings, explain
from steptime.settings.numbers import Count
from steptime.settings.units import Duration
from steptime.study.scenario import Scenario
from steptime.study.training import Parallel, Training

# The keys that a search chooses, by their last parts, and the section of each.
SEARCHED = dict.fromkeys(["tp", "cp", "pp", "ep", "etp", "vpp", "schedule"], "parallel")
SEARCHED |= dict.fromkeys(["zero", "overlap_tp"], "parallel")
SEARCHED |= dict.fromkeys(["micro_batch", "recompute"], "training")


class PlanSearch(Settings):
    kind: Literal["plan"] = "plan"
    over: dict[str, Annotated[list[Any], Field(min_length=1, max_length=64)]] = Field(
        {}
    )
    keep: Annotated[Count, Field(le=100)] = 8
    simulations: Annotated[Count, Field(le=10_000)] | None = None  # as time allows
    launchable: bool = False  # only plans that Megatron-LM can run
    deadline: Annotated[Duration, Field(gt=0)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_values(cls, given: Any) -> Any:
        given = {"kind": given} if isinstance(given, str) else given
        if not isinstance(given, dict) or not isinstance(given.get("over"), dict):
            return given
        over = {}
        for dotted, values in given["over"].items():
            if (key := str(dotted).rpartition(".")[2]) not in SEARCHED:
                raise ValueError(
                    f"over: cannot search {dotted!r}; {suggest(key, SEARCHED)}"
                )
            values = values if isinstance(values, list) else [values]
            over[key] = list(dict.fromkeys(_as_setting(key, value) for value in values))
        return given | {"over": over}

    def check(self, scenario: Scenario) -> None:
        if scenario.jobs or not (scenario.model and scenario.training):
            raise ValueError(
                "a plan is for one job with a model; give model and training"
            )
        for key in self.over:
            if key in getattr(scenario, SEARCHED[key]).model_fields_set:
                raise ValueError(f"over: {SEARCHED[key]}.{key} is set too; remove one")


def _as_setting(key: str, value: Any) -> Any:
    kind: type[Settings] = Parallel if SEARCHED[key] == "parallel" else Training
    rest = {"seq_len": 1, "micro_batches": 1} if kind is Training else {}
    try:
        return getattr(kind.model_validate(rest | {key: value}), key)
    except ValidationError as error:
        raise ValueError(f"over: {explain(error)}") from None


def is_plan_search(given: Any) -> bool:
    """Whether a study's `search` is for a plan, as it is unless it says otherwise."""
    kind = given.get("kind", "plan") if isinstance(given, dict) else given
    return given is not None and str(kind).casefold() != "sharding"


UNUSED = {
    "cp": 1,
    "vpp": 1,
    "overlap_tp": False,
    "recompute": "none",
    "schedule": "1f1b",
}


def plan_title(changes: dict[str, Any]) -> str:
    """A plan's keys, less those that only say that something is not used."""
    keys = {key.rpartition(".")[2]: value for key, value in changes.items()}
    parts = [
        "balanced" if key == "layers_per_chunk" else f"{key}={as_text(value)}"
        for key, value in keys.items()
        if value != UNUSED.get(key)
    ]
    return " ".join(parts) or "as given"
