"""Linear functions of a row's terms."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fastlin.block import Block, NotFinite, RowRule
from fastlin.kernels import levels, scores
from fastlin.kernels.panel import Reader
from fastlin.layout import Layout


class LinearMap(RowRule):
    """offset + coef @ (terms - centre). A centre near the data keeps the digits of large values."""

    def __init__(
        self, layout: Layout, coef: np.ndarray, offset: np.ndarray, centre: np.ndarray
    ) -> None:
        self.layout, self.coef, self.offset, self.centre = layout, coef, offset, centre
        self.n_outputs = len(coef)

    @cached_property
    def _arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        numeric = self.layout.numeric
        frame, coef = np.ones((2, 1 + len(numeric))), np.empty((len(self.coef), 1 + len(numeric)))
        frame[1, 1:], coef[:, 1:], coef[:, 0] = (
            self.centre[numeric],
            self.coef[:, numeric],
            self.offset,
        )
        if self.layout.has_levels:  # codes cannot be centred
            uncentred = self.centre.copy()
            uncentred[numeric] = 0.0
            coef[:, 0] -= (self.coef * uncentred).sum(axis=1)
        return frame, coef, self.layout.effects(self.coef)

    def model(self, block: Block) -> scores.Model:
        frame, coef, effects = self._arrays
        return (
            frame,
            coef,
            levels.describe(block.codes, [len(own) for own in block.levels]),
            effects,
        )

    def apply(self, block: Block, out: np.ndarray) -> None:
        if self.n_outputs == 1:
            reader = Reader(block.features, block.n_rows, block.rows, packer=scores.score_run)
            finite = scores.predict_one(reader.table, self.model(block), out)
        else:
            reader = block.feature_reader(self.n_outputs)
            buffers = reader.panel(), reader.panel("scores", self.n_outputs)
            finite = scores.predict(reader.table, self.model(block), *buffers, out)
        if not finite:
            raise NotFinite

    def __call__(self, block: Block) -> np.ndarray:
        """The outputs for all of the block's arrays, with zeros where no row exists."""
        out = np.zeros((block.length, self.n_outputs))
        self.apply(block, out)
        return out
