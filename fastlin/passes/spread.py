"""Where columns' values lie, for placing knots and centres."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastlin.block import Block, Pass
from fastlin.features.basis import Basis, Expansion

_MOST_ROWS = 20_000
_MIXER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Unchanged(Basis):
    """Stands in for a basis that is not ready, and hands its columns to the pass."""

    def n_terms(self, n_columns: int) -> int:
        return n_columns

    def term_names(self, columns: Sequence[str]) -> list[str]:
        return list(columns)

    def expand(self, x: np.ndarray) -> Expansion:
        return x, None


@dataclass(frozen=True)
class SpreadPass(Pass[list[np.ndarray]]):
    """For each span of terms, a sample of its distinct rows that includes each column's extremes.

    Rows are chosen by a hash of their values, so no order or chunking of the data can change it.
    """

    spans: list[slice]

    def summarise(self, block: Block) -> list[np.ndarray]:
        columns = [column for array in block.features for column in np.atleast_2d(array.T)]
        return [_thinned(block.existing(np.array(columns[span]).T) + 0.0) for span in self.spans]

    def merge(self, a: list[np.ndarray], b: list[np.ndarray]) -> list[np.ndarray]:
        return [_thinned(np.concatenate(pair)) for pair in zip(a, b, strict=True)]

    def cycles_per_row(self, width: int) -> float:
        return 10 * len(self.spans)


def _thinned(rows: np.ndarray) -> np.ndarray:
    digest = np.zeros(len(rows), np.uint64)
    for column in rows.T:
        for _ in range(2):
            digest = (digest ^ column.view(np.uint64)) * _MIXER
            digest ^= digest >> np.uint64(29)
    # Ties for an extreme go to the lowest hash.
    ties = [
        np.flatnonzero(column == end) for column in rows.T for end in (column.min(), column.max())
    ]
    extremes = np.array([tied[digest[tied].argmin()] for tied in ties])
    lowest = np.unique(digest)[:_MOST_ROWS]
    kept = np.append(np.flatnonzero(digest <= lowest[-1]), extremes)
    return rows[kept[np.unique(digest[kept], return_index=True)[1]]]
