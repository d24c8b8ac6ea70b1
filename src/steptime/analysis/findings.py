"""What the analysis has to say of one rank, or of a few."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from steptime.tables import from_rows, schema

FINDINGS = schema(kind=pl.String, rank=pl.Int32, value=pl.Float64, text=pl.String)


class Finding(NamedTuple):
    kind: str
    text: str
    value: float
    rank: int | None = None


def findings_table(findings: Iterable[Finding]) -> pl.DataFrame:
    return from_rows(FINDINGS, (finding._asdict() for finding in findings))
