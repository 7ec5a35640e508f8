"""Tables that another library produces piece by piece: queries, Arrow streams, iterators."""

from __future__ import annotations

import copy
import itertools
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Missing, Request
from fastlin.sources.forks import require_polars
from fastlin.sources.header import Header, saved_indexes
from fastlin.sources.memory.batches import resized, usual_rows
from fastlin.sources.memory.frames import FrameSource, arrow_header, is_table
from fastlin.sources.selection import Roles, Selection
from fastlin.sources.spool import Spool

_ORIGIN = "the stream"


def _is_instance(data: Any, module: str, name: str) -> bool:
    """Decided without importing the library."""
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def _is_lazy_frame(data: Any) -> bool:
    return _is_instance(data, "polars", "LazyFrame")


def _is_dataset(data: Any) -> bool:
    return _is_instance(data, "pyarrow.dataset", "Dataset")


def _is_scanner(data: Any) -> bool:
    return _is_instance(data, "pyarrow.dataset", "Scanner")


def _is_relation(data: Any) -> bool:
    return _is_instance(data, "duckdb", "DuckDBPyRelation")


def is_query(data: Any) -> bool:
    """Whether each reading starts from the first row."""
    return _is_lazy_frame(data) or _is_dataset(data) or _is_relation(data)


def is_stream(data: Any) -> bool:
    return is_query(data) or _is_scanner(data) or hasattr(data, "__arrow_c_stream__")


class QuerySource(Source):
    """The pieces are asked for on the caller's thread, to which a database's cursor may be tied."""

    spools = True

    def __init__(self, data: Any, roles: Roles, missing: Missing) -> None:
        self.data, self.roles, self.missing = data, roles, missing
        self.replayable = is_query(data) or isinstance(data, list | tuple) or callable(data)
        self._spool: tuple[Request, Header, Spool] | None = None
        self._was_begun = self._was_finished = self._had_rows = False

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_spool": None}

    def chunks(self, request: Request) -> Iterator[Chunk]:
        if self._spool:
            first_request, header, spool = self._spool
            # A query's next fit must see the rows as they are then, but a stream has no others.
            if (request is first_request or not self.replayable) and spool.holds(
                self.roles.select(header, request).spool_key()
            ):
                yield from spool.replay()
                return
        self._require_unread()
        self._was_begun, self._was_finished = True, False
        data = self.data() if callable(self.data) and not is_stream(self.data) else self.data
        if (opened := self._open(data, request)) is None:
            chunks: Iterator[Chunk] = iter(())
        else:
            header, selection, frames = opened
            chunks = _chunks(frames, selection)
            if request.repeated:
                self._spool = request, header, Spool(selection.spool_key())
                chunks = self._spool[2].record(chunks)
        has_rows = False
        for chunk in chunks:
            has_rows |= chunk.n_rows > 0
            yield chunk
        if self._had_rows and not has_rows and not is_query(data):
            raise _used_up()
        self._was_finished, self._had_rows = True, has_rows

    def _require_unread(self) -> None:
        can_start_again = self._was_finished and not isinstance(self.data, Iterator)
        if self._was_begun and not (self.replayable or can_start_again):
            raise _used_up()

    def _open(self, data: Any, request: Request) -> tuple[Header, Selection, Iterable[Any]] | None:
        """The table's columns, those to read, and its pieces. None if it has not even columns."""
        if is_table(data):
            data = [data]
        if not is_stream(data):
            frames = itertools.dropwhile(lambda frame: FrameSource(frame).is_nothing, data)
            if (first := next(frames, None)) is None:
                return None
            header = replace(FrameSource(first).header, origin=_ORIGIN)
            return header, self.roles.select(header, request), itertools.chain([first], frames)
        if is_query(data):
            header = _header_of(data)
            selection = self.roles.select(header, request)
            return header, selection, _run(data, header, selection)
        reader = data.to_reader() if _is_scanner(data) else pa.RecordBatchReader.from_stream(data)
        header = arrow_header(reader.schema, _ORIGIN)
        selection = self.roles.select(header, request)
        used = header.positions(selection.used)
        batches = (batch.select(used) for batch in reader)
        return header, selection, resized(batches, usual_rows(selection))


def _header_of(query: Any) -> Header:
    if _is_dataset(query):
        return arrow_header(query.schema, _ORIGIN)
    if _is_lazy_frame(query):
        require_polars("a LazyFrame")
    names = tuple(query.collect_schema() if _is_lazy_frame(query) else query.columns)
    return Header(names, _ORIGIN, True, saved_indexes(names))


def _run(query: Any, header: Header, selection: Selection) -> Iterator[Any]:
    """Only the used columns are asked for, so that the others are never computed."""
    positions, n_rows = header.positions(selection.used), usual_rows(selection)
    if _is_lazy_frame(query):
        columns = sys.modules["polars"].nth(positions)
        yield from query.select(columns).collect_batches(chunk_size=n_rows // 2 or 1)
    elif _is_dataset(query):
        yield from resized(_dataset_batches(query, list(selection.used), n_rows), n_rows)
    else:
        chosen = query.project(", ".join(f"#{j + 1}" for j in positions))
        open_reader = getattr(chosen, "to_arrow_reader", None) or chosen.fetch_arrow_reader
        with open_reader(n_rows) as reader:  # until it is closed, the connection is busy
            yield from resized((own.rename_columns(list(selection.used)) for own in reader), n_rows)


def _dataset_batches(dataset: Any, names: list[str], n_rows: int) -> Iterable[pa.RecordBatch]:
    module, options = sys.modules["pyarrow.dataset"], None
    if isinstance(getattr(dataset, "format", None), module.ParquetFileFormat):
        # By default, each file's bytes stay in memory until all its rows are read.
        options = copy.copy(dataset.format.default_fragment_scan_options)
        options.pre_buffer, options.use_buffered_stream = False, True
    return dataset.to_batches(
        names,
        batch_size=n_rows,
        batch_readahead=0,
        fragment_readahead=0,
        use_threads=False,  # they would run ahead of a slower fit without limit
        fragment_scan_options=options,
    )


def _chunks(frames: Iterable[Any], selection: Selection) -> Iterator[Chunk]:
    """Every piece must have the columns that were chosen from the first."""
    n_before = 0
    for frame in frames:
        source = FrameSource(frame)
        if source.is_nothing:
            continue
        source.header.origin = f"{_ORIGIN} from row {n_before:,} on"
        source.header.require(selection.used)
        for chunk in source.read(selection):
            chunk.origin, chunk.first_row = _ORIGIN, n_before + chunk.first_row
            yield chunk
        n_before += source.count_rows()


def _used_up() -> ValueError:
    return ValueError(
        "This stream has been read already. To read its rows again, give scan a function that "
        "returns a new one."
    )
