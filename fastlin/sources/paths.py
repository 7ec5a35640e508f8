"""From the paths that a user types to files, and from a file to its bytes."""

from __future__ import annotations

import bz2
import glob
import gzip
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".pq", ".arrow", ".feather", ".ipc", ".npy")


def find_files(patterns: Iterable[str | os.PathLike[str]]) -> list[Path]:
    """The files that paths, folders and globs stand for. An existing name is never a pattern."""
    files: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        found = {file for match in matches for file in _tables_in(Path(match))}
        if not found:
            raise ValueError(
                f"The folder {pattern} holds no CSV, TSV, Parquet, Arrow or .npy file. "
                "To read files with other endings, give a pattern such as 'folder/*.txt'."
                if os.path.isdir(pattern)
                else f"No file matches {pattern}. Check the path, from the folder {os.getcwd()}."
            )
        files += sorted(found, key=_natural_order)
    return files


def _tables_in(path: Path) -> list[Path]:
    if path.is_dir():
        return [
            file
            for file in path.rglob("*")
            if not any(part.startswith((".", "_")) for part in file.relative_to(path).parts)
            and (file.with_suffix("") if file.suffix.lower() in OPENERS else file).suffix.lower()
            in TABLE_SUFFIXES
            and file.is_file()
        ]
    if not path.is_file():
        raise ValueError(f"{path} is not a regular file. Save its contents to a file first.")
    return [path]


def _natural_order(path: Path) -> tuple[list[str | int], Path]:
    """part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", str(path))
    return [int(piece) if piece.isdecimal() else piece for piece in pieces], path


def _open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise ValueError(f"{path} holds {len(names)} files, not one. Unzip it first.")
        return archive.open(names[0])


OPENERS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zip": _open_zip,
}
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A file's contents, decompressed as they are read."""
    opener = OPENERS.get(path.suffix.lower())
    try:
        with opener(path) if opener else path.open("rb") as stream:
            yield stream
    except _DAMAGE as error:
        raise unreadable(path, error) from error


def unreadable(path: Path, error: BaseException) -> ValueError:
    cause = str(error).partition("\n")[0].rstrip(".")
    return ValueError(f"Cannot read {path}: {cause}. Check that the file is whole and readable.")
