"""The JSON Schema of a study's file: `python -m steptime.study.schema` prints it.

The models describe a finished scenario. A file may leave any key to a preset, a sweep, a
case or the study that it extends, so here no key is required, and any may be empty.
"""

import json
from typing import Any, get_args

from pydantic import BeforeValidator, TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema as core

from steptime import limits
from steptime.fabrics.kinds import KINDS, designs
from steptime.settings import units
from steptime.settings.presets import Preset
from steptime.study.conditions import Placement
from steptime.study.reporting import Reporting
from steptime.study.scenario import Scenario
from steptime.study.searching import SEARCHED, PlanSearch
from steptime.study.sharding import Sharding
from steptime.study.training import FUSION_PREFIX, Fusion
from steptime.study.workloads import SingleCollective

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
MAPPING: Schema = {"type": "object"}
NUMBER = r"^\s*[-+]?[\d.][\d_.]*([eE][-+]?\d+)?\s*"
WITH_UNIT: Schema = {
    "description": "A number and its unit, as in 400 Gb/s, 256 MiB or 3 us",
    "anyOf": [TEXT | {"pattern": NUMBER + r"[^\d\s_.eE]"}, {"enum": [0, "0"]}],
}
AMOUNT: Schema = {"type": ["number", "string"], "pattern": NUMBER}
# What the parser of each kind of quantity reads.
QUANTITIES = {
    part.func: AMOUNT if kind is units.Tokens else WITH_UNIT
    for kind in (
        units.Bytes,
        units.Bandwidth,
        units.Duration,
        units.FlopRate,
        units.Tokens,
    )
    for part in get_args(kind)
    if isinstance(part, BeforeValidator)
}
# The key whose value may stand for the whole mapping.
SHORT_FORMS: dict[type, str] = dict.fromkeys(
    [*KINDS.values(), Placement, PlanSearch, Sharding], "kind"
)
SHORT_FORMS |= {Fusion: "algorithm"}


class AsWritten(GenerateJsonSchema):
    """Describes what the models' validators read, where pydantic sees what they give."""

    def generate_inner(self, schema: Any) -> Schema:
        """A bound that is laid over a validator comes out under pydantic's name for it."""
        names = self.ValidationsMapping.numeric
        made = super().generate_inner(schema)
        return {names.get(key, key): value for key, value in made.items()}

    def function_before_schema(
        self, schema: core.BeforeValidatorFunctionSchema
    ) -> Schema:
        quantity = QUANTITIES.get(schema["function"]["function"])
        return dict(quantity or super().function_before_schema(schema))

    def default_schema(self, schema: core.WithDefaultSchema) -> Schema:
        """Defaults are left out: they have no units, and presets replace many."""
        return self.generate_inner(schema["schema"])

    def nullable_schema(self, schema: core.NullableSchema) -> Schema:
        return self.generate_inner(schema["schema"])

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core.ModelSchema) -> Schema:
        model, made = schema["cls"], super().model_schema(schema)
        keys, short = made["properties"], None
        if model in KINDS.values():
            word = keys["kind"]["const"]
            named = [name for name, each in designs().items() if each["kind"] == word]
            keys["kind"] = {"enum": [word, *named]}
        if issubclass(model, Preset):
            short = keys["preset"] = TEXT | {"examples": list(model.presets())}
        elif model in SHORT_FORMS:
            short = keys[SHORT_FORMS[model]]
        if model is Fusion:
            keys |= {FUSION_PREFIX + key: value for key, value in keys.items()}
        elif model is Placement:
            keys["order"] = _either(keys["order"], TEXT)
        elif model is SingleCollective:
            keys["size"] = _either(keys["size"], WITH_UNIT)
        elif model is PlanSearch:
            searched = [f"{section}.{key}" for key, section in SEARCHED.items()]
            keys["over"] = _section({key: {} for key in [*SEARCHED, *searched]})
        about = {key: made[key] for key in ("title", "description") if key in made}
        return about | (_either(_section(keys), short) if short else _section(keys))

    def tagged_union_schema(self, schema: core.TaggedUnionSchema) -> Schema:
        """With no key required, a mapping may fit several choices."""
        return _either(*map(self.generate_inner, schema["choices"].values()))


def study_schema() -> Schema:
    models = [Scenario, PlanSearch, Reporting]
    _, made = TypeAdapter.json_schemas(
        [(model, "validation", TypeAdapter(model)) for model in models],
        schema_generator=AsWritten,
    )
    known = made["$defs"]
    keys = known.pop("Scenario")["properties"]
    keys["search"] = _either(keys["search"], _named("PlanSearch"))
    known["DottedKeys"] = {
        "description": "A key such as parallel.tp, or several with commas between",
        "pattern": rf"^(\s*{_key_pattern({'properties': keys}, known)}\s*(,|$))+$",
    }
    own = _section(_study_keys())["properties"]
    return {
        "$schema": AsWritten.schema_dialect,
        "title": "A steptime study",
        "type": "object",
        "properties": keys | own,
        "if": {"required": ["extends"]},
        "then": {"propertyNames": _either({"enum": [*own]}, _named("DottedKeys"))},
        "else": {"propertyNames": {"enum": [*keys, *own]}},
        "$defs": known,
    }


def _study_keys() -> dict[str, Schema]:
    """Those that stand beside a scenario's. They have no models."""
    changes = MAPPING | {
        "propertyNames": _either({"const": "name"}, _named("DottedKeys"))
    }
    bounds = _section(dict.fromkeys(["from", "to", "step", "times"], AMOUNT))
    values = _either(_list_of({}), bounds | {"required": ["from", "to"]})
    cases = _either(TEXT, _list_of(changes | {"required": ["name"]}))
    return {
        "extends": TEXT,
        "sweep": MAPPING
        | {"propertyNames": _named("DottedKeys"), "additionalProperties": values},
        "cases": _either(cases, _list_of(cases)),
        "exclude": _either(changes, {"type": "array", "items": changes}),
        "seeds": {"type": "integer", "minimum": 1, "maximum": limits.SCENARIOS},
        "measured": MAPPING | {"additionalProperties": TEXT},
        "report": _named("Reporting"),
    }


def _key_pattern(schema: Schema, known: dict[str, Schema]) -> str:
    """A regular expression for the dotted keys that lead into a value. It may be empty."""
    if "$ref" in schema:
        return _key_pattern(known[schema["$ref"].rpartition("/")[2]], known)
    inner = dict(schema.get("properties", {}))
    if "items" in schema or "prefixItems" in schema:
        inner[r"\d+"] = schema.get("items", {})
    if schema.get("additionalProperties"):
        inner["[^.,]+"] = {}
    choices = [_key_pattern(each, known) for each in schema.get("anyOf", [])]
    for key, value in inner.items():
        rest = _key_pattern(value, known)
        choices.append(rf"{key}(\.{rest})?" if rest else key)
    choices = list(dict.fromkeys(filter(None, choices)))
    return f"({'|'.join(choices)})" if choices[1:] else "".join(choices)


def _section(keys: dict[str, Schema]) -> Schema:
    optional = {key: _either(value, {"type": "null"}) for key, value in keys.items()}
    return MAPPING | {"properties": optional, "additionalProperties": False}


def _either(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def _list_of(item: Schema) -> Schema:
    return {"type": "array", "minItems": 1, "items": item}


def _named(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


if __name__ == "__main__":
    print(json.dumps(study_schema(), indent=1))
