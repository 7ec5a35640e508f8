"""A small weighted sample that stands in for all the rows."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlin import precision
from fastlin.block import Block, NotFinite, Pass
from fastlin.chunk import width_of
from fastlin.kernels.codes import draw_rows


@dataclass(frozen=True)
class SamplePass(Pass[list[Block]]):
    """Keep each row with the chance weight * rates[class], and raise its weight to make up for it.

    The draw depends on the row's position alone, not on how the rows come in chunks.
    """

    rates: np.ndarray

    def summarise(self, block: Block) -> list[Block]:
        assert block.labels is not None
        weights = (
            np.ones(0) if block.weights is None else np.nan_to_num(block.weights.astype(float))
        )
        rows = np.empty(block.length, np.int64)
        rows = rows[: draw_rows(block.first_row, block.labels, self.rates, weights, rows)]
        if block.rows is not None:
            rows = np.intersect1d(rows, block.rows, assume_unique=True)
        features = [array[rows] for array in block.features]
        if not all(np.isfinite(array).all() for array in features):
            raise NotFinite
        labels = block.labels[rows]
        raised = np.maximum(weights[rows] if len(weights) else 1.0, 1 / self.rates[labels])
        codes = tuple(codes[rows] for codes in block.codes)
        return [
            Block(
                len(rows),
                features,
                [],
                raised,
                None,
                codes,
                block.levels,
                (),
                labels,
                block.classes,
            )
        ]

    def merge(self, a: list[Block], b: list[Block]) -> list[Block]:
        return a + b if len(a) < 256 else [joined(a + b)]

    def cycles_per_row(self, width: int) -> float:
        return 10 + width / 4


def joined(blocks: list[Block]) -> Block:
    """Sampled blocks as one."""
    n_rows, first = sum(block.n_rows for block in blocks), blocks[0]
    features = joined_features(blocks) if first.features else []
    weights = np.concatenate([block.existing_weights() for block in blocks])
    labels = np.concatenate([block.labels for block in blocks if block.labels is not None])
    codes = tuple(map(np.concatenate, zip(*(block.codes for block in blocks), strict=True)))
    return Block(
        n_rows, features, [], weights, None, codes, first.levels, (), labels, first.classes
    )


def joined_features(blocks: list[Block]) -> list[np.ndarray]:
    """The blocks' features, as few matrices as keep each column's precision in its type."""
    matrices = [
        b.features[0]
        if len(b.features) == 1 and b.features[0].ndim == 2
        else np.column_stack(b.features)
        for b in blocks
    ]
    if max(map(precision.coarsest, blocks)) == precision.DOUBLE:
        return [np.concatenate(matrices, dtype=float)]
    matrix, sizes = np.concatenate(matrices), np.array(list(map(_float_sizes, blocks)))
    # A column whose type differs between blocks gets the widest, so that no value changes.
    widest = sizes.max(axis=0)
    starts = np.flatnonzero(np.diff(widest, prepend=0))
    runs = zip(np.split(matrix, starts[1:], axis=1), widest[starts], strict=True)
    return [run.astype(f"f{size}", copy=False) for run, size in runs]


def _float_sizes(block: Block) -> np.ndarray:
    sizes = [array.itemsize if array.dtype.kind == "f" else 8 for array in block.features]
    return np.repeat(sizes, [width_of(array) for array in block.features])
