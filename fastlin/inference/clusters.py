"""Cluster ids, which compare by value whatever their type, and sums by cluster."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin.design.categories import MISSING
from fastlin.kernels.codes import number_distinct
from fastlin.kernels.panel import address_of
from fastlin.sources.chunk import Coded, Part, is_missing

# Text is a number only as programs print numbers, so "007", "1.10" and "12E3" stay codes.
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]{0,99}))(?:\.0+|,0)?")
_FRACTION = re.compile(r"-?[0-9]+\.[0-9]+")
_SCIENTIFIC = re.compile(r"-?[0-9](?:\.[0-9]+)?[eE][+-][0-9]{2}")
_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:[0-9]{2}(?::[0-9.]{2,12})?)?")
_TRUTHS = {"True": 1, "true": 1, "TRUE": 1, "False": 0, "false": 0, "FALSE": 0}


def number_clusters(values: Part) -> tuple[np.ndarray, np.ndarray]:
    """Each row's position among the distinct ids, or MISSING, and those ids.

    They are int64 if all are whole numbers that fit it, and objects otherwise.
    """
    if isinstance(values, Coded):
        codes, first_rows = _number(np.maximum(values.codes, MISSING).astype(np.int64))
        used = values.codes[first_rows]
        positions = np.full(len(used), MISSING)
        positions[used >= 0], ids = number_clusters(values.levels[used[used >= 0]])
        return positions[codes], ids
    if values.dtype.kind in "biu" and values.max(initial=0) <= np.iinfo(np.int64).max:
        whole = values.astype(np.int64)
        codes, first_rows = _number(whole)
        return codes, whole[first_rows]
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        if (whole == values).all() and np.abs(values).max(initial=0) < np.float64(2**63):
            return number_clusters(whole)

    if values.dtype.kind == "O":  # objects of different types compare reliably only as ids
        codes, ids = np.arange(len(values)), _as_ids(values)
    elif values.dtype.kind in "mM":  # `tolist` would make bare integers of some units
        codes, first_rows = _number(values.astype(np.int64))
        ids = np.fromiter(_times(values[first_rows]), object, len(first_rows))
    else:
        codes, first_rows = _number(values)
        ids = _as_ids(values[first_rows].tolist())
    present = np.not_equal(ids, np.array(None))
    positions = np.full(len(ids), MISSING)
    positions[present], first_rows = _number(ids[present])
    return positions[codes], ids[present][first_rows]


def _number(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes in the order of first appearance, and the first row of each, by hashing."""
    if ids.dtype == np.int64:
        ids, codes = np.ascontiguousarray(ids), np.empty(len(ids), np.int32)
        slots = np.full(2 << len(ids).bit_length(), -1, np.int32)
        first_rows = np.empty(len(ids), np.int64)
        return codes, first_rows[: number_distinct(address_of(ids), 1, slots, first_rows, codes)]
    first: dict[Hashable, int] = {}
    try:
        rows = np.fromiter(map(first.setdefault, ids.tolist(), range(len(ids))), np.int64, len(ids))
    except TypeError as error:
        raise TypeError(
            f"groups holds an {error}. Give numbers, text, dates or tuples of those."
        ) from None
    return _number(rows)


def _as_ids(values: Any) -> np.ndarray:
    ids = list(map(_id, values))
    if all(type(own) is int for own in ids):
        with contextlib.suppress(OverflowError):
            return np.array(ids, np.int64)
    return np.fromiter(ids, object, len(ids))


def _id(value: Any) -> Hashable:
    """What equal ids have in common, or None for a missing one."""
    if isinstance(value, str):
        return _spelled(value)
    if isinstance(value, tuple):
        parts = tuple(map(_id, value))
        return None if None in parts else parts
    if is_missing(value):
        return None
    if isinstance(value, datetime.date | datetime.timedelta | np.datetime64 | np.timedelta64):
        return _time(value)
    return value.item() if isinstance(value, np.generic) else value


def _spelled(text: str) -> Hashable:
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    if _SCIENTIFIC.fullmatch(text) or (_FRACTION.fullmatch(text) and repr(float(text)) == text):
        return float(text)
    if _DATE.fullmatch(text):
        with contextlib.suppress(ValueError):
            return _time(np.datetime64(text))
    return _TRUTHS.get(text, text)


def _time(value: Any) -> Hashable:
    if hasattr(value, "to_numpy"):  # pandas keeps its nanoseconds this way, in UTC
        value = value.to_numpy()
    elif isinstance(value, datetime.timedelta):
        value = np.timedelta64(value)
    elif isinstance(value, datetime.datetime):
        ahead = value.utcoffset() or datetime.timedelta()
        value = np.datetime64(value.replace(tzinfo=None) - ahead)
    elif isinstance(value, datetime.date):
        value = np.datetime64(value)
    return _times(np.array([value]))[0]


def _times(values: np.ndarray) -> list[Hashable]:
    """Whole seconds and nanoseconds, which unlike any one unit can hold every date."""
    kind: Any = values.dtype.type  # no id of the user's holds a type, so none can equal these
    whole = values.astype(f"{values.dtype.kind}8[s]")
    parts = (part.astype(np.int64).tolist() for part in (whole, (values - whole).astype("m8[ns]")))
    return [
        None if missing else (kind, seconds, nanoseconds)
        for missing, seconds, nanoseconds in zip(np.isnat(values), *parts, strict=True)
    ]


@dataclass(frozen=True)
class ClusterSums:
    """Sums by cluster, in parts that may share clusters.

    Parts are added up only once the later ones outnumber the first in clusters. That keeps the
    time linear in the clusters for any number of chunks, and the memory too.
    """

    ids: tuple[np.ndarray, ...]
    sums: tuple[np.ndarray, ...]  # a row for each id
    length: int  # of all the parts

    def merge(self, other: ClusterSums) -> ClusterSums:
        both = ClusterSums(self.ids + other.ids, self.sums + other.sums, self.length + other.length)
        return both.added_up() if both.length > 2 * len(both.ids[0]) else both

    def added_up(self) -> ClusterSums:
        """In one part."""
        if len(self.ids) == 1:
            return self
        ids = np.concatenate(self.ids)
        codes, first_rows = _number(ids)
        total, start = np.zeros((len(first_rows), *self.sums[0].shape[1:])), 0
        for part in self.sums:
            total[codes[start : start + len(part)]] += part
            start += len(part)
        return ClusterSums((ids[first_rows],), (total,), len(total))
