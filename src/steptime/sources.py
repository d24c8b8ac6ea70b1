"""Digests of the project's own code, so that nothing cached outlives an edit."""

import hashlib
import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

SOURCE_ROOT = Path(__file__).parents[1]
UNDIGESTED = {"__pycache__", "_project"}
IMPORT = re.compile(r"^\s*from (steptime[\w.]*) import \(?([\w, ]*)", re.MULTILINE)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:24]


@cache
def code_digest(module: str) -> str:
    """A digest of the module, and of all the project's modules that it leads to."""
    found, pending = {}, [module]
    while pending:
        name = pending.pop()
        if name not in found:
            found[name], imported = _read_module(name)
            pending += imported
    return digest(*(found[name] for name in sorted(found)))


@cache
def package_digest() -> str:
    """A digest of all the code and data, and of the libraries that results rest on."""
    files = sorted((SOURCE_ROOT / "steptime").rglob("*"))
    own = (
        f
        for f in files
        if f.is_file() and not UNDIGESTED & {*f.relative_to(SOURCE_ROOT).parts}
    )
    return digest(library_versions(), *(path.read_text("utf-8") for path in own))


@cache
def library_versions() -> str:
    return " ".join(map(metadata.version, ["numba", "numpy", "polars", "scipy"]))


def dependency_versions() -> dict[str, str]:
    wanted = [
        each for each in metadata.requires("steptime") or [] if "extra" not in each
    ]
    names = (re.split(r"[^\w.-]", each)[0] for each in wanted)
    return {"python": platform.python_version()} | {
        n: metadata.version(n) for n in names
    }


@cache
def _read_module(name: str) -> tuple[str, list[str]]:
    """A module's text, and every name that it imports which might be a module."""
    path = SOURCE_ROOT.joinpath(*name.split(".")).with_suffix(".py")
    text = path.read_text(encoding="utf-8") if path.is_file() else ""
    imported = []
    for package, names in IMPORT.findall(text):
        imported += [
            package,
            *(f"{package}.{word}" for word in re.findall(r"\w+", names)),
        ]
    return text, imported
