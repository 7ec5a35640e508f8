"""Warnings about the levels in files, given as soon as they are met."""

from __future__ import annotations

import warnings
from collections.abc import Iterator

import numpy as np

from fastlin.sources.chunk import Chunk, Coded
from fastlin.sources.selection import Selection

MANY_LEVELS = 1_000
_MOST_WATCHED = 5_000  # of one column; a fit refuses more


class LevelWatch:
    """Each warning is given once, however many sweeps there are."""

    def __init__(self) -> None:
        self._levels: dict[str, dict[object, object]] = {}  # by column, then without case
        self._warned: set[str | None] = set()

    def over(
        self, chunks: Iterator[Chunk], selection: Selection, by_default: bool
    ) -> Iterator[Chunk]:
        """`by_default` says that the user did not choose the features."""
        unasked = [
            name for name in selection.features if by_default and name not in selection.verbatim
        ]
        for chunk in chunks:
            columns = dict(zip(selection.features, chunk.parts, strict=False))
            for name, part in (columns | dict.fromkeys(selection.labels, chunk.target)).items():
                if isinstance(part, Coded) and len(self._levels.get(name, ())) <= _MOST_WATCHED:
                    self._add(name, part, chunk)
            self._count({name: len(self._levels[name]) for name in unasked if name in self._levels})
            yield chunk

    def _add(self, name: str, part: Coded, chunk: Chunk) -> None:
        levels, seen = part.levels, self._levels.setdefault(name, {})
        if not part.is_text and len(levels) > MANY_LEVELS // 10:  # a dictionary lists unused ones
            levels = levels[np.unique(part.codes[part.codes >= 0])]
        was_typed = chunk.row_word == "line" and levels.dtype.kind == "O"
        for level in levels[: _MOST_WATCHED + 1].tolist():
            other = seen.setdefault(level.casefold() if was_typed else level, level)
            if other != level and was_typed:
                self._warn(
                    name,
                    f"Column {name!r} holds {other!r} and, in {chunk.origin}, {level!r}. They "
                    "differ only in case, but count as two levels. If they mean the same, spell "
                    "them alike.",
                )

    def _count(self, counts: dict[str, int]) -> None:
        largest = max(counts, key=counts.__getitem__, default="")
        if sum(counts.values()) > MANY_LEVELS and counts[largest] <= _MOST_WATCHED:
            self._warn(
                None,
                f"Every other column is a feature by default, and the text among them makes "
                f"{sum(counts.values()):,} indicators so far, {counts[largest]:,} of them for "
                f"{largest!r}. That fit is slow. Unless you mean it, list the columns to use in "
                "features= (--features).",
            )

    def _warn(self, subject: str | None, message: str) -> None:
        if subject not in self._warned:
            self._warned.add(subject)
            warnings.warn(message, stacklevel=2)
