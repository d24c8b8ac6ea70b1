"""msprof-analyze's tests for slow ranks and slow links."""

from collections.abc import Iterator

import polars as pl

from steptime.analysis.findings import Finding
from steptime.analysis.steps import LENGTH_S

LEAST_SPREAD, SIGMAS, MOST_ERRATIC = 0.05, 3, 15
# Dixon's critical values at 99.5%, in thousandths, for 3 to 100 samples.
DIXON = """
    994 920 823 744 680 723 676 638 707 675 649 672 649 629 611 595 580 568 556 545
    536 526 519 510 503 496 489 484 478 473 468 463 458 454 450 446 442 439 435 432
    429 425 423 420 417 414 412 409 407 405 402 400 398 396 394 392 391 388 387 385
    383 382 380 379 377 376 374 372 371 370 368 368 366 365 364 363 361 360 359 358
    356 356 355 353 352 352 351 350 349 348 347 346 345 344 344 343 341 341
"""
CRITICAL = {n: int(word) / 1000 for n, word in enumerate(DIXON.split(), start=3)}

# One run of a collective, on all its members.
CALL = ["job", "group", "communicator", "collective", "size_bytes", "turn"]


def votes(collectives: pl.DataFrame) -> pl.DataFrame:
    """How often each rank came late: the last to arrive has the shortest duration."""
    time_s, n = pl.col("time_s"), pl.len().over(CALL)

    def nth(index: int) -> pl.Expr:
        return time_s.get(index, null_on_oob=True).over(CALL)

    gap_s = pl.when(n <= 10).then(nth(1)).otherwise(nth(2)) - nth(0)
    top_s = pl.when(n <= 7).then(nth(-1)).when(n <= 13).then(nth(-2)).otherwise(nth(-3))
    critical = n.replace_strict(CRITICAL, default=None, return_dtype=pl.Float64)
    mean_s, margin_s = time_s.mean().over(CALL), SIGMAS * time_s.std(0).over(CALL)
    is_first = pl.int_range(pl.len()).over(CALL) == 0
    is_late = (
        pl.when(n <= max(CRITICAL))
        .then(is_first & (gap_s / (top_s - nth(0)) > critical) & (gap_s > 0))
        .otherwise(
            (time_s < mean_s - margin_s) | is_first & (nth(-1) > mean_s + margin_s)
        )
    )
    return (
        collectives.select("rank", *CALL, time_s=LENGTH_S.round(12))
        .filter(time_s.n_unique().over(CALL) >= 4)
        .sort("time_s", "rank")
        .filter(is_late)
        .group_by("rank")
        .agg(votes=pl.len().cast(pl.Int64))
        .sort("rank")
    )


def uneven_ranks(steps: pl.DataFrame) -> Iterator[Finding]:
    """Compare ranks of the same `program`, as stages differ by design."""
    parts = {
        "computation": pl.col("computation_s"),
        "exposed communication": pl.col("communication_s") - pl.col("overlapped_s"),
        "free time": pl.col("free_s"),
    }
    whole_s = pl.sum_horizontal(parts.values()).mean()
    for name, part in parts.items():
        spreads = steps.group_by("program", "iteration", maintain_order=True).agg(
            spread=(part.max() - part.min()) / whole_s,
            most=pl.col("rank").get(part.arg_max()),
            least=pl.col("rank").get(part.arg_min()),
        )
        wide = spreads.drop_nans().filter(pl.col("spread") > LEAST_SPREAD)
        for _, step, spread, most, least in wide.top_k(1, by="spread").iter_rows():
            text = (
                f"In step {step}, ranks differ in {name} by {spread:.1%} of it: "
                f"rank {most} has the most, and rank {least} the least."
            )
            yield Finding("uneven_ranks", text, spread, most)


def uneven_bandwidths(matrix: pl.DataFrame) -> Iterator[Finding]:
    """`matrix` has each source's `program`, which is null if it has no compute."""
    rate = pl.col("rate")
    rates = (
        matrix.group_by("transport", "program", "source", maintain_order=True)
        .agg(rate=pl.sum("size_bytes") / pl.sum("time_s") / 1e9)
        .filter(rate.is_finite(), rate > 0)
        .group_by("transport", "program", maintain_order=True)
        .agg(
            mean=rate.mean(),
            least=rate.min(),
            most=rate.max(),
            slowest=pl.col("source").get(rate.round(9).arg_min()),
            fastest=pl.col("source").get(rate.round(9).arg_max()),
        )
    )
    spread = (pl.col("most") - pl.col("least")) / pl.col("mean")
    widest = rates.sort(spread.round(9), maintain_order=True).unique(
        "transport", keep="last", maintain_order=True
    )
    for transport, _, mean, least, most, slowest, fastest in widest.iter_rows():
        if (gap := (most - least) / mean) >= LEAST_SPREAD:
            text = (
                f"Over {transport}, ranks send at {mean:.3g} GB/s on average: from "
                f"{least:.3g} on rank {slowest} to {most:.3g} on rank {fastest}."
            )
            yield Finding("uneven_bandwidth", text, gap, slowest)


def erratic_collectives(collectives: pl.DataFrame) -> Iterator[Finding]:
    """A run's transfer takes as long as the shortest of its members' durations."""
    time_s = pl.col("time_s")
    kinds = (
        collectives.drop_nulls(["collective", "size_bytes", "members"])
        .group_by(*CALL, "members", maintain_order=True)
        .agg(time_s=(pl.col("end_s") - pl.col("joined_s")).min())
        .group_by("collective", "size_bytes", "members", maintain_order=True)
        .agg(
            mean_s=time_s.mean(),
            deviation_s=(time_s - time_s.mean()).abs().max(),
            sigma_s=time_s.std(0),
        )
        .with_columns(offset=pl.col("deviation_s") / pl.col("sigma_s"))
        # Simulated runs can be so alike that rounding is many sigmas.
        .filter(
            pl.col("offset") > SIGMAS, pl.col("deviation_s") > 0.01 * pl.col("mean_s")
        )
        .sort("offset", descending=True, maintain_order=True)
    )
    for name, size, members, mean_s, deviation_s, _, offset in kinds.head(
        MOST_ERRATIC
    ).iter_rows():
        text = (
            f"A run of the {name} of {size:,} bytes over {members} ranks is "
            f"{deviation_s / mean_s:.0%} off the mean, or {offset:.1f} standard deviations."
        )
        yield Finding("erratic_collective", text, offset)
