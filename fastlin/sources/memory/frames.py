"""Rows of a pandas, polars or Arrow table that is already in memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, chain, pairwise, takewhile
from typing import Any

import narwhals as nw
import numpy as np

from fastlin.sources.base import Source
from fastlin.sources.chunk import CHUNK_BYTES, Chunk, Missing, Request, is_plain, numbering
from fastlin.sources.header import Header, Key, label_name, saved_indexes
from fastlin.sources.marks import NO_MARKS, Marks
from fastlin.sources.memory.arrays import is_frame
from fastlin.sources.memory.columns import READERS, Deferred, times_among
from fastlin.sources.selection import Roles, Selection

# Joining memory chunks smaller than this is cheaper than sweeping each in place.
MIN_ROWS_IN_PLACE = 16_384
# So few rows are copied whole in less time than it takes to visit each column.
MOST_ROWS_COPIED = 16


class FrameSource(Source):
    """A frame whose columns are the features, apart from `target` and `weights`."""

    in_memory = True

    def __init__(
        self,
        frame: Any,
        target: Key | tuple[Key, ...] | None = None,
        weights: Key | None = None,
        features: tuple[Key, ...] | None = None,
        missing: Missing = "raise",
        marks: Marks = NO_MARKS,
        as_given: bool = False,
    ) -> None:
        """`as_given` is for an X, in which no name keeps a column from being a feature."""
        self.frame, self.library = _native(frame)
        self.roles, self.missing = Roles(target, features, weights, marks), missing
        if self.library.is_pyarrow():
            self.header = arrow_header(self.frame.schema, "the frame")
            if as_given:  # Arrow puts an index last, so one that stands elsewhere was chosen
                names, saved = self.header.names, self.header.optional
                self.header.optional = list(takewhile(saved.__contains__, names[:0:-1]))
            return
        labels = self.frame.columns.tolist() if self.library.is_pandas() else self.frame.columns
        if all(isinstance(label, str) for label in labels):
            names = tuple(labels)
            self.header = Header(names, "the frame", True, () if as_given else saved_indexes(names))
        else:
            names = tuple(map(label_name, labels))
            self.header = Header(names, "the frame", names != numbering(len(names)), labelled=True)

    def count_rows(self) -> int:
        return len(self.frame)

    @property
    def is_nothing(self) -> bool:
        """Whether this is pandas's DataFrame(), which has not even columns."""
        return not self.header.names and not len(self.frame)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if self.is_nothing:
            return iter([Chunk(0, [])])
        return self.read(self.roles.select(self.header, request))

    def read(self, selection: Selection) -> Iterator[Chunk]:
        if (matrix := self._matrix(selection)) is not None:
            yield selection.chunk(len(matrix), {}, parts=[matrix])
            return
        read, series = READERS[self.library], self._series(selection.used)
        n_rows = len(self.frame)
        for start, stop in pairwise(self._memory_boundaries(series)):
            columns = {
                name: read(
                    values if stop - start == n_rows else values[start:stop],
                    name,
                    selection.keeps_values(name),
                )
                for name, values in zip(selection.used, series, strict=True)
            }
            n_copied = sum(isinstance(column, Deferred) for column in columns.values())
            times = times_among(columns)
            step = rows_per_chunk(n_copied) if n_copied else max(stop - start, 1)
            for first in range(0, max(stop - start, 1), step):  # no rows still have their columns
                last = min(first + step, stop - start)
                rows = {name: column[first:last] for name, column in columns.items()}
                yield selection.chunk(last - first, rows, "", start + first, times=times)

    def _matrix(self, selection: Selection) -> np.ndarray | None:
        """A frame of nothing but numeric features as one array, where that is the quicker way."""
        if not selection.used == selection.features == self.header.names:
            return None
        if selection.extras or selection.weights is not None or selection.marks:
            return None
        # pandas has no public way to ask whether to_numpy would copy.
        if self.library.is_pandas() and getattr(self.frame, "_can_fast_transpose", False):
            matrix = self.frame._values  # unlike to_numpy, this never boxes dates as objects
            return matrix if isinstance(matrix, np.ndarray) and is_plain(matrix) else None
        if 0 < len(self.frame) <= MOST_ROWS_COPIED and not selection.verbatim:
            return self._copied_numbers()
        return None

    def _copied_numbers(self) -> np.ndarray | None:
        """Short floats keep their type, so they cannot share an array with other numbers."""
        frame, dtypes = self.frame, set(getattr(self.frame, "dtypes", ()))
        if self.library.is_polars():  # its to_numpy would hang in a forked process
            rows, kinds = [frame.row(i) for i in range(len(frame))], set(map(str, dtypes))
            short = kinds & {"Float16", "Float32"}
            if not set(map(type, chain(*rows))) <= {float, int, bool} or (short and kinds - short):
                return None
            return (
                None if len(short) > 1 else np.array(rows, short.pop().lower() if short else float)
            )
        if self.library.is_pandas():
            numeric = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in dtypes)
            if numeric and not any(t.char in "ef" for t in dtypes):
                return frame.to_numpy(float)
            return frame.to_numpy() if dtypes == {np.dtype("f4")} else None
        return None

    def _series(self, names: tuple[str, ...]) -> list[Any]:
        if not self.library.is_pandas():
            return [self.frame[name] for name in names]
        labels = dict(zip(self.header.names, self.frame.columns.tolist(), strict=True))
        return [self.frame[labels[name]] for name in names]

    def _memory_boundaries(self, series: list[Any]) -> list[int]:
        """Rows between which every column is contiguous, unless they lie too close together."""
        n_rows = len(self.frame)
        if self.library.is_pandas() or n_rows < 2 * MIN_ROWS_IN_PLACE:
            return [0, n_rows]
        boundaries = {0, n_rows}
        for values in series:
            polars = self.library.is_polars()
            lengths = values.chunk_lengths() if polars else map(len, values.chunks)
            boundaries.update(accumulate(lengths))
        large = n_rows >= MIN_ROWS_IN_PLACE * (len(boundaries) - 1)
        return sorted(boundaries) if large else [0, n_rows]


def rows_per_chunk(n_columns: int) -> int:
    return max(CHUNK_BYTES // (8 * max(n_columns, 1)), 1)


def arrow_header(schema: Any, origin: str) -> Header:
    """pandas and Dask note in a table's metadata which columns were its index."""
    names = tuple(schema.names)
    listed = (schema.pandas_metadata or {}).get("index_columns", ())
    index = [name for name in listed if isinstance(name, str)]  # a range is only described
    return Header(names, origin, True, (*index, *saved_indexes(names)))


def is_table(data: Any) -> bool:
    """Whether this is a frame in memory, and not a query that would give one."""
    if is_frame(data):
        return type(data).__name__ != "LazyFrame"
    return type(data).__name__ == "DataFrame" and isinstance(
        nw.from_native(data, pass_through=True), nw.DataFrame
    )


def _native(frame: Any) -> tuple[Any, nw.Implementation]:
    """The frame as one of the three libraries that are read directly."""
    if nw.dependencies.is_pandas_dataframe(frame):
        return frame, nw.Implementation.PANDAS
    if nw.dependencies.is_polars_dataframe(frame):
        return frame, nw.Implementation.POLARS
    if (pyarrow := nw.dependencies.get_pyarrow()) and isinstance(
        frame, pyarrow.Table | pyarrow.RecordBatch
    ):
        return pyarrow.table(frame), nw.Implementation.PYARROW
    wrapped = nw.from_native(frame, pass_through=True)
    if isinstance(wrapped, nw.DataFrame):
        return _native(wrapped.to_native() if wrapped is frame else wrapped.to_arrow())
    raise TypeError(
        f"Expected a pandas, polars or Arrow table, not a {type(frame).__name__}. "
        "Give fastlin.scan one query, such as polars.concat makes of several, or paths of files."
    )
