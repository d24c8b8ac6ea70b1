"""Reading and writing SimAI's topology files."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl

from steptime import limits
from steptime.cluster.unlabelled import wire_unlabelled
from steptime.errors import InputError
from steptime.fabrics.blueprint import Blueprint
from steptime.files.plain import read_words
from steptime.files.versions import cached_reader
from steptime.settings.units import parse_bandwidth, parse_duration_s
from steptime.tables import Tables

HEADER = "nodes, GPUs per server, NVSwitches, switches, links and the GPU type"


@dataclass(frozen=True)
class SimaiTopology:
    gpus_per_node: int
    gpu_type: str
    blueprint: Blueprint


def simai_topology_text(tables: Tables, gpus_per_node: int, gpu_type: str) -> str:
    """The topology in SimAI's format, where all but GPUs and NVSwitches are switches."""
    kinds = tables["nodes"]["kind"].to_numpy()
    order = np.argsort(2 - 2 * (kinds == "gpu") - (kinds == "nvswitch"), kind="stable")
    number = np.argsort(order)
    gpus, nvswitches = (int((kinds == kind).sum()) for kind in ("gpu", "nvswitch"))
    cables = tables["links"].filter(pl.col("source") < pl.col("destination"))
    switches = len(kinds) - gpus - nvswitches
    header = [len(kinds), gpus_per_node, nvswitches, switches, len(cables), gpu_type]

    def plain(value: float) -> str:
        return np.format_float_positional(value, 12, fractional=False, trim="-")

    lines = [" ".join(map(str, part)) for part in (header, range(gpus, len(kinds)))]
    lines += [
        f"{number[one]} {number[other]} {plain(rate * 8e-9)}Gbps {plain(delay_s * 1e3)}ms 0"
        for one, other, rate, delay_s in cables.drop("link", "tier").iter_rows()
    ]
    return "\n".join(lines) + "\n"


@cached_reader
def read_simai_topology(path: Path) -> SimaiTopology:
    lines = read_words(path)

    def refuse(line: int, problem: str) -> InputError:
        return InputError(f"{path}: line {line}: {problem}")

    line, header = lines[0] if lines else (1, [])
    if len(header) != 6 or not all(word.isdecimal() for word in header[:5]):
        raise refuse(line, f"not a SimAI topology; the header should give {HEADER}")
    nodes, gpus_per_node, nvswitches, switches, links = map(int, header[:5])
    gpus = nodes - nvswitches - switches
    if not 0 < gpus <= limits.GPUS or not gpus_per_node or not links:
        raise refuse(
            line, f"the header leaves {gpus} GPUs and {links} links; check {HEADER}"
        )

    ids: list[str] = []
    if nodes > gpus:
        line, ids = lines[1] if len(lines) > 1 else (line + 1, [])
        if len(ids) != nodes - gpus or set(ids) != set(map(str, range(gpus, nodes))):
            raise refuse(
                line, f"should list the switches, {gpus} to {nodes - 1}, once each"
            )
    rows = lines[2 if ids else 1 :]
    if len(rows) != links:
        mend = "correct the count, or restore the missing lines"
        raise refuse(
            1, f"the header declares {links} links, but {len(rows)} follow; {mend}"
        )

    # A file has thousands of links, but only a few rates and delays.
    bandwidth, duration = cache(parse_bandwidth), cache(parse_duration_s)
    cables = []
    for line, words in rows:
        try:
            if len(words) != 5 or not (words[0] + words[1]).isdecimal():
                raise ValueError("write a link as in `0 16 400Gbps 0.0005ms 0`")
            one, other = int(words[0]), int(words[1])
            if max(one, other) >= nodes or one == other:
                raise ValueError(f"a link must join two of the nodes 0 to {nodes - 1}")
            if bandwidth(words[2]) <= 0 or duration(words[3]) < 0:
                raise ValueError("the rate must be above 0, and the delay not below")
            if float(words[4]) != 0:
                raise ValueError("packet loss is not simulated; set it to 0")
        except ValueError as error:
            raise refuse(line, str(error)) from None
        cables.append((one, other, bandwidth(words[2]), duration(words[3])))
    columns, switch_ids = np.array(cables), np.array(ids, dtype=int)
    host_parts = np.full(nodes - gpus, "", "U8")
    host_parts[switch_ids[:nvswitches] - gpus] = "nvswitch"
    ends = columns[:, :2].astype(int)
    plan = wire_unlabelled(gpus, host_parts, ends, columns[:, 2], columns[:, 3])
    return SimaiTopology(gpus_per_node, header[5].upper(), plan)
