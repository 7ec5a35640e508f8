"""Where a text file's table begins, what separates its cells and whether it has a header."""

from __future__ import annotations

import contextlib
import csv
import functools
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from fastlin.sources.chunk import numbering
from fastlin.sources.header import folded
from fastlin.sources.spelling import NUMBER, is_amount, is_boolean, is_mark, is_numeric
from fastlin.sources.text.dates import is_date
from fastlin.sources.text.lines import Lines
from fastlin.sources.text.options import TextOptions
from fastlin.sources.text.records import Records

SEPARATORS = "\t;|,"  # a tie goes to the one least likely to occur inside a cell
ONE_COLUMN = "\x1f"  # a separator that no text holds
SAMPLE_ROWS = 400
_ANY_NUMBER = re.compile("|".join(NUMBER.values()))
_REGULAR_ROWS = 48  # enough, if they all have the same width
_TYPICAL_CELLS = 100  # so many show what the columns hold, if they fill a few rows
_LONG_NUMBERING = 8  # columns: no row of data counts 0, 1, 2 as far as this


@dataclass(frozen=True, slots=True)
class TextLayout:
    separator: str
    names: list[str] | None  # None without a header; "" for a column without a name
    n_fields: int
    first_line: int  # of the data
    typed: tuple[int, ...]  # the columns that hold numbers, dates or the like
    doubt: str | None = None  # what the user must settle before any row is read


class _Row(NamedTuple):
    line: int
    next_line: int
    cells: list[str]

    @property
    def n_filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def find_layout(
    sample: Lines, options: TextOptions, wanted: Collection[str], origin: str
) -> TextLayout | None:
    """The layout of a file that begins with these lines, or None if it is blank.

    The `wanted` names never lead the search. They only confirm a line that could be a header.
    """

    def split_at(separators: str) -> list[_Table]:
        tables = (_Table(sample, mark, options, origin) for mark in separators)
        return [table for table in tables if table.rows]

    if options.separator:
        candidates = split_at(options.separator)
    else:
        present = "".join(mark for mark in SEPARATORS if mark.encode() in sample.text)
        candidates = [table for table in split_at(present) if table.width > 1]
        if not candidates:
            candidates = [table for table in split_at(" ") if table.width > 1] + split_at(
                ONE_COLUMN
            )
        elif not any(table.has_heading or len(table.rows[0].cells) > 1 for table in candidates):
            # A single column may hold commas, as 1,5 and Jan 31, 2024 do.
            candidates += [table for table in split_at(ONE_COLUMN) if table.holds_single_values]
    if not candidates:
        return None
    if len(candidates) > 1:
        candidates.sort(key=lambda table: table.merit(wanted), reverse=True)
    return candidates[0].layout(candidates[0].as_names(wanted))


@functools.lru_cache(maxsize=1024)  # the files of one table have the same header
def _form(cell: str) -> str:
    if is_numeric(cell) or cell.lower() in ("inf", "-inf"):
        return "number"
    if is_mark(cell):
        return "gap"
    if is_boolean(cell):
        return "boolean"
    return "date" if is_date(cell) else "amount" if is_amount(cell) else "word"


class _Table:
    """The first rows that are not blank, as one separator splits them."""

    def __init__(self, sample: Lines, separator: str, options: TextOptions, origin: str) -> None:
        self.separator, self.options, self.origin = separator, options, origin
        self.rows: list[_Row] = []
        self.first_line = sample.first
        n_blank = sample.text.count(b"\n", 0, len(sample.text) - len(sample.text.lstrip()))
        head = sample.text.split(b"\n", n_blank + SAMPLE_ROWS)[:-1]
        counts = {line.count(separator.encode()) for line in head[:_REGULAR_ROWS] + head[-1:]}
        if len(counts) == 1 and separator in SEPARATORS and counts != {0}:  # so there is no title
            head = head[:_REGULAR_ROWS]
        sample = sample._replace(text=b"\n".join([*head, b""]))
        records = Records(separator, options.comment, origin)
        for line, record in records.split(sample):
            with contextlib.suppress(csv.Error):  # a very long cell: other rows show the layout
                cells = next(csv.reader([record.decode()], delimiter=separator), [])
                if any(cells := list(map(str.strip, cells))):
                    self.rows.append(_Row(line, line + 1 + record.count(b"\n"), cells))
        if not self.rows and separator != " ":  # perhaps a quotation mark has taken them all
            records.check(sample, sample.first + len(head))
        lower = self.rows[len(self.rows) // 2 :]  # well below any title
        widths = Counter(len(row.cells) for row in self.rows[(len(self.rows) - 1) // 2 :])
        self.width = max(widths, key=lambda width: (widths[width], width), default=0)
        body = [row for row in lower if len(row.cells) == self.width]
        self.body = body or [row for row in self.rows if len(row.cells) == self.width]

    @functools.cached_property
    def forms(self) -> dict[int, str]:
        """What each column usually holds, where that is not words."""
        rows, forms = self.body[: max(_TYPICAL_CELLS // self.width, 5)], {}
        for j in range(self.width):
            found = Counter(_form(row.cells[j]) for row in rows)
            if found["gap"] == len(rows):
                found = Counter(_form(row.cells[j]) for row in self.body)
            del found["gap"]
            if found and (usual := found.most_common(1)[0][0]) != "word":
                forms[j] = usual
        return forms

    @property
    def has_heading(self) -> bool:
        top = self.rows[self._top()]
        return bool(self._words(top)) and not self._values(top)

    @property
    def holds_single_values(self) -> bool:
        cells = (row.cells[0] for row in self.body)
        return all(_ANY_NUMBER.fullmatch(cell) or is_date(cell) or is_mark(cell) for cell in cells)

    def as_names(self, wanted: Collection[str]) -> set[str]:
        """Where there is no header, a column is called by its position."""
        positions = {str(j) for j in range(-self.width, self.width)}
        return {folded(name) for name in wanted if name not in positions}

    def merit(self, wanted: Collection[str]) -> tuple[float, ...]:
        n_typed = sum(form != "amount" for form in self.forms.values())
        is_typed = self.width > 1 or self.holds_single_values
        return (
            self._names(self.rows[self._top()], self.as_names(wanted)),
            self.has_heading and is_typed,
            n_typed / self.width * is_typed,
            self.separator in SEPARATORS,
            sum(map(self._fits, self.rows)) / len(self.rows),
            self.width > 1,
            -self.rows[self._top()].line,
        )

    def layout(self, wanted: set[str]) -> TextLayout:
        if self.options.skip_rows is not None:
            return self._beginning_at(0, wanted)
        top = self._below_wide_titles(self._top(), wanted)
        if self.options.header is not False and self._is_header(self.rows[top], wanted):
            return self._beginning_at(top, wanted)
        # A title is a line that cannot be a row, so rows with gaps above this one are data too.
        while top and not self._is_title(self.rows[top - 1]):
            top -= 1
        return self._beginning_at(top, wanted)

    def _beginning_at(self, index: int, wanted: set[str]) -> TextLayout:
        top, is_header, doubt = self.rows[index], self.options.header, None
        if is_header is None and (is_header := self._is_header(top, wanted)) is None:
            doubt = (
                f"Line {top.line} of {self.origin} could be a header or a row of data: "
                f"{self.separator.join(top.cells)[:60]!r}. Set header=True or header=False; or if "
                "it is neither, skip_rows or comment='#'."
            )
        if not is_header:
            below_title = self.rows[index - 1].next_line if index else self.first_line
            return TextLayout(
                self.separator, None, self.width, below_title, tuple(self.forms), doubt
            )
        names = [cell.strip("\ufeff\u200b") for cell in top.cells]
        names += [""] * (self._fits(top) and len(names) < self.width)
        if len(names) == self.width - 1 and self._has_row_numbers():
            names.insert(0, "")
        return TextLayout(self.separator, names, len(names), top.next_line, tuple(self.forms))

    def _has_row_numbers(self) -> bool:
        """R's write.table gives them no place in the header."""
        firsts = [row.cells[0] for row in self.rows if len(row.cells) == self.width]
        return len(firsts) > 2 and firsts == [str(k + 1) for k in range(len(firsts))]

    def _top(self) -> int:
        """The first row that is as wide as the table, and not a title padded with separators."""
        return next(filter(self._is_full, range(len(self.rows))), 0)

    @functools.cached_property
    def _least_filled(self) -> int:
        most = max(row.n_filled for row in self.body)
        return min(most, max(2, most // 2 + 1))

    def _is_full(self, index: int) -> bool:
        row = self.rows[index]
        return self._fits(row) and row.n_filled >= self._least_filled

    def _fits(self, row: _Row) -> bool:
        # Some programs end every row, but not the header, with a separator.
        return len(row.cells) == self.width or (
            len(row.cells) == self.width - 1 and not any(own.cells[-1] for own in self.body)
        )

    def _below_wide_titles(self, top: int, wanted: set[str]) -> int:
        """Of several lines of text, the first is the header unless a later one surely is."""
        for index in filter(self._is_full, range(top + 1, len(self.rows))):
            row, above = self.rows[index], self.rows[top]
            if self._values(row) or not self._words(row) or self._names(above, wanted):
                break
            if self._names(row, wanted) or (row.line > above.next_line and not wanted):
                top = index
        return top

    def _is_title(self, row: _Row) -> bool:
        """Of a line above the first full row of a table without a header there."""
        if row.n_filled > 1:
            return False
        return bool(self._words(row)) or not (self._fits(row) or self._values(row))

    def _is_header(self, row: _Row, wanted: set[str]) -> bool | None:
        """None if it is in doubt."""
        words, values = self._words(row), self._values(row)
        repeats = any(self._recurs(row, j) for j in range(len(row.cells)) if j not in self.forms)
        if self._names(row, wanted) or (words and not values and not repeats):
            return True
        counts = [cell for cell in row.cells if cell] == list(numbering(row.n_filled))
        if counts and row.n_filled >= self.width - (not row.cells[0]):
            return self._is_numbering(row) or None
        if not words and (values or repeats):
            return None if self._stands_apart(row, values) else False
        if not words and all(row.cells[j] for j in self.forms if j < len(row.cells)) and self.forms:
            return False  # marks for missing values
        # If the user asks for a name that is not there, the error should list those that are.
        return True if (wanted and not self.forms) or len(self.rows) == 1 else None

    def _is_numbering(self, row: _Row) -> bool:
        """Whether 0, 1, 2 ... is surely pandas's header, and not a row that happens to read so."""
        below = [own for own in self.body if own is not row]
        if len(self.forms) < self.width or row.n_filled >= _LONG_NUMBERING or not row.cells[0]:
            return bool(below)
        columns = zip(*(own.cells for own in below), strict=True)
        return self.width > 2 and any(not any(map(_is_whole, cells)) for cells in columns)

    def _stands_apart(self, row: _Row, values: list[int]) -> bool:
        """Whether these could be labels such as years: whole, rising, and unlike all below."""
        if (
            len(values) < 2
            or len(self.body) < 3
            or not all(_is_whole(row.cells[j]) for j in values)
        ):
            return False
        labels = [int(row.cells[j]) for j in values]
        if labels != sorted(set(labels)):
            return False
        for j, label in zip(values, labels, strict=True):
            below = [
                _as_float(own.cells[j])
                for own in self.rows
                if own.line > row.line and own.cells[j:]
            ]
            sizes = [size for size in below if size == size]
            if not sizes or min(sizes) / 2 - 10 <= label <= 2 * max(sizes) + 10:
                return False
        return True

    def _names(self, row: _Row, wanted: set[str]) -> bool:
        named = [j for j, cell in enumerate(row.cells) if wanted and folded(cell) in wanted]
        return any(bool(self._words(row)) or not self._recurs(row, j) for j in named)

    def _recurs(self, row: _Row, j: int) -> bool:
        """Whether other rows, and not just copies of this one, have the same cell."""
        cell = row.cells[j]
        return bool(cell) and any(
            own.cells[j : j + 1] == [cell] and own.cells != row.cells for own in self.rows
        )

    def _words(self, row: _Row) -> list[int]:
        """The columns in which a row has what no row of data could."""
        cells = dict(enumerate(row.cells))
        return [j for j, form in self.forms.items() if _form(cells.get(j, "")) not in (form, "gap")]

    def _values(self, row: _Row) -> list[int]:
        cells = dict(enumerate(row.cells))
        return [j for j, form in self.forms.items() if _form(cells.get(j, "")) == form]


def _is_whole(cell: str) -> bool:
    return re.fullmatch("-?[0-9]{1,18}", cell) is not None


def _as_float(cell: str) -> float:
    try:
        return abs(float(cell.replace(",", ".")))
    except ValueError:
        return float("nan")
