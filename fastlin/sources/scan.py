"""`scan`: a table in files, a frame or a query, with the names of the columns to use."""

from __future__ import annotations

import io
import itertools
import operator
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Set, ValuesView
from dataclasses import replace
from typing import Any

from fastlin.sources.base import Source, is_dask
from fastlin.sources.chunk import Missing
from fastlin.sources.files.location import Location
from fastlin.sources.files.paths import STANDARD_INPUT, find_files
from fastlin.sources.header import Key, label_name
from fastlin.sources.marks import Marks
from fastlin.sources.memory.frames import FrameSource, is_table
from fastlin.sources.selection import Roles
from fastlin.sources.text.options import TextOptions

_PATH = str | os.PathLike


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
    header: bool | None = None,
    na_values: Any = None,
    skip_footer: int = 0,
    comment: str | None = None,
    date_format: str | Mapping[str, str] | None = None,
    client: Any = None,
) -> Source:
    """A table of any length for a model to read chunk by chunk.

    Parameters
    ----------
    data : path, glob, folder, list of those, frame, query or stream
        CSV or TSV (also compressed), Parquet, Arrow or .npy files, an open file, or "-" for
        standard input. A pandas, polars, Arrow or Dask table. A polars LazyFrame, a pyarrow
        Dataset, a DuckDB relation, an Arrow stream, an iterator of frames, or a function that
        returns one of those.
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
    header : bool
        Whether a text file's first row names the columns. By default that is judged.
    na_values : text or number, list of them, or dict of those by column
        The marks for a missing value, in place of NA, NULL and the like.
    skip_footer : int
        The number of lines at the end of each text file that are not rows, such as totals.
    comment : str
        What begins a comment in a text file, such as "#". The rest of the line is left out.
    date_format : str, or dict of them by column
        How a text file spells dates, such as "%d/%m/%Y". It is needed only if that is in doubt.
    client : distributed.Client
        A cluster whose workers are to read the files, or compute the Dask frame.
    """
    if missing not in ("raise", "drop"):
        raise ValueError(f"missing must be 'raise' or 'drop', not {missing!r}.")
    roles = Roles(
        None if target is None else _keys(target, data) if _is_list(target, data) else _key(target),
        None if features is None else _keys(features, data),
        None if weights is None else _key(weights),
        Marks.of(na_values),
    )
    options = TextOptions(
        separator, decimal, skip_rows, encoding, header, skip_footer, comment, date_format
    )
    if isinstance(data, _PATH) or _is_open_file(data):
        return _files([data], roles, missing, options, client)
    if isinstance(data, Set | ValuesView):
        data = sorted(data, key=str) if isinstance(data, Set) else list(data)
    if isinstance(data, Iterator) and not hasattr(data, "__arrow_c_stream__"):
        first = list(itertools.islice(data, 1))
        data = itertools.chain(first, data)
        data = list(data) if all(isinstance(item, _PATH) for item in first) else data
    if isinstance(data, list | tuple) and all(isinstance(item, _PATH) for item in data):
        return _files(list(data), roles, missing, options, client)
    options.refuse_without_text()
    if is_dask(data):
        from fastlin.sources.dask.collections import DaskFrameSource

        return DaskFrameSource(data, roles, missing, client)
    if client is not None:
        raise ValueError(
            "client is for files and Dask frames, but this table is neither. Leave client out, or "
            "convert the table with dask.dataframe.from_pandas."
        )
    if is_table(data):
        return FrameSource(data, roles.target, roles.weights, roles.features, missing, roles.marks)
    from fastlin.sources.query import QuerySource, is_stream

    is_series = hasattr(type(data), "dtype") or hasattr(type(data), "num_chunks")
    if is_series or not (
        is_stream(data) or callable(data) or isinstance(data, Iterator | list | tuple)
    ):
        raise TypeError(
            f"scan takes paths, a frame, a query or an iterator of frames, not a "
            f"{type(data).__name__}. Give arrays to the model itself, as fit(X, y)."
        )
    return QuerySource(data, roles, missing)


def _files(
    given: list[Any], roles: Roles, missing: Missing, options: TextOptions, client: Any
) -> Source:
    from fastlin.sources.files.folders import FolderColumns
    from fastlin.sources.files.source import FileSource

    if not given:
        raise ValueError("The list or iterator is empty. Give scan at least one file or frame.")
    if _is_open_file(given[0]):
        stream, found = (
            getattr(given[0], "buffer", given[0]) if given[0] is sys.stdin else given[0],
            [],
        )
        if isinstance(stream, io.TextIOBase):  # its text is copied as UTF-8
            options = replace(options, encoding="utf-8")
        locations = [Location.copy_of(stream, _name_of(given[0]))]
    else:
        found = find_files(given)
        locations = [_locate(file.path) for file in found]
    files = FileSource(locations, FolderColumns(found), roles, missing, options)
    if client is None:
        return files
    from fastlin.sources.dask.files import DaskFileSource

    return DaskFileSource(files, client)


def _locate(path: str) -> Location:
    """A pipe can be read only once, and only in order, so it is copied to a temporary file."""
    if path == STANDARD_INPUT:
        return Location.copy_of(getattr(sys.stdin, "buffer", sys.stdin), _name_of(sys.stdin))
    if (location := Location(path)).is_regular:
        return location
    with location.reporting(OSError), open(path, "rb") as pipe:
        return Location.copy_of(pipe, path)


def _is_open_file(data: Any) -> bool:
    return hasattr(type(data), "readline")


def _name_of(stream: Any) -> str:
    name = getattr(stream, "name", None)
    return (
        "standard input" if stream is sys.stdin else name if isinstance(name, str) else "the file"
    )


def _key(key: Any) -> Key:
    if isinstance(key, str):
        return str(key)
    if hasattr(type(key), "__index__") and not getattr(key, "ndim", 0):
        return operator.index(key)
    if isinstance(key, Iterable) and not isinstance(key, tuple):
        raise TypeError(
            f"scan takes a column's name or position, not a {type(key).__name__}. To give the "
            "values themselves, call fit(X, y, sample_weight)."
        )
    return label_name(key)


def _keys(keys: Any, data: Any) -> tuple[Key, ...]:
    return tuple(map(_key, keys if _is_list(keys, data) else [keys]))


def _is_list(keys: Any, data: Any) -> bool:
    """A tuple is one column's label if the frame has such labels."""
    if isinstance(keys, tuple) and hasattr(data, "iloc"):
        return keys not in data.columns.tolist()
    return isinstance(keys, Iterable) and not isinstance(keys, str)
