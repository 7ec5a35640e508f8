"""Samples of rows that no chunking changes, since a row's hash decides whether it is drawn."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastlin.kernels.codes import draw_rows
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import Pass
from fastlin.sources.chunk import width_of

_MIXER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio
_MOST_VALUES = 20_000


def hash_rows(columns: Iterable[np.ndarray]) -> np.ndarray:
    """Of columns with 64-bit entries."""
    digest = np.zeros(1, np.uint64)
    for column in columns:
        for _ in range(2):
            digest = (digest ^ column.view(np.uint64)) * _MIXER
            digest ^= digest >> np.uint64(29)
    return digest


@dataclass(frozen=True)
class Sample:
    """The `size` rows of lowest distinct hash, in that order, then those that hold an extreme."""

    hashes: np.ndarray
    values: np.ndarray  # (columns, rows)
    size: int
    n_rows: int  # of the data

    @staticmethod
    def of(hashes: np.ndarray, columns: Sequence[np.ndarray], size: int, n_rows: int) -> Sample:
        ends = np.array([(column.min(), column.max()) for column in columns])
        if not np.isfinite(ends).all():
            raise NotFinite
        ordered = np.sort(hashes)
        distinct = ordered[np.append(True, ordered[1:] != ordered[:-1])]
        kept = [np.flatnonzero(hashes <= distinct[:size][-1])]
        for column, own in zip(columns, ends, strict=True):
            for tied in (np.flatnonzero(column == end) for end in own):
                kept.append(tied[hashes[tied].argmin(0, keepdims=True)])
        rows = np.concatenate(kept)
        rows = rows[np.unique(hashes[rows], return_index=True)[1]]
        values = np.array([column[rows] for column in columns], float)
        return Sample(hashes[rows], values, size, n_rows)

    @staticmethod
    def by_position(block: Block, columns: Sequence[np.ndarray], size: int) -> Sample:
        """`columns` hold the block's existing rows."""
        hashes = hash_rows([block.existing_rows() + block.first_row + 1])
        return Sample.of(hashes, columns, size, block.n_rows)

    def merge(self, other: Sample) -> Sample:
        hashes, values = (
            np.append(self.hashes, other.hashes),
            np.hstack([self.values, other.values]),
        )
        return Sample.of(hashes, list(values), self.size, self.n_rows + other.n_rows)

    @property
    def drawn(self) -> np.ndarray:
        return self.values[:, : self.size]

    @property
    def low(self) -> np.ndarray:
        return self.values.min(axis=1)

    @property
    def high(self) -> np.ndarray:
        return self.values.max(axis=1)


@dataclass(frozen=True)
class ValuesPass(Pass[list[Sample]]):
    """For each span of terms, a sample of its distinct rows. Not even their order changes it."""

    uses_positions = False

    spans: list[slice]

    def summarise(self, block: Block) -> list[Sample]:
        columns = [column for array in block.features for column in np.atleast_2d(array.T)]
        # Adding 0 turns -0.0 into 0.0, which hashes otherwise.
        groups = [[block.existing(x) + 0.0 for x in columns[span]] for span in self.spans]
        return [Sample.of(hash_rows(own), own, _MOST_VALUES, block.n_rows) for own in groups]

    def merge(self, a: list[Sample], b: list[Sample]) -> list[Sample]:
        return list(map(Sample.merge, a, b))

    def cycles_per_row(self, width: int) -> float:
        return 10 * len(self.spans)


@dataclass(frozen=True)
class DrawPass(Pass[list[Block]]):
    """Keep each row with the chance weight * rates[class], and raise its weight to match."""

    rates: np.ndarray

    def summarise(self, block: Block) -> list[Block]:
        assert block.labels is not None
        weights = np.ones(0) if block.weights is None else block.weights.astype(float)
        rows = np.empty(block.length, np.int64)
        rows = rows[: draw_rows(block.first_row, block.labels, self.rates, weights, rows)]
        if block.rows is not None:
            rows = np.intersect1d(rows, block.rows, assume_unique=True)
        drawn = replace(block, low=()).take(rows)
        if not all(np.isfinite(array).all() for array in drawn.features):
            raise NotFinite
        drawn.weights = np.maximum(drawn.existing_weights(), 1 / self.rates[block.labels[rows]])
        return [drawn]

    def merge(self, a: list[Block], b: list[Block]) -> list[Block]:
        return a + b if len(a) < 256 else [joined(a + b)]

    def cycles_per_row(self, width: int) -> float:
        return 10 + width / 4


def joined(blocks: list[Block]) -> Block:
    """Drawn blocks as one. A column whose type differs between them gets the widest."""
    if len({tuple(map(width_of, block.features)) for block in blocks}) > 1:
        blocks = [
            replace(block, features=[x for array in block.features for x in np.atleast_2d(array.T)])
            for block in blocks
        ]
    return Block.joined(blocks)
