"""What the workflow's processes tell each other, through files under results/.work."""

from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from steptime.files.plain import replacing

Record = TypeVar("Record")

RESULTS = Path("results")
WORK = RESULTS / ".work"
LAST_ERROR = WORK / "error.txt"
ATTEMPTS = 3  # at each shard
# Of the best scenarios, so many have details in the database, and so many are featured
# in the report and the timelines. The very best has its advice simulated.
DETAILED, FEATURED = 50, 5


class Recipe(NamedTuple):
    stage: str
    settings: str  # as JSON
    parents: list[str]
    origin: str
    resolved: str = ""  # the settings in full, for the record


class Cost(NamedTuple):
    cpu_s: float
    memory_bytes: float


class Priced(msgspec.Struct):
    """What both a shard's file and a study's have: what their jobs will take."""

    cost: Cost


class Entry(msgspec.Struct):
    """A scenario, or a measured run."""

    name: str
    origin: str
    varied: dict[str, Any]
    reason: str | None
    keys: dict[str, str]
    given: dict[str, Any] | None = None


class StudyPlan(Priced):
    name: str
    path: str
    folder: str
    store: str
    code: str
    inputs: dict[str, str]  # each file's digest
    detail: list[str]
    baselines: dict[str, str]
    # The study's own, or None if it wants none at all.
    what_ifs: dict[str, dict[str, Any]] | None
    looks: str  # of its figures, as JSON
    entries: list[Entry]
    recipes: dict[str, Recipe]  # by key, as are the costs
    costs: dict[str, Cost]
    unstored: list[str]  # stages whose results are too many to keep
    asked: str = ""  # a digest of the config that it was made for

    def cost_with_unstored(self, key: str) -> Cost:
        """With that of the parents that are computed along with it."""
        parents = self.recipes[key].parents
        keys = [key, *(p for p in parents if self.recipes[p].stage in self.unstored)]
        return Cost(*map(sum, zip(*(self.costs[k] for k in keys), strict=True)))


class Shard(Priced):
    store: str
    keys: list[str]
    recipes: dict[str, Recipe]
    unstored: list[str]


def load(path: Path | str, kind: type[Record]) -> Record:
    return msgspec.json.decode(Path(path).read_bytes(), type=kind)


def save(path: Path, record: Any) -> None:
    """Snakemake goes by a file's time, so one that would not change is left alone."""
    content = msgspec.json.encode(record, enc_hook=str)
    if not path.is_file() or path.read_bytes() != content:
        with replacing(path) as draft:
            draft.write_bytes(content)
