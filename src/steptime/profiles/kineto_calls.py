"""What each NCCL kernel of a PyTorch trace does, from wherever its version notes it."""

import bisect
import math
import re
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct, field

from steptime.arrays import Array
from steptime.profiles.communication import call_named, dimension_of, payload_bytes
from steptime.profiles.document import Document, Event, Rank
from steptime.profiles.recording import WORLD
from steptime.vocabulary import Collective

# Around each launch, PyTorch opens one of each of these on the host.
ANNOTATION, RECORD = "nccl:", "record_param_comms"
PEERS = re.compile(r"\d+(?:->|<-)(\d{1,7})$")


class Notes(Struct, omit_defaults=True):
    collective: str = field(default="", name="Collective name")
    sent: int | None = field(default=None, name="In msg nelems")
    received: int | None = field(default=None, name="Out msg nelems")
    dtype: str = ""
    members: Rank | None = field(default=None, name="Group size")
    group: str | int = field(default="", name="Process Group Name")
    description: str = field(default="", name="Process Group Description")
    ranks: str | list[int] = field(default="", name="Process Group Ranks")
    sequence: int | None = field(default=None, name="Seq")
    source: int | None = field(default=None, name="Src Rank")
    destination: int | None = field(default=None, name="Dst Rank")
    shapes: list[Any] = field(default_factory=list, name="Input Dims")
    types: list[str] = field(default_factory=list, name="Input type")


class Scopes:
    """Host events of one kind, which do not nest."""

    def __init__(self, document: Document, events: list[Event]) -> None:
        self._by_thread = defaultdict(list)
        starts_ns, ends_ns = (each.tolist() for each in document.intervals_ns(events))
        notes = document.arguments(events, Notes)
        for at in sorted(range(len(events)), key=starts_ns.__getitem__):
            scope = starts_ns[at], ends_ns[at], events[at].name, notes[at]
            self._by_thread[events[at].tid].append(scope)

    def around(self, thread: Any, time_ns: int) -> tuple[str, Notes]:
        scopes = self._by_thread.get(thread, [])
        at = bisect.bisect(scopes, time_ns, key=lambda scope: scope[0]) - 1
        return scopes[at][2:] if at >= 0 and time_ns <= scopes[at][1] else ("", Notes())


class CallReader:
    def __init__(self, document: Document, scopes: list[Event], rank: int) -> None:
        self._document, self._rank = document, rank
        self._annotations, self._records = (
            Scopes(document, [each for each in scopes if each.name.startswith(prefix)])
            for prefix in (ANNOTATION, RECORD)
        )
        self._world_size = document.header.distributed.world_size
        configured = document.header.distributed.pg_config
        self._configured = {
            str(group.pg_name): group
            for group in (configured if isinstance(configured, list) else [])
        }
        self._named: dict[tuple[str, str], tuple[str, str]] = {}
        self.groups = {WORLD: tuple(range(self._world_size or 0))}

    def describe(
        self, kernels: list[Event], threads: list[Any], launches_ns: Array
    ) -> list[dict[str, Any]]:
        """Columns of `WORK` for each kernel."""
        notes = self._document.arguments(kernels, Notes)
        return list(map(self._describe, kernels, notes, threads, launches_ns.tolist()))

    def _describe(
        self, kernel: Event, notes: Notes, thread: Any, launch_ns: int
    ) -> dict[str, Any]:
        annotation, inputs = self._annotations.around(thread, launch_ns)
        if not notes.collective and notes.sent is None:
            _, notes = self._records.around(thread, launch_ns)
        names = notes.collective, annotation, kernel.name.partition("(")[0]
        kind, collective = next(
            filter(None, map(call_named, names)), ("collective", None)
        )
        group, description = self._group(notes)
        ranks = self.groups[group]
        members = notes.members or len(ranks) or None
        row = {
            "kind": kind,
            "collective": collective,
            "group": group,
            "dimension": dimension_of(collective, description),
            "members": members,
            "size_bytes": _size_bytes(collective, notes, inputs, members),
        }
        if kind == "collective":
            return row | {"sequence": notes.sequence}
        peer = notes.destination if kind == "send" else notes.source
        if peer is None and (named := PEERS.search(annotation)):
            peer = int(named[1])
        if peer is not None and self._rank in ranks and 0 <= peer < len(ranks):
            row |= {"peer": peer, "position": ranks.index(self._rank)}
        return row | {"members": 2}

    def _group(self, notes: Notes) -> tuple[str, str]:
        """Its name here, and PyTorch's description."""
        key = name, listed = str(notes.group), str(notes.ranks)
        if key not in self._named:
            configured = self._configured.get(name)
            description = notes.description or (
                configured.pg_desc if configured else ""
            )
            ranks = configured.ranks if configured else []
            ranks = ranks or _listed_ranks(listed, notes.members)
            group = WORLD
            if description != "default_pg" and name != "0" and (name or ranks):
                # Groups made apart from each other may have been given one name.
                title = "group" if description in ("", "undefined") else description
                group = f"{title}#{name}" + (f"@{ranks[0]}" if ranks else "")
            if not self.groups.get(group):
                self.groups[group] = tuple(ranks)
            self._named[key] = group, description
        return self._named[key]


def _listed_ranks(text: str, members: int | None) -> list[int]:
    """A long list is cut short with dots, and can be told only if it is evenly spaced."""
    ranks = [int(number) for number in re.findall(r"\d{1,7}", text)]
    if "..." not in text:
        return ranks
    if len(ranks) < 2 or not members:
        return []
    spaced = [ranks[0] + (ranks[1] - ranks[0]) * at for at in range(members)]
    return spaced if set(ranks) <= set(spaced) else []


def _size_bytes(
    collective: Collective | None, notes: Notes, inputs: Notes, members: int | None
) -> int | None:
    if notes.sent is not None and notes.dtype:
        is_gathered = collective in ("all_gather", "send_recv")
        elements = max(notes.sent, notes.received or 0) if is_gathered else notes.sent
        return payload_bytes(collective, elements, notes.dtype, 1)
    try:
        shapes = msgspec.convert(inputs.shapes, list[list[int]])
    except msgspec.ValidationError:
        return None
    if not shapes or not inputs.types:
        return None
    shards = members if collective == "all_gather" else 1
    return payload_bytes(
        collective, sum(map(math.prod, shapes)), inputs.types[0], shards
    )
