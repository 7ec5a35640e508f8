"""Categorical columns: their levels, the levels' order, and their coding as terms."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Literal

import numpy as np

from fastlin.kernels.codes import number_distinct, number_small
from fastlin.kernels.panel import address_of
from fastlin.sources.chunk import Coded, Part, is_missing

MAX_LEVELS = 5_000
MISSING, UNSEEN = -1, -2  # codes
_SMALL_NUMBERS = 256
LevelSet = tuple[Hashable, ...]


@dataclass(frozen=True)
class Categorical:
    """r levels as r - 1 indicators, or with coding="sign" two levels as -1 and +1.

    The reference level gets no indicator, or gets -1. By default it is the first in sorted order.
    """

    reference: Hashable = None
    coding: Literal["indicator", "sign"] = "indicator"

    def __post_init__(self) -> None:
        if self.coding not in ("indicator", "sign"):
            raise ValueError(f"coding must be 'indicator' or 'sign', not {self.coding!r}.")

    def arrange(self, levels: Iterable[Hashable], declared: LevelSet, column: str) -> LevelSet:
        """The levels in their final order, with the reference first."""
        position = {level: k for k, level in enumerate(declared)}
        ordered = sorted(in_order(levels), key=lambda level: position.get(level, len(declared)))
        if self.coding == "sign" and len(ordered) > 2:
            raise ValueError(
                f"{column} has {len(ordered)} levels, but coding='sign' is for two. "
                "Use Categorical() for indicators."
            )
        if self.reference is not None:
            (found,) = look_up((self.reference,), tuple(ordered))
            if found < 0:
                raise ValueError(
                    f"{column} has no used row with the reference level {self.reference!r}. "
                    f"Choose one of its levels: {listing(ordered)}."
                )
            ordered.insert(0, ordered.pop(found))
        return tuple(ordered)


def listing(items: Iterable[Any], most: int = 8) -> str:
    shown = [repr(item) for item in items]
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + more


def in_order(levels: Iterable[Any]) -> list[Any]:
    """Sorted, with numbers written as text in the order that they would have as numbers."""
    ordered = sorted(levels, key=lambda level: (isinstance(level, str), level))
    if not any(isinstance(_meaning(level), str) for level in ordered):
        ordered.sort(key=_meaning)
    return ordered


def _meaning(level: Any) -> Any:
    """The number or truth value that a text file's cell spells, if any."""
    if not isinstance(level, str):
        return level
    for parse in int, float:
        with contextlib.suppress(ValueError):
            return parse(level)
    return {"true": True, "false": False}.get(level.lower(), level)


def look_up(levels: LevelSet, known: LevelSet) -> np.ndarray:
    """Each level's position among the known ones, or UNSEEN.

    A file's "12" is a frame's 12, but text only ever matches the same text: "01" is not "1".
    """
    position = {level: k for k, level in enumerate(known)}
    found = [position.get(level, UNSEEN) for level in levels]
    if UNSEEN in found:
        spelled = {_meaning(level): k for k, level in enumerate(known) if isinstance(level, str)}
        for k, level in enumerate(levels):
            if found[k] == UNSEEN:
                others = position if isinstance(level, str) else spelled
                found[k] = others.get(_meaning(level), UNSEEN)
    return np.array(found, dtype=np.int32)


def all_levels(a: LevelSet, b: LevelSet) -> LevelSet:
    """Those of a, then those of b that are none of them."""
    return a if a == b else a + tuple(compress(b, look_up(b, a) == UNSEEN))


def joined_order(a: LevelSet, b: LevelSet) -> LevelSet:
    """The fuller of two declared orders. None stands for a level whose name was withheld."""
    if len(a) == len(b):
        filled = tuple(other if own is None else own for own, other in zip(a, b, strict=True))
        named = [level for level in filled if level is not None]
        agree = all(other is None or other == own for own, other in zip(filled, b, strict=True))
        if agree and len(set(named)) == len(named):
            return filled
    return max(a, b, key=len)


def recode(codes: np.ndarray, table: np.ndarray) -> np.ndarray:
    """table[codes], where MISSING stays MISSING."""
    return np.append(table, np.int32(MISSING)).take(codes, mode="wrap")


def encode(column: Part) -> tuple[np.ndarray, LevelSet]:
    """Contiguous int32 codes, and the levels that they stand for."""
    if not isinstance(column, Coded):
        return _factorise(column)
    if len(column.levels) <= min(len(column) // 4, MAX_LEVELS):  # else drop the unused ones
        return column.codes.astype(np.int32), tuple(column.levels.tolist())
    return used_levels(column.codes, column.levels)


def with_plain_dates(column: Part) -> Part:
    """Dates in one unit, so that a level is the same whatever unit it was stored in."""
    values = column.levels if isinstance(column, Coded) else column
    if values.dtype.kind not in "mM":
        return column
    values = values.astype(f"{values.dtype.kind}8[us]")
    return replace(column, levels=values) if isinstance(column, Coded) else values


def used_levels(codes: np.ndarray, levels: LevelSet | np.ndarray) -> tuple[np.ndarray, LevelSet]:
    """The same column, coded with only the levels that some row has."""
    codes, used = _factorise(codes)
    old = np.array(used, dtype=np.int64)
    kept = old[old >= 0]
    if len(kept) < len(old):
        codes = np.where(old >= 0, (old >= 0).cumsum() - 1, MISSING).astype(np.int32)[codes]
    return codes, tuple(
        levels[kept].tolist() if isinstance(levels, np.ndarray) else (levels[k] for k in kept)
    )


def _factorise(values: np.ndarray) -> tuple[np.ndarray, LevelSet]:
    codes = np.empty(len(values), np.int32)
    if values.dtype.kind in "biu":  # most labels are small whole numbers, which need no hashing
        found = np.zeros(_SMALL_NUMBERS, np.int64)
        whole = np.ascontiguousarray(values, np.int64)
        if (count := number_small(address_of(whole), found, codes)) >= 0:
            return codes, tuple(found[:count].astype(values.dtype).tolist())
    words = _as_words(values)
    for capacity in 256, 1 << len(values).bit_length():
        slots, first_rows = np.full(4 * capacity, -1, np.int32), np.empty(capacity, np.int64)
        count = number_distinct(address_of(words), words.itemsize // 8, slots, first_rows, codes)
        if count >= 0:
            break
    # Different bytes can be the same value: two equal objects, or 0.0 and -0.0.
    position: dict[Hashable, int] = {}
    table = [
        MISSING if is_missing(value) else position.setdefault(value, len(position))
        for value in values[first_rows[:count]].tolist()
    ]
    return codes if len(position) == count else np.array(table, np.int32)[codes], tuple(position)


def _as_words(values: np.ndarray) -> np.ndarray:
    """The values as contiguous records of whole 8-byte words. Objects count by their address."""
    kind = values.dtype.kind
    if kind == "T":
        return _as_words(values.astype(object))
    if kind in "US":
        return np.ascontiguousarray(
            values, f"{kind}{-(-values.itemsize // 8) * (2 if kind == 'U' else 8)}"
        )
    if kind in "biuf" and values.itemsize != 8:
        return values.astype(np.float64)
    return np.ascontiguousarray(values)


def union(a: LevelSet, b: LevelSet) -> LevelSet:
    return a if a == b else tuple(dict.fromkeys(a + b))
