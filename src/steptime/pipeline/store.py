"""Stage results on disk: a folder of Parquet files under each key."""

import io
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from steptime.tables import Tables

# Each table's size and checksum, so that damage is noticed.
INDEX = "index.json"
FEW_ROWS = 100  # Starting to compress a column would cost more than writing these.
ENTRY = re.compile(r"[0-9a-f]{24}|\.\w{8}")


@dataclass(frozen=True)
class Store:
    root: Path

    def folder(self, stage: str, key: str) -> Path:
        return self.root / stage / key

    def has(self, stage: str, key: str) -> bool:
        """Whether all the entry's files have their sizes. A large grid asks this often."""
        folder = f"{self.root}/{stage}/{key}"
        try:
            with open(f"{folder}/{INDEX}", "rb") as file:  # noqa: PTH123
                index = json.loads(file.read())
            return all(
                os.stat(f"{folder}/{name}.parquet").st_size == size  # noqa: PTH116
                for name, (size, _) in index.items()
            )
        except (OSError, ValueError):
            return False

    def read(self, stage: str, key: str) -> Tables | None:
        """The entry, unless it is missing or damaged."""
        folder = self.folder(stage, key)
        try:
            index = json.loads((folder / INDEX).read_bytes())
            files = {name: (folder / f"{name}.parquet").read_bytes() for name in index}
        except (OSError, ValueError):
            return None
        if index != {name: _mark(content) for name, content in files.items()}:
            return None
        return {name: pl.read_parquet(content) for name, content in files.items()}

    def write(self, stage: str, key: str, tables: Tables) -> None:
        """An entry appears whole or not at all. Of two writers, the first wins."""
        folder = self.folder(stage, key)
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
            draft, index = Path(scratch, key), {}
            draft.mkdir()
            for name, frame in tables.items():
                codec: Any = "zstd" if len(frame) > FEW_ROWS else "uncompressed"
                content = io.BytesIO()
                frame.write_parquet(content, compression=codec, statistics=False)
                (draft / f"{name}.parquet").write_bytes(content.getvalue())
                index[name] = _mark(content.getvalue())
            (draft / INDEX).write_text(json.dumps(index))
            if folder.is_dir() and self.read(stage, key) is None:
                shutil.rmtree(folder, ignore_errors=True)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.is_dir():
                    raise

    def entries(self) -> Iterator[Path]:
        """Every entry's folder, and the drafts that killed jobs left."""
        return (
            path
            for path in self.root.glob("[!.]*/*")
            if ENTRY.fullmatch(path.name) and path.is_dir()
        )


def _mark(content: bytes) -> list[int]:
    return [len(content), zlib.crc32(content)]
