"""Whether two runs of a study gave the same results, and what else differs."""

from collections.abc import Iterator
from pathlib import PurePath
from typing import Any, NamedTuple

import polars as pl

from steptime.output.database import LAST_COLUMNS
from steptime.tables import Tables

PROVENANCE = {"about", "versions", "inputs"}
# Some hold a machine's paths, and prose only rounds the numbers that stand beside it.
NOT_RESULTS = {"scenario", "study", "text", "note", *LAST_COLUMNS}


class Difference(NamedTuple):
    what: str
    where: str
    one: Any
    other: Any


def differences(one: Tables, other: Tables, tolerance: float) -> Iterator[Difference]:
    """Of each column, the largest. Scenarios are matched by name, in any order."""
    names = [set(each["scenarios"]["name"]) for each in (one, other)]
    for name in sorted(names[0] ^ names[1]):
        yield Difference("scenario", name, *(_presence(name in each) for each in names))
    shared = sorted(names[0] & names[1])
    for table in [name for name in one | other if name not in PROVENANCE]:
        if table not in one or table not in other:
            yield Difference(
                "table", table, _presence(table in one), _presence(table in other)
            )
        else:
            first, second = (_by_scenario(x, table, shared) for x in (one, other))
            yield from _of_table(table, first, second, tolerance)


def causes(one: Tables, other: Tables) -> Iterator[Difference]:
    """What the runs rest on, where it differs. A file is known by its content."""
    facts = [
        {"steptime": each["about"]["steptime_version"].item()}
        | {"steptime's code": each["about"]["code_digest"].item()}
        | dict(each["versions"].iter_rows())
        for each in (one, other)
    ]
    for name in facts[0] | facts[1]:
        if facts[0].get(name) != facts[1].get(name):
            yield Difference("version", name, *(each.get(name) for each in facts))
    digests = _own_inputs(one, other), _own_inputs(other, one)
    for name in sorted(digests[0] | digests[1]):
        yield Difference("input", name, *(each.get(name) for each in digests))


def _own_inputs(own: Tables, rest: Tables) -> dict[str, str]:
    lone = own["inputs"].join(rest["inputs"], on="digest", how="anti")
    return {PurePath(path).name: digest[:12] for path, digest in lone.iter_rows()}


def _presence(is_there: bool) -> str:
    return "present" if is_there else "missing"


def _by_scenario(tables: Tables, table: str, names: list[str]) -> pl.DataFrame:
    """The rows of the named scenarios, each with the name of its `owner`."""
    frame = tables[table]
    if "scenario" not in frame:
        return frame.with_columns(owner="search").sort("owner", maintain_order=True)
    owners = tables["scenarios"].select("scenario", owner="name")
    return (
        frame.join(owners, on="scenario", maintain_order="left")
        .filter(pl.col("owner").is_in(names))
        .sort("owner", maintain_order=True)
    )


def _of_table(
    table: str, one: pl.DataFrame, other: pl.DataFrame, tolerance: float
) -> Iterator[Difference]:
    counts = [dict(each["owner"].value_counts().iter_rows()) for each in (one, other)]
    uneven = sorted({name for name, _ in counts[0].items() ^ counts[1].items()})
    for name in uneven[:1]:
        yield Difference(f"rows of {table}", name, *(n.get(name, 0) for n in counts))
    one, other = (each.filter(~pl.col("owner").is_in(uneven)) for each in (one, other))
    for column in dict.fromkeys(one.columns + other.columns):
        if column in NOT_RESULTS or one.is_empty():
            continue
        if column not in one or column not in other:
            there = (_presence(column in each) for each in (one, other))
            yield Difference("column", f"{table}.{column}", *there)
            continue
        gaps = _gaps(one[column], other[column])
        if gaps[row := gaps.arg_max() or 0] > tolerance:
            values = one[column][row], other[column][row]
            yield Difference(f"{table}.{column}", one["owner"][row], *values)


def _gaps(one: pl.Series, other: pl.Series) -> pl.Series:
    """As a share of the larger number, or endless if either is none."""
    a, b = pl.col("one"), pl.col("other")
    pairs = pl.DataFrame({"one": one, "other": other})
    if not (one.dtype.is_numeric() and other.dtype.is_numeric()):
        pairs, gap = pairs.cast(pl.String), pl.lit(None, pl.Float64)
    else:
        gap = (a - b).abs() / pl.max_horizontal(a.abs(), b.abs())
    gap = pl.when(a.eq_missing(b)).then(0.0).otherwise(gap.fill_null(float("inf")))
    return pairs.select(gap).to_series()
