"""A profiler's file, decoded as far as its format can be told."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
import polars as pl
from msgspec import Meta, Raw, Struct

from steptime import limits
from steptime.arrays import Array
from steptime.errors import InputError
from steptime.files.plain import read_bytes

T = TypeVar("T")
Rank = Annotated[int, Meta(ge=0, lt=limits.GPUS)]
NS_PER_US = 1000


class Event(Struct, gc=False):
    """A Chrome trace event. Most are never used, so `ts` and `args` stay as text."""

    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: int | str | None = None
    tid: int | str | None = None
    ts: Raw = Raw(b"null")
    dur: Annotated[float, Meta(ge=-1e15, le=1e15)] = 0.0
    args: Raw = Raw(b"{}")


class ProcessGroup(Struct):
    pg_name: str | int = ""
    pg_desc: str = ""
    ranks: list[Rank] = []


class Distributed(Struct):
    rank: Rank | None = None
    world_size: Annotated[int, Meta(gt=0, le=limits.GPUS)] | None = None
    pg_config: list[ProcessGroup] | dict[str, Raw] = []


class Own(Struct):
    version: int
    marks: list[dict[str, float | None]]


class Header(Struct):
    """The top-level keys of a trace that is a JSON object."""

    events: list[Event] | None = msgspec.field(default=None, name="traceEvents")
    distributed: Distributed = msgspec.field(
        default_factory=Distributed, name="distributedInfo"
    )
    own: Own | None = msgspec.field(default=None, name="steptime")
    base_ns: Annotated[int, Meta(ge=0, lt=2**62)] = msgspec.field(
        default=0, name="baseTimeNanoseconds"
    )


@dataclass(frozen=True)
class Document:
    path: Path
    content: bytes
    header: Header  # empty unless the file is a JSON object
    events: list[Event]

    def refuse(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")

    def arguments(self, events: Sequence[Event], shape: type[T]) -> list[T]:
        """Each event's `args`, in one call of the decoder."""
        texts = b",".join([event.args for event in events])
        try:
            found = msgspec.json.decode(
                b"[%s]" % texts,
                type=list[shape | None],  # type: ignore[valid-type]
                strict=False,
            )
        except (msgspec.ValidationError, UnicodeDecodeError) as error:
            problem, _, place = str(error).partition(" - at `$[")
            index, _, key = place.rstrip("`").partition("]")
            name = events[int(index or 0)].name
            raise self.refuse(
                f"event {name!r}: args{key}: {problem}; export the trace again"
            ) from None
        return [each or shape() for each in found]

    def intervals_ns(self, events: Sequence[Event]) -> tuple[Array, Array]:
        """When the events start and end."""
        starts_ns = exact_ns([event.ts for event in events])
        if starts_ns.has_nulls():
            name = events[starts_ns.is_null().arg_true()[0]].name
            raise self.refuse(f"event {name!r}: ts is no time; export the trace again")
        durations_us = np.array([event.dur for event in events]).clip(0)
        start_ns = starts_ns.to_numpy() + self.header.base_ns
        return start_ns, start_ns + np.rint(durations_us * NS_PER_US).astype(np.int64)


def exact_ns(microseconds: Sequence[Raw]) -> pl.Series:
    """JSON numbers or strings as nanoseconds, or null. A float would lose digits."""
    texts = b"\n".join(microseconds).replace(b'"', b"").decode(errors="replace")
    decimals = pl.Series(texts.split("\n") if microseconds else [], dtype=pl.String)
    return (
        decimals.cast(pl.Decimal(19, 3), strict=False)
        .to_physical()
        .cast(pl.Int64, strict=False)
    )


def load_document(path: Path) -> Document:
    content = read_bytes(path, limits.TRACE_BYTES).removeprefix(codecs.BOM_UTF8)
    header = Header()
    if ".json" in path.name.lower() or content[:64].lstrip()[:1] in (b"{", b"["):
        try:
            found = msgspec.json.decode(
                content, type=Header | list[Event], strict=False
            )
        except msgspec.ValidationError as error:
            if b'"ph"' in content:  # Otherwise it is JSON of some other kind.
                mend = "export the trace again"
                raise InputError(f"{path}: {error}; {mend}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            mend = "copy or export it again, whole and as UTF-8"
            raise InputError(f"{path}: not JSON ({error}); {mend}") from None
        else:
            if isinstance(found, list):
                return Document(path, content, header, found)
            header = found
    return Document(path, content, header, header.events or [])
