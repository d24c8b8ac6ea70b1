"""`steptime calibrate`."""

import importlib.util
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

from steptime.arrays import Array
from steptime.calibration.own import Evidence, calibrate
from steptime.calibration.own_logs import evidence_of_logs
from steptime.calibration.own_steps import evidence_of_steps
from steptime.cli.tables import Columns, print_table
from steptime.errors import InputError
from steptime.files.plain import check_output
from steptime.files.yaml import is_yaml, write_yaml
from steptime.output import formats
from steptime.study.reader import parse_overrides

HEADING = "A cluster, as `steptime calibrate` fitted it."
COLUMNS: Columns = {
    "name": ("median error of", str),
    "points": ("points", formats.count),
    "before": ("before", formats.percent),
    "after": ("after", formats.percent),
    "left_out": ("on points left out of a fit", formats.percent),
}


def calibrate_cluster(
    files: list[Path],
    output: Path,
    collective: str | None,
    device: str | None,
    overrides: list[str],
    as_json: bool,
) -> None:
    check_output(output, files)
    if not is_yaml(output):
        raise InputError(f"{output}: end the preset's name with .yaml")
    if output.is_file() and HEADING.encode() not in output.read_bytes():
        raise InputError(
            f"{output}: exists, and is no earlier calibration; give another -o"
        )
    evidence = _evidence(files, collective, device, parse_overrides(overrides))
    result = calibrate(evidence)
    write_yaml(output, result.cluster, "\n".join([HEADING, *result.doubts]))
    for doubt in result.doubts:
        print(f"warning: {doubt}", file=sys.stderr)

    errors = [result.before, result.after, result.left_out]
    rows = list(zip(evidence.names, *errors, strict=True))
    rows += [("all", *map(np.concatenate, errors))] * (len(rows) > 1)
    lines = [
        dict(zip(COLUMNS, [name, len(parts[0]), *map(_median, parts)], strict=True))
        for name, *parts in rows
    ]
    if as_json:
        print("\n".join(map(json.dumps, lines)))
        return
    print_table(lines, COLUMNS)
    usage = f"Use it as `cluster: {{preset: {output}, gpus: …}}`."
    print("\n".join([*evidence.notes, f"Wrote {output}. {usage}"]))


def _evidence(
    files: list[Path],
    collective: str | None,
    device: str | None,
    overrides: dict[str, Any],
) -> Evidence:
    are_studies = set(map(is_yaml, files))
    if len(are_studies) + bool(device) != 1:
        raise InputError(
            "give one of: nccl-tests logs, studies with measured steps, --device"
        )
    if are_studies == {False}:
        return evidence_of_logs(files, collective, overrides)
    if collective:
        raise InputError("--collective is for nccl-tests logs; leave it out")
    if not device:
        return evidence_of_steps(files, overrides)
    if not importlib.util.find_spec("torch"):
        raise InputError("--device needs PyTorch; install steptime[kernels]")
    from steptime.calibration.own_device import evidence_of_device

    return evidence_of_device(device, overrides)


def _median(errors: Array) -> float | None:
    return float(np.median(np.abs(errors))) if len(errors) else None
