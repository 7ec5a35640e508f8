"""Rows of one or many files, all read by one plan."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Missing, Request
from fastlin.sources.files.ahead import run_ahead
from fastlin.sources.files.folders import FolderColumns
from fastlin.sources.files.formats import open_table
from fastlin.sources.files.level_watch import LevelWatch
from fastlin.sources.files.location import Location
from fastlin.sources.files.small_files import in_batches, read_together
from fastlin.sources.files.table_file import Plan, TableFile, Task
from fastlin.sources.header import Header
from fastlin.sources.selection import Roles
from fastlin.sources.spool import Spool
from fastlin.sources.text.doubt import UnclearCell
from fastlin.sources.text.file import TextFile
from fastlin.sources.text.kinds import find_readings
from fastlin.sources.text.options import TextOptions
from fastlin.system.threads import thread_count

_MOST_AHEAD = 8


class FileSource(Source):
    """Files whose columns are matched by name. The first that is not blank names the features."""

    def __init__(
        self,
        locations: Sequence[Location],
        folders: FolderColumns,
        roles: Roles,
        missing: Missing,
        options: TextOptions,
    ) -> None:
        self.locations, self.folders = list(locations), folders
        self.roles, self.missing, self.options = roles, missing, options
        self._spool: Spool | None = None
        self._plan: tuple[object, Plan] | None = None
        self._first: tuple[object, TableFile] | None = None
        self._watch = LevelWatch()
        if (first := self._first_file(Request())) and not isinstance(first, TextFile):
            options.refuse_without_text()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_spool": None, "_first": None, "_watch": LevelWatch()}

    def count_rows(self) -> int | None:
        return self._n_rows

    @functools.cached_property
    def _n_rows(self) -> int | None:
        total = 0
        for file in self._files(self.roles.names(Request())):
            if (count := file.count_rows()) is None:
                return None
            total += count
        return total

    def header(self, request: Request) -> Header:
        """The columns on offer: those of the first file, and those that folders name."""
        if (first := self._first_file(request)) is None:
            raise ValueError(
                f"{self.locations[0].origin} holds no table. Check the file, skip_rows and "
                "skip_footer."
            )
        first.require_settled()
        own = first.header
        if not own.named or not (more := [n for n in self.folders.names if not own.has(n)]):
            return own
        optional = {*own.optional, *set(more).intersection(self.folders.optional)}
        return Header((*own.names, *more), own.origin, True, optional, is_text=own.is_text)

    def _first_file(self, request: Request) -> TableFile | None:
        wanted = frozenset(self.roles.names(request))
        if self._first is None or (
            self._first[0] != wanted and isinstance(self._first[1], TextFile)
        ):
            files = (open_table(location, self.options, wanted) for location in self.locations)
            if (first := next((file for file in files if file.header.names), None)) is None:
                return None
            self._first = wanted, first
        return self._first[1]

    def _files(self, wanted: Collection[str]) -> Iterator[TableFile]:
        files = (self.open(location, wanted) for location in self.locations)
        return (file for file in files if file.header.names)

    def open(self, location: Location, wanted: Collection[str]) -> TableFile:
        first = self._first and self._first[1]
        is_same = first and first.origin == location.origin
        if first and is_same and (first.header.named or not isinstance(first, TextFile)):
            return first
        return open_table(location, self.options, wanted)

    def plan(self, request: Request) -> Plan:
        """The columns to read and what they mean, from the used ones alone."""
        self._require_unchanged()
        key = self.roles, replace(request, repeated=False)
        if self._plan is None or self._plan[0] != key:
            self._plan = key, self._new_plan(request)
        return self._plan[1]

    def _new_plan(self, request: Request) -> Plan:
        selection = self.roles.select(self.header(request), request)
        first, drops = self._first_file(request), self.missing == "drop"
        assert first is not None
        folders = self.folders.read(selection, request) if first.header.named else FolderColumns()
        plan = Plan(selection, first.header, folders, drops or not selection.targets, drops)
        if not (isinstance(first, TextFile) or any(map(_may_be_text, self.locations[1:]))):
            return plan

        def texts() -> Iterator[TextFile]:
            return (file for file in self._files(plan.wanted) if isinstance(file, TextFile))

        def cells(names: Sequence[str], size: int) -> Iterator[pa.Table]:
            for file in texts():
                plan.stored(file)
                yield from file.cells(names, size)

        if (text := next(texts(), None)) is None:
            return plan
        names = plan.stored(text)
        options = self.options.matched(text.header, names, strictly=request.is_first_fit)
        try:
            readings = find_readings(names, cells, selection, request, text.origin, options)
        except UnclearCell as doubt:
            raise next(filter(None, (file.located(doubt) for file in texts())), doubt) from None
        fitted_decimal = request.notation.decimal if request.notation else None
        plan = replace(plan, readings=readings, fitted_decimal=fitted_decimal)
        return replace(plan, decimals={text.layout.separator: text.decimal(plan)})

    def chunks(self, request: Request) -> Iterator[Chunk]:
        plan = self.plan(request)
        key = plan.selection.spool_key(), plan.readings
        if self._spool and self._spool.holds(key):
            yield from self._spool.replay()
            return
        chunks = self.read(plan, self.locations)
        if request.target:
            by_default = self.roles.features is None and request.features is None
            chunks = self._watch.over(chunks, plan.selection, by_default)
        if request.repeated and plan.readings:
            self._spool = Spool(key)
            chunks = self._spool.record(chunks)
        yield from chunks

    def read(self, plan: Plan, locations: Sequence[Location]) -> Iterator[Chunk]:
        batches = list(in_batches(locations))
        # Text and small files are each decoded on one thread, so several keep the cores busy.
        # Parsing a block of text also leaves gaps, which one more fills.
        cpus, is_text = thread_count(None), bool(plan.readings)
        n_ahead = cpus + (is_text and cpus > 1) if is_text or len(batches) < len(locations) else 1
        yield from run_ahead(self._tasks(plan, batches), min(n_ahead, _MOST_AHEAD))
        for location in locations:
            location.require_unchanged()

    def _tasks(self, plan: Plan, batches: list[list[Location]]) -> Iterator[Task]:
        open_file = functools.partial(self.open, wanted=plan.wanted)
        for batch in batches:
            if len(batch) > 1:
                yield functools.partial(read_together, batch, open_file, plan)
            elif (file := open_file(batch[0])).header.names:
                for task in file.tasks(plan):
                    batch[0].require_unchanged()
                    yield task

    def _require_unchanged(self) -> None:
        for location in self.locations:
            location.require_unchanged()


def _may_be_text(location: Location) -> bool:
    return not location.path.endswith((".parquet", ".pq", ".arrow", ".feather", ".npy"))
