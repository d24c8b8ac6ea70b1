"""Bytes and text: reading them within a limit, and writing them whole or not at all."""

import gzip
import io
import tempfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from steptime import limits
from steptime.errors import InputError


def unzipped(path: Path) -> Path:
    """The name that says what the file holds."""
    return path.with_suffix("") if path.suffix.lower() == ".gz" else path


def stem_of(path: Path) -> str:
    """What a study is called, whether or not its file is zipped."""
    return unzipped(path).stem


def read_bytes(path: Path, limit_bytes: int, mend: str = "shorten it") -> bytes:
    opener = open if unzipped(path) == path else gzip.open
    try:
        with opener(path, "rb") as file:
            content = file.read(limit_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}); check the file") from None
    if len(content) > limit_bytes:
        limit_mib = limit_bytes >> 20
        raise InputError(f"{path}: over the limit of {limit_mib} MiB; {mend}")
    return content


def read_text(path: Path) -> str:
    content = io.BytesIO(read_bytes(path, limits.FILE_BYTES))
    try:
        return io.TextIOWrapper(content, "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def read_words(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    lines = enumerate(map(str.split, read_text(path).splitlines()), start=1)
    return [(number, words) for number, words in lines if words]


def check_output(path: Path, inputs: Iterable[Path]) -> None:
    """Before the work is done."""
    if unzipped(path) != path:
        raise InputError(f"{path}: is not written zipped; leave out the .gz")
    if path.resolve() in {each.resolve() for each in inputs}:
        raise InputError(f"{path}: is an input itself; write to another file")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the path's place only once it is whole."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
            yield Path(scratch, path.name)
            Path(scratch, path.name).replace(path)
    except OSError as error:
        problem = f"cannot be written ({error.strerror or error})"
        raise InputError(f"{path}: {problem}; choose another place") from None
