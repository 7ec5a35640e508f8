"""Dates and times in any spelling that can mean only one thing, as seconds since 1970."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastlin.sources.memory.conversions import seconds
from fastlin.sources.text.doubt import UnclearCell

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_NAME = "|".join(sorted(_MONTH_NUMBERS, key=len, reverse=True))
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DAY, _MONTH, _NAMED_MONTH = "(?P<d>[0-9]{1,2})", "(?P<m>[0-9]{1,2})", f"(?P<m>{_NAME})"
_LONG_YEAR, _YEAR, _NTH = "(?P<Y>[0-9]{4})", "(?P<Y>[0-9]{4}|[0-9]{2})", "(?:st|nd|rd|th)?"
_HALF_DAY = r"(?P<p>[ap]\.?m\.?)"
_ZONE = "(?:z|utc|gmt|(?:utc|gmt)?(?P<z>[-+][0-9]{2}(?::?[0-9]{2})?)(?: utc)?)"
_TIME = (
    "(?P<H>[0-9]{1,2})(?:[:.](?P<M>[0-9]{2})(?:[:.](?P<S>[0-9]{2})(?:[.,](?P<f>[0-9]+))?)?)?"
    f" ?{_HALF_DAY}? ?{_ZONE}?"
)


def _with_time(date: str) -> str:
    return rf"(?i)^(?:{_WEEKDAY}\.?,? +)?{date}(?:(?:[t:]|,? +(?:at )?){_TIME})?$"


_CLEAR_DAYS = [
    f"{_LONG_YEAR}[-/.: 年] ?(?P<m>[0-9]{{1,2}}|{_NAME})[-/.: 月] ?{_DAY}[.日]?",
    f"{_DAY}{_NTH}[-/. ]*(?:of )?{_NAMED_MONTH}[-/., ]*{_YEAR}",
    f"{_NAMED_MONTH}[-/. ]*{_DAY}{_NTH}[-/., ]+{_YEAR}",
]
_C_TIME = f"{_WEEKDAY} {_NAMED_MONTH} +{_DAY} "
_ISO_BASIC = f"{_LONG_YEAR}(?P<m>[0-9]{{2}})(?P<d>[0-9]{{2}})t"
_CLEAR = [
    *map(_with_time, _CLEAR_DAYS),
    f"(?i)^{_C_TIME}{_TIME} {_LONG_YEAR}$",
    f"(?i)^{_ISO_BASIC}(?P<H>[0-9]{{2}})(?P<M>[0-9]{{2}})(?P<S>[0-9]{{2}})?{_ZONE}?$",
]
# Only other dates can tell whether 01/02/03 begins with the day, the month or the year.
_UNCLEAR_DAY = r"([0-9]{1,2})([-/.] ?)([0-9]{1,2})[-/.] ?([0-9]{4}|[0-9]{2})\b"
_UNCLEAR = re.compile(f"(?i)^(?:{_WEEKDAY}\\.?,? +)?{_UNCLEAR_DAY}")
# Whatever follows a day, the cell is no level: reading it gives a date or an error.
_ANY_DAY = re.sub(r"\?P<\w>", "", "|".join([*_CLEAR_DAYS, _UNCLEAR_DAY]))
_ANY = re.compile(
    re.sub(r"\?P<\w>", "", rf"(?i){_C_TIME}[0-9]+:|{_ISO_BASIC}[0-9]{{4}}|")
    + rf"(?:{_WEEKDAY}\.?,? +)?(?:{_ANY_DAY})(?:$|(?:[t:_]|,? +(?:at )?)[0-9])"
)
_DIRECTIVES = {
    "Y": _LONG_YEAR,
    "y": "(?P<y>[0-9]{2})",
    "m": _MONTH,
    "d": _DAY,
    **dict.fromkeys("bB", _NAMED_MONTH),
    **dict.fromkeys("aA", _WEEKDAY),
    **dict.fromkeys("HI", "(?P<H>[0-9]{1,2})"),
    "M": "(?P<M>[0-9]{2})",
    "S": "(?P<S>[0-9]{2})",
    "f": "(?P<f>[0-9]+)",
    "p": _HALF_DAY,
    **dict.fromkeys("zZ", _ZONE),
    "%": "%",
}
_CENTURY_PIVOT = 69  # strptime's: 68 is 2068, and 69 is 1969
_UNCLEAR_CENTURY = 40  # from here to the pivot, a year is as likely to be one of birth


def is_date(text: str) -> bool:
    return _ANY.match(text) is not None


def _pattern_for(date_format: str) -> str:
    """The spelling that a format of strptime's describes."""
    pieces = re.findall("%.?|[^%]", date_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S"))
    used = [piece[1:] for piece in pieces if piece[0] == "%"]
    if not set(used) <= set(_DIRECTIVES) or not {"Y", "y"} & set(used):
        raise ValueError(
            f"date_format cannot be {date_format!r}. Write one with a year, such as '%d/%m/%Y', "
            f"from the codes {' '.join(f'%{code}' for code in _DIRECTIVES)}."
        )
    pattern = "".join(_DIRECTIVES[p[1]] if p[0] == "%" else re.escape(p) for p in pieces)
    if is_all_digits(date_format):  # or shorter numbers would pass for dates
        return f"(?i)^{pattern.replace('{1,2}', '{2}')}$"
    has_time = bool({"H", "I"} & set(used))
    return f"(?i)^{pattern}$" if has_time else _with_time(pattern)


def is_all_digits(date_format: str) -> bool:
    return re.fullmatch("(%[YymdHMS])+", date_format) is not None


def follow(cells: pa.Array, date_format: str) -> np.ndarray:
    """Which cells are dates of this format."""
    return ~np.isnan(_read(cells, _pattern_for(date_format)))


def find_format(blocks: Iterable[pa.Array], column: str, usual: str | None = None) -> str | None:
    """The format of dates such as 01/02/2024, or None if the first dates are of another kind.

    `blocks` holds a column's distinct cells, and is read only as far as the doubt lasts. `usual`
    settles a doubt, if it is among the formats that remain.
    """
    formats, example = list[str](), None
    for cells in blocks:
        if not formats:
            first = cells.filter(pc.match_substring_regex(cells, _UNCLEAR.pattern))[:1].to_pylist()
            if not first:
                return usual if usual and follow(cells[:1], usual).all() else None
            formats = _possible_formats(first[0], column, usual)
        alike = cells.filter(pc.match_substring_regex(cells, _pattern_for(formats[0])))
        readings = [_read(alike, _pattern_for(own)) for own in formats]
        faults = [np.count_nonzero(np.isnan(reading)) for reading in readings]
        best = [k for k, n_faults in enumerate(faults) if n_faults == min(faults)]
        formats = [formats[k] for k in best]
        if len(formats) == 1 or min(faults):  # reading the column reports the faults
            return formats[0]
        differ = np.ptp([readings[k] for k in best], axis=0) > 0
        example = example or (differ.any() and alike[differ.argmax()].as_py())
    if usual in formats:
        return usual
    if example:
        raise UnclearCell(
            column,
            example,
            "and no date there shows the order of day, month and year. Set date_format, such as "
            "'%d/%m/%Y' or '%m/%d/%Y', or write dates as 2024-01-31.",
        )
    return formats[0] if formats else None


def _possible_formats(cell: str, column: str, usual: str | None) -> list[str]:
    found = _UNCLEAR.match(cell)
    assert found is not None
    first, gap, second, last = found.groups()
    if len(last) == 4:
        return [gap.join(order) for order in (("%d", "%m", "%Y"), ("%m", "%d", "%Y"))]
    orders = [("%d", "%m", "%y"), ("%m", "%d", "%y"), *[("%y", "%m", "%d")] * (gap != ".")]
    formats = [gap.join(order) for order in orders]
    is_customary = gap == "/" or (gap == "." and len(first + second) == 4)
    if usual not in formats and (not is_customary or np.isnan(_clear_year(last))):
        raise UnclearCell(
            column,
            cell,
            "which may be a code, or a date of either century. Set date_format, such as "
            f"{formats[0]!r}, or declare the column categorical.",
        )
    return formats


def to_seconds(cells: pa.Array, date_format: str | None, column: str) -> np.ndarray:
    """NaN where a cell is no date. One without a zone is in UTC."""
    if not date_format:
        for zone in None, "UTC":  # ISO 8601, which Arrow reads ten times faster
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:8].cast(kind := pa.timestamp("us", zone))  # failing on all would be slow
                return seconds(cells.cast(kind).to_numpy(zero_copy_only=False))
    times, unread = np.full(len(cells), np.nan), np.ones(len(cells), bool)

    def read(spelling: str) -> None:
        if unread.any():
            rest = cells.filter(unread)
            times[unread] = _read(rest, spelling)
            matched = pc.match_substring_regex(rest, spelling)
            unread[unread] = ~matched.to_numpy(zero_copy_only=False)

    for spelling in [_pattern_for(date_format), *_CLEAR] if date_format else _CLEAR:
        read(spelling)
    # Dates in another spelling, as a later file may have, must show their order themselves.
    if unread.any() and (other := find_format([cells.filter(unread)], column)):
        read(_pattern_for(other))
    return times


def _read(cells: pa.Array, spelling: str) -> np.ndarray:
    found = pc.extract_regex(cells, spelling)
    valid = found.is_valid().to_numpy(zero_copy_only=False)
    found = found.filter(valid)
    groups = {field.name: own for field, own in zip(found.type, found.flatten(), strict=True)}

    def numbers(code: str, default: float, read: Callable[[str], float] = float) -> np.ndarray:
        if code not in groups:
            return np.full(len(found), default, float)
        coded = groups[code].dictionary_encode()
        values = [read(text.lower()) if text else default for text in coded.dictionary.to_pylist()]
        return np.array(values, float)[coded.indices.to_numpy()]

    year = numbers("y", 0, _full_year) + numbers("Y", 0, _clear_year)
    month = numbers("m", 1, lambda text: _MONTH_NUMBERS.get(text) or int(text))
    day, hour, minute, second = numbers("d", 1), numbers("H", 0), numbers("M", 0), numbers("S", 0)
    half_day = numbers("p", -1, lambda text: 12 * text.startswith("p"))
    months = (12 * (np.nan_to_num(year) - 1970) + month - 1).astype(np.int64).astype("M8[M]")
    start, end = ((months + k).astype("M8[D]").astype(np.int64) for k in (0, 1))
    exists = ~np.isnan(year) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= end - start)
    exists &= (hour <= np.where(half_day < 0, 23, 12)) & (minute < 60) & (second <= 60)
    hour = np.where(half_day < 0, hour, hour % 12 + half_day)
    whole = (
        (start + day - 1) * 86400 + hour * 3600 + minute * 60 + second - numbers("z", 0, _offset)
    )
    times = np.full(len(cells), np.nan)
    times[valid] = np.where(exists, whole + numbers("f", 0, lambda text: float(f".{text}")), np.nan)
    return times


def _full_year(two_digits: str) -> int:
    return int(two_digits) + (2000 if int(two_digits) < _CENTURY_PIVOT else 1900)


def _clear_year(digits: str) -> float:
    if len(digits) == 4:
        return int(digits)
    return np.nan if _UNCLEAR_CENTURY <= int(digits) < _CENTURY_PIVOT else _full_year(digits)


def _offset(zone: str) -> int:
    digits = zone[1:].replace(":", "").ljust(4, "0")
    return int(zone[0] + "1") * (3600 * int(digits[:2]) + 60 * int(digits[2:]))
