"""What every kind of file offers to the source that reads it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import polars as pl

from fastlin.chunk import Chunk
from fastlin.sources.cells import Kind
from fastlin.sources.columns import polars_column
from fastlin.sources.selection import Header, Selection

Task = Callable[[], Chunk]  # decodes one chunk, on any thread

_polars_process: int | None = None


def claim_polars() -> None:
    """Call before using polars, whose threads do not survive a fork: the child would hang."""
    global _polars_process
    if _polars_process not in (None, os.getpid()):
        raise RuntimeError(
            "This process was forked from one that had read a CSV, Parquet or Arrow file, and the "
            "reader (polars) cannot run in it. Start processes with "
            "multiprocessing.get_context('spawn') or 'forkserver'."
        )
    _polars_process = os.getpid()


class TableFile(ABC):
    """One file, as it was when it was opened. It holds no handle, so it can be pickled."""

    header: Header  # without names if the file is blank
    n_rows: int | None = None

    def __init__(self, path: Path) -> None:
        self.origin, self.path = str(path), path.absolute()
        self._stamp = self._read_stamp()

    @abstractmethod
    def tasks(self, selection: Selection, kinds: Mapping[str, Kind]) -> Iterator[Task]:
        """Cut the file into chunks, at places that depend only on the file and the selection."""

    def require_unchanged(self) -> None:
        if self._read_stamp() != self._stamp:
            raise ValueError(
                f"{self.origin} has changed since fastlin.scan opened it. "
                "Wait until it is written, then scan it again."
            )

    def _read_stamp(self) -> tuple[int, int] | None:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            return None
        return status.st_size, status.st_mtime_ns

    def _chunk(self, frame: pl.DataFrame, selection: Selection, first_row: int) -> Chunk:
        columns = {
            series.name: polars_column(series, series.name, selection.keeps_values(series.name))[:]
            for series in frame.get_columns()
        }
        return selection.chunk(len(frame), columns, self.origin, first_row)
