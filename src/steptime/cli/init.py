"""`steptime init`."""

import sys
from pathlib import Path

from steptime.errors import InputError
from steptime.files.plain import check_output, read_text, stem_of
from steptime.files.yaml import read_yaml, write_yaml
from steptime.locations import PROJECT
from steptime.pipeline.planning import plan_scenarios
from steptime.settings.dotted import with_values
from steptime.study import megatron
from steptime.study.flags import Flags
from steptime.study.reader import expand_study, parse_overrides

STARTER = PROJECT / "config" / "studies" / "llama3-70b.yaml"


def write_study(path: Path, command: str | None, assignments: list[str]) -> None:
    check_output(path, [])
    if path.exists():
        raise InputError(f"{path}: exists already; give another name")
    overrides, remarks, origin = parse_overrides(assignments), [], str(path)
    if command is None:
        study = read_yaml(STARTER)
        study["sweep"] = {k: v for k, v in study["sweep"].items() if k not in overrides}
    else:
        is_file = "--" not in command
        origin = command if is_file else "--megatron"
        flags = Flags(read_text(Path(command)) if is_file else command, origin)
        keys = megatron.study_keys(flags)
        if "cluster.gpus" not in keys | overrides:
            raise InputError(
                f"{origin}: does not say how many GPUs; add --set cluster.gpus=64"
            )
        keys |= megatron.sharding_keys(flags, keys | overrides)
        remarks = megatron.remarks(flags)
        if "cluster.gpu" not in overrides:
            remarks.append("The GPU is taken to be an H100; check cluster.gpu.")
        study = with_values({"cluster": {"gpu": "H100"}}, keys)
    study = with_values(study, overrides)
    try:
        scenarios = expand_study(stem_of(path), study, path.parent, {})
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    plan_scenarios(origin, scenarios)
    write_yaml(
        path, study, "\n".join([f"Run this with `steptime run {path.name}`.", *remarks])
    )
    for remark in remarks:
        print(f"note: {remark}", file=sys.stderr)
    print(path)
