"""How a text file is laid out, judged from its first rows: separator, header and decimal mark."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from fastlin.sources.cells import MISSING, NUMBER, looks_numeric

SEPARATORS = "\t;|,"  # a tie goes to the one least likely to occur inside a cell
SAMPLE_ROWS = 400


@dataclass(frozen=True, slots=True)
class TextOptions:
    """What the user said about text files. None leaves it to each file."""

    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.skip_rows is not None and self.skip_rows < 0:
            raise ValueError(f"skip_rows counts lines, so it cannot be {self.skip_rows}.")
        try:
            " ".encode(self.encoding)
        except LookupError:
            raise ValueError(
                f"There is no encoding {self.encoding!r}. Try 'utf-8', 'utf-16' or 'cp1252'."
            ) from None


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    decimal: str | None  # None if the first rows do not tell
    names: list[str] | None  # None without a header; "" for a column without a name
    n_fields: int
    lines_before_data: int
    missing_marks: list[str]  # those that the first rows use


Row = tuple[int, list[str]]  # the lines up to its end, and its cells


def csv_reader(text: str, separator: str) -> Any:
    """A slow reader that takes spaces round cells and quotation marks inside them in its stride."""
    lines = io.StringIO(text, newline="\n")
    trimmed = (line.strip() + "\n" for line in lines) if separator == " " else lines
    return csv.reader(trimmed, delimiter=separator, skipinitialspace=True)


def _rows(text: str, separator: str) -> list[Row]:
    """The first rows that are not blank."""
    reader = csv_reader(text, separator)
    rows = []
    try:
        for cells in islice(reader, SAMPLE_ROWS):
            if any(cells := list(map(str.strip, cells))):
                rows.append((reader.line_num, cells))
    except csv.Error:
        pass  # the rows so far are sample enough, and reading reports the line
    return rows


def find_layout(text: str, options: TextOptions, wanted: Collection[str]) -> Layout | None:
    """The layout of a file that begins with `text`, after any skipped lines; None if it is blank.

    The header is the row that holds most of the `wanted` names, or else the first full row.
    """
    tables = {mark: _rows(text, mark) for mark in options.separator or SEPARATORS if mark in text}
    candidates = {mark: rows for mark, rows in tables.items() if _width(rows) > 1}
    if not candidates:  # one column, or columns apart by spaces
        candidates = {mark: _rows(text, mark) for mark in options.separator or ", "}

    def merit(choice: tuple[str, int]) -> tuple[int, bool, bool, int]:
        mark, index = choice
        cells, width = candidates[mark][index][1], widths[mark]
        full = len(cells) == width and _n_filled(cells) >= fills[mark]
        return len(names.intersection(cells)), full, width > 1, -index

    names = set(wanted)
    widths = {mark: _width(rows) for mark, rows in candidates.items()}
    fills = {mark: _least_filled(rows) for mark, rows in candidates.items()}
    n_tried = SAMPLE_ROWS if options.skip_rows is None else 1
    choices = [(m, i) for m, rows in candidates.items() for i in range(min(len(rows), n_tried))]
    if not choices:
        return None
    separator, index = best = max(choices, key=merit)
    (end, first), *rest = candidates[separator][index:]
    body = [cells for _, cells in rest]
    has_header = merit(best)[0] > 0 or not _is_data(first, body)
    data = body if has_header else [first, *body]
    # Some programs end every row, but not the header, with a separator.
    trailing = bool(body) and all(len(row) == len(first) + 1 and not row[-1] for row in body)
    title_end = candidates[separator][index - 1][0] if index else 0
    return Layout(
        separator,
        options.decimal or _decimal_mark(data),
        first + [""] * trailing if has_header else None,
        len(first) + trailing,
        end if has_header else title_end,
        sorted({"NA"} | set(MISSING).intersection(chain(*data)) - {""}),
    )


def _width(rows: list[Row]) -> int:
    """The usual number of cells, well below any title."""
    counts = Counter(len(cells) for _, cells in rows[(len(rows) - 1) // 2 :])
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _n_filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _least_filled(rows: list[Row]) -> int:
    """Filled cells that tell a row of the table from a title padded with separators."""
    most = max((_n_filled(cells) for _, cells in rows), default=0)
    return min(most, max(2, most // 2 + 1))


def _is_data(first: list[str], body: list[list[str]]) -> bool:
    """Whether the first row is no header: it has numbers wherever the next row has."""
    if [cell for cell in first if cell] == [str(i) for i in range(_n_filled(first))]:
        return False  # pandas names columns 0, 1, 2
    pairs = zip(first, body[0] if body else first, strict=False)
    above_numbers = [cell for cell, below in pairs if looks_numeric(below) and cell not in MISSING]
    return bool(above_numbers) and all(re.fullmatch(r"[-+.,\deE]+", c) for c in above_numbers)


def _decimal_mark(rows: list[list[str]]) -> str | None:
    """The one mark that some number can only be read with."""

    def needs(mark: str, other: str) -> bool:
        reads, also_reads = (re.compile(NUMBER[own]).fullmatch for own in (mark, other))
        telling = (cell for cell in chain(*rows) if mark in cell or cell.count(other) > 1)
        return any(reads(cell) and not also_reads(cell) for cell in telling)

    point, comma = needs(".", ","), needs(",", ".")
    return None if point == comma else "." if point else ","
