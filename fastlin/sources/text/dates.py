"""Dates and times in any spelling that can mean only one thing, as seconds since 1970."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastlin.sources.conversions import seconds
from fastlin.sources.text.doubt import UnclearCell

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    name[:length]: number for number, name in enumerate(_MONTHS.split(), 1) for length in (3, 4, 9)
}
_NAME = "|".join(sorted(_MONTH_NUMBERS, key=len, reverse=True))
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
_DAY, _MONTH, _NAMED_MONTH = "(?P<d>[0-9]{1,2})", "(?P<m>[0-9]{1,2})", f"(?P<m>{_NAME})"
_YEAR, _NTH, _GAP = "(?P<Y>[0-9]{4}|[0-9]{2})", "(?:st|nd|rd|th)?", "[-/.] ?"
_HALF_DAY, _ZONE = (
    r"(?P<p>[ap]\.?m\.?)",
    "(?:z|utc|gmt|(?:utc|gmt)?(?P<z>[-+][0-9]{2}(?::?[0-9]{2})?))",
)
_TIME = (
    "(?P<H>[0-9]{1,2}):(?P<M>[0-9]{2})(?::(?P<S>[0-9]{2})(?:[.,](?P<f>[0-9]+))?)?"
    f" ?{_HALF_DAY}? ?{_ZONE}?"
)


def _with_time(date: str) -> str:
    return rf"(?i)^(?:{_WEEKDAY}\.?,? +)?{date}(?:(?:[t:]|,? +(?:at )?){_TIME})?$"


_CLEAR = [
    _with_time(f"(?P<Y>[0-9]{{4}})[-/. 年] ?(?P<m>[0-9]{{1,2}}|{_NAME})[-/. 月] ?{_DAY}[.日]?"),
    _with_time(f"{_DAY}{_NTH}[-/. ]*(?:of )?{_NAMED_MONTH}[-/., ]*{_YEAR}"),
    _with_time(f"{_NAMED_MONTH}[-/. ]*{_DAY}{_NTH}[-/., ]+{_YEAR}"),
]
# The readings of a date such as 01/02/03. Only other dates can tell which is meant.
_ORDERS = [
    _with_time(f"{_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}"),
    _with_time(f"{_MONTH}{_GAP}{_DAY}{_GAP}{_YEAR}"),
    _with_time(f"(?P<Y>[0-9]{{2}})[-/]{_MONTH}[-/]{_DAY}"),
]
_ANY = re.compile("|".join(re.sub(r"\(\?i\)|\?P<\w>", "", own) for own in _CLEAR + _ORDERS), re.I)
_DIRECTIVES = {
    "Y": "(?P<Y>[0-9]{4})",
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


def pattern_for(date_format: str) -> str:
    """The spelling that a format of strptime's describes."""
    pieces = re.findall("%.?|[^%]", date_format.replace("%F", "%Y-%m-%d").replace("%T", "%H:%M:%S"))
    used = [piece[1:] for piece in pieces if piece[0] == "%"]
    if not set(used) <= set(_DIRECTIVES) or not {"Y", "y"} & set(used):
        raise ValueError(
            f"date_format cannot be {date_format!r}. Write one with a year, such as '%d/%m/%Y', "
            f"from the codes {' '.join(f'%{code}' for code in _DIRECTIVES)}."
        )
    pattern = "".join(_DIRECTIVES[p[1]] if p[0] == "%" else re.escape(p) for p in pieces)
    if re.fullmatch("(%[a-zA-Z])+", date_format):  # or shorter numbers would pass for dates
        return f"(?i)^{pattern.replace('{1,2}', '{2}')}$"
    has_time = bool({"H", "I"} & set(used))
    return f"(?i)^{pattern}$" if has_time else _with_time(pattern)


def find_order(blocks: Iterable[pa.Array], column: str) -> str | None:
    """The spelling of dates such as 01/02/2024, or None if the first dates are of another kind.

    `blocks` holds a column's distinct cells, and is read only as far as the doubt lasts.
    """
    orders, example = _ORDERS, None
    for cells in blocks:
        unclear = cells.filter(pc.match_substring_regex(cells, _ORDERS[0]))
        if not len(unclear) and orders is _ORDERS:
            return None
        readings = [_read(unclear, order) for order in orders]
        faults = [np.count_nonzero(np.isnan(reading)) for reading in readings]
        best = [k for k, n_faults in enumerate(faults) if n_faults == min(faults)]
        orders = [orders[k] for k in best]
        if len(orders) == 1 or min(faults):  # reading the column reports the faults
            return orders[0]
        differ = np.ptp([readings[k] for k in best], axis=0) > 0
        example = example or (differ.any() and unclear[differ.argmax()].as_py())
    if example:
        raise UnclearCell(
            column,
            example,
            "and no date there shows the order of day, month and year. Set date_format, such as "
            "'%d/%m/%Y' or '%m/%d/%Y', or write dates as 2024-01-31.",
        )
    return None if orders is _ORDERS else orders[0]


def to_seconds(cells: pa.Array, spellings: Sequence[str]) -> np.ndarray:
    """NaN where a cell is none of these spellings, nor a clear one. Without a zone it is UTC."""
    if not spellings:
        for zone in None, "UTC":  # ISO 8601, which Arrow reads ten times faster
            with contextlib.suppress(pa.ArrowInvalid):
                cells[:8].cast(kind := pa.timestamp("us", zone))  # failing on all would be slow
                return seconds(cells.cast(kind).to_numpy(zero_copy_only=False))
    times = np.full(len(cells), np.nan)
    for spelling in *spellings, *_CLEAR:
        if (unread := np.isnan(times)).any():
            times[unread] = _read(cells.filter(unread), spelling)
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
