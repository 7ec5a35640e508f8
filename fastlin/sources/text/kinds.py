"""How each used column of text files is read, settled once so that all blocks and files agree."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from fastlin.sources.chunk import Request
from fastlin.sources.selection import Selection
from fastlin.sources.spelling import (
    MISSING,
    MISSING_NUMBER,
    canonical,
    disguised_numbers,
    is_amount,
    is_boolean,
    is_mark,
    is_numeric,
    refuse_numbers,
    without_marks,
)
from fastlin.sources.text import dates
from fastlin.sources.text.cells import Kind, Reading, distinct_values
from fastlin.sources.text.numbers import are_floats
from fastlin.sources.text.options import TextOptions

SAMPLE_BYTES = 256 << 10
_LONG_READ_BYTES = 4 << 20
_TYPICAL_VALUES = 100
_FRACTION = r"[-+−]?(?:(?:[1-9]\d{0,2}(?:[.,]\d{3})+|\d*)[.,]\d+(?:[eE][-+]?\d+)?|\d+[eE]-\d+)"
_MOST_LABELS = 20_000  # more than any classifier takes, in all their spellings
_WHOLE = re.compile(r"[-+]?(?:0|[1-9][0-9]*)(?:\.0*|,0{1,2})?|-?[0-9]\.[0-9]+[eE]\+[0-9]{1,2}")

# From some names and a size in bytes to those columns as they are written, block by block.
Cells = Callable[[Sequence[str], int], Iterable[pa.Table]]


def find_readings(
    names: Sequence[str],
    cells: Cells,
    selection: Selection,
    request: Request,
    origin: str,
    options: TextOptions | None = None,
) -> dict[str, Reading]:
    """Without `options`, the cells are the names of folders rather than rows of a file."""
    judge = _Judge(cells, selection, request, origin, options)
    readings = {name: own for name in names if (own := judge.by_role(name))}
    unknown = [name for name in names if name not in readings]
    for table in cells(unknown, SAMPLE_BYTES) if unknown else ():
        for name in unknown:  # by its first values, however far down they are
            if name not in readings and (reading := judge.by_values(name, table[name])):
                readings[name] = reading
        if len(readings) == len(names):
            break
    judge.require_format_used(readings)
    return {name: readings.get(name) or Reading("number", judge.missing(name)) for name in names}


class _Judge:
    def __init__(
        self,
        cells: Cells,
        selection: Selection,
        request: Request,
        origin: str,
        options: TextOptions | None,
    ) -> None:
        self.cells, self.selection, self.request = cells, selection, request
        self.origin, self.options, self.holds_rows = origin, options or TextOptions(), bool(options)
        self.position = {name: j for j, name in enumerate(selection.features)}
        self.is_fitted = request.target is None or request.features is not None

    def missing(self, name: str, default: tuple[str, ...] = MISSING_NUMBER) -> tuple[str, ...]:
        return self.selection.marks.given_for(name) or default

    def by_role(self, name: str) -> Reading | None:
        if self.selection.is_carried(name):
            return Reading("carried", ("",))
        if name in self.selection.labels:
            return self._labels(name)
        return self._text(name) if name in self.selection.verbatim else None

    def by_values(self, name: str, cells: pa.ChunkedArray) -> Reading | None:
        missing = self.missing(name)
        is_plain = not (self.options.date_format or self.request.times) and len(cells)
        if is_plain and are_floats(cells):  # quicker to see than any other kind
            return Reading("number", missing)
        if not len(values := distinct_values(cells, missing)):
            return None
        position, times = self.position.get(name), self.request.times
        is_known = times is not None and position is not None
        is_date = times is not None and position is not None and times.get(position) == "date"
        if (is_date or not is_known) and (date_format := self._given_format(name, values)):
            return Reading("date", missing, date_format)
        kind = _kind_of(values)
        if is_known:  # the model's schema holds
            kind = "date" if is_date else "boolean" if kind == "boolean" else "number"
        if kind == "date":
            notation, tables = self.request.notation, self.cells([name], SAMPLE_BYTES)
            usual = (
                notation.date_formats.get(position) if notation and position is not None else None
            )
            blocks = (distinct_values(table[name], missing) for table in tables)
            return Reading("date", missing, dates.find_format(blocks, name, usual))
        if kind != "text":
            return Reading(kind, missing)
        if name in self.position and not self.is_fitted:
            refuse_numbers(values.to_pylist(), self._describe(name))
            self._refuse_identifier(name, cells, values)
        return self._text(name)

    def _given_format(self, name: str, values: pa.Array) -> str | None:
        """A single format is for the columns that follow it. Any number could, by chance."""
        given = self.options.date_format
        if not isinstance(given, str):
            return (given or {}).get(name)
        follow = dates.follow(values, given)
        if dates.is_all_digits(given):
            return given if follow.all() and name in self.position else None
        return given if follow.mean() > 0.5 else None

    def require_format_used(self, readings: dict[str, Reading]) -> None:
        given = self.options.date_format
        if not (isinstance(given, str) and self.request.is_first_fit):
            return
        users = [name for name, own in readings.items() if own.date_format == given]
        if not users:
            raise ValueError(
                f"No used column of {self.origin} follows date_format={given!r}. Correct it, or "
                "leave it out."
            )
        if len(users) > 1 and dates.is_all_digits(given) and not {"Y", "d"} <= set(given):
            raise ValueError(
                f"The numbers of both {users[0]!r} and {users[1]!r} could be dates of the format "
                f"{given!r}. Give date_format as a dict from column to format."
            )

    def _text(self, name: str) -> Reading:
        """A fitted model's levels stay its levels, whatever they look like."""
        keys = [None] if name in self.selection.labels else [name, self.position.get(name, name)]
        levels = (level for key in keys for level in self.request.known.get(key, ()))
        texts = {str(level) for level in levels if isinstance(level, str)}
        usual = {canonical(level): level for level in sorted(texts)}
        spellings = {own: level for own, level in usual.items() if own not in texts}
        default = tuple(mark for mark in MISSING if not mark or mark not in texts)
        return Reading("text", self.missing(name, default), meanings=spellings)

    def _labels(self, name: str) -> Reading:
        """Whole numbers or booleans if every label is one, which takes a look at them all."""
        text, labels = self._text(name), dict[str, None]()
        for table in self.cells([name], _LONG_READ_BYTES):
            found = distinct_values(table[name], text.missing).to_pylist()
            labels |= {own: None for own in found if not self.selection.marks.covers(name, own)}
            values = without_marks(labels)
            if 2 * sum(map(is_amount, values)) < len(values) and not all(map(is_boolean, values)):
                return text
            if len(labels) > _MOST_LABELS or _fraction_among(labels):
                break
        if all(map(is_boolean, labels)):
            return replace(
                text, kind="label", meanings={own: own.lower() == "true" for own in labels}
            )
        if not self.request.known.get(None):
            self._refuse_as_classes(name, list(labels))
        wholes = {own: _as_whole(own) for own in labels}
        if any(whole is None or abs(whole) >= 1 << 63 for whole in wholes.values()):
            return text
        return replace(text, kind="label", meanings=wholes)

    def _refuse_as_classes(self, name: str, labels: list[str]) -> None:
        values = [own for own in labels if not is_mark(own)]
        are_plain = all(map(is_numeric, values)) or all(map(is_boolean, values))
        found = disguised_numbers(labels)
        amount = found[0] if found and not found[1] else None
        if fraction := (are_plain and _fraction_among(values)) or amount:
            raise ValueError(
                f"Unknown label type: continuous. {self._describe(name)} holds {fraction}, but a "
                "classifier needs whole numbers, booleans or text. Use a regression model, or bin "
                "the target."
            )
        marks = [own for own in labels if is_mark(own)]
        if are_plain and marks and values and values == without_marks(labels):
            raise ValueError(
                f"{self._describe(name)} holds labels such as {values[0]}, but also {marks[0]!r}. "
                "If that marks a missing value, write NA or set na_values. If it is a class, give "
                "it a number or a name."
            )

    def _refuse_identifier(self, name: str, cells: pa.ChunkedArray, values: pa.Array) -> None:
        n_values = pc.sum(pc.is_in(pc.utf8_trim_whitespace(cells), values)).as_py()
        if len(values) >= 10 and len(values) > 0.9 * n_values and self.holds_rows:
            raise ValueError(
                f"{self._describe(name)} looks like an identifier or free text: its first "
                f"{n_values:,} values hold {len(values):,} different ones, such as "
                f"{values[0].as_py()!r:.40}. Leave it out of the features, or declare it "
                "categorical."
            )

    def _describe(self, name: str) -> str:
        return f"Column {name!r} of {self.origin}"


def _kind_of(distinct: pa.Array) -> Kind:
    """A column with stray text among numbers is numeric, so that reading it reports the text."""
    values = without_marks(distinct[:: len(distinct) // _TYPICAL_VALUES + 1].to_pylist())
    tests: dict[Kind, Callable[[str], bool]] = {
        "number": _is_number,
        "date": dates.is_date,
        "boolean": is_boolean,
    }
    for kind, test in tests.items():
        if 2 * sum(map(test, values)) >= len(values):
            return kind if values else "number"
    return "text"


def _is_number(text: str) -> bool:
    if text.lstrip("+-").lower() in ("inf", "infinity"):
        return True
    return is_numeric(text) and not (text.count(".") > 1 and dates.is_date(text))


def _as_whole(text: str) -> int | None:
    if not _WHOLE.fullmatch(text):
        return None
    value = Decimal(text.replace(",", "."))
    return int(value) if value == int(value) else None


def _fraction_among(labels: Iterable[str]) -> str | None:
    fractions = (own for own in labels if re.fullmatch(_FRACTION, own))
    return next((own for own in fractions if _as_whole(own) is None), None)
