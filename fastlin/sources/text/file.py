"""A CSV or TSV file, cut into blocks of whole records that are parsed side by side."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Sequence
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastlin.sources.chunk import Chunk, Notation, Part, TimeKind, numbering
from fastlin.sources.files.location import Location
from fastlin.sources.files.table_file import Plan, TableFile, Task
from fastlin.sources.header import Header, saved_indexes
from fastlin.sources.memory.columns import arrow_column
from fastlin.sources.text.cells import Locate, convert, distinct_values
from fastlin.sources.text.doubt import UnclearCell
from fastlin.sources.text.kinds import SAMPLE_BYTES
from fastlin.sources.text.layout import find_layout
from fastlin.sources.text.lines import Lines, read_lines
from fastlin.sources.text.numbers import find_decimal
from fastlin.sources.text.options import TextOptions
from fastlin.sources.text.parser import Parser
from fastlin.sources.text.totals import Totals, sums_of

BLOCK_BYTES = 2 << 20  # parsed, a block of one-digit cells is eight times as large
_SAMPLE_LINES = 8  # at least, however long they are
_MOST_SUMMED = 16  # columns in which a total is looked for
_SHOWS_DECIMALS = {
    mark: re.compile(rf"-?(?:0[{mark}]\d+|\d+[{mark}](?:\d\d?|\d{{4,}}))") for mark in ".,"
}


class TextFile(TableFile):
    def __init__(self, location: Location, options: TextOptions, wanted: Collection[str]) -> None:
        super().__init__(location)
        self.options, self.header = options, Header((), self.origin)
        sample = self._sample()
        if (layout := find_layout(sample, options, wanted, self.origin)) is None:
            return
        self.layout, self._parser = layout, Parser(layout, options, self.origin)
        self._parser.records.check(sample, layout.first_line)
        self._cell_bytes = len(sample.text) // (layout.n_fields * sample.text.count(b"\n"))
        self._marks = [mark for mark in '".,' if mark.encode() in sample.text]
        if layout.names is None:
            self.header = Header(numbering(layout.n_fields), self.origin, False, is_text=True)
        else:
            taken = set(layout.names)
            names = tuple(
                name or f"column_{j}" + "_" * (f"column_{j}" in taken)
                for j, name in enumerate(layout.names)
            )
            optional = set(names).difference(layout.names).union(saved_indexes(names))
            self.header = Header(names, self.origin, True, optional, is_text=True)

    def _sample(self) -> Lines:
        first, text, comment = 1 + (self.options.skip_rows or 0), b"", self.options.comment
        remarks = comment and re.compile(rb"(?:\s*%b.*\n)*+" % re.escape(comment.encode()))
        for block in read_lines(self.location, self.options, first - 1, SAMPLE_BYTES):
            text += block.text
            if remarks and (above := remarks.match(text)):  # there may be any number of them
                first, text = first + above[0].count(b"\n"), text[above.end() :]
            if text.lstrip().count(b"\n") >= _SAMPLE_LINES:
                break
        sample = Lines(text, first, False)
        sample.decoded(self.origin, self.options.encoding)
        return sample

    def require_settled(self) -> None:
        if self.header.names and self.layout.doubt:
            raise ValueError(self.layout.doubt)

    def cells(self, names: Sequence[str], block_bytes: int) -> Iterator[pa.Table]:
        """Some columns as they are written, block by block."""
        positions = self.header.positions(names)
        for lines in self._blocks(block_bytes):
            types = dict.fromkeys(positions, pa.string())
            yield self._parser.parse(lines, types, keep_empty=False).table.rename_columns(names)

    def _blocks(self, size: int) -> Iterator[Lines]:
        lines = read_lines(self.location, self.options, self.layout.first_line - 1, size)
        return self._parser.records.whole(lines)

    def decimal(self, plan: Plan) -> str | None:
        """The mark that the first numbers of the used columns show, if they do."""
        if self.options.decimal or (self.layout.separator == "," and '"' not in self._marks):
            return self.options.decimal
        names = [name for name in plan.stored(self) if plan.readings[name].kind == "number"]
        for table in self.cells(names, SAMPLE_BYTES) if names else ():
            firsts = [cell or "" for column in table[:8].columns for cell in column.to_pylist()]
            for mark, other in ".,", ",.":  # quicker, where no cell could speak against it
                is_alone = other not in self._marks or other == self.layout.separator
                if is_alone and any(map(_SHOWS_DECIMALS[mark].fullmatch, firsts)):
                    return mark
            return self._decimal_of(table, names, plan)
        return None

    def _decimal_of(self, table: pa.Table, names: list[str], plan: Plan) -> str | None:
        columns = {
            name: distinct_values(table[name], plan.readings[name].missing) for name in names
        }
        usual = plan.decimals.get(separator := self.layout.separator)
        if not usual and separator != ",":
            usual = plan.fitted_decimal
        try:
            return find_decimal(columns, separator, usual)
        except UnclearCell as doubt:
            raise self.located(doubt) or doubt from None

    def located(self, doubt: UnclearCell) -> ValueError | None:
        """The error with the line of its cell, if this file holds that."""
        [position] = self.header.positions([doubt.column])
        for lines in self._data():
            parsed = self._parser.parse(lines, {position: pa.string()}, keep_empty=False)
            row = pc.index(pc.utf8_trim_whitespace(parsed.table[0]), doubt.cell).as_py()
            if row >= 0:
                return doubt.at(f"line {parsed.lines[row]} of {self.origin}")
        return None

    def tasks(self, plan: Plan) -> Iterator[Task]:
        is_first = self.origin == plan.first.origin and self.layout.separator in plan.decimals
        decimal = plan.decimals[self.layout.separator] if is_first else self.decimal(plan)
        for number, lines in enumerate(self._data()):
            yield partial(self._decode, lines, number == 0, plan, decimal)

    def _data(self) -> Iterator[Lines]:
        # Long cells grow less when parsed, so there is room for larger blocks, which parse faster.
        return self._blocks(BLOCK_BYTES * (2 if self._cell_bytes >= 4 else 1))

    def _decode(self, lines: Lines, is_first: bool, plan: Plan, decimal: str | None) -> list[Chunk]:
        if lines.is_last and not (plan.drops and self.layout.n_fields == 1):
            lines = _without_blank_end(lines)
        columns, numbers = self._columns(lines, plan.stored(self), plan, decimal)
        if plan.selection.targets:
            self._refuse_totals(lines, is_first, numbers, columns, plan, decimal)
        times: dict[str, TimeKind] = {
            name: "date" for name in columns if plan.readings[name].kind == "date"
        }
        chunk = plan.chunk(columns, [(self.location, len(numbers))], lines.first, times)
        formats = (plan.readings.get(name) for name in plan.selection.features)
        known = {j: own.date_format for j, own in enumerate(formats) if own and own.date_format}
        chunk.notation = Notation(decimal, known) if decimal == "," or known else None
        chunk.row_word, chunk.row_numbers = "line", numbers
        return [chunk]

    def _columns(
        self, lines: Lines, names: list[str], plan: Plan, decimal: str | None
    ) -> tuple[dict[str, Part], Sequence[int]]:
        """The columns, and the line on which each row begins."""
        readings = [plan.readings[name] for name in names]
        # Until the decimal mark is known, only whole numbers can be left to the parser.
        is_clear = decimal or self.layout.separator == "," or b"." not in lines.text
        number = pa.float64() if is_clear else pa.int64()
        kinds = [number if own.kind == "number" else pa.string() for own in readings]
        types = dict(zip(self.header.positions(names), kinds, strict=True)) or {0: pa.string()}
        missing = set.intersection(*(set(own.missing) for own in readings)) if names else set()
        parsed = self._parser.parse(
            lines, types, plan.keeps_empty_rows, decimal or ".", (*missing,)
        )
        table = parsed.table.rename_columns(names) if names else parsed.table

        def locate(row: int) -> str:
            return f"line {parsed.lines[row]} of {self.origin}"

        text = [name for name in names if pa.types.is_string(table[name].type)]
        if not decimal and (unread := [n for n in text if plan.readings[n].kind == "number"]):
            decimal = self._decimal_of(table, unread, plan)
        columns = {name: arrow_column(table[name], name, False)[:] for name in {*names} - {*text}}
        for name in text:
            try:
                columns[name] = convert(
                    table[name], name, plan.readings[name], decimal or ".", locate
                )
            except UnclearCell as doubt:
                raise self.located(doubt) or doubt from None
        if len(text) == len(names) > 1:  # else a number's column has refused its own name
            self._refuse_second_header(table, locate)
        return columns, parsed.lines

    def _refuse_second_header(self, table: pa.Table, locate: Locate) -> None:
        names = map(self.header.key_of, table.column_names)
        is_header = reduce(pc.and_, map(pc.equal, table.columns, names))
        if self.header.named and (row := pc.index(is_header, True).as_py()) >= 0:
            raise ValueError(
                f"The header comes again at {locate(row)}, as where files were joined. Remove it, "
                "or give scan the separate files."
            )

    def _refuse_totals(
        self,
        lines: Lines,
        is_first: bool,
        row_lines: Sequence[int],
        columns: dict[str, Part],
        plan: Plan,
        decimal: str | None,
    ) -> None:
        used = [name for name in plan.selection.used if name in columns]
        names = [name for name in used if plan.readings[name].kind == "number"][-_MOST_SUMMED:]

        def numbers(columns: dict[str, Part]) -> list[np.ndarray]:
            marks = plan.selection.marks
            return [
                np.asarray(marks.removed(n, columns[n]) if marks else columns[n]) for n in names
            ]

        def whole_file() -> np.ndarray:
            blocks = (self._columns(own, names, plan, decimal)[0] for own in self._data())
            return np.sum([sums_of(numbers(block)) for block in blocks], axis=0)

        totals = Totals(lines, is_first, row_lines, numbers(columns), whole_file)
        with np.errstate(all="ignore"):
            if not names or (row := totals.find()) is None:
                return
        line, cure = row_lines[row], "Remove such rows"
        if totals.begins_footer(row):
            n_lines = lines.first + lines.text.count(b"\n") - line + self.options.skip_footer
            cure = f"Set skip_footer={n_lines} or remove such rows"
        raise ValueError(
            f"Line {line} of {self.origin} adds up other rows: {totals.text(row).strip()[:60]!r}. "
            f"{cure}, since a total is no observation."
        )


def _without_blank_end(lines: Lines) -> Lines:
    """Spares the parser its slow way, and keeps a table of one column from growing."""
    end = len(lines.text)
    while end and not lines.text[(start := lines.text.rfind(b"\n", 0, end - 1) + 1) : end].strip(
        b" \r\n"
    ):
        end = start
    return lines._replace(text=lines.text[:end])
