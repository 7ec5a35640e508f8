"""Opening a file as the table that it is. Its first bytes tell, whatever it is called."""

from __future__ import annotations

import io
from collections.abc import Collection

import pyarrow as pa

from fastlin.sources.files.arrow_file import ArrowFile, ArrowStream
from fastlin.sources.files.location import Location
from fastlin.sources.files.npy import NpyFile
from fastlin.sources.files.parquet import ParquetFile
from fastlin.sources.files.table_file import TableFile
from fastlin.sources.text.options import TextOptions

SMALL_FILE_BYTES = 1 << 20
_PARQUET, _ARROW, _ARROW_STREAM, _NPY = b"PAR1\x15", b"ARROW1\0", b"\xff\xff\xff\xff", b"\x93NUMPY"
_OLD_WORKBOOK = b"\xd0\xcf\x11\xe0"


def open_table(location: Location, options: TextOptions, wanted: Collection[str]) -> TableFile:
    """`wanted` holds the names that the header may be expected to have."""
    contents, readable = None, location
    with location.open() as stream:
        start = stream.read(8)
        is_parquet = start.startswith(_PARQUET) or bool(
            start and location.path.endswith(".parquet")
        )
        if is_parquet or start.startswith((_ARROW, _ARROW_STREAM, _NPY)):
            stream.seek(0)
            if not isinstance(stream, io.BufferedReader):  # these are read out of order
                readable = Location.copy_of(stream, location.origin)
            elif is_parquet and location.size <= SMALL_FILE_BYTES:
                contents = stream.read()
    if start.startswith(_NPY):
        return NpyFile(readable)
    if start.startswith(_OLD_WORKBOOK):
        raise ValueError(f"{location.origin} is a workbook. Save the table as CSV or Parquet.")
    if start.startswith(_ARROW_STREAM):
        return ArrowStream(readable)
    if not (is_parquet or start.startswith(_ARROW)):
        from fastlin.sources.text.file import TextFile

        return TextFile(location, options, wanted)
    is_parquet = not start.startswith(_ARROW)
    try:
        return ParquetFile(readable, contents) if is_parquet else ArrowFile(readable)
    except ValueError as error:
        if not isinstance(error.__cause__, pa.ArrowNotImplementedError):
            raise
    from fastlin.sources.files.polars_file import PolarsFile

    return PolarsFile(readable, is_parquet)
