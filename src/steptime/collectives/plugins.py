"""Algorithms from a user's own Python file."""

import runpy
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from steptime.collectives.catalogue import ALGORITHMS, Builder, Request
from steptime.collectives.checker import WrongResult, check
from steptime.collectives.graph import FlowGraph, Shape
from steptime.errors import InputError

# The proof follows every chunk through every flow, which is slow for more than these.
MOST_CHECKED_FLOWS = 2000


@contextmanager
def plugged_in(path: Path | None) -> Iterator[None]:
    """The catalogue has the file's algorithms meanwhile, and then loses them."""
    own = dict(ALGORITHMS)
    try:
        if path:
            with _blaming(path):
                runpy.run_path(str(path))
            added = {
                key: each
                for key, each in ALGORITHMS.items()
                if each is not own.get(key)
            }
            if not added:
                raise InputError(
                    f"{path}: has no algorithm; mark a function with @algorithm"
                )
            for name, _ in filter(lambda key: key[0] in dict(own.keys()), added):
                raise InputError(f"{path}: {name!r} is built in; choose another name")
            for key, each in added.items():
                build = partial(_proved, path, each.build)
                ALGORITHMS[key] = each._replace(build=build, is_asked_for=True)
        yield
    finally:
        ALGORITHMS.clear()
        ALGORITHMS.update(own)


def _proved(path: Path, build: Builder, shape: Shape, request: Request) -> FlowGraph:
    with _blaming(path):
        graph = build(shape, request)
        if len(graph.flows) * graph.steps <= MOST_CHECKED_FLOWS:
            check(graph, request.collective, len(shape))
    return graph


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except WrongResult as error:
        raise InputError(f"{path}: the algorithm is wrong: {error}; mend it") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [
            f"line {each.lineno}: " for each in frames if each.filename == str(path)
        ]
        problem = f"{''.join(lines[-1:])}{type(error).__name__}: {error}"
        raise InputError(f"{path}: {problem}; mend it") from None
