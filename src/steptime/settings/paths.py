"""Paths of input files, as field types. A key hashes their content, not their name."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, PlainSerializer, SerializationInfo, ValidationInfo

from steptime.files.traces import chakra_files, profile_files
from steptime.files.versions import content_digest, watched
from steptime.settings.dotted import PRESET_KEYS


def _beside_study(path: Path, info: ValidationInfo) -> Path:
    folder = (info.context or {}).get("folder", Path())
    return watched(folder / path.expanduser()).resolve()


def locate_file(path: Path, info: ValidationInfo) -> Path:
    located = _beside_study(path, info)
    if not located.is_file():
        raise ValueError(f"{located} is not a file; give a path relative to the study")
    return located


def _path_or_content(path: Path, info: SerializationInfo) -> str:
    return content_digest(path) if info.context == "content" else str(path)


def _file_set(
    files_of: Callable[[Path], list[Path]], absence: str
) -> tuple[AfterValidator, PlainSerializer]:
    """For a path that stands for several files, whose names matter too."""

    def locate(path: Path, info: ValidationInfo) -> Path:
        located = _beside_study(path, info)
        if not any(map(Path.is_file, files_of(located))):
            mend = "give a path relative to the study"
            raise ValueError(f"{absence.format(located)}; {mend}")
        return located

    return AfterValidator(locate), PlainSerializer(_path_or_content)


_PROFILES = _file_set(profile_files, "{} is not a profile, nor a folder with any")
_CHAKRA = _file_set(
    lambda prefix: [file for _, file in chakra_files(prefix)],
    "no file is named like {}.0.et",
)
InputFile = Annotated[
    Path, AfterValidator(locate_file), PlainSerializer(_path_or_content)
]
ProfileFolder = Annotated[Path, *_PROFILES]
ChakraPrefix = Annotated[Path, *_CHAKRA]

# Keys whose text is a path. That of a preset's key is one only if it names a file.
PATH_KEYS = {"simai", "simai_topology", "links", "table", "bus_bandwidth"}
PATH_KEYS |= {"chakra", "profile", "onnx", "cases", "plugin"}
FILE_SUFFIXES = (".yaml", ".yml", ".json", ".gz")


def with_paths_under(tree: Any, folder: Path, key: str = "") -> Any:
    """Settings that were written in `folder`, as they must be written outside it."""
    if isinstance(tree, dict):
        return {
            name: with_paths_under(
                value,
                folder,
                "profile" if key == "measured" else str(name).rpartition(".")[2],
            )
            for name, value in tree.items()
        }
    if isinstance(tree, list):
        return [with_paths_under(each, folder, key) for each in tree]
    if isinstance(tree, str) and (
        key in PATH_KEYS
        or (key in (*PRESET_KEYS, "preset") and tree.lower().endswith(FILE_SUFFIXES))
    ):
        return str(folder / Path(tree).expanduser())
    return tree
