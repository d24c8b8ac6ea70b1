"""The list of algorithms, which a function joins by a decorator."""

from collections.abc import Callable
from typing import NamedTuple

from steptime.collectives.graph import FlowGraph, Shape
from steptime.vocabulary import Collective

PROTOCOLS = ("ll", "ll128", "simple")


class Request(NamedTuple):
    collective: Collective
    channels: int = 1  # at most
    steps: int = 1  # of a pipelined algorithm
    pxn: bool = False


class Need(NamedTuple):
    what: str
    is_met: Callable[[Shape], bool]


Builder = Callable[[Shape, Request], FlowGraph]


class Algorithm(NamedTuple):
    build: Builder
    protocols: tuple[str, ...]
    is_pipelined: bool
    needs: tuple[Need, ...]
    is_asked_for: bool = False  # It runs only where a study names it.

    def lacks(self, shape: Shape) -> str | None:
        return next((need.what for need in self.needs if not need.is_met(shape)), None)


ALGORITHMS: dict[tuple[str, Collective], Algorithm] = {}


def algorithm(
    name: str,
    *collectives: Collective,
    protocols: tuple[str, ...] = PROTOCOLS,
    pipelined: bool = False,
    needs: tuple[Need, ...] = (),
) -> Callable[[Builder], Builder]:
    def register(build: Builder) -> Builder:
        for collective in collectives:
            ALGORITHMS[name, collective] = Algorithm(build, protocols, pipelined, needs)
        return build

    return register
