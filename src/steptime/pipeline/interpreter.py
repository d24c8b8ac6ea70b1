"""The command that starts one of the workflow's jobs."""

import sys
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from steptime.files import replacing
from steptime.locations import PACKAGE
from steptime.pipeline.records import WORK
from steptime.sources import digest

JOBS = ["-m", "steptime.pipeline.jobs"]


def job_command(in_conda: bool) -> list[str]:
    if in_conda:
        return ["env", f"PYTHONPATH={_lend_package()}", "python", *JOBS]
    return [sys.executable, *JOBS]


def _lend_package() -> Path:
    """A folder with steptime alone, which is all that the conda environment lacks.

    The folder that it is installed in would hide that environment's own libraries.
    """
    about = metadata.distribution("steptime").read_text("METADATA") or ""
    folder = WORK.absolute() / "package" / digest(str(PACKAGE), about)
    if not (record := folder / "steptime.dist-info" / "METADATA").is_file():
        with replacing(record) as draft:
            draft.write_text(about, encoding="utf-8")
    with suppress(FileExistsError):
        (folder / "steptime").symlink_to(PACKAGE)
    return folder
