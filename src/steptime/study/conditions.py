"""The sections of a study that say where a job's ranks sit, and what is broken."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, model_validator

from steptime.settings.base import Settings
from steptime.settings.numbers import Fraction, Index
from steptime.settings.paths import InputFile

Axis = Literal["tp", "cp", "dp", "pp"]

KEYS_OF_FAULT = {
    "slow_gpu": {"rank", "factor"},
    "jitter": {"spread"},
    "slow_nic": {"rank", "factor"},
    "failed_nic": {"rank"},
    "slow_link": {"between", "factor"},
    "failed_link": {"between"},
    "slow_switch": {"switch", "factor"},
    "failed_switch": {"switch"},
}


class Placement(Settings):
    kind: Literal["packed", "spread", "random"] = "packed"
    order: tuple[Axis, ...] | None = None  # from neighbouring GPUs to distant ones
    gpus: tuple[Index, ...] | None = None  # by rank
    table: InputFile | None = None

    @model_validator(mode="before")
    @classmethod
    def _accept_short_forms(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("order"), str):
            return given | {"order": given["order"].lower().split("-")}
        return {"kind": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _check_keys_agree(self) -> Self:
        for key in {"gpus", "table"} & self.model_fields_set:
            self.refuse_keys(set(Placement.model_fields) - {key}, f"beside {key}")
        if self.order and len(set(self.order)) < len(self.order):
            raise ValueError("order: name each of tp, cp, dp and pp at most once")
        return self

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The whole order."""
        return tuple(dict.fromkeys([*(self.order or ()), *get_args(Axis)]))


class Fault(Settings):
    kind: Literal[
        "slow_gpu",
        "jitter",
        "slow_nic",
        "failed_nic",
        "slow_link",
        "failed_link",
        "slow_switch",
        "failed_switch",
    ]
    rank: Index | None = None
    between: tuple[str, str] | None = None
    switch: str | None = None
    factor: Annotated[float, Field(ge=1, le=1e6)] | None = None
    spread: Fraction | None = None

    @model_validator(mode="after")
    def _check_keys_of_kind(self) -> Self:
        needed = KEYS_OF_FAULT[self.kind]
        self.refuse_keys(self.model_fields_set - needed - {"kind"}, f"on a {self.kind}")
        if missing := sorted(needed - self.model_fields_set):
            raise ValueError(f"a {self.kind} needs {missing[0]}; add it")
        return self

    @property
    def is_in_compute(self) -> bool:
        return self.kind in ("slow_gpu", "jitter")
