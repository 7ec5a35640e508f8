"""Linear functions of a row's terms."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np

from fastlin.block import Block, NotFinite, RowRule
from fastlin.kernels import levels, links, scores
from fastlin.kernels.panel import Reader
from fastlin.layout import Layout


class Scores(RowRule):
    """A score for each target or class of a row, and what a link from `kernels.links` makes of them.

    An offset of -inf rules a class out.
    """

    def __init__(self, offset: np.ndarray) -> None:
        self.offset, self.link = offset, links.SCORES
        self.n_scores = self.n_outputs = len(offset)
        self._bias = np.zeros(len(offset) + 1)
        self._bias[:-1][offset == -np.inf] = -np.inf

    def linked(self, link: int) -> Self:
        rule = copy.copy(self)
        rule.link, rule.dtype = link, np.int64 if link == links.LABEL else np.float64
        if link != links.SCORES:
            rule.n_outputs = 1 if link == links.LABEL else max(self.n_scores, 2)
        return rule

    @property
    def finite_offset(self) -> np.ndarray:
        return np.where(self._bias[:-1] == 0, self.offset, 0.0)

    def cycles_per_row(self, width: int) -> float:
        return width * (2 + self.n_scores / 8) + 8 * self.n_scores

    def __call__(self, block: Block) -> np.ndarray:
        """The outputs for all of the block's arrays, with zeros where no row exists."""
        out = np.zeros((block.length, self.n_outputs), self.dtype)
        self.apply(block, out)
        return out


class LinearMap(Scores):
    """offset + coef @ (terms - centre). A centre near the data keeps the digits of large values."""

    def __init__(
        self, layout: Layout, coef: np.ndarray, offset: np.ndarray, centre: np.ndarray
    ) -> None:
        super().__init__(offset)
        self.layout, self.coef, self.centre = layout, coef, centre
        self._arrays = self._kernel_arrays()

    def _kernel_arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        numeric = self.layout.numeric
        frame, coef = np.ones((2, 1 + len(numeric))), np.empty((len(self.coef), 1 + len(numeric)))
        frame[1, 1:], coef[:, 1:], coef[:, 0] = (
            self.centre[numeric],
            self.coef[:, numeric],
            self.finite_offset,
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
        common, cells = (self.model(block), self.link, self._bias), out.view(np.float64)
        if self.n_scores == 1:
            reader = Reader(block.features, block.n_rows, block.rows, packer=scores.score_run)
            finite = scores.predict_one(reader.table, *common, cells)
        else:
            reader = block.feature_reader(self.n_scores)
            buffers = reader.panel(), reader.panel("scores", self.n_scores)
            finite = scores.predict(reader.table, *common, *buffers, cells)
        if not finite:
            raise NotFinite
