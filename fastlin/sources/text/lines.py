"""A text file as blocks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import io
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

import numpy as np

from fastlin.sources.files.location import Location
from fastlin.sources.text.options import TextOptions


class Lines(NamedTuple):
    text: bytes  # it ends with a line break
    first: int  # the number of the first line
    is_last: bool

    def decoded(self, origin: str, encoding: str) -> str:
        try:
            text = self.text.decode()
        except UnicodeDecodeError as error:
            line = self.first + self.text.count(b"\n", 0, error.start)
            raise _wrong_encoding(f"Line {line} of {origin}", encoding) from error
        if "\0" in text:
            raise _wrong_encoding(origin, encoding)
        return text


def count(text: bytes, byte: bytes) -> int:
    """Faster than bytes.count, and without the GIL."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(byte)))


def read_lines(location: Location, options: TextOptions, skip: int, size: int) -> Iterator[Lines]:
    """The lines between the first `skip` and the footer, about `size` bytes at a time."""
    held, first = b"", 1 + skip
    for text in _blocks(location, options.encoding, skip, size):
        # The last block holds the whole footer, and enough rows to compare with their total.
        if not held or len(text) < size // 4 or _may_be_footer(text, options.skip_footer):
            held += text
            continue
        yield Lines(held, first, False)
        held, first = text, first + count(held, b"\n")
    if held and not held.endswith(b"\n"):
        held += b"\n"
    if held := _without_footer(held, options.skip_footer):
        yield Lines(held, first, True)


def _may_be_footer(text: bytes, n_lines: int) -> bool:
    return n_lines > 0 and count(text.rstrip(), b"\n") < n_lines


def _without_footer(text: bytes, n_lines: int) -> bytes:
    if not n_lines:
        return text
    lines = text.split(b"\n")[:-1]
    if not b"".join(lines[-n_lines:]).strip():  # the user did not count these blank lines
        lines = text.rstrip().split(b"\n")
    return b"\n".join([*lines[:-n_lines], b""])


def _blocks(location: Location, encoding: str, skip: int, size: int) -> Iterator[bytes]:
    with location.open() as raw:
        start = raw.read(1 << 16)
        raw.seek(0)
        is_utf8 = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
        as_it_is = is_utf8 and (b"\n" in start or b"\r" not in start)
        stream: IO[Any] = raw if as_it_is else io.TextIOWrapper(raw, encoding)
        try:
            for _ in zip(range(skip), stream, strict=False):
                pass
            mark = codecs.BOM_UTF8
            while text := _whole_lines(stream, size):
                yield (text if as_it_is else text.encode()).removeprefix(mark)
                mark = b""
        except UnicodeError as error:
            raise _wrong_encoding(location.origin, encoding) from error


def _whole_lines(stream: IO[Any], size: int) -> Any:
    """At least `size` bytes or characters, up to the end of a line."""
    if not isinstance(stream, io.BufferedReader):
        return stream.read(size) + stream.readline()
    start = stream.seek(size, io.SEEK_CUR) - size  # looking ahead saves copying the block
    size += len(stream.readline())
    stream.seek(start)
    return stream.read(size)


def _wrong_encoding(where: str, encoding: str) -> ValueError:
    return ValueError(
        f"{where} is not {encoding} text. Set encoding to the one it was saved in, such as "
        "'cp1252' or 'utf-16', or save the table as CSV in UTF-8."
    )
