"""Which files a folder of profiles, or a prefix of Chakra traces, stands for."""

import re
from pathlib import Path

from steptime.files.plain import unzipped


def profile_files(path: Path) -> list[Path]:
    """The file, or those under the folder that could be profiles and are no results."""
    if not path.is_dir():
        return [path]
    return sorted(
        file
        for file in path.rglob("*")
        if unzipped(file).suffix.lower() in (".json", ".csv")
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
