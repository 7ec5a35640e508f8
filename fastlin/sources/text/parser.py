"""Blocks of records as Arrow tables. Arrow's parser is the judge of what is valid."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastlin.sources.forks import polars_can_run
from fastlin.sources.text.layout import ONE_COLUMN, TextLayout
from fastlin.sources.text.lines import Lines, count
from fastlin.sources.text.options import TextOptions
from fastlin.sources.text.records import Records

_WORTH_POLARS = 1 << 20  # bytes, to repay importing it

Types = Mapping[int, pa.DataType]  # by the column's position


@dataclass(frozen=True)
class Parsed:
    table: pa.Table  # the columns that were asked for, in that order
    lines: Sequence[int]  # on which each row begins


class Parser:
    def __init__(self, layout: TextLayout, options: TextOptions, origin: str) -> None:
        self.n_fields, self.separator = layout.n_fields, layout.separator
        self.encoding, self.origin = options.encoding, origin
        self.records = Records(
            layout.separator, options.comment, origin, layout.n_fields, layout.typed
        )
        self._fields = [f"f{j}" for j in range(layout.n_fields)]
        self._suits_polars = layout.n_fields > 1

    def parse(
        self,
        lines: Lines,
        types: Types,
        keep_empty: bool,
        decimal: str = ".",
        missing: tuple[str, ...] = (),
    ) -> Parsed:
        """Every column comes as text if a cell is not of its type. `missing` may become null.

        Blank lines are no rows, except in a table of one column. Nor are rows of empty cells,
        unless `keep_empty`.
        """
        if self.records.are_plain(lines.text):
            table = self._with_polars(lines.text, types, decimal, missing)
            if table is None:
                table = self._with_arrow(lines.text, types, decimal, missing)
                if table is not None and len(table) != count(lines.text, b"\n"):
                    table = None
            if table is not None and not self._may_hold_padding(table, keep_empty):
                return Parsed(table, range(lines.first, lines.first + len(table)))
        lines.decoded(self.origin, self.encoding)
        text, numbers = self._strict(lines, keep_empty)
        table = self._with_arrow(text, types, decimal, missing, numbers)
        if table is None or len(table) != len(numbers):
            raise ValueError(
                f"From line {lines.first} on, {self.origin} is not valid CSV. Look there for a "
                "stray quotation mark."
            )
        return Parsed(table, numbers)

    def _strict(self, lines: Lines, keep_empty: bool) -> tuple[bytes, list[int]]:
        separator = self.records.separator
        filler, empty_row = separator + b' \t"', separator.join([b'""'] * self.n_fields)
        rows, numbers = [], []
        for line, record in self.records.split(lines):
            if not record.strip(filler):
                is_blank = separator not in record and b'"' not in record
                if not keep_empty or (is_blank and self.n_fields > 1):
                    continue
                record = empty_row
            rows.append(record)
            numbers.append(line)
        return b"\n".join([*rows, b""]), numbers

    def _may_hold_padding(self, table: pa.Table, keep_empty: bool) -> bool:
        if keep_empty:
            return False
        numeric = [column for column in table.columns if not pa.types.is_string(column.type)]
        if any(column.null_count == 0 for column in numeric):
            return False
        empty = np.ones(len(table), bool)
        for column in table.columns:
            if pa.types.is_string(column.type):
                empty &= pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True).to_numpy()
            else:
                empty &= column.is_null().to_numpy()
        return bool(empty.any())

    def _with_arrow(
        self,
        text: bytes,
        types: Types,
        decimal: str,
        missing: tuple[str, ...],
        line_numbers: list[int] | None = None,
    ) -> pa.Table | None:
        """None if the text is not valid. That is an error if its rows' `line_numbers` are known."""
        ragged: list[csv.InvalidRow] = []

        def note(row: csv.InvalidRow) -> str:
            ragged.append(row)
            return "error"

        for attempt in types, dict.fromkeys(types, pa.string()):
            named = {self._fields[j]: kind for j, kind in attempt.items()}
            if not text:
                return pa.schema(named).empty_table()
            try:
                return csv.read_csv(
                    pa.BufferReader(text),
                    csv.ReadOptions(
                        use_threads=False, block_size=len(text) + 1, column_names=self._fields
                    ),
                    csv.ParseOptions(
                        delimiter=self.separator,
                        newlines_in_values=bool(line_numbers),
                        invalid_row_handler=note if line_numbers else None,
                    ),
                    csv.ConvertOptions(
                        column_types=named,
                        include_columns=list(named),
                        null_values=list(missing),
                        decimal_point=decimal,
                    ),
                )
            except pa.ArrowInvalid as error:
                if ragged and line_numbers:
                    raise self._ragged(ragged[0], line_numbers[ragged[0].number - 1]) from error
        return None

    def _with_polars(
        self, text: bytes, types: Types, decimal: str, missing: tuple[str, ...]
    ) -> pa.Table | None:
        """The same table half as fast again, where that proves each line a whole row.

        polars checks little: it pads a short row with nulls, and overlooks a long one unless it
        reads every column.
        """
        if len(text) < _WORTH_POLARS or not self._suits_polars or b'"' in text:
            return None
        if (decimal == "," and b"." in text) or not polars_can_run():  # it would take either mark
            return None
        import polars as pl

        own_types = {pa.float64(): pl.Float64, pa.int64(): pl.Int64}
        schema = {own: own_types.get(types.get(j), pl.String) for j, own in enumerate(self._fields)}
        read = sorted({*types, self.n_fields - 1})
        start = text[: 1 << 16]  # every cell is compared with every mark, so list the likely ones
        marks = [
            mark
            for mark in missing
            if mark and mark.encode()[0] in start and mark.encode() in start
        ]
        # A header costs a copy, but without one a first cell such as "x^" looks compressed.
        headed = not text[:2].lstrip(b"-")[:1].isdigit()
        try:
            frame = pl.read_csv(
                self.separator.join(schema).encode() + b"\n" + text if headed else text,
                has_header=headed,
                columns=read,
                schema=schema,
                separator=self.separator,
                quote_char=None,
                decimal_comma=decimal == ",",
                null_values=marks or None,
            )
        except pl.exceptions.PolarsError:
            frame = None
        if (
            frame is None
            or frame[self._fields[-1]].has_nulls()
            or (
                len(read) < self.n_fields
                and count(text, self.records.separator) != len(frame) * (self.n_fields - 1)
            )
        ):
            self._suits_polars = False
            return None
        table = frame.rechunk().to_arrow().select([self._fields[j] for j in types])
        return table.cast(pa.schema(zip(table.column_names, types.values(), strict=True)))

    def _ragged(self, row: csv.InvalidRow, line: int) -> ValueError:
        n_cells, shown = row.actual_columns, "," if self.separator == ONE_COLUMN else self.separator
        cure = (
            f"Remove the extra field, or put quotation marks round a cell that holds {shown!r}"
            if n_cells > self.n_fields
            else "Complete the row, leaving unknown cells empty, or remove it"
        )
        return ValueError(
            f"Line {line} of {self.origin} has {n_cells} field{'s' * (n_cells > 1)} where the "
            f"table has {self.n_fields}: {row.text[:60]!r}. {cure}. If the line is no part of the "
            "table, set skip_rows, skip_footer or comment='#'; if it was split wrongly, separator."
        )
