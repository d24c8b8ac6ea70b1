"""Spans as a Chrome trace: a process for each rank, and a thread for each lane."""

import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import polars as pl

from steptime.analysis.metrics import first_spans, held_bytes
from steptime.analysis.steps import IS_COMMUNICATION, IS_FETCH, IS_REDUCE, marks_of
from steptime.analysis.totals import bus_factors
from steptime.tables import Tables

FORMAT_VERSION = 1
# Unless others are asked for. Every stage is shown, however many there are.
MOST_RANKS, MOST_SPANS = 32, 50_000
STEP_LANES = ["Iteration", "FP_BP", "Iteration Refresh", "Data_aug Bound", "GetNext"]


def timeline_name(scenario: int, name: str) -> str:
    """A file name that is safe whatever the scenario is called."""
    return f"{scenario}-{re.sub(r'[^A-Za-z0-9_=.-]+', '_', name)[:80]}.json"


def write_timeline(path: Path, tables: Tables, asked: Sequence[int]) -> None:
    titles: dict[int, str] = {}
    if "marks" in tables:
        spans = tables["spans"].with_columns(call=None, turn="tag", tier=None)
        marks = tables["marks"]
        spans = spans.filter(pl.col("rank").rank("dense") <= MOST_RANKS)
        marks = marks.join(spans, on="rank", how="semi")
    else:
        spans, titles = _simulated(tables, asked)
        marks = marks_of(spans)
    slices = pl.concat(
        [_step_slices(spans, marks), _work_slices(spans)], how="diagonal_relaxed"
    )
    names = slices["lane"].unique().to_list()
    lanes = sorted(
        names,
        key=lambda n: ([*STEP_LANES, n].index(n), n[:6] != "Reduce", n != "compute", n),
    )
    tid = pl.col("lane").replace_strict(lanes, range(1, len(lanes) + 1)).alias("tid")
    start_us, end_us = _microseconds("start_s"), _microseconds("end_s")
    parts = [
        *_metadata(
            slices.select("rank", "lane", tid).unique(maintain_order=True), titles
        ),
        *(
            each.select(
                "name",
                "cat",
                tid,
                *(["args"] if is_work else []),
                ph=pl.lit("X"),
                pid="rank",
                ts=start_us,
                dur=(end_us - start_us).round(3),
            )
            for (is_work,), each in slices.group_by(
                pl.col("cat") != "step", maintain_order=True
            )
        ),
        *_arrows(spans.with_columns(lane="stream").with_columns(tid)),
        *_counters(spans),
    ]
    events = ",".join(part.write_json()[1:-1] for part in parts if len(part))
    # Empty labels would be half the file. Text cannot match, as it escapes quotes.
    events = re.sub(r',"\w+":null', "", events)
    about = json.dumps({"version": FORMAT_VERSION, "marks": marks.to_dicts()})
    path.write_text(
        f'{{"steptime":{about},"displayTimeUnit":"ms","traceEvents":[{events}]}}',
        encoding="utf-8",
    )


def _simulated(
    tables: Tables, asked: Sequence[int]
) -> tuple[pl.DataFrame, dict[int, str]]:
    """The ranks asked for, or else one of each class, the slowest of each stage first."""
    ranks = tables["outcomes"].with_columns(tables["ranks"]["role"])
    if asked:
        shown = ranks[sorted(set(asked))]
    else:
        kept = ranks.filter(pl.col("weight") > 0)
        most = min(MOST_RANKS, MOST_SPANS * len(kept) // len(tables["spans"]))
        shown = (
            kept.sort("finish_s", "rank", descending=[True, False])
            .with_columns(place=pl.int_range(pl.len()).over("role"))
            .sort("place", maintain_order=True)
            .filter((pl.col("place") == 0) | (pl.int_range(pl.len()) < most))
            .sort("rank")
        )
    seats = tables["members"].join(shown, on="rank", how="semi").drop("job")
    spans = (
        shown["rank", "same_as"]
        .join(
            tables["spans"],
            left_on="same_as",
            right_on="rank",
            maintain_order="left_right",
        )
        .join(seats, on=["rank", "group"], how="left", maintain_order="left")
        .join(tables["op_calls"], on="op", how="left", maintain_order="left")
        .join(tables["bottlenecks"], on="call", how="left", maintain_order="left")
    )
    return spans, {
        rank: f" (stage {role})" for rank, role in shown["rank", "role"].rows()
    }


def _microseconds(name: str) -> pl.Expr:
    # Viewers round to nanoseconds, and take spans that then overlap for a broken trace.
    return (pl.col(name) * 1e6).round(3)


def _work_slices(spans: pl.DataFrame) -> pl.DataFrame:
    waited_us = (_microseconds("joined_s") - _microseconds("start_s")).round(3)
    labels = (
        "iteration layer phase micro_batch collective dimension group communicator "
    )
    labels += "position peer members size_bytes"
    usual = {"job": 0, "repeats": 1}
    return spans.select(
        "rank",
        "start_s",
        "end_s",
        lane="stream",
        name=pl.concat_str("name", "collective", separator=" ", ignore_nulls=True),
        cat=pl.col("kind").cast(pl.String),
        args=pl.struct(
            *(name for name in labels.split() if name in spans),
            *(pl.col(name).replace(value, None) for name, value in usual.items()),
            waited_for_peers_us=waited_us.replace(0, None),
        ),
    )


def _step_slices(spans: pl.DataFrame, marks: pl.DataFrame) -> pl.DataFrame:
    """msprof's lanes."""
    marks = marks.sort("rank", "start_s").with_columns(
        previous_end_s=pl.col("end_s").cum_max().shift().over("rank")
    )
    marks = marks.with_columns(start_s=pl.max_horizontal("start_s", "previous_end_s"))

    def lane(rows: pl.DataFrame, name: pl.Expr, start: str, end: str) -> pl.DataFrame:
        return rows.select(
            "rank",
            start_s=start,
            end_s=end,
            lane=name,
            cat=pl.lit("step"),
            name=pl.format("{} {}", name, "iteration"),
        ).filter(pl.col("start_s") <= pl.col("end_s"))

    edges = (
        ["start_s", "end_s"],
        ["forward_start_s", "backward_end_s"],
        ["backward_end_s", "end_s"],
        ["previous_end_s", "forward_start_s"],
    )
    parts = [
        lane(marks, pl.lit(name), *edge)
        for name, edge in zip(STEP_LANES, edges, strict=False)
    ]
    reduce = pl.format("Reduce ({})", "stream")
    parts.append(lane(spans.filter(IS_REDUCE), reduce, "start_s", "end_s"))
    parts.append(lane(spans.filter(IS_FETCH), pl.lit("GetNext"), "start_s", "end_s"))
    return pl.concat(parts)


def _metadata(lanes: pl.DataFrame, titles: dict[int, str]) -> Iterator[pl.DataFrame]:
    ranks = lanes["rank"].unique().sort()
    names = [f"rank {rank}{titles.get(rank, '')}" for rank in ranks]
    processes = pl.DataFrame({"rank": ranks, "tid": 0, "lane": names})
    for rows, name, args in [
        (processes, "process_name", pl.struct(name="lane")),
        (processes, "process_sort_index", pl.struct(sort_index="rank")),
        (lanes, "thread_name", pl.struct(name="lane")),
        (lanes, "thread_sort_index", pl.struct(sort_index="tid")),
    ]:
        yield rows.select(
            "tid", ph=pl.lit("M"), name=pl.lit(name), pid="rank", args=args
        )


def _arrows(spans: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """From each send to its receive, where both ends are shown."""
    key = ["group", "call", "turn"]
    moving = spans.filter(_microseconds("joined_s") + 0.002 < _microseconds("end_s"))
    sends, receives = (
        moving.filter(kind=kind).unique(key, keep="first", maintain_order=True)
        for kind in ("send", "receive")
    )
    pairs = (
        sends.select(key)
        .join(receives.select(key), on=key, nulls_equal=True, maintain_order="left")
        .with_row_index("id", 1)
    )
    for ends, phase, time_us in [
        (sends, "s", _microseconds("joined_s") + 0.001),
        (receives, "f", _microseconds("end_s") - 0.001),
    ]:
        yield pairs.join(ends, on=key, nulls_equal=True, maintain_order="left").select(
            "id",
            "tid",
            ph=pl.lit(phase),
            bp=pl.lit("e"),
            name=pl.lit("transfer"),
            cat=pl.lit("pipeline"),
            pid="rank",
            ts=time_us.round(3),
        )


def _counters(spans: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Each rank's memory, and what it sends over each tier of links."""
    first = first_spans(spans)
    memory = (
        spans.with_columns(value=held_bytes(spans, first) / 2**30)
        .filter(pl.col("allocated_bytes") + pl.col("freed_bytes") != 0)
        .select("rank", "value", name=pl.lit("memory"), ts=_microseconds("start_s"))
    )
    sent_bytes = pl.col("size_bytes") * pl.col("repeats") * bus_factors(spans)
    sending = spans.with_columns(
        rate=sent_bytes / (pl.col("end_s") - pl.col("joined_s")) / 1e9
    ).filter(IS_COMMUNICATION, pl.col("kind") != "receive", pl.col("rate").is_finite())
    changes = pl.concat(
        sending.select(
            "rank",
            name=pl.col("tier").cast(pl.String).fill_null("links"),
            ts=_microseconds(edge),
            value=sign * pl.col("rate"),
        )
        for edge, sign in [("joined_s", 1), ("end_s", -1)]
    ).sort("ts", maintain_order=True)
    rates = changes.with_columns(pl.col("value").cum_sum().over("rank", "name").clip(0))
    for rows, unit in [(memory, "GiB"), (rates, "GB/s")]:
        yield rows.unique(
            ["rank", "name", "ts"], keep="last", maintain_order=True
        ).select(
            "name",
            "ts",
            ph=pl.lit("C"),
            pid="rank",
            args=pl.struct(pl.col("value").round(3).alias(unit)),
        )
