"""What the cells of a text file mean: numbers, booleans, dates, categories or nothing."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Literal

import polars as pl

# "text" is found to hold categories and "verbatim" is declared to; "whole" is for class labels.
# "carried" is only copied to the output, so NA is a value like any other.
Kind = Literal["number", "whole", "boolean", "date", "text", "verbatim", "carried"]

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", "\\N")
# These could be the name of a category, so they are missing only in other columns.
_MISSING_VALUE = (*MISSING, "None", "none", "Null", "na")

_SPACERS = " '’\u00a0\u202f"  # group thousands whatever the decimal mark is


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}{_SPACERS}][0-9]{{3}})+)"
    return rf"[-+−]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
    None: _number_pattern(".", ""),
}
_NUMERIC = rf"^[-+−(]*[$€£¥]? ?[-+−]?[.,]?[0-9][0-9.,{_SPACERS}]*(?:[eE][-+]?[0-9]+)?[%$€£¥)-]?$"
_WHOLE = r"^[-+]?(?:0|[1-9][0-9]{0,18})(?:\.0*)?$"
_BOOLEAN = r"^(?i:true|false)$"
_DATE = (
    r"^(?:[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}"
    r"|[0-9]{1,2}[-/. ](?:[0-9]{1,2}|[A-Za-z]{3,9})[-/. ](?:[0-9]{4}|[0-9]{2})"
    r"|[A-Za-z]{3,9} [0-9]{1,2}, [0-9]{4})(?:[ T,].*)?$"
)
_ISO_FORMATS = ["%Y-%m-%d"] + [
    f"%Y-%m-%dT{time}{zone}" for time in ("%H:%M:%S%.f", "%H:%M") for zone in ("", "%#z")
]

Locate = Callable[[int], str]  # from a row of the cells to "line 7 of a.csv"


def looks_numeric(cell: str) -> bool:
    return re.match(_NUMERIC, cell) is not None


def trimmed(cells: pl.Series, missing: tuple[str, ...] = MISSING) -> pl.Series:
    """Cells without the spaces round them, and null where they mark a missing value."""
    cell = pl.first().str.strip_chars()
    return cells.to_frame().select(pl.when(~cell.is_in(missing)).then(cell)).to_series()


def values_of(cells: pl.Series) -> pl.Series:
    """The cells that say something about their column's kind."""
    return trimmed(cells, _MISSING_VALUE).drop_nulls()


def plain_numbers(sample: pl.DataFrame) -> list[str]:
    """The columns that hold nothing else, which is quicker to see than any other kind."""
    finite = sample.select(pl.all().cast(float, strict=False).is_finite().sum())
    return [name for name, n in finite.row(0, named=True).items() if n and n == len(sample)]


def feature_kind(values: pl.Series) -> Kind:
    """A column with stray text among numbers is numeric, so that reading it reports the text."""
    distinct = values.unique()
    patterns: dict[Kind, str] = {"date": _DATE, "number": _NUMERIC, "boolean": _BOOLEAN}
    for kind, pattern in patterns.items():
        if 2 * distinct.str.contains(pattern).sum() >= len(distinct):
            return kind if len(distinct) else "number"
    return "text"


def label_kinds(cells: pl.Series) -> set[Kind]:
    """The kinds, other than text, that fit every one of these class labels."""
    labels = trimmed(cells.unique()).drop_nulls()
    kinds: set[Kind] = {"boolean"} if labels.str.contains(_BOOLEAN).all() else set()
    return kinds if _whole(labels).has_nulls() else kinds | {"whole"}


def refuse_identifier(values: pl.Series, origin: str) -> None:
    n_distinct = values.n_unique()
    if n_distinct >= 10 and n_distinct > 0.9 * len(values):
        raise ValueError(
            f"Column {values.name!r} of {origin} looks like an identifier or free text: its first "
            f"{len(values):,} values hold {n_distinct:,} different ones, such as {values[0]!r:.40}"
            ". Leave it out of the features, or declare it categorical."
        )


def refuse_ambiguous(values: pl.Series, origin: str) -> None:
    """Where semicolons separate the cells, 1.200 is as likely to mean 1200 as 1.2."""
    dotted = values.filter(values.str.contains(".", literal=True))
    if len(dotted) and dotted.str.contains(f"^{NUMBER[',']}$").all():
        raise ValueError(
            f"Column {values.name!r} of {origin} holds {dotted[0]!r}, whose point may mark "
            "decimals or thousands. Set decimal='.' or decimal=','."
        )


def convert(cells: pl.Series, kind: Kind, decimal: str | None, locate: Locate) -> pl.Series:
    """Cells as values of their column's kind, or an error naming the first that is not one."""
    if kind == "carried":
        return trimmed(cells, ("",))
    if kind in ("text", "verbatim"):
        written = cells.unique()
        if not (levels := trimmed(written)).equals(written):  # seldom, which spares the rows
            cells = trimmed(cells)
        if kind == "text":
            _refuse_late_numbers(cells, levels.unique().drop_nulls(), locate)
        return cells
    cells = trimmed(cells, _MISSING_VALUE)
    if kind == "boolean":
        truth = {"true": True, "false": False}
        values = cells.str.to_lowercase().replace_strict(
            truth, default=None, return_dtype=pl.Boolean
        )
    elif kind == "date":
        values = _dates(cells)
    else:
        values = _whole(cells) if kind == "whole" else _numbers(cells, decimal)
    if values.null_count() > cells.null_count():
        row = (values.is_null() & cells.is_not_null()).arg_true()[0]
        raise ValueError(
            f"Column {cells.name!r} holds {cells[row]!r:.60} at {locate(row)}, "
            + _complaint(cells[row], kind, decimal)
        )
    return values


def _complaint(cell: str, kind: Kind, decimal: str | None) -> str:
    otherwise = "If the column holds categories, declare it categorical."
    if kind == "date":
        return f"which is not a date written as 2024-01-31 or 2024-01-31 14:30:00. {otherwise}"
    marks = [mark for mark in ".," if re.fullmatch(NUMBER[mark], cell)] if kind == "number" else []
    if marks:
        options = " or ".join(f"decimal={mark!r}" for mark in marks)
        unclear = f"but the decimal mark is {decimal!r}" if decimal else "whose comma is unclear"
        return f"{unclear}. Correct it, or set {options} to say what marks the decimals."
    expected = "true or false" if kind == "boolean" else "a plain number"
    return f"which is not {expected}. Correct it, or write NA if it is missing. {otherwise}"


def _refuse_late_numbers(cells: pl.Series, levels: pl.Series, locate: Locate) -> None:
    """A numeric column whose first rows all hold stray text must not become categories."""
    if len(levels) > 20 and feature_kind(levels) == "number":
        row = cells.str.contains(_NUMERIC).arg_true()[0]
        raise ValueError(
            f"Column {cells.name!r} begins with text but goes on with numbers, such as "
            f"{cells[row]!r} at {locate(row)}. Write NA where a number is missing, or declare the "
            "column categorical."
        )


def _whole(cells: pl.Series) -> pl.Series:
    digits = cells.str.extract(f"({_WHOLE})").str.replace(r"\.0*$", "")
    return digits.cast(pl.Int64, strict=False)


def _numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    if decimal != "," and (plain := cells.cast(float, strict=False)).count() == cells.count():
        return plain
    valid = cells.str.extract(rf"^({NUMBER[decimal]}|[-+]?(?i:inf|infinity|nan))$")
    grouping = _SPACERS + ("." if decimal == "," else ",")
    spelling = dict.fromkeys(grouping, "") | {"−": "-", decimal or ".": "."}
    return valid.str.replace_many(spelling).cast(float, strict=False)


def _dates(cells: pl.Series) -> pl.Series:
    """ISO 8601 dates and times. Those without a zone are in UTC."""
    # A four-digit year must lead, since 01/02/03 could be read in three ways.
    iso = cells.str.extract(r"^([0-9]{4}[-/].*)").str.replace_all("/", "-").str.replace(" ", "T")
    iso = iso.str.replace(r" ?(Z|UTC)$", "").str.replace(" ", "")
    dates = pl.Series(cells.name, [], pl.Datetime("us")).extend_constant(None, len(cells))
    for form in _ISO_FORMATS:
        if dates.count() < cells.count():
            parsed = iso.str.to_datetime(form, time_unit="us", strict=False)
            dates = dates.fill_null(parsed.dt.replace_time_zone(None))
    return dates
