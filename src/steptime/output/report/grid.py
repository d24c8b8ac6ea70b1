"""What varies between a study's scenarios, and the figure to compare them by."""

import re
import statistics
from collections import defaultdict

from steptime.output import formats
from steptime.output.report.results import Results, Row

CASE, SEED = "case", "simulation.seed"
SEED_WORD = re.compile(r"(simulation\.)?seed=")


def words_of(name: str) -> list[str]:
    """A scenario's case, if it has one, and each swept key with its value."""
    return re.split(r" (?=[\w.]+=)", name)


def with_cases(results: Results) -> tuple[list[Row], list[str]]:
    """The valid scenarios, and the keys that vary between them."""
    lines = results.ranked
    keys = [key for key in results.swept if len({line[key] for line in lines}) > 1]
    # The keys that only some cases set say less than the names of those cases do.
    labels = {
        word.partition("=")[0] for line in lines for word in words_of(line["name"])
    }
    swept = [key for key in keys if {key, key.rpartition(".")[2]} & labels]
    cases = [words_of(line["name"])[0] for line in lines]
    if len(set(cases)) > 1 and not any(re.match(r"[\w.]+=", case) for case in cases):
        named = [line | {CASE: case} for line, case in zip(lines, cases, strict=True)]
        return named, [CASE, *swept]
    return lines, [
        k for k in keys if k in swept or all(x[k] is not None for x in lines)
    ]


def over_seeds(lines: list[Row]) -> dict[str, list[Row]]:
    """Scenarios that differ only in their seed, by what their names share."""
    repeats = defaultdict(list)
    for line in lines:
        words = [word for word in words_of(line["name"]) if not SEED_WORD.match(word)]
        repeats[" ".join(words) or line["name"]].append(line)
    return repeats


def spread(values: list[float]) -> tuple[float, float, float]:
    """Their mean, their least and their most."""
    return statistics.fmean(values), min(values), max(values)


def merit_of(lines: list[Row]) -> tuple[str, str, float]:
    """Its key, its title, and its unit."""
    return next(
        each
        for each in [
            ("tokens_per_s_per_gpu", "Tokens/s per GPU", 1),
            ("bus_bandwidth_bytes_per_s", "Bus bandwidth (GB/s)", 1e9),
            time_merit(lines),
        ]
        if all(line[each[0]] is not None for line in lines)
    )


def time_merit(lines: list[Row]) -> tuple[str, str, float]:
    scale, unit = formats.time_unit(max(line["step_time_s"] for line in lines))
    return "step_time_s", f"Step time ({unit})", scale
