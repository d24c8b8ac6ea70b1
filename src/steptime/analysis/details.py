"""The details stage: all that explains one scenario."""

import polars as pl

from steptime.analysis.exposure import exposure_s
from steptime.analysis.metrics import rank_shares
from steptime.analysis.totals import layer_totals
from steptime.study.base import Settings
from steptime.tables import Tables


def detail(_: Settings, tables: Tables) -> Tables:
    spans = tables["spans"].with_columns(exposed_s=exposure_s(tables["spans"]))
    shares = rank_shares(tables["outcomes"], tables["work"].to_dicts())
    return {
        "layer_metrics": layer_totals(spans, shares),
        "link_metrics": _links(tables),
    }


def _links(tables: Tables) -> pl.DataFrame:
    loads, total_s = tables["link_loads"], tables["outcomes"]["finish_s"].max()
    capacity_bytes = pl.col("bandwidth_bytes_per_s") * total_s
    return (
        tables["links"][loads["link"]]
        .drop("latency_s")
        .with_columns(
            pl.lit(tables["nodes"]["name"]).gather(pl.col(end)).alias(end)
            for end in ("source", "destination")
        )
        .with_columns(loads["carried_bytes"])
        .with_columns(utilisation=pl.col("carried_bytes") / capacity_bytes)
    )
