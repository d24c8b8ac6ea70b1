"""The chain of work that set a simulated step's length."""

from collections import defaultdict

import polars as pl

from steptime.tables import from_rows, schema

PATH = schema(work=pl.String, tier=pl.String, time_s=pl.Float64, share=pl.Float64)


def critical_path(spans: pl.DataFrame, start_s: float) -> pl.DataFrame:
    """Walk back from the last end. `spans` have their `call`, and its link `tier`.

    Whatever began at an instant was let go by what ended at it: on its own rank, or on
    that of the member who came last. Time spent waiting for a rank whose spans were not
    kept cannot be followed, and is `waiting`.
    """
    work = pl.coalesce(
        pl.concat_str("dimension", "collective", separator=" "),
        pl.when(kind="compute").then(pl.format("compute, {}", "phase")),
        pl.when(kind="idle").then("name").otherwise("kind"),
    )
    spans = spans.select(
        "rank",
        "call",
        "tier",
        "start_s",
        "joined_s",
        "end_s",
        work=work.cast(pl.String),
    )
    # A call starts when its last member arrives, or else when its previous run ends.
    arrivals = spans.filter(pl.col("start_s") == pl.col("joined_s"))
    latecomers = pl.concat(
        rows.select("call", joined_s=time, late_rank="rank")
        for rows, time in [(arrivals, "joined_s"), (spans.drop_nulls("call"), "end_s")]
    )
    timed = (
        spans.filter(pl.col("start_s") < pl.col("end_s"))
        .join(
            latecomers.unique(["call", "joined_s"], keep="first"),
            on=["call", "joined_s"],
            how="left",
            maintain_order="left",
        )
        .with_columns(
            is_followed=(pl.col("start_s") == pl.col("joined_s"))
            | pl.col("late_rank").is_not_null() & (pl.col("joined_s") < pl.col("end_s"))
        )
        .with_columns(
            from_s=pl.when("is_followed").then("joined_s").otherwise("start_s"),
            from_rank=pl.when(
                pl.col("is_followed") & (pl.col("start_s") < pl.col("joined_s"))
            )
            .then("late_rank")
            .otherwise("rank"),
        )
        # Of the spans that end together, the last here is taken: one that was moving.
        .sort("end_s", pl.col("joined_s") < pl.col("end_s"), maintain_order=True)
        .with_row_index("row")
    )
    causes = timed.sort("from_s").join_asof(
        timed.select("end_s", from_rank="rank", cause="row"),
        left_on="from_s",
        right_on="end_s",
        by="from_rank",
        check_sortedness=False,
    )
    cause = causes.sort("row")["cause"].to_list()
    rows, row = [], len(timed) - 1 if len(timed) else None
    while row is not None:
        rows.append(row)
        row = cause[row]

    times_s: dict[tuple[str, str | None], float] = defaultdict(float)
    for name, tier, joined_s, end_s in timed[rows][
        "work", "tier", "joined_s", "end_s"
    ].iter_rows():
        if end_s > start_s:
            times_s[name, tier] += end_s - joined_s
    total_s = spans["end_s"].to_numpy().max() - start_s
    if (waiting_s := total_s - sum(times_s.values())) > 1e-9 * total_s:
        times_s["waiting", None] = waiting_s
    return from_rows(
        PATH,
        (
            {"work": name, "tier": tier, "time_s": time_s, "share": time_s / total_s}
            for (name, tier), time_s in sorted(
                times_s.items(), key=lambda item: -item[1]
            )
            if time_s
        ),
    )
