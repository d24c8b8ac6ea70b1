"""The section of a study that says what runs in place of a model."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Discriminator, Field, Tag, model_validator

from steptime.settings.base import Settings
from steptime.settings.numbers import Count
from steptime.settings.paths import ChakraPrefix, InputFile, ProfileFolder
from steptime.settings.units import Bytes
from steptime.vocabulary import Collective, Dimension


def _as_list(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else [given]


class SingleCollective(Settings):
    collective: Collective
    # Several sizes run in turn, as in nccl-tests.
    size: Annotated[tuple[Bytes, ...], BeforeValidator(_as_list), Field(min_length=1)]
    group: Literal["world"] | Dimension = "world"
    repeats: Count = 1
    # How much each member of an all-to-all receives, against the others.
    weights: tuple[Annotated[float, Field(ge=0, le=1e12)], ...] | None = None

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if self.collective != "all_to_all":
            self.refuse_keys(["weights"], "unless the collective is all_to_all")
        if self.weights is not None and not sum(self.weights):
            raise ValueError("weights: make at least one above 0")
        return self


class SimaiWorkload(Settings):
    simai: InputFile


class ChakraWorkload(Settings):
    chakra: ChakraPrefix


class ProfileWorkload(Settings):
    profile: ProfileFolder


class OnnxWorkload(Settings):
    onnx: InputFile
    dimensions: dict[str, Count] = Field(default_factory=dict)  # that the file names


TracedWorkload = ChakraWorkload | ProfileWorkload


def _workload_kind(given: Any) -> str:
    keys = dict(given) if isinstance(given, dict | Settings) else {}
    kinds = (kind for kind in ("simai", "chakra", "profile", "onnx") if kind in keys)
    return f"<{next(kinds, 'collective')}>"


Workload = Annotated[
    Annotated[SingleCollective, Tag("<collective>")]
    | Annotated[SimaiWorkload, Tag("<simai>")]
    | Annotated[ChakraWorkload, Tag("<chakra>")]
    | Annotated[ProfileWorkload, Tag("<profile>")]
    | Annotated[OnnxWorkload, Tag("<onnx>")],
    Discriminator(_workload_kind),
]
