"""Decoded chunks kept on disk, so that later sweeps need not parse text or run a query again."""

from __future__ import annotations

import os
import pickle
import tempfile
import threading
import weakref
from collections.abc import Iterator
from functools import partial

from fastlin.sources.chunk import Chunk
from fastlin.sources.files.ahead import run_ahead


class Spool:
    """A private temporary file, which the system removes even if the process is killed."""

    def __init__(self, key: object = None) -> None:
        """`key` says what the chunks were read for."""
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spool)
        self._offsets: list[int] = []
        self._lock = threading.Lock()
        self._key, self._process, self._is_complete = key, os.getpid(), False
        weakref.finalize(self, self._file.close)

    def record(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self._offsets.append(self._file.tell())
            try:
                pickle.dump(chunk, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                raise OSError(
                    error.errno,
                    f"Cannot keep the rows in {tempfile.gettempdir()} for the next sweep: "
                    f"{error.strerror}. Set TMPDIR to a folder with room for the used columns.",
                ) from error
            yield chunk
        self._is_complete = True

    def holds(self, key: object = None) -> bool:
        """A forked child must not share its parent's position in the file."""
        return self._is_complete and self._process == os.getpid() and self._key == key

    def replay(self) -> Iterator[Chunk]:
        return run_ahead(partial(self._load, offset) for offset in self._offsets)

    def _load(self, offset: int) -> list[Chunk]:
        with self._lock:
            self._file.seek(offset)
            return [pickle.load(self._file)]
