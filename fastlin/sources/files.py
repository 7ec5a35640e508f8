"""Rows of one or many files, decoded a little ahead of the sweep that reads them."""

from __future__ import annotations

import copy
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from fastlin.chunk import Chunk, Missing, Request
from fastlin.sources.base import Source
from fastlin.sources.cells import Kind
from fastlin.sources.kinds import label_kind, sample_kinds
from fastlin.sources.selection import Roles, Selection
from fastlin.sources.spool import Spool
from fastlin.sources.table_file import TableFile, Task
from fastlin.sources.text import TextFile

# Parsing a block of text leaves gaps on the cores, which other blocks fill.
TEXT_CHUNKS_AHEAD = 3


class FileSource(Source):
    """Files whose columns are matched by name. The first that is not blank names the features."""

    def __init__(self, files: Sequence[TableFile], roles: Roles, missing: Missing) -> None:
        self.files, self.roles, self.missing = list(files), roles, missing
        self._header = next((file.header for file in files if file.header.names), None)
        self._kinds: dict[str, Kind] = {}
        self._label_kinds: dict[str, Kind] = {}
        self._spooled: tuple[object, Spool] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_spooled": None}

    def count_rows(self) -> int | None:
        counts = [file.n_rows for file in self.files if file.n_rows is not None]
        return sum(counts) if len(counts) == len(self.files) else None

    def split(self, request: Request) -> list[FileSource]:
        """A source for each file, all agreed on the columns of `request` and on their kinds."""
        self._plan(request)
        sources = [copy.copy(self) for _ in self.files]
        for source, file in zip(sources, self.files, strict=True):
            source.files = [file]
        return sources

    def chunks(self, request: Request) -> Iterator[Chunk]:
        selection, kinds = self._plan(request)
        # A forked child must not share its parent's position in the spool.
        key = (os.getpid(), replace(selection, verbatim=frozenset()), _as_read(kinds))
        if self._spooled is not None and self._spooled[0] == key:
            yield from _run_ahead(self._spooled[1].tasks())
            return
        spool = Spool() if request.repeated and kinds else None
        for chunk in _run_ahead(self._tasks(selection, kinds), TEXT_CHUNKS_AHEAD if kinds else 1):
            if spool:
                spool.append(chunk)
            yield chunk
        self._require_unchanged()
        if spool:
            self._spooled = key, spool

    def _tasks(self, selection: Selection, kinds: Mapping[str, Kind]) -> Iterator[Task]:
        for file in self.files:
            if file.header.names:
                for task in file.tasks(selection, kinds):
                    file.require_unchanged()
                    yield task

    def _require_unchanged(self) -> None:
        for file in self.files:
            file.require_unchanged()

    def _plan(self, request: Request) -> tuple[Selection, dict[str, Kind]]:
        """The columns to read, checked against every file, and their kinds in text files."""
        self._require_unchanged()
        if (first := self._header) is None:
            raise ValueError(
                f"{self.files[0].origin} holds no table. Check the file and skip_rows."
            )
        selection = self.roles.select(first, request)
        files = [file for file in self.files if file.header.names]
        for header in (file.header for file in files):
            if not (first.named and header.named) and header.names != first.names:
                raise ValueError(
                    f"The columns of {header.origin} cannot be matched with those of "
                    f"{first.origin}. Name them in every file, or give all files the same number."
                )
            header.require(selection.used)
        if not (texts := [file for file in files if isinstance(file, TextFile)]):
            return selection, {}
        judged = [name for name in selection.used if not selection.keeps_values(name)]
        new_features = selection.features if request.target and not request.features else ()
        unknown = [name for name in judged if name not in self._kinds]
        self._kinds |= sample_kinds(texts, unknown, new_features)
        kinds: dict[str, Kind] = dict.fromkeys(selection.verbatim, "verbatim")
        if request.target is None:
            carried = set(selection.extras).difference(selection.features)
            kinds |= dict.fromkeys(carried, "carried")
        kinds |= {name: self._kinds[name] for name in judged}
        for name in selection.labels:
            if name not in self._label_kinds:
                self._label_kinds[name] = label_kind(texts, name)
            kinds[name] = self._label_kinds[name]
        return selection, kinds


def _as_read(kinds: Mapping[str, Kind]) -> dict[str, Kind]:
    """Text gives the same chunks whether it was found or declared to hold categories."""
    return {name: "text" if kind == "verbatim" else kind for name, kind in kinds.items()}


def _run_ahead(tasks: Iterator[Task], n_ahead: int = 1) -> Iterator[Chunk]:
    """The tasks' chunks in order, with a bounded number decoded before they are asked for.

    Making a task reads the file, which one thread does in order while others run the tasks.
    """
    reader = ThreadPoolExecutor(1, thread_name_prefix="fastlin-reader")
    decoders = ThreadPoolExecutor(n_ahead, thread_name_prefix="fastlin-decoder")

    def decode(reading: Future[Task | None]) -> Chunk | None:
        task = reading.result()
        return None if task is None else task()

    def begin() -> Future[Chunk | None]:
        return decoders.submit(decode, reader.submit(lambda: next(tasks, None)))

    try:
        pending = deque(begin() for _ in range(n_ahead))
        while (chunk := pending.popleft().result()) is not None:
            pending.append(begin())
            yield chunk
    finally:
        for pool in reader, decoders:
            pool.shutdown(wait=False, cancel_futures=True)
