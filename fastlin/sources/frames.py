"""Rows of a pandas, polars or Arrow table that is already in memory."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, chain, pairwise
from typing import Any

import narwhals as nw
import numpy as np

from fastlin.chunk import CHUNK_BYTES, Chunk, Missing, Request, is_plain
from fastlin.sources.base import Source
from fastlin.sources.columns import READERS, Deferred
from fastlin.sources.selection import Header, Key, Roles, Selection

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
    ) -> None:
        self.frame, self.library = _native(frame)
        self.roles, self.missing = Roles(target, features, weights), missing
        if self.library.is_pyarrow():
            names = self.frame.column_names
        else:
            names = self.frame.columns.tolist() if self.library.is_pandas() else self.frame.columns
        named = all(isinstance(name, str) for name in names)
        if not named and features is None:
            _require_label_order(names)
        self.header = Header(tuple(map(str, names)), "the frame", named)

    def count_rows(self) -> int:
        return len(self.frame)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if not self.header.names and not len(self.frame):  # how pandas spells "nothing"
            yield Chunk(0, [])
            return
        selection = self.roles.select(self.header, request)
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
            step = rows_per_chunk(n_copied) if n_copied else max(stop - start, 1)
            for first in range(0, max(stop - start, 1), step):  # no rows still have their columns
                last = min(first + step, stop - start)
                rows = {name: column[first:last] for name, column in columns.items()}
                yield selection.chunk(last - first, rows, first_row=start + first)

    def _matrix(self, selection: Selection) -> np.ndarray | None:
        """A frame of nothing but numeric features as one array, where that is the quicker way."""
        if not selection.used == selection.features == self.header.names:
            return None
        # pandas has no public way to ask whether to_numpy would copy.
        if self.library.is_pandas() and getattr(self.frame, "_can_fast_transpose", False):
            matrix = self.frame._values  # unlike to_numpy, this never boxes dates as objects
            return matrix if isinstance(matrix, np.ndarray) and is_plain(matrix) else None
        if 0 < len(self.frame) <= MOST_ROWS_COPIED and not selection.verbatim:
            return self._copied_numbers()
        return None

    def _copied_numbers(self) -> np.ndarray | None:
        frame = self.frame
        if self.library.is_polars():  # its to_numpy would hang in a forked process
            rows = [frame.row(i) for i in range(len(frame))]
            numeric = set(map(type, chain(*rows))) <= {float, int, bool}
            return np.array(rows, float) if numeric else None
        if self.library.is_pandas():
            numeric = all(isinstance(t, np.dtype) and t.kind in "biuf" for t in set(frame.dtypes))
            return frame.to_numpy(float) if numeric else None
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


def _require_label_order(labels: list[Any]) -> None:
    """Numbered columns go by position, which would be a misreading if they were shuffled."""
    positions = list(range(len(labels)))
    if labels != positions and set(labels) == set(positions):
        raise ValueError(
            f"The frame's columns are numbered out of order ({str(labels)[1:-1]:.40}), but only "
            "text labels are matched by name. Put them in order with X.sort_index(axis=1), name "
            "them with X.rename(columns=str), or pass X.to_numpy() to go by position."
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
        "Collect a lazy frame first, or give fastlin.scan the path of its files."
    )
