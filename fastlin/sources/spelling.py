"""What a piece of text spells: a number, an amount, a mark for a missing value or a word."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "NaN", "nan", "NaT", "\\N")
# These could be the name of a category, so they are missing only in other columns.
MISSING_NUMBER = (*MISSING, "None", "none", "Null", "na")
FEW_LABELS = 10  # so many amounts, such as "36 months" and "60 months", are still categories
SPACERS = " '’\u00a0\u202f\u2009"  # these group thousands whatever the decimal mark is


def _number(decimal: str, grouping: str) -> str:
    group = f"[{grouping}{SPACERS}]"
    # In India the groups above the thousands have two digits.
    thousands = rf"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    lakhs = "[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}" if grouping == "," else thousands
    whole = f"(?:[0-9]+|{thousands}|{lakhs})"
    return rf"[-+−]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][-+]?[0-9]+)?"


NUMBER = {".": _number(".", ","), ",": _number(",", ".")}  # by the decimal mark

_SIGN = "[$¢-¥֏؋৲৳૱௹฿៛\u20a0-\u20c1﷼﹩＄￠￡￥￦]"  # Unicode's currency symbols
_CODE = (
    "AED|ARS|AUD|BDT|BGN|BRL|CAD|CHF|CLP|CNY|COP|CZK|DKK|EGP|EUR|GBP|GHS|HKD|HUF|IDR|ILS|INR|ISK|"
    "JPY|KES|KRW|KWD|LKR|MAD|MXN|MYR|NGN|NOK|NZD|PEN|PHP|PKR|PLN|QAR|RMB|RON|RSD|RUB|SAR|SEK|SGD|"
    "THB|TRY|TWD|TZS|UAH|UGX|USD|VND|XAF|XOF|ZAR|Fr|KSh|Ksh|RM|Rp|Rs|kr"
)
_CURRENCY = rf"(?:[A-Z]{{0,3}}{_SIGN}|(?:{_CODE})\.?\s)"
_DIGITS = rf"[.,]?\d+(?:[.,{SPACERS}]\d+)*\.?(?:[eE][-+]?\d+|D[-+]\d+)?"
_NUMERIC = re.compile(
    rf"[-+−(]*(?:{_CURRENCY}\s?)?[-+−(]?{_DIGITS}(?:,?-)?(?:\s?(?:[%‰]|{_SIGN}))?\)?"
)
# Digits follow a unit in "5 l/100km" and "1h 5m", but "1974Q2" is a label.
_UNIT = (
    r"(?!(?:st|nd|rd|th)$)(?:(?:[^\W\d_]|[°%/\"*])\D{0,24}|[cdkm]?m[23]|ft[23]"
    r"|(?<=\s)[a-z].{0,24}|[a-z]+\s\d.{0,24}|(?<=\s)\d/\d\d?)"
)
_PREFIX = rf"[<>≤≥~]=?\s?|{_CURRENCY}\s?|(?:{_CODE})\.?|R\s?(?=[\d ]+[.,]\d\d$)|'|=\""
_AMOUNT = re.compile(rf"[-+−]?(?:{_PREFIX})?[-+−]?{_DIGITS}(?:\s?{_UNIT})?")
_SURVEY_CODE = re.compile(r"\.[a-zA-Z_]")  # of Stata and SAS
_MARK = re.compile(
    rf"\W*|{_SURVEY_CODE.pattern}|#[A-Z/0]+[!?]?|(?i:n[./]? ?[ad]\.?|nan|null|none|missing)"
)
_WHOLE = re.compile(r"[-+]?[0-9]+")
_SPACE = re.compile(r"\s")


def is_numeric(text: str) -> bool:
    """A number in any country's spelling, perhaps with a currency or per cent sign."""
    return _NUMERIC.fullmatch(text) is not None


def is_amount(text: str) -> bool:
    """That, or a number with a unit or a bound, such as "12 kg" or "<5"."""
    return is_numeric(text) or _AMOUNT.fullmatch(text) is not None


def is_boolean(text: str) -> bool:
    return text.lower() in ("true", "false")


def is_mark(text: str) -> bool:
    """Whether people write this in place of a value."""
    return text in MISSING_NUMBER or _MARK.fullmatch(text) is not None


def without_marks(distinct: Collection[str]) -> list[str]:
    """The values that tell a column's kind. Beside a single one, "+" and "-" may be levels."""
    values = [text for text in distinct if not is_mark(text)]
    if len(values) > 1:
        return values
    return [text for text in distinct if not _SURVEY_CODE.fullmatch(text)]


def refuse_numbers(levels: Collection[str], column: str) -> None:
    """Numbers must not become categories just because a unit or a mark made them text."""
    if (found := disguised_numbers(levels)) is None:
        return
    number, stray = found
    fault = (
        f"such as {number!r} as text. Write them as plain numbers, without units or signs"
        if stray is None
        else f"such as {number!r}, but also {stray!r}. Make that missing, as na_values does, "
        "and the others numbers"
    )
    raise ValueError(
        f"{column} holds numbers {fault}. If it holds categories, declare it categorical."
    )


def disguised_numbers(levels: Collection[str]) -> tuple[str, str | None] | None:
    """If this text is really a column of numbers: one of them, and any stray text among them.

    Nothing but whole numbers is how people write codes, so that is not such a column.
    """
    if not re.search("[0-9]", "".join(levels)):
        return None
    distinct = [text.strip() for text in levels]
    values = without_marks(distinct)
    amounts = [text for text in values if is_amount(text)]
    if not amounts or 2 * len(amounts) < len(values):
        return None
    others = sorted(set(distinct).difference(amounts))
    measured = [text for text in amounts if not _WHOLE.fullmatch(text)]
    if len(measured) > FEW_LABELS:
        return measured[0], None
    if any(re.match("0[0-9]", text) for text in amounts):
        return None
    only_marks = len(amounts) == len(values) and all(map(is_numeric, amounts))
    only_words = (
        len(amounts) > FEW_LABELS and not measured and not re.search(r"\d", "".join(others))
    )
    return (amounts[0], others[0]) if others and (only_marks or only_words) else None


def canonical(text: str) -> str:
    """One spelling for all that look the same: composed letters, and ordinary spaces."""
    return _SPACE.sub(" ", unicodedata.normalize("NFC", text)).strip(" \ufeff\u200b")
