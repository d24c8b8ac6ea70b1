"""What the workflow's jobs run in: this interpreter, or a conda environment like it."""

import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from steptime.files.plain import replacing
from steptime.files.yaml import read_yaml, yaml_text
from steptime.locations import PACKAGE, PROJECT
from steptime.pipeline.records import WORK
from steptime.sources import dependency_versions, digest

JOBS = ["-m", "steptime.pipeline.jobs"]
ENVIRONMENT = PROJECT / "workflow" / "envs" / "steptime.yaml"


def job_command(in_conda: bool) -> list[str]:
    if in_conda:
        return ["env", f"PYTHONPATH={_lend_package()}", "python", *JOBS]
    return [sys.executable, *JOBS]


def environment_file(in_conda: bool) -> str:
    """It is pinned to this process's versions, since the store's keys depend on them."""
    if not in_conda:
        return str(ENVIRONMENT)
    environment = read_yaml(ENVIRONMENT)
    versions = dependency_versions()
    minor = versions.pop("python").rpartition(".")[0]
    _, *others, from_pip = environment["dependencies"]
    from_pip["pip"] += [f"{name}=={version}" for name, version in versions.items()]
    environment["dependencies"] = [f"python ={minor}", *others, from_pip]
    text = yaml_text(environment)
    return str(_written(WORK.absolute() / "envs" / f"{digest(text)}.yaml", text))


def _lend_package() -> Path:
    """A folder with steptime alone, which is all that the conda environment lacks.

    The folder that it is installed in would hide that environment's own libraries.
    """
    about = metadata.distribution("steptime").read_text("METADATA") or ""
    folder = WORK.absolute() / "package" / digest(str(PACKAGE), about)
    _written(folder / "steptime.dist-info" / "METADATA", about)
    with suppress(FileExistsError):
        (folder / "steptime").symlink_to(PACKAGE)
    return folder


def _written(path: Path, text: str) -> Path:
    """The path holds a digest of the text, so a file that is there is right."""
    if not path.is_file():
        with replacing(path) as draft:
            draft.write_text(text, encoding="utf-8")
    return path
