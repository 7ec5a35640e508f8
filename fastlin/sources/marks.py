"""The user's own marks for a missing value: `na_values`."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastlin.sources.chunk import Coded, Part
from fastlin.sources.header import Header, Key


@dataclass(frozen=True, slots=True)
class Marks:
    common: tuple[str, ...] | None = None
    by_column: Mapping[Key, tuple[str, ...]] = field(default_factory=dict)

    @staticmethod
    def of(na_values: Any) -> Marks:
        if isinstance(na_values, Mapping):
            return Marks(None, {key: _as_text(own) for key, own in na_values.items()})
        return NO_MARKS if na_values is None else Marks(_as_text(na_values))

    def __bool__(self) -> bool:
        return self.common is not None or bool(self.by_column)

    def matched(self, header: Header, used: Sequence[str], strictly: bool) -> Marks:
        """These marks keyed as in `used`. If `strictly`, each key must be a column."""
        if not self.by_column:
            return self
        found = header.by_own_names(self.by_column, strictly)
        return Marks(None, {n: found[header.key_of(n)] for n in used if header.key_of(n) in found})

    def covers(self, name: str, cell: str) -> bool:
        """Whether a cell is a number that marks a missing value."""
        value = _number(cell)
        return value is not None and value in map(_number, self.given_for(name) or ())

    def given_for(self, name: str) -> tuple[str, ...] | None:
        return self.by_column.get(name, self.common)

    def removed(self, name: str, column: Part, keeps_values: bool = False) -> Part:
        """The column with gaps for its marks. A number marks its value, however it is written."""
        marks = self.given_for(name) or ()
        values = [value for value in map(_number, marks) if value is not None]
        if isinstance(column, Coded):
            levels = column.levels.tolist()
            marked = [own in marks or _number(own) in values for own in levels]
            if marks and column.is_text and not keeps_values:  # the marks may have made it text
                rest = [
                    np.nan if gap else _plain_number(own)
                    for own, gap in zip(levels, marked, strict=True)
                ]
                if None not in rest:
                    return np.array([*rest, np.nan])[column.codes]
            gaps = np.array([*marked, False])[column.codes]
            return replace(column, codes=np.where(gaps, -1, column.codes)) if gaps.any() else column
        with np.errstate(over="ignore"):
            gaps = np.isin(
                column, np.array(values, column.dtype if column.dtype.kind == "f" else float)
            )
        return np.where(gaps, np.nan, column) if gaps.any() else column


NO_MARKS = Marks()


def _as_text(marks: Any) -> tuple[str, ...]:
    listed = list(marks) if isinstance(marks, Iterable) and not isinstance(marks, str) else [marks]
    if not all(isinstance(mark, str | numbers.Real) for mark in listed):
        raise ValueError(
            "na_values must be text or numbers, a list of them, or a dict of those by column, not "
            f"{marks!r}."
        )
    return ("", *(str(mark).strip() for mark in listed))


def _number(value: Any) -> float | None:
    try:
        is_comma = isinstance(value, str) and re.fullmatch(r"-?[0-9]+,[0-9]{1,2}", value)
        return float(value.replace(",", ".") if is_comma else value)
    except (TypeError, ValueError):
        return None


def _plain_number(text: Any) -> float | None:
    """A code such as 007 is none."""
    return None if re.match(r"\s*0[0-9]|.*,", str(text)) else _number(text)
