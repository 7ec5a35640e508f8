"""Arrow files and streams.

They are read, not mapped: touching a mapped file that has since been rewritten kills the process.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import pyarrow as pa

from fastlin.sources.files.columnar import ColumnarFile
from fastlin.sources.files.table_file import Plan
from fastlin.sources.memory.batches import usual_rows

LONG_BATCH_BYTES = 32 << 20

Read = Callable[[pa.Buffer, int, int], pa.Buffer]  # a range of the bytes that a buffer stands for


class ArrowStream(ColumnarFile):
    def _read_schema(self) -> pa.Schema:
        with pa.OSFile(self.location.path) as file:
            return pa.ipc.open_stream(file).schema

    def group_sizes(self) -> list[int]:
        with self.reporting(), pa.OSFile(self.location.path) as file:
            return [sum(map(len, pa.ipc.open_stream(file, options=_only([0]))))]

    def _batches(
        self, names: list[str], plan: Plan, groups: range | None
    ) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(self.location.path) as file:
            options = _only(self.header.positions(names))
            yield from map(_validated, pa.ipc.open_stream(file, options=options))


class ArrowFile(ColumnarFile):
    def _read_schema(self) -> pa.Schema:
        with pa.OSFile(self.location.path) as file:
            reader = pa.ipc.open_file(file)
            self._groups = range(reader.num_record_batches)
            return reader.schema

    def group_sizes(self) -> list[int]:
        return self._sizes

    @cached_property
    def _sizes(self) -> list[int]:
        with self.reporting(), pa.OSFile(self.location.path) as file:
            if outline := self._outline():
                return list(map(len, outline[0]))
            # Only a batch tells its length, and one column of it is enough.
            reader = pa.ipc.open_file(file, options=_only([0][: len(self.schema)]))
            return [reader.get_batch(k).num_rows for k in self._groups]

    def _batches(
        self, names: list[str], plan: Plan, groups: range | None
    ) -> Iterator[pa.RecordBatch]:
        groups, positions = self._groups if groups is None else groups, self.header.positions(names)
        with pa.OSFile(self.location.path) as file:
            if not (outline := self._outline()):
                whole = len(positions) == len(self.schema)  # choosing columns costs a copy
                reader = pa.ipc.open_file(file, options=None if whole else _only(positions))
                yield from (_validated(reader.get_batch(k)) for k in groups)
                return
            batches, mapped = outline

            def read(buffer: pa.Buffer, start: int, stop: int) -> pa.Buffer:
                if not 0 <= start <= stop <= buffer.size:
                    raise pa.ArrowInvalid("a column lies outside its buffer")
                if not 0 <= (offset := buffer.address - mapped.address) < mapped.size:
                    return buffer[start:stop]  # a dictionary that Arrow has put together
                file.seek(offset + start)
                return file.read_buffer(stop - start)

            step = max(usual_rows(plan.selection), 8)
            for batch in (batches[k].select(positions) for k in groups):
                for start in range(0, len(batch), step):
                    stop = min(start + step, len(batch))
                    columns = [_rows(column, start, stop, read) for column in batch.columns]
                    yield _validated(pa.record_batch(columns, schema=batch.schema))

    def _outline(self) -> tuple[list[pa.RecordBatch], pa.Buffer] | None:
        """Where the columns of very long batches lie, so that they can be read in parts.

        Only the addresses of the mapped values may be used. None if the batches are compressed.
        """
        if self.location.size <= LONG_BATCH_BYTES * len(self._groups) or not self._groups:
            return None
        self.location.require_unchanged()
        mapped = pa.memory_map(self.location.path).read_buffer()
        reader = pa.ipc.open_file(mapped)
        first = reader.get_batch(0)
        buffers = [own for column in first.columns for own in column.buffers() if own]
        if any(own.is_mutable for own in buffers) or any(
            own.num_fields for own in self.schema.types
        ):
            return None
        return list(map(reader.get_batch, self._groups)), mapped


def _only(positions: list[int]) -> pa.ipc.IpcReadOptions:
    return pa.ipc.IpcReadOptions(included_fields=sorted(positions))


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    batch.validate(full=True)  # nothing else checks the offsets in a file
    return batch


def _rows(array: pa.Array, start: int, stop: int, read: Read) -> pa.Array:
    """Rows of a flat array, from a multiple of 8 on, laid out as Arrow's columnar format says."""
    kind = array.type
    if pa.types.is_null(kind):
        return pa.nulls(stop - start)
    if pa.types.is_dictionary(kind):
        values = _rows(array.dictionary, 0, len(array.dictionary), read)
        indices = _rows(array.indices, start, stop, read)
        return pa.DictionaryArray.from_arrays(indices, values, ordered=kind.ordered, safe=False)

    def items(buffer: pa.Buffer, bits: int, count: int = stop) -> pa.Buffer:
        return read(buffer, start * bits // 8, -(-count * bits // 8))

    validity, values, *data = array.buffers()
    if kind in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        dtype = np.dtype(np.int32 if kind in (pa.string(), pa.binary()) else np.int64)
        offsets = np.frombuffer(items(values, 8 * dtype.itemsize, stop + 1), dtype)
        buffers = [
            pa.py_buffer(offsets - offsets[0]),
            read(data[0], int(offsets[0]), int(offsets[-1])),
        ]
    elif kind in (pa.string_view(), pa.binary_view()):
        views = np.frombuffer(items(values, 128), np.int32).reshape(-1, 4).copy()
        buffers = [pa.py_buffer(views)]
        for k, buffer in enumerate(data):  # a view is a length, a prefix, a buffer and an offset
            here = (views[:, 0] > 12) & (views[:, 2] == k)
            first = int(views[here, 3].min(initial=buffer.size))
            buffers.append(
                read(buffer, first, int((views[here, 0] + views[here, 3]).max(initial=first)))
            )
            views[here, 3] -= first
    else:
        buffers = [items(values, kind.bit_width)]
    return pa.Array.from_buffers(
        kind, stop - start, [items(validity, 1) if validity else None, *buffers]
    )
