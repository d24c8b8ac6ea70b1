"""Reading SimAI's table of bus bandwidths."""

import math
from pathlib import Path

from steptime.errors import InputError, suggest
from steptime.files.plain import read_text
from steptime.study.simulation import BusBandwidths
from steptime.vocabulary import Collective, Dimension

SIMAI_KEYS: dict[str, Collective] = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "busbw": "send_recv",
}
SIMAI_SECTIONS: dict[str, Dimension] = {"tp": "tp", "dp": "dp", "ep": "ep", "pp": "pp"}


def read_simai_bandwidths(path: Path) -> BusBandwidths:
    """Read SimAI's busbw.yaml, which is not YAML. Its figures are GiB/s."""
    bandwidths: BusBandwidths = {}
    section = None
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        key, colon, value = line.partition("#")[0].lower().partition(":")
        key, value = key.strip(" \t,"), value.strip()
        place = f"{path}: line {number}"
        if key in SIMAI_SECTIONS and not value:
            section = SIMAI_SECTIONS[key]
        elif not key or (section is None and key not in SIMAI_KEYS):
            continue  # A blank line, or the title.
        elif section is None or not colon:
            raise InputError(
                f"{place}: write `allreduce,: 300` under `TP:`, `DP:` or `EP:`"
            )
        elif key not in SIMAI_KEYS:
            hint = suggest(key, [*SIMAI_KEYS, *SIMAI_SECTIONS])
            raise InputError(f"{place}: unknown key {key!r}; {hint}")
        elif value not in ("", "null"):
            collective = SIMAI_KEYS[key]
            is_gradients = section == "ep" and collective != "all_to_all"
            group = bandwidths.setdefault("expert_dp" if is_gradients else section, {})
            group[collective] = _positive(value, place) * 2**30
    if not bandwidths:
        raise InputError(f"{path}: gives no bandwidth; add `TP:` and `allreduce,: 300`")
    return bandwidths


def _positive(text: str, place: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise InputError(
        f"{place}: found {text!r}; write GiB/s as a number above 0, or null"
    )
