"""Naming a slow GPU or NIC, by comparing each rank with those that do the same work.

`members` has each communicator's ranks, with the rank whose spans each is the `same_as`,
and the number of `hosts` that the communicator spans, where that is known.
"""

from collections.abc import Iterator

import polars as pl

from steptime.analysis.findings import Finding
from steptime.analysis.steps import IS_COMMUNICATION, IS_COMPUTE, LENGTH_S
from steptime.errors import listed

SLOW_RATIO, SLOW_NIC_RATIO = 1.08, 1.3
# Below this, latency and the choice of protocol hide what the links do.
LEAST_SIZE_BYTES = 2**19
# Many traces are rounded to this, and many kernels take little more.
RESOLUTION_S = 1e-6
MOST_NAMED, MOST_GROUPS = 8, 3


def _usual(name: str) -> pl.Expr:
    """The lower median, so that one of two can stand out."""
    return pl.col(name).quantile(0.5, "lower")


def with_programs(spans: pl.DataFrame) -> pl.DataFrame:
    """Each rank's compute by name, with a `program` that is equal for like ranks."""
    return (
        spans.filter(IS_COMPUTE)
        .group_by("rank", "name", "phase", maintain_order=True)
        .agg(time_s=LENGTH_S.mean(), total_s=LENGTH_S.sum(), layer=pl.min("layer"))
        .with_columns(
            program=(pl.struct("name", "phase", "layer").hash() // 2**32)
            .sum()
            .over("rank")
        )
    )


def slow_gpus(spans: pl.DataFrame, ranks: pl.DataFrame) -> Iterator[Finding]:
    """A slow GPU is slow at most things. A busy expert is slow at one thing."""
    work = ranks["rank", "job", "same_as"].join(
        with_programs(spans), left_on="same_as", right_on="rank", maintain_order="left"
    )
    usual_s = _usual("time_s").over("job", "program", "name", "phase")
    ratios = (
        work.filter(pl.col("time_s") > 0)
        .with_columns(ratio=(pl.col("time_s") - RESOLUTION_S) / usual_s)
        .group_by("rank", maintain_order=True)
        .agg(_usual("ratio"))
        .filter(pl.col("ratio") > SLOW_RATIO)
        .top_k(MOST_NAMED, by=["ratio", "rank"], reverse=[False, True])
    )
    for rank, ratio in ratios.sort("rank").iter_rows():
        text = f"Rank {rank} computes {ratio:.2f} times as slowly as the ranks like it."
        yield Finding("slow_gpu", text, ratio, rank)


def slow_links(spans: pl.DataFrame, members: pl.DataFrame) -> Iterator[Finding]:
    """All of a collective's members wait for its slowest link, so no one span names it.

    But a slow NIC slows all the connections of its rank, and few of any other's.
    """
    ratios, ratio = _connection_ratios(spans, members), pl.col("ratio")
    if suspect := _slow_nic(ratios.filter("is_far")):
        rank, usual = suspect
        text = (
            f"Rank {rank}'s NIC is slow: its transfers between hosts take longer than "
            f"those like them, by {usual:.2f} times on average."
        )
        yield Finding("slow_nic", text, usual, rank)
        return
    slow = (
        ratios.filter(ratio > SLOW_NIC_RATIO)
        .sort("ratio", "rank", "group", "peer", descending=[True, False, False, False])
        .unique(["group", "ranks"], keep="first", maintain_order=True)
    )
    for group, ranks, value in slow["group", "ranks", "ratio"].head(MOST_GROUPS).rows():
        text = (
            f"Transfers among ranks {listed(ranks)} ({group}) take {value:.2f} times as "
            "long as those like them: their links are slower, or more crowded."
        )
        yield Finding("slow_group", text, value)


def _slow_nic(ratios: pl.DataFrame) -> tuple[int, float] | None:
    ratio, usual = pl.col("ratio"), pl.col("usual")
    ranks = (
        ratios.sort("ratio")
        .group_by("rank")
        .agg(
            usual=ratio.log().mean().exp(),
            is_slow=(ratio.quantile(0.25, "lower") > SLOW_RATIO)
            & (pl.n_unique("ranks") > 1),
        )
        .sort("usual", "rank", descending=[True, False])
    )
    for rank, most, _ in ranks.filter("is_slow", usual > SLOW_NIC_RATIO).head(1).rows():
        partners = ratios.filter(rank=rank)["ranks"].explode().unique().implode()
        # On a crowded fabric some rank is always the unluckiest, but not by much.
        is_rival = ~pl.col("rank").is_in(partners) & (usual > most / SLOW_RATIO)
        if len(ranks.filter(is_rival | pl.col("is_slow") & (usual > most / 1.01))) == 1:
            return rank, most
    return None


def _connection_ratios(spans: pl.DataFrame, members: pl.DataFrame) -> pl.DataFrame:
    """A row for each of a rank's communicators, and each way to and from each peer."""
    call = ["job", "group", "collective", "kind", "peer", "size_bytes", "members"]
    # Other traffic slows some of a call's runs, but a bad link slows even the quickest.
    quickest = (
        spans.filter(IS_COMMUNICATION, pl.col("size_bytes") >= LEAST_SIZE_BYTES)
        .group_by(*call, same_as="rank")
        .agg(time_s=((pl.col("end_s") - pl.col("joined_s")) / pl.col("repeats")).min())
    )
    party, is_pair = ["job", "group", "communicator"], pl.col("other").is_not_null()
    peers = members.select(*party, peer="position", other="rank", other_host="host")
    hosts = (
        pl.when(is_pair)
        .then(2 - (pl.col("host") == pl.col("other_host")))
        .otherwise("hosts")
    )
    like = [*call, "hosts", pl.when(is_pair).then("position")]
    ratios = (
        members.join(quickest, on=["job", "group", "same_as"])
        .join(peers, on=[*party, "peer"], how="left")
        # A trace names each communicator, where a simulation names a set of like ones.
        .with_columns(
            hosts=hosts,
            own_group="group",
            group=pl.when(pl.col("host").is_not_null()).then("group"),
        )
        .with_columns(
            ratio=pl.col("time_s") / _usual("time_s").over(like),
            likes=pl.len().over(like),
            group="own_group",
        )
        .filter(pl.col("ratio").is_finite(), pl.col("likes") > pl.col("members"))
        .group_by(*party, "rank", "kind", "peer", "other")
        .agg(
            pl.median("ratio"),
            is_far=((pl.col("hosts") > 1) | pl.col("host").is_null()).any(),
        )
    )
    everyone = members.group_by(party).agg(ranks=pl.col("rank").sort())
    pair = pl.concat_list("rank", "other").list.sort()
    return ratios.join(everyone, on=party).with_columns(
        ranks=pl.when(is_pair).then(pair).otherwise("ranks")
    )
