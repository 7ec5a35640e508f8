"""Cross-validation folds, the same as scikit-learn's however the rows come in chunks."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any, Protocol

import numpy as np

from fastlin.rows.block import Block
from fastlin.rows.keyed import KeyedPass
from fastlin.rows.passes import Pass, Preview

Counts = dict[int, dict[Hashable, int]]  # by a block's first row, then by class as they appear


class Folds(Protocol):
    n_folds: int
    keys: list[Hashable]  # of the parts

    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        """The block's rows in each fold."""


def _strata(block: Block) -> Iterator[tuple[Hashable, np.ndarray]]:
    """The complete rows of each class, or of none. A row of weight 0 keeps its place in a fold."""
    rows = np.arange(block.length) if block.dropped is None else np.flatnonzero(~block.dropped)
    if block.labels is None:
        yield None, rows
        return
    parts = [
        (part.existing_rows(), k)
        for k, part in block.select(rows).split(block.labels, len(block.classes))
    ]
    for own, k in sorted(parts, key=lambda pair: pair[0][0]):
        yield block.classes[k], own


class RowNumbersPass(Pass[np.ndarray]):
    """The positions of the rows in their source."""

    def summarise(self, block: Block) -> np.ndarray:
        return block.first_row + block.existing_rows()

    def merge(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.concatenate([a, b])


class ContiguousFolds:
    """KFold, or with labels StratifiedKFold: each class's rows are dealt out in runs."""

    def __init__(self, n_folds: int, counts: Counts | int) -> None:
        """`counts` is the number of rows if all are complete and have no labels."""
        self.n_folds, self.keys = n_folds, list[Hashable](range(n_folds))
        self._before: Counts | None = None
        totals: dict[Hashable, int] = {None: counts} if isinstance(counts, int) else {}
        if not isinstance(counts, int):
            self._before = {}
            for first_row, own in sorted(counts.items()):
                self._before[first_row] = {label: totals.get(label, 0) for label in own}
                totals |= {label: totals.get(label, 0) + count for label, count in own.items()}
        if n_folds > (most := max(totals.values(), default=0)):
            where = "" if None in totals else " in the largest class"
            raise ValueError(
                f"cv={n_folds} is more folds than there are rows{where} (n_samples={most}). "
                "Lower it."
            )
        # Sorted by class, row i would go to fold i % n_folds. That sets each class's share of each.
        self._ends, start, folds = {}, 0, np.arange(n_folds)
        for label, count in totals.items():
            self._ends[label] = np.cumsum(
                (start + count - folds - 1) // n_folds - (start - folds - 1) // n_folds
            )
            start += count

    def _rows_before(self, block: Block) -> dict[Hashable, int]:
        if self._before is None:
            return {None: block.first_row}
        if block.first_row not in self._before:
            raise ValueError(
                f"The chunks changed between two sweeps, at row {block.first_row}. Folds need a "
                "source that gives the same rows in the same chunks each time."
            )
        return self._before[block.first_row]

    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        before = self._rows_before(block)
        if block.labels is None:
            first, last = np.searchsorted(
                self._ends[None], [before[None], before[None] + block.length - 1], "right"
            )
            if first == last:
                yield int(first), block
                return
        folds = np.zeros(block.length, np.int32)
        for label, rows in _strata(block):
            folds[rows] = np.searchsorted(
                self._ends[label], before[label] + np.arange(len(rows)), "right"
            )
        yield from block.split(folds, int(folds.max()) + 1)


class ListedFolds:
    """Folds given as lists of row numbers, which may overlap and repeat."""

    def __init__(self, folds: dict[Hashable, np.ndarray]) -> None:
        """`folds` has each fold's test and training rows, and all the rows."""
        self.n_folds, self.keys = len(folds) // 2, list(folds)
        self._folds = {key: np.sort(rows) for key, rows in folds.items()}

    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        for key, rows in self._folds.items():
            start, stop = np.searchsorted(rows, [block.first_row, block.first_row + block.length])
            own = rows[start:stop].astype(np.int64) - block.first_row
            if block.rows is not None:
                own = own[np.isin(own, block.rows)]
            if len(own):
                yield key, block.select(own)


class _SameBlocks:
    """Tasks are cut as for one pass, so that every sweep of a validation meets the same blocks."""

    _sized_as: Pass[Any]

    def cycles_per_row(self, width: int) -> float:
        return self._sized_as.cycles_per_row(width)

    def min_rows(self, chunk: Preview) -> int:
        return self._sized_as.min_rows(chunk)


class CountPass(_SameBlocks, Pass[Counts]):
    deals_rows = True

    def __init__(self, sized_as: Pass[Any]) -> None:
        self._sized_as = sized_as

    def summarise(self, block: Block) -> Counts:
        return {block.first_row: {label: len(rows) for label, rows in _strata(block)}}

    without_rows = summarise

    def merge(self, a: Counts, b: Counts) -> Counts:
        return a | b


class FoldsPass(_SameBlocks, KeyedPass):
    deals_rows = True

    def __init__(self, reducer: Pass[Any], folds: Folds) -> None:
        super().__init__(reducer)
        self._sized_as, self._folds = reducer, folds

    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        return self._folds.parts(block)

    def planned(self, chunk: Preview) -> Pass[Any]:
        return self.with_passes(self._usual.planned(chunk), {}) if self._usual else self
