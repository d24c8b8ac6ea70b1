"""`steptime run`: Snakemake, started on the packaged workflow."""

import json
import os
import subprocess
import sys
import tempfile
from itertools import pairwise
from pathlib import Path

from steptime.errors import InputError
from steptime.files.plain import stem_of
from steptime.files.yaml import is_yaml
from steptime.locations import PROJECT
from steptime.pipeline.records import LAST_ERROR, RESULTS, WORK


def run_workflow(arguments: list[str], overrides: list[str]) -> int:
    studies: list[Path] = []
    options: list[str] = []
    for argument in arguments:
        is_first = not options and not argument.startswith("-")
        is_value = bool(options) and options[-1].startswith("--configfile")
        is_study = is_yaml(Path(argument)) and argument[0] != "-"
        if is_first or (is_study and not is_value):
            studies.append(Path(argument))
        else:
            options.append(argument)
    if not studies:
        raise InputError("name a study, as in `steptime run study.yaml`")

    # Snakemake keeps only its last --config, so ours joins the user's if there is one.
    if "--config" not in options:
        options.append("--config")
    at = options.index("--config") + 1
    config = {"studies": [str(path.absolute()) for path in studies], "set": overrides}
    options[at:at] = [
        f"{key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in config.items()
        if value
    ]

    LAST_ERROR.unlink(missing_ok=True)
    snakemake = [
        sys.executable,
        "-m",
        "snakemake",
        "--snakefile",
        PROJECT / "Snakefile",
    ]
    status = subprocess.call(
        [*map(str, snakemake), *_with_shipped_profiles(options)], env=_environment()
    )
    if status and LAST_ERROR.is_file():
        raise InputError(LAST_ERROR.read_text(encoding="utf-8"))
    for report in (RESULTS / stem_of(path) / "report.html" for path in studies):
        if status == 0 and report.is_file():
            print(report)
    return status


def _with_shipped_profiles(options: list[str]) -> list[str]:
    """`--profile slurm` means the package's, unless the user has one of that name."""
    words = [
        word
        for option in options
        for word in (
            option.split("=", 1) if option.startswith("--profile=") else [option]
        )
    ]
    shipped = {path.name: path for path in (PROJECT / "profiles").iterdir()}
    for at, (flag, name) in enumerate(pairwise(words), start=1):
        if flag == "--profile" and name in shipped:
            from snakemake.cli import get_profile_dir

            words[at] = name if get_profile_dir(name) else str(shipped[name])
    return words


def _environment() -> dict[str, str]:
    """Snakemake and numba need a cache that all jobs share, even if home is read-only."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
    try:
        cache.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache).close()
    except OSError:
        return os.environ | {"XDG_CACHE_HOME": str(WORK.absolute() / "cache")}
    return dict(os.environ)
