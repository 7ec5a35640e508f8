"""The sizes of a Parquet file's row groups, which polars does not report.

The footer is a FileMetaData structure in Thrift's compact protocol.
"""

from __future__ import annotations

from collections.abc import Iterator

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET = range(1, 11)
_ROW_GROUPS, _NUM_ROWS = 4, 3  # field numbers in FileMetaData and in RowGroup


def row_group_sizes(footer: bytes) -> Iterator[int]:
    reader = _Reader(footer)
    for _ in reader.find(_ROW_GROUPS):
        for _ in range(reader.list_header()[0]):
            for _ in reader.find(_NUM_ROWS):
                yield reader.varint() >> 1  # the lowest bit is the sign
        return


class _Reader:
    def __init__(self, data: bytes) -> None:
        self.bytes = iter(data)

    def varint(self) -> int:
        value = shift = 0
        for byte in self.bytes:
            value |= (byte & 127) << shift
            if byte < 128:
                break
            shift += 7
        return value

    def list_header(self) -> tuple[int, int]:
        size, kind = divmod(next(self.bytes), 16)
        return self.varint() if size == 15 else size, kind

    def find(self, wanted: int | None) -> Iterator[None]:
        """Pass over a structure, pausing where the caller must read the field `wanted`."""
        field = 0
        while header := next(self.bytes):
            field = field + (header >> 4) if header >> 4 else self.varint() >> 1
            if field == wanted:
                yield
            elif header & 15 > _FALSE:  # a boolean field's value is in its header
                self.skip(header & 15)

    def skip(self, kind: int) -> None:
        if _I16 <= kind <= _I64:
            self.varint()
        elif kind in (_LIST, _SET):
            size, element = self.list_header()
            for _ in range(size):
                self.skip(element)
        elif kind <= _BINARY:
            for _ in range(self.varint() if kind == _BINARY else 8 if kind == _DOUBLE else 1):
                next(self.bytes)
        else:
            next(self.find(None), None)
