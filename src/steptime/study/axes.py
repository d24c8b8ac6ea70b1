"""Reading what a study varies: its sweep, its cases and its exclusions."""

import itertools
import math
import re
from pathlib import Path
from typing import Any

from steptime import limits
from steptime.errors import InputError
from steptime.files.delimited import read_rows
from steptime.files.versions import watched
from steptime.files.yaml import parse_yaml
from steptime.settings.units import QUANTITY

# Keys that vary together, and each set of their values.
Axis = tuple[list[str], list[list[Any]]]
Case = tuple[str, dict[str, Any]]


def read_axes(sweep: Any, seeds: Any) -> list[Axis]:
    if not isinstance(sweep, dict | None):
        raise InputError("sweep: should map keys to lists, as in parallel.tp: [2, 4]")
    axes = [_axis(str(keys), values) for keys, values in (sweep or {}).items()]
    if seeds is not None:
        if type(seeds) is not int or not 0 < seeds <= limits.SCENARIOS:
            raise InputError(
                f"seeds: is {seeds!r}; give the number of repeats, as in 5"
            )
        axes.append((["simulation.seed"], [[seed] for seed in range(seeds)]))
    keys = [key for own, _ in axes for key in own]
    for key in filter(lambda key: keys.count(key) > 1, keys):
        raise InputError(f"sweep: {key} varies twice; remove one")
    return axes


def _axis(name: str, values: Any) -> Axis:
    keys = [key.strip() for key in name.split(",")]
    if isinstance(values, dict) and "from" in values and len(keys) == 1:
        values = _range(f"sweep.{name}", values)
    if not isinstance(values, list) or not values:
        mend = "of values, as in parallel.tp: [2, 4], or a range with from and to"
        raise InputError(f"sweep.{name}: should be a list {mend}")
    if len(keys) == 1:
        return keys, [[value] for value in values]
    for row in values:
        if not isinstance(row, list) or len(row) != len(keys):
            raise InputError(
                f"sweep.{name}: has {row!r}; give lists of {len(keys)} values"
            )
    return keys, values


def _range(place: str, given: dict[str, Any]) -> list[Any]:
    mend = (
        "write it as {from: 64, to: 1024, times: 2}, or with a step in place of times"
    )
    if set(given) not in (
        {"from", "to"},
        {"from", "to", "step"},
        {"from", "to", "times"},
    ):
        raise InputError(f"{place}: is no range; {mend}")
    numbers, units = {}, set()
    for key, value in ({"step": 1} | given).items():
        if not (found := QUANTITY.fullmatch(str(value))):
            raise InputError(f"{place}: {key} is {value!r}; {mend}")
        numbers[key] = float(found[1])
        if key != "times" and (key != "step" or "times" not in given):
            units.add(found[2])
    if len(units) > 1:
        raise InputError(f"{place}: write from, to and step in the same unit")
    first, last, step, times = (
        numbers.get(k, 0) for k in ("from", "to", "step", "times")
    )
    if not first <= last < math.inf or (
        times <= 1 or first <= 0 if "times" in given else step <= 0
    ):
        raise InputError(f"{place}: does not rise from `from` to `to`; {mend}")
    steps = math.log(last / first, times) if times else (last - first) / step
    limits.check_limit(steps, limits.SCENARIOS, f"values of {place}", "use fewer")
    values = (
        first * times**n if times else first + n * step
        for n in range(int(steps + 1e-9) + 1)
    )
    rounded = (float(f"{value:.14g}") for value in values)
    plain, (unit,) = [int(v) if v.is_integer() else v for v in rounded], units
    return [f"{value} {unit}" for value in plain] if unit else plain


def read_cases(given: Any, folder: Path) -> list[Case]:
    if given is None:
        return [("", {})]
    if isinstance(given, str):
        return _case_table(watched(folder / Path(given).expanduser()))
    if not given or not isinstance(given, list):
        raise InputError(
            "cases: should be a list, as in [{name: baseline}], or a CSV file"
        )
    if all(isinstance(each, list) for each in given):
        return _crossed([read_cases(each, folder) for each in given])
    return named_cases(given, "cases")


def named_cases(given: list[Any], place: str) -> list[Case]:
    for index, case in enumerate(given):
        if not isinstance(case, dict) or case.get("name") in (None, ""):
            raise InputError(
                f"{place}.{index}: needs a name; add one, as in name: slow"
            )
    return [
        (str(case["name"]), {str(k): value for k, value in case.items() if k != "name"})
        for case in given
    ]


def _crossed(lists: list[list[Case]]) -> list[Case]:
    """Every way to take one case from each list. Later lists win."""
    limits.check_limit(
        math.prod(map(len, lists)), limits.SCENARIOS, "cases", "use fewer"
    )
    return [
        (
            " ".join(name for name, _ in picks),
            {k: v for _, own in picks for k, v in own.items()},
        )
        for picks in itertools.product(*lists)
    ]


def _case_table(path: Path) -> list[Case]:
    """A cell is read as in a study. An empty one leaves its key as it is."""
    rows = read_rows(path, ["name"], None)
    limits.check_limit(len(rows), limits.SCENARIOS, "cases", "split the study")
    last_line, last = rows[-1]
    if re.fullmatch(r"(grand |sub)?totals?:?|sum", last["name"].casefold()):
        raise InputError(
            f"{path}: line {last_line}: {last['name']!r} looks like a spreadsheet's "
            "total; remove the row, or rename the case"
        )
    known: dict[str, Any] = {}
    for line, row in rows:
        for key, cell in row.items():
            if key != "name" and cell not in known:
                place = f"{path}: line {line}, column {key}"
                if cell.startswith("#") or re.fullmatch(r"\d+,\d+.*", cell):
                    mend = "write a plain number, with a point for decimals"
                    raise InputError(f"{place}: cannot use {cell!r}; {mend}")
                known[cell] = parse_yaml(cell, place)
    return [
        (row["name"], {key: known[cell] for key, cell in row.items() if key != "name"})
        for _, row in rows
    ]


def read_exclusions(given: Any, varied: set[str]) -> list[dict[str, list[Any]]]:
    """For each, the values of which a scenario must have one under every key."""
    rules = [given] if isinstance(given, dict) else given or []
    if not isinstance(rules, list) or not all(isinstance(r, dict) and r for r in rules):
        raise InputError(
            "exclude: should be a list, as in [{parallel.tp: 8, parallel.pp: 8}]"
        )
    for index, rule in enumerate(rules):
        for key in rule.keys() - varied - {"name"}:
            raise InputError(f"exclude.{index}: {key} is not varied; name a swept key")
    return [
        {k: v if isinstance(v, list) else [v] for k, v in rule.items()}
        for rule in rules
    ]
