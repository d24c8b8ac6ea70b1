"""The sections of a study that say how to simulate."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, model_validator

from steptime.settings.base import Settings
from steptime.settings.numbers import Count, Fraction, Index
from steptime.settings.paths import InputFile
from steptime.settings.units import Bandwidth, Duration
from steptime.vocabulary import Collective, Dimension

BusBandwidths = dict[Dimension, dict[Collective, Bandwidth]]


def _as_identifier(name: str) -> str:
    return name.strip().casefold().replace("-", "_").replace(" ", "_")


class Forced(Settings):
    """What to use in place of the library's own choice."""

    algorithm: Annotated[str, AfterValidator(_as_identifier)] = "auto"
    protocol: Literal["auto", "ll", "ll128", "simple"] = "auto"
    channels: Annotated[Count, Field(le=64)] | None = None

    @property
    def forced(self) -> dict[str, Any]:
        return self.model_dump(include=set(Forced.model_fields), exclude_defaults=True)


class Rule(Forced):
    group: Literal["world"] | Dimension | None = None
    collective: Collective | None = None

    @model_validator(mode="after")
    def _check_use(self) -> Self:
        if not self.forced:
            raise ValueError("forces nothing; give algorithm, protocol or channels")
        return self


class Collectives(Forced):
    tuning: Literal["nccl", "simai"] = "nccl"
    rules: tuple[Rule, ...] = ()
    # NCCL has these two on, and SimAI has them off.
    pxn: bool | None = None
    nvls: bool | None = None
    send_latency: Duration | None = None
    plugin: InputFile | None = None  # Python that adds algorithms

    @model_validator(mode="after")
    def _check_tuning(self) -> Self:
        if self.tuning == "simai":
            unused = [*self.forced, *(["rules"] if self.rules else []), "plugin"]
            self.refuse_keys(unused, "under SimAI's tuning")
        else:
            self.refuse_keys(["send_latency"], "unless tuning is simai")
        return self

    def allows(self, feature: Literal["pxn", "nvls"]) -> bool:
        given = getattr(self, feature)
        return self.tuning == "nccl" if given is None else given


def _table_or_file(given: Any) -> str:
    return "<table>" if isinstance(given, dict) else "<file>"


class Simulation(Settings):
    fidelity: Literal["flow", "fluid", "analytical"] = "fluid"
    seed: Index = 0
    queue: Literal["fifo", "lifo"] = "fifo"
    tolerance: Annotated[Fraction, Field(le=0.1)] = 1e-3  # under ECMP
    fold: bool = True
    lockstep: bool | None = None  # where a run would otherwise be slow
    max_spans: Count = 500_000
    trace_ranks: Annotated[tuple[Index, ...], Field(max_length=1024)] = ()
    bus_bandwidth: (
        Annotated[
            Annotated[BusBandwidths, Tag("<table>")]
            | Annotated[InputFile, Tag("<file>")],
            Discriminator(_table_or_file),
        ]
        | None
    ) = None
    overlap: dict[Dimension, Fraction] | None = None

    @model_validator(mode="after")
    def _check_fidelity(self) -> Self:
        if self.lockstep and self.fidelity == "flow":
            self.refuse_keys(["lockstep"], "at flow fidelity")
        if self.fidelity != "analytical":
            self.refuse_keys(
                ["bus_bandwidth", "overlap"], "unless fidelity is analytical"
            )
        return self
