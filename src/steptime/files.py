"""Reading and writing the files that users name."""

import csv
import gzip
import io
import itertools
import json
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError, YAMLError

from steptime import limits
from steptime.errors import InputError, suggest

TITLE_LINES = 50


def read_bytes(path: Path, limit_bytes: int) -> bytes:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as file:
            content = file.read(limit_bytes + 1)
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot be read ({reason}); check the file") from None
    if len(content) > limit_bytes:
        limit_mib = limit_bytes >> 20
        raise InputError(f"{path}: over the limit of {limit_mib} MiB; shorten it")
    return content


def read_text(path: Path) -> str:
    content = io.BytesIO(read_bytes(path, limits.FILE_BYTES))
    try:
        return io.TextIOWrapper(content, "utf-8-sig").read()
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None


def profile_files(path: Path) -> list[Path]:
    """The file, or those under the folder that could be profiles and are no results."""
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if file.name.lower().removesuffix(".gz").endswith((".json", ".csv"))
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not any(
            (each / ".work").is_dir() for each in file.parents if path in each.parents
        )
        and file.is_file()
    )


def chakra_files(prefix: Path) -> list[tuple[int, Path]]:
    """Each file PREFIX.RANK.et, gzipped or not, after its rank."""
    name = re.compile(rf"{re.escape(prefix.name)}\.(\d{{1,9}})\.et(\.gz)?")
    files = prefix.parent.iterdir() if prefix.parent.is_dir() else []
    return sorted(
        (int(found[1]), file) for file in files if (found := name.fullmatch(file.name))
    )


def read_words(path: Path) -> list[tuple[int, list[str]]]:
    """The number and the words of each line that has any."""
    lines = enumerate(map(str.split, read_text(path).splitlines()), start=1)
    return [(number, words) for number, words in lines if words]


def read_rows(
    path: Path, required: list[str], optional: list[str] | None
) -> list[tuple[int, dict[str, str]]]:
    """The line number and the filled cells of each row below a table's header.

    With no list of `optional` columns, any are allowed.
    """
    lines = read_text(path).splitlines(keepends=True)
    try:
        header_line, delimiter, header = next(find_headers(lines, required))
        reader = csv.reader(lines[header_line:], delimiter=delimiter)
        rows = [(header_line + reader.line_num, cells) for cells in reader]
    except StopIteration:
        mend = f"start the table with the line `{','.join(required)}`"
        raise InputError(f"{path}: has no header; {mend}") from None
    except csv.Error as error:
        raise InputError(f"{path}: not a table ({error}); mend it") from None
    for name in filter(None, header):
        place = f"{path}: line {header_line}"
        if optional is not None and name not in required + optional:
            hint = suggest(name, required + optional)
            raise InputError(f"{place}: unknown column {name!r}; {hint}")
        if header.count(name) > 1:
            raise InputError(f"{place}: two columns are named {name}; remove one")
    table = []
    for line, cells in rows:
        named = itertools.zip_longest(header, map(str.strip, cells), fillvalue="")
        row = {name: cell for name, cell in named if cell}
        if "" in row:
            mend = "remove it, or give its column a name"
            raise InputError(f"{path}: line {line}: {row['']!r} has no column; {mend}")
        if row and (empty := [name for name in required if name not in row]):
            raise InputError(f"{path}: line {line}: {empty[0]} is empty; fill it in")
        table += [(line, row)] if row else []
    if not table:
        raise InputError(f"{path}: has no rows below its header; add some")
    return table


def find_headers(
    lines: list[str], required: list[str]
) -> Iterator[tuple[int, str, list[str]]]:
    """The number, delimiter and lower-case cells of each line that could be a header."""
    for number, line in enumerate(lines[:TITLE_LINES], start=1):
        for delimiter in ",;\t|":
            cells = next(csv.reader([line], delimiter=delimiter), [])
            names = [cell.strip().casefold() for cell in cells]
            if set(required) <= set(names):
                yield number, delimiter, names


class _Constructor(SafeConstructor):
    def construct_scalar(self, node: Any) -> Any:
        """JSON writes an emoji as two escapes, which must become one character."""
        text = super().construct_scalar(node)
        return text.encode("utf-16", "surrogatepass").decode("utf-16")


def parse_yaml(text: str, origin: str) -> Any:
    try:
        # YAML forbids tabs as indentation, but editors write them.
        reader = YAML(typ="safe", pure=True)
        reader.Constructor = _Constructor
        return reader.load(text.expandtabs(4))
    except MarkedYAMLError as error:
        line = error.problem_mark.line + 1
        raise InputError(
            f"{origin}: line {line}: {error.problem}; mend the YAML"
        ) from None
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not YAML ({error}); mend it") from None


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


def write_yaml(path: Path, values: dict[str, Any], heading: str) -> None:
    comments = "".join(f"# {line}\n" for line in heading.splitlines())
    with replacing(path) as draft:
        draft.write_text(comments + yaml_text(values), encoding="utf-8")


def yaml_text(values: dict[str, Any]) -> str:
    YAML().dump(values, text := io.StringIO())
    return text.getvalue()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)
