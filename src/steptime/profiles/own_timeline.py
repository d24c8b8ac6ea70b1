"""The timelines that steptime itself writes."""

from collections import defaultdict
from typing import Any

import polars as pl
from msgspec import Struct, structs

from steptime.profiles.document import Document, Event
from steptime.profiles.recording import STEPS, WORK, Recording
from steptime.tables import KIND, conform, from_rows

NEWEST_VERSION = 1


class Labels(Struct, gc=False):
    job: int = 0
    iteration: int = 0
    layer: int | None = None
    phase: str | None = None
    collective: str | None = None
    dimension: str | None = None
    group: str | None = None
    communicator: int | None = None
    position: int | None = None
    peer: int | None = None
    members: int | None = None
    size_bytes: int | None = None
    repeats: int = 1
    waited_for_peers_us: float = 0


class Title(Struct):
    name: str = ""


def is_own_timeline(document: Document) -> bool:
    return document.header.own is not None


def read_own_timeline(document: Document) -> list[Recording]:
    own = document.header.own
    assert own
    if own.version > NEWEST_VERSION:
        raise document.refuse(f"is of format {own.version}; use a newer steptime")
    threads = [event for event in document.events if event.name == "thread_name"]
    lanes = {
        (event.pid, event.tid): title.name
        for event, title in zip(
            threads, document.arguments(threads, Title), strict=True
        )
    }
    kinds, ranks = set(KIND.categories), defaultdict(list)
    for event in document.events:
        if event.ph == "X" and event.cat in kinds and isinstance(event.pid, int):
            ranks[event.pid].append(event)
    try:
        return [
            Recording(
                document.path,
                rank,
                rank,
                _work(document, events, lanes),
                _steps(own.marks, rank),
            )
            for rank, events in ranks.items()
        ]
    except (pl.exceptions.PolarsError, OverflowError):
        raise document.refuse(
            "has a label that steptime does not write; export it again"
        ) from None


def _work(
    document: Document, events: list[Event], lanes: dict[Any, str]
) -> pl.DataFrame:
    start_ns, end_ns = document.intervals_ns(events)
    rows = (
        structs.asdict(labels)
        | {
            "name": event.name.removesuffix(f" {labels.collective}"),
            "kind": event.cat,
            "stream": lanes.get((event.pid, event.tid), str(event.tid)),
            "group": labels.group and f"{labels.group} {labels.communicator or 0}",
            "waited_ns": round(labels.waited_for_peers_us * 1000),
        }
        for event, labels in zip(
            events, document.arguments(events, Labels), strict=True
        )
    )
    work = from_rows(WORK, rows)
    return conform(
        WORK, work.with_columns(start_ns=start_ns, end_ns=end_ns, launch_ns=start_ns)
    )


def _steps(marks: list[dict[str, float | None]], rank: int) -> pl.DataFrame:
    return from_rows(
        STEPS,
        (
            {
                name.removesuffix("_s") + "_ns" * name.endswith("_s"): round(
                    value * (1e9 if name.endswith("_s") else 1)
                )
                for name, value in mark.items()
                if value is not None
            }
            for mark in marks
            if mark.get("rank") == rank
        ),
    )
