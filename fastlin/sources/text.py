"""CSV and TSV files, cut into blocks of whole rows that polars parses."""

from __future__ import annotations

import codecs
import csv
import io
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import polars as pl

from fastlin.chunk import Chunk
from fastlin.sources import cells
from fastlin.sources.cells import Kind
from fastlin.sources.columns import polars_column
from fastlin.sources.forks import claim_polars
from fastlin.sources.layout import Layout, TextOptions, csv_reader, find_layout
from fastlin.sources.paths import open_bytes
from fastlin.sources.selection import Header, Selection
from fastlin.sources.table_file import TableFile, Task

BLOCK_BYTES = 2 << 20  # parsed, a block of one-digit cells is eight times as large
SAMPLE_BYTES = 256 << 10
LONGEST_CELL = csv.field_size_limit()
_NEWLINE, _RETURN, _QUOTE = b'\n\r"'


class TextFile(TableFile):
    layout: Layout

    def __init__(self, path: Path, options: TextOptions, wanted: Collection[str]) -> None:
        super().__init__(path)
        self.options, self.header = options, Header((), self.origin)
        with open_bytes(self.path) as stream:
            start = stream.read(SAMPLE_BYTES)
        # polars reads UTF-8 whose lines end in \n; anything else passes through a text stream.
        utf8 = codecs.lookup(options.encoding).name in ("utf-8", "utf-8-sig")
        self._recode = not utf8 or start.count(b"\r") != start.count(b"\r\n") + start.endswith(
            b"\r"
        )
        sample, first_line = next(self._blocks(options.skip_rows or 0, SAMPLE_BYTES), (b"", 1))
        if (layout := find_layout(self._decode(sample, first_line), options, wanted)) is None:
            return
        self.layout = layout
        self._cell_bytes = len(sample) // (layout.n_fields * sample.count(b"\n"))
        if layout.names is None:
            self.header = Header(tuple(map(str, range(layout.n_fields))), self.origin, named=False)
        else:
            names = tuple(name or f"column_{i}" for i, name in enumerate(layout.names))
            unnamed = frozenset(names).difference(layout.names)
            self.header = Header(names, self.origin, row_labels=unnamed)

    def tasks(self, selection: Selection, kinds: Mapping[str, Kind]) -> Iterator[Task]:
        # Long cells grow less when parsed, so there is room for larger blocks, which parse faster.
        size = BLOCK_BYTES * min(max(self._cell_bytes // 2, 1), 3)
        for block, first_line in self._data_blocks(size):
            yield partial(self._decode_chunk, block, first_line, selection, kinds)

    def cells(self, names: Collection[str], block_bytes: int) -> Iterator[pl.DataFrame]:
        """Some columns as they are written, block by block."""
        for block, first_line in self._data_blocks(block_bytes):
            regular, _ = self._regular(block, first_line, keep_empty=False)
            yield self._parse(regular, dict.fromkeys(names, pl.String), self.layout.missing_marks)

    def _data_blocks(self, size: int) -> Iterator[tuple[bytes, int]]:
        return self._blocks((self.options.skip_rows or 0) + self.layout.lines_before_data, size)

    def _blocks(self, skip: int, size: int) -> Iterator[tuple[bytes, int]]:
        """UTF-8 that ends where a row does, with the number of its first line."""
        with open_bytes(self.path) as raw:
            stream: IO[Any] = io.TextIOWrapper(raw, self.options.encoding) if self._recode else raw

            def as_bytes(text: Any) -> bytes:
                return text.encode() if self._recode else text

            try:
                line = 1 + sum(1 for _ in zip(range(skip), stream, strict=False))
                while block := as_bytes(_read_lines(stream, size)):
                    if _QUOTE in block and _count(block, _QUOTE) % 2:  # a cell spans lines
                        rest = b""
                        while rest.count(_QUOTE) % 2 == 0 and len(rest) < LONGEST_CELL:
                            if not (more := as_bytes(stream.readline())):
                                break
                            rest += more
                        block += rest
                    block = block.removeprefix(codecs.BOM_UTF8) if line == 1 else block
                    yield block if block.endswith(b"\n") else block + b"\n", line
                    line += _count(block, _NEWLINE)
            except UnicodeError as error:
                raise self._wrong_encoding(self.origin) from error

    def _decode(self, block: bytes, first_line: int) -> str:
        try:
            text = block.decode()
        except UnicodeDecodeError as error:
            line = first_line + block.count(b"\n", 0, error.start)
            raise self._wrong_encoding(f"Line {line} of {self.origin}") from error
        if "\0" in text:
            raise self._wrong_encoding(self.origin)
        return text

    def _wrong_encoding(self, where: str) -> ValueError:
        return ValueError(
            f"{where} is not {self.options.encoding} text. Set encoding to the one it was saved "
            "in, such as 'cp1252' or 'utf-16', or save the table as CSV in UTF-8."
        )

    def _decode_chunk(
        self, block: bytes, first_line: int, selection: Selection, kinds: Mapping[str, Kind]
    ) -> Chunk:
        # With decimal commas, polars would still take the point of 1.200 for a decimal mark.
        direct = self.layout.decimal != "," or b"." not in block
        types = {
            name: pl.Float64 if direct and kinds[name] == "number" else pl.String
            for name in selection.used
        }
        marks = [] if "carried" in kinds.values() else self.layout.missing_marks
        frame, lines = self._parse_tidy(block, types, marks), None
        if frame is None:
            # A row of empty cells is padding to a fit, but a prediction owes it a result.
            regular, lines = self._regular(block, first_line, keep_empty=not selection.targets)
            try:
                frame = self._parse(regular, types, marks)
            except pl.exceptions.PolarsError:
                frame = self._parse(regular, dict.fromkeys(types, pl.String), marks)

        def locate(row: int) -> str:
            return f"line {first_line + row if lines is None else lines[row]} of {self.origin}"

        columns = [
            cells.convert(column, kinds[column.name], self.layout.decimal, locate)
            if column.dtype == pl.String
            else column
            for column in frame.get_columns()
        ]
        chunk = self._chunk(pl.DataFrame(columns).rechunk(), polars_column, selection, first_line)
        chunk.row_word, chunk.row_numbers = "line", lines
        return chunk

    def _parse_tidy(
        self, block: bytes, types: Mapping[str, Any], marks: list[str]
    ) -> pl.DataFrame | None:
        """The block, if parsing alone proves that every line is a row of the right length.

        polars notices a long row only if it reads every column, and pads a short one with nulls.
        """
        if len(types) < self.layout.n_fields or _QUOTE in block or self.layout.separator == " ":
            return None
        if self.layout.n_fields == 1 and (b" " in block or b"\t" in block):  # may be a blank line
            return None
        try:
            frame = self._parse(block, types, marks)
        except pl.exceptions.PolarsError:
            return None
        return None if frame[self.header.names[-1]].has_nulls() else frame

    def _parse(self, block: bytes, types: Mapping[str, Any], marks: list[str]) -> pl.DataFrame:
        """Some columns of a block in which each row has all its fields."""
        claim_polars()
        names, layout = self.header.names, self.layout
        schema = {f"f{i}": types.get(name, pl.String) for i, name in enumerate(names)}
        used = {i: name for i, name in enumerate(names) if name in types}
        # A header costs a copy, but without one polars takes a first cell such as "x^" for the
        # mark of a compressed stream.
        headed = not block[:2].lstrip(b"-")[:1].isdigit()
        frame = pl.read_csv(
            layout.separator.join(schema).encode() + b"\n" + block if headed else block,
            has_header=headed,
            columns=list(used),
            schema=schema,
            separator=layout.separator,
            decimal_comma=layout.decimal == ",",
            # Every cell is compared with every mark, so leave out those that cannot occur.
            null_values=[mark for mark in marks if ord(mark[0]) in block] or None,
        )
        frame.columns = list(used.values())
        return frame

    def _regular(self, block: bytes, first_line: int, keep_empty: bool) -> tuple[bytes, np.ndarray]:
        """The block as strict CSV, and the line on which each row begins.

        Blank lines are left out. So are rows of empty cells, unless `keep_empty`.
        """
        separator, n_fields = self.layout.separator, self.layout.n_fields
        if not block.isascii():
            self._decode(block, first_line)
        if separator != " " and (
            found := _filled_lines(block, ord(separator), n_fields, keep_empty)
        ):
            filled, lengths = found
            if not filled.all():
                block = np.frombuffer(block, np.uint8)[np.repeat(filled, lengths)].tobytes()
            return block, first_line + np.flatnonzero(filled)
        reader, rewritten = csv_reader(self._decode(block, first_line), separator), io.StringIO()
        writer = csv.writer(rewritten, delimiter=separator, lineterminator="\n")
        lines, line, written = [], first_line, block.split(b"\n")
        try:
            for row in reader:
                if "".join(row).strip():
                    if len(row) != n_fields:
                        raise self._ragged(row, line)
                    writer.writerow(row)
                    lines.append(line)
                elif keep_empty and (len(row) > 1 or _QUOTE in written[line - first_line]):
                    writer.writerow([""] * n_fields)
                    lines.append(line)
                line = first_line + reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"Line {line} of {self.origin} is not valid CSV ({error}). "
                "Look there for a quotation mark that is never closed."
            ) from error
        return rewritten.getvalue().encode(), np.array(lines, dtype=np.int64)

    def _ragged(self, row: list[str], line: int) -> ValueError:
        separator, n_fields = self.layout.separator, self.layout.n_fields
        cure = (
            f"Remove the extra field, or put quotation marks round a cell that holds {separator!r}"
            if len(row) > n_fields
            else "Complete the row, leaving unknown cells empty, or remove it"
        )
        return ValueError(
            f"Line {line} of {self.origin} has {len(row)} field{'s' * (len(row) > 1)} where the "
            f"table has {n_fields}: {separator.join(row)[:60]!r}. {cure}. If the table's layout "
            "was misjudged, set separator or skip_rows."
        )


def _read_lines(stream: IO[Any], size: int) -> Any:
    """At least `size` bytes or characters, up to the end of a line."""
    if not isinstance(stream, io.BufferedReader):
        return stream.read(size) + stream.readline()
    start = stream.seek(size, io.SEEK_CUR) - size  # looking ahead saves copying the block
    size += len(stream.readline())
    stream.seek(start)
    return stream.read(size)


def _count(block: bytes, byte: int) -> int:
    return int(np.count_nonzero(np.frombuffer(block, np.uint8) == byte))  # faster than bytes.count


def _filled_lines(
    block: bytes, separator: int, n_fields: int, keep_empty: bool
) -> tuple[np.ndarray, np.ndarray] | None:
    """Which lines are not blank, and their lengths; None unless each of them is one strict row."""
    text = np.frombuffer(block, np.uint8)
    ends, separators = np.flatnonzero(text == _NEWLINE), _bits(text == separator)
    if _QUOTE in block:
        quotes = np.flatnonzero(is_quote := text == _QUOTE)
        beside = np.append(text[quotes[::2] - 1], text[quotes[1::2] + 1])  # text[-1] is a newline
        if len(quotes) % 2 or not np.isin(beside, (separator, _NEWLINE, _RETURN, _QUOTE)).all():
            return None
        if (np.searchsorted(quotes, ends) % 2).any():
            return None
        separators &= ~_odd_so_far(_bits(is_quote))
    word, bit = np.divmod(ends.astype(np.uint64), 64)
    n_before = np.bitwise_count(separators).cumsum(dtype=np.int64)[word]
    counts = 1 + np.diff(n_before - np.bitwise_count(separators[word] >> bit), prepend=0)
    lengths = np.diff(ends, prepend=-1)
    filled = lengths - (text[ends - 1] == _RETURN) > counts
    # Look inside rows only if some might hold nothing but spaces or empty quotes.
    filler = (separator, _QUOTE, _RETURN, _NEWLINE, *b" \t")
    doubtful = filled & np.isin(text[ends - lengths + 1], filler) & np.isin(text[ends - 1], filler)
    if doubtful.any():
        content = np.logical_and.reduce([text != byte for byte in filler])
        filled = np.logical_or.reduceat(content, ends - lengths + 1)
    if keep_empty:
        filled |= counts > 1
        if _QUOTE in block:
            filled[np.searchsorted(ends, quotes)] = True
    return (filled, lengths) if (counts[filled] == n_fields).all() else None


def _bits(flags: np.ndarray) -> np.ndarray:
    """Flag k as bit k % 64 of word k // 64, which makes counting them several times faster."""
    packed = np.packbits(flags, bitorder="little")
    return np.pad(packed, (0, -len(packed) % 8)).view("<u8")


def _odd_so_far(words: np.ndarray) -> np.ndarray:
    """Each bit becomes the parity of the bits up to it: 1 from an opening to a closing quote."""
    for shift in 1, 2, 4, 8, 16, 32:
        words = words ^ (words << shift)
    own = words >> 63
    return words ^ -(np.bitwise_xor.accumulate(own) ^ own)
