"""Reading any graph from a table of links."""

import re
from functools import cache
from pathlib import Path

import numpy as np

from steptime import limits
from steptime.cluster.unlabelled import wire_unlabelled
from steptime.errors import InputError
from steptime.fabrics.blueprint import Blueprint
from steptime.files.delimited import read_rows
from steptime.files.versions import cached_reader
from steptime.settings.units import parse_bandwidth, parse_duration_s

GPU_NAME = re.compile(r"gpu(0|[1-9]\d{0,8})")


def node_name(text: str) -> str:
    """`GPU 03` and `gpu3` are one node."""
    return re.sub(r"(?<=[a-z])[ _-]*0*(?=\d+$)", "", text.strip().casefold())


@cached_reader
def read_links_table(path: Path) -> Blueprint:
    bandwidth, duration = cache(parse_bandwidth), cache(parse_duration_s)
    cables = []
    first_line: dict[tuple[str, str], int] = {}
    for line, row in read_rows(
        path, ["source", "destination", "bandwidth"], ["latency"]
    ):
        one, other = node_name(row["source"]), node_name(row["destination"])
        try:
            rate = bandwidth(row["bandwidth"])
            latency_s = duration(row.get("latency", "0"))
            if rate <= 0 or latency_s < 0:
                raise ValueError(
                    "the bandwidth must be above 0, and the latency not below"
                )
            if one == other:
                raise ValueError(f"joins {one} to itself; correct one end")
            if (other, one) in first_line:
                raise ValueError(
                    f"is line {first_line[other, one]} reversed, but a row is a cable "
                    "that carries both ways; remove it, or swap its ends for a second one"
                )
        except ValueError as error:
            raise InputError(f"{path}: line {line}: {error}") from None
        first_line[one, other] = line
        cables.append((one, other, rate, latency_s))

    names = dict.fromkeys(name for cable in cables for name in cable[:2])
    gpus = sum(GPU_NAME.fullmatch(name) is not None for name in names)
    limits.check_limit(gpus, limits.GPUS, f"GPUs in {path}", "describe fewer")
    ordered = [f"gpu{number}" for number in range(max(gpus, 1))]
    if missing := [name for name in ordered if name not in names]:
        mend = "name the GPUs gpu0, gpu1 and so on, with no gaps"
        raise InputError(f"{path}: no link reaches {missing[0]}; {mend}")
    switches = [name for name in names if not GPU_NAME.fullmatch(name)]
    node = {name: number for number, name in enumerate(ordered + switches)}
    *sides, rates, latencies_s = zip(*cables, strict=True)
    return wire_unlabelled(
        gpus,
        np.array([_host_part(name) for name in switches], "U8"),
        ends=np.array([[node[name] for name in side] for side in sides]).T,
        bandwidth_bytes_per_s=np.array(rates),
        latency_s=np.array(latencies_s),
        names=ordered + switches,
    )


def _host_part(name: str) -> str:
    return next(
        (kind for kind in ("nvswitch", "pcie", "nic") if name.startswith(kind)), ""
    )
