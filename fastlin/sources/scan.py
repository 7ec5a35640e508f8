"""`scan`: a table in files or in a frame, with the names of the columns to use."""

from __future__ import annotations

import operator
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from fastlin.chunk import Missing
from fastlin.sources.base import Source, is_dask
from fastlin.sources.columnar import open_columnar
from fastlin.sources.files import FileSource
from fastlin.sources.frames import FrameSource
from fastlin.sources.layout import TextOptions
from fastlin.sources.npy import NpyFile
from fastlin.sources.paths import find_files, open_bytes
from fastlin.sources.selection import Key, Roles
from fastlin.sources.table_file import TableFile
from fastlin.sources.text import TextFile

_POSITION = re.compile(r"-?[0-9]{1,3}")  # in a file without a header, this could be a cell too


def scan(
    data: Any,
    target: Key | Iterable[Key] | None = None,
    features: Key | Iterable[Key] | None = None,
    weights: Key | None = None,
    missing: Missing = "raise",
    *,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
    encoding: str = "utf-8",
    client: Any = None,
) -> Source:
    """A table of any length for a model to read chunk by chunk.

    Parameters
    ----------
    data : path, glob, folder, list of those, or frame
        CSV or TSV (also compressed), Parquet, Arrow or .npy files; or a pandas, polars, Arrow
        or Dask table.
    target : name, position or list of them
        What to predict. It is not needed for prediction.
    features : list of names or positions
        By default, every other column.
    weights : name or position
        The column of row weights.
    missing : "raise" or "drop"
        What a model does with a row that lacks a value in a used column.
    separator, decimal, skip_rows
        For text files: the character between cells, "." or ",", and the number of lines above the
        header. By default each is judged from the file's first rows.
    encoding : str
        That of text files.
    client : distributed.Client
        A cluster whose workers are to read the files, or compute the Dask frame.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    single = isinstance(target, str) or not isinstance(target, Iterable)
    roles = Roles(
        None if target is None else _keys(target)[0] if single else _keys(target),
        None if features is None else _keys(features),
        None if weights is None else _key(weights),
    )
    if is_dask(data):
        from fastlin.sources.dask_collections import DaskFrameSource

        return DaskFrameSource(data, roles, missing, client)
    patterns = [data] if isinstance(data, str | os.PathLike) else data
    if not isinstance(patterns, list | tuple | Iterator):
        if client is not None:
            raise ValueError(
                "client is for files and Dask frames, but this table is in memory. Leave client "
                "out, or convert the table with dask.dataframe.from_pandas."
            )
        return FrameSource(data, roles.target, roles.weights, roles.features, missing)
    options = TextOptions(separator, decimal, skip_rows, encoding)
    keys = (*roles.targets, *(roles.features or ()), roles.weights)
    names = {key for key in keys if isinstance(key, str) and not _POSITION.fullmatch(key)}
    if not (paths := find_files(patterns)):
        raise ValueError("The list of files is empty. Give scan at least one.")
    files = FileSource([_open(path, options, names) for path in paths], roles, missing)
    if client is None:
        return files
    from fastlin.sources.dask_files import DaskFileSource

    return DaskFileSource(files, client)


def _key(key: Any) -> Key:
    try:
        return str(key) if isinstance(key, str) else operator.index(key)
    except TypeError:
        raise TypeError(
            f"scan takes a column's name or position, not a {type(key).__name__}. To give the "
            "values themselves, call fit(X, y, sample_weight)."
        ) from None


def _keys(keys: Any) -> tuple[Key, ...]:
    several = isinstance(keys, Iterable) and not isinstance(keys, str)
    return tuple(map(_key, keys if several else [keys]))


def _open(path: Path, options: TextOptions, names: set[str]) -> TableFile:
    """Binary formats are known by their first bytes, whatever the file is called."""
    with open_bytes(path) as stream:
        start = stream.read(8)
    if start.startswith((b"PAR1\x15", b"ARROW1\0")) or (start and path.suffix == ".parquet"):
        return open_columnar(path, parquet=not start.startswith(b"ARROW1"))
    if start.startswith(b"\x93NUMPY"):
        return NpyFile(path)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0", b"\xff\xff\xff\xff")):
        raise ValueError(
            f"{path} is a workbook, an archive or an Arrow stream, which fastlin does not read. "
            "Save the table as CSV, Parquet, an Arrow (Feather) file or .npy."
        )
    return TextFile(path, options, names)
