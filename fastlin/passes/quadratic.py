"""Quadratic functions of a row's terms."""

from __future__ import annotations

import numpy as np

from fastlin.block import Block, NotFinite
from fastlin.kernels import quadratic
from fastlin.layout import Layout
from fastlin.passes.linear import Scores


class PanelTerms:
    """All of a row's terms as panel columns, in the order `layout.numeric_first`."""

    def __init__(self, layout: Layout, centre: np.ndarray) -> None:
        """Only the numeric terms are centred."""
        self.n_terms, self._frame = layout.n_terms, np.ones((2, 1 + len(layout.numeric)))
        self._frame[1, 1:] = centre[layout.numeric]
        columns = np.append(1 + np.argsort(layout.numeric_first), 0)[layout.level_terms]
        self._spread = np.array([columns, layout.level_values], dtype=np.int64)

    def of(self, block: Block) -> quadratic.Terms:
        return self._frame, block.level_table(), self._spread


class QuadraticMap(Scores):
    """offset[k] - |triangles[k] @ [1, terms - centre]|^2 / 2, with terms as in `PanelTerms`."""

    def __init__(
        self, layout: Layout, triangles: np.ndarray, offset: np.ndarray, centre: np.ndarray
    ) -> None:
        super().__init__(offset)
        self.layout, self.triangles, self.centre = layout, triangles, centre
        self._terms = PanelTerms(layout, centre)

    def cycles_per_row(self, width: int) -> float:
        return 2 * width + self.n_scores * (self.layout.n_terms + 8) ** 2 / 14

    def apply(self, block: Block, out: np.ndarray) -> None:
        n_columns = 1 + self.layout.n_terms
        reader = block.feature_reader(self.n_scores + n_columns - len(self.layout.numeric))
        buffers = reader.panel(columns=n_columns), reader.panel("scores", self.n_scores)
        model = self._terms.of(block), self.triangles, self.finite_offset, self.link, self._bias
        if not quadratic.quadratic_scores(reader.table, *model, *buffers, out.view(np.float64)):
            raise NotFinite
