"""Any kind of fabric, as the type of a study's `cluster.fabric`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args

from pydantic import BeforeValidator, Discriminator, Tag

# Importing a module makes its classes known.
from steptime.fabrics import clos, direct  # noqa: F401
from steptime.fabrics.fabric import Fabric
from steptime.settings.base import as_choice
from steptime.settings.presets import find_preset, load_presets

DEFAULT = clos.Rail.model_construct(kind="rail")


def _kinds(base: type[Any]) -> Iterator[tuple[str, type[Fabric]]]:
    for each in base.__subclasses__():
        for word in get_args(each.model_fields["kind"].annotation):
            yield word, each
        yield from _kinds(each)


KINDS = dict(_kinds(Fabric))


def designs() -> dict[str, dict[str, Any]]:
    """Published ones. Each stands for a kind, with its figures."""
    return load_presets("fabrics.yaml")


def _with_kind(given: Any) -> Any:
    if isinstance(given, Fabric):
        return given
    keys = given if isinstance(given, dict) else {"kind": given}
    word = as_choice("kind", keys.get("kind") or DEFAULT.kind, (*KINDS, *designs()))
    design = find_preset(word, designs())
    if keys.get("oversubscription"):
        design.pop("spines", None)
    kind = design.get("kind", word)
    keys = design | keys | {"kind": kind}
    others = {key for each in KINDS.values() for key in each.model_fields}
    for key in sorted(others & keys.keys() - KINDS[kind].model_fields.keys()):
        if keys.pop(key) is not None:
            raise ValueError(f"{key} has no effect in a {kind} fabric; remove it")
    return keys


if TYPE_CHECKING:
    AnyFabric = Fabric
else:
    AnyFabric = Annotated[
        Union[*(Annotated[each, Tag(f"<{word}>")] for word, each in KINDS.items())],
        Discriminator(lambda fabric: f"<{dict(fabric)['kind']}>"),
        BeforeValidator(_with_kind),
    ]
