"""A shard's job: computing its results into the store."""

import multiprocessing
import traceback
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache
from pathlib import Path

from steptime.errors import InputError
from steptime.pipeline.building import Builder
from steptime.pipeline.records import ATTEMPTS, Shard, load, save
from steptime.pipeline.store import Store

KILLED = "its process was killed, most likely for want of memory"


def fill_shard(work_file: str, manifest: str, attempt: str) -> None:
    """The last attempt works in a child process, so that a fatal scenario fails alone."""
    keys = load(work_file, Shard).keys
    if int(attempt) < ATTEMPTS:
        outcomes = [_compute(work_file, key, (OSError, MemoryError)) for key in keys]
    else:
        outcomes = list(_in_children(work_file, keys))
    failures = {key: each for key, each in zip(keys, outcomes, strict=True) if each}
    print(f"{len(keys) - len(failures)} done, {len(failures)} failed")
    save(Path(manifest), failures)


def _in_children(work_file: str, keys: list[str]) -> Iterator[str | None]:
    left = iter(keys)
    while True:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                for key in left:
                    yield pool.submit(_compute, work_file, key, (OSError,)).result()
                return
            except BrokenProcessPool:
                yield KILLED


def _compute(
    work_file: str, key: str, fatal: tuple[type[Exception], ...]
) -> str | None:
    """Why it failed, if it did. A `fatal` error, like a full disk, is the whole job's."""
    builder = _builder(work_file)
    try:
        builder.get(key)
    except fatal:
        raise
    except InputError as error:
        return str(error).removeprefix(f"{builder.recipes[key].origin}: ")
    except Exception as error:
        traceback.print_exc()
        return f"{type(error).__name__}: {error}"
    return None


@cache
def _builder(work_file: str) -> Builder:
    shard = load(work_file, Shard)
    return Builder(Store(Path(shard.store)), shard.recipes, shard.unstored)
