"""What every kind of file offers to the source that reads it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from fastlin.chunk import Chunk
from fastlin.sources.cells import Kind
from fastlin.sources.columns import Reader
from fastlin.sources.selection import Header, Selection

Task = Callable[[], Chunk]  # decodes one chunk, on any thread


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

    def _chunk(self, table: Any, read: Reader, selection: Selection, first_row: int) -> Chunk:
        columns = {
            name: read(table[name], name, selection.keeps_values(name))[:]
            for name in selection.used
        }
        return selection.chunk(len(table), columns, self.origin, first_row)
