"""Decoded chunks kept on disk, so that later sweeps need not parse text again."""

from __future__ import annotations

import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from functools import partial

from fastlin.chunk import Chunk
from fastlin.sources.table_file import Task


class Spool:
    """A private temporary file, which the system removes even if the process is killed."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        self._offsets: list[int] = []
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, chunk: Chunk) -> None:
        self._offsets.append(self._file.tell())
        pickle.dump(chunk, self._file, pickle.HIGHEST_PROTOCOL)
        self._file.flush()

    def tasks(self) -> Iterator[Task]:
        return (partial(self._load, offset) for offset in self._offsets)

    def _load(self, offset: int) -> Chunk:
        with self._lock:
            self._file.seek(offset)
            return pickle.load(self._file)
