"""Which of the user's files a plan rests on, and what is in them."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar

from steptime.files.traces import chakra_files, profile_files
from steptime.sources import digest

Content = TypeVar("Content")
_WATCHED: ContextVar[set[Path] | None] = ContextVar("watched", default=None)


@contextmanager
def watching() -> Iterator[set[Path]]:
    """Gather the paths that are `watched` meanwhile."""
    paths: set[Path] = set()
    token = _WATCHED.set(paths)
    try:
        yield paths
    finally:
        _WATCHED.reset(token)


def watched(path: Path) -> Path:
    if (paths := _WATCHED.get()) is not None:
        paths.add(path.absolute())
    return path


def file_version(path: Path) -> tuple[Path, int, int]:
    """What to cache a file's content under."""
    status = path.stat()
    return path, status.st_ctime_ns, status.st_size


def cached_reader(read: Callable[[Path], Content]) -> Callable[[Path], Content]:
    """Each scenario of a sweep names the same files, so read one only when it changes."""
    return wraps(read)(lambda path: read_version(read, *file_version(path)))


@lru_cache(maxsize=128)
def read_version(read: Callable[[Path], Any], path: Path, *_: int) -> Any:
    return read(path)


def content_digest(path: Path) -> str:
    """Of a file, a folder of profiles, or the Chakra traces that start with the path."""
    if path.is_file():
        return _file_digest(file_version(path))
    files = profile_files(path) if path.is_dir() else [f for _, f in chakra_files(path)]
    return digest(
        *(
            f"{str(file).removeprefix(str(path))}={content_digest(file)}"
            for file in files
        )
    )


@cache
def _file_digest(version: tuple[Path, int, int]) -> str:
    with version[0].open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
