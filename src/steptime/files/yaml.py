"""YAML, in which studies and presets are written."""

import io
import json
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from steptime.errors import InputError
from steptime.files.plain import read_text, replacing, unzipped


class _Constructor(SafeConstructor):
    def construct_scalar(self, node: Any) -> Any:
        """JSON writes an emoji as two escapes, which must become one character."""
        text = super().construct_scalar(node)
        return text.encode("utf-16", "surrogatepass").decode("utf-16")


def is_yaml(path: Path) -> bool:
    return unzipped(path).suffix.lower() in (".yaml", ".yml")


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path), str(path))


def parse_yaml(text: str, origin: str) -> Any:
    try:
        # YAML forbids tabs as indentation, but editors write them.
        reader = YAML(typ="safe", pure=True)
        reader.Constructor = _Constructor
        return reader.load(text.expandtabs(4))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise InputError(
            f"{origin}: line {line}: {error.problem}; mend the YAML"
        ) from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not YAML ({error}); mend it") from None


def write_yaml(path: Path, values: dict[str, Any], heading: str) -> None:
    comments = "".join(f"# {line}\n" for line in heading.splitlines())
    with replacing(path) as draft:
        draft.write_text(comments + yaml_text(values), encoding="utf-8")


def yaml_text(values: dict[str, Any]) -> str:
    YAML().dump(values, text := io.StringIO())
    return text.getvalue()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
