"""From the paths that a user types to files, and to the columns that their folders name."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".parquet",
    ".parq",
    ".pq",
    ".arrow",
    ".arrows",
    ".feather",
    ".ipc",
    ".npy",
)
PACKED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip", ".snappy", ".lz4", ".br")
STANDARD_INPUT = "-"

_TABLE = re.compile(
    "(?:{})(?:{})?$".format(
        *("|".join(map(re.escape, own)) for own in (TABLE_SUFFIXES, PACKED_SUFFIXES))
    ),
    re.IGNORECASE,
)
_SIDE_FILES = tuple(os.sep + name for name in ("_metadata", "_common_metadata", "_SUCCESS"))
_UNFINISHED = "_temporary"  # the folder of Spark's and Hadoop's failed or running attempts
_NULL_PARTITION = ("__HIVE_DEFAULT_PARTITION__", "NULL")
# These keep the files of earlier versions too, and a log that says which ones count.
_VERSIONED = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


class Found(NamedTuple):
    path: str
    root: str  # the part of the path that the user typed out

    @property
    def folder_values(self) -> dict[str, str]:
        """The columns that folders such as year=2024 stand for. A missing value is ""."""
        return _folder_values(os.path.dirname(self.path)) if "=" in self.path else {}

    @property
    def typed_folders(self) -> dict[str, str]:
        return _folder_values(self.root)


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[Found]:
    """The files that paths, folders and globs stand for. An existing name is never a pattern."""
    files: list[Found] = []
    for pattern in map(os.path.expanduser, patterns):
        if pattern == STANDARD_INPUT or (os.path.exists(pattern) and not os.path.isdir(pattern)):
            files.append(Found(pattern, os.path.dirname(pattern)))
            continue
        is_folder = os.path.isdir(pattern)
        matches = [pattern] if is_folder else glob.glob(pattern, recursive=True)
        if _UNFINISHED not in pattern:
            matches = [match for match in matches if _UNFINISHED not in match.split(os.sep)]
        tidy = (match if ".." in match else os.path.normpath(match) for match in matches)
        paths = {
            path
            for match in tidy
            for path in (_tables_in(match) if os.path.isdir(match) else [match])
            if not (os.sep + path).endswith(_SIDE_FILES)
        }
        _refuse_versioned({*map(os.path.dirname, paths), *matches[:is_folder]}, pattern)
        if not paths:
            raise ValueError(
                f"The folder {pattern} holds no CSV, TSV, Parquet, Arrow or .npy file. "
                "To read files with other endings, give a pattern such as 'folder/*.txt'."
                if is_folder
                else f"No file matches {pattern}. Check the path, from the folder {os.getcwd()}."
            )
        root = pattern if is_folder else os.path.dirname(re.split(r"[*?[]", pattern)[0])
        files += [Found(path, root) for path in _without_aliases(sorted(paths, key=_natural_order))]
    return files


def _tables_in(top: str) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise ValueError(f"Cannot list {error.filename}: {error.strerror}. Make it readable.")

    seen = set()
    for folder, subfolders, names in os.walk(top, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # links can lead in a circle
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(
            (name for name in subfolders if name[0] != "." and (name[0] != "_" or "=" in name)),
            key=lambda name: (os.path.islink(os.path.join(folder, name)), name),
        )
        prefix = "" if folder == "." else os.path.join(folder, "")
        for name in names:
            if name[0] not in "._" and (_TABLE.search(name) or _is_bare_parquet(prefix, name)):
                yield prefix + name


def _is_bare_parquet(prefix: str, name: str) -> bool:
    """Hive and Trino give their files no ending."""
    if "." in name or not os.path.isfile(prefix + name):
        return False
    with contextlib.suppress(OSError), open(prefix + name, "rb") as file:
        return file.read(4) == b"PAR1"
    return False


def _without_aliases(paths: list[str]) -> list[str]:
    """A link such as latest.csv must not count its rows again."""
    real = [os.path.realpath(folder) for folder in {os.path.dirname(path) or "." for path in paths}]
    links = set(filter(os.path.islink, paths))
    if not links and len(set(real)) == len(real):
        return paths
    first: dict[str, str] = {}
    for path in sorted(paths, key=links.__contains__):
        first.setdefault(os.path.realpath(path), path)
    kept = set(first.values())
    return [path for path in paths if path in kept]


def _refuse_versioned(given: set[str], pattern: str) -> None:
    folders, seen = set(map(os.path.abspath, given)), set()
    while folders:
        seen.add(folder := folders.pop())
        for log, kind in _VERSIONED.items():
            if glob.glob(log, root_dir=folder):
                raise ValueError(
                    f"{pattern} belongs to a {kind} table, whose folder keeps replaced and deleted "
                    "rows too. Open it with a library that reads its log, such as polars or "
                    "DuckDB, and give scan that query."
                )
        if re.search("=|^data$", os.path.basename(folder)):  # the table's own folder lies above
            folders |= {os.path.dirname(folder)} - seen


def _folder_values(folder: str) -> dict[str, str]:
    pairs = (
        name.split("=", 1) for name in folder.replace(os.sep, "/").split("/") if "=" in name[1:]
    )
    return {
        unquote(key): "" if value in _NULL_PARTITION else unquote(value) for key, value in pairs
    }


def _natural_order(path: str) -> tuple[list[str | int], str]:
    """part-2 comes before part-10."""
    return [int(piece) if piece.isdecimal() else piece for piece in re.split(r"(\d+)", path)], path
