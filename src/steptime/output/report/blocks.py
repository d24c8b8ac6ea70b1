"""What the page is made of. The template has a macro for each kind of block."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from steptime.output.charts import Chart
from steptime.output.columns import Column, filled
from steptime.output.report.results import Row


class Note(NamedTuple):
    label: str
    text: str
    tone: str = ""  # good, bad or neither


@dataclass
class Block:
    title: str
    caption: str = field(default="", kw_only=True)
    is_wide: bool = field(default=True, kw_only=True)


@dataclass
class Figure(Block):
    chart: Chart
    rows: list[Row]


@dataclass
class Table(Block):
    columns: dict[str, Column]
    rows: list[Row]

    def __post_init__(self) -> None:
        self.columns = filled(self.columns, self.rows)


@dataclass
class Notes(Block):
    rows: list[Note]


@dataclass
class Code(Block):
    """Text to copy, which stays folded until it is asked for."""

    rows: list[str]


Subject = TypeVar("Subject")
Drawn = Figure | Table | Notes | Code
Maker = Callable[[Subject], Iterable[Drawn]]


class Section(Generic[Subject]):
    """A heading, and the functions that yield the blocks under it, in order."""

    def __init__(self, title: str) -> None:
        self.title = title
        self._makers: list[Maker[Subject]] = []

    def add(self, maker: Maker[Subject]) -> Maker[Subject]:
        self._makers.append(maker)
        return maker

    def blocks(self, subject: Subject) -> list[Drawn]:
        """A block with no rows is left out."""
        return [each for maker in self._makers for each in maker(subject) if each.rows]
