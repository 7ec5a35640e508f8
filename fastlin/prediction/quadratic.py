"""Quadratic functions of a row's terms."""

from __future__ import annotations

import functools
from typing import Self

import numpy as np

from fastlin.design.layout import Layout
from fastlin.kernels import quadratic
from fastlin.prediction.linear import Scores
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import RowRule
from fastlin.system.blas import serial_blas


class PanelTerms:
    """All of a row's terms as panel columns, in the order `layout.numeric_first`."""

    def __init__(self, layout: Layout, centre: np.ndarray) -> None:
        """Only the numeric terms are centred."""
        self.n_terms, self._frame = layout.n_terms, np.ones((2, 1 + len(layout.numeric)))
        self._frame[1, 1:] = centre[layout.numeric]
        columns = np.append(1 + np.argsort(layout.numeric_first), 0)[layout.level_terms]
        self._placement = np.array([columns, layout.level_values], dtype=np.int64)

    def of(self, block: Block) -> quadratic.Terms:
        return self._frame, block.level_table(), self._placement


class QuadraticMap(Scores):
    """offset[k] - |triangles[k] @ [1, terms - centre]|^2 / 2, with terms as in `PanelTerms`."""

    def __init__(
        self, layout: Layout, triangles: np.ndarray, offset: np.ndarray, centre: np.ndarray
    ) -> None:
        super().__init__(offset)
        self.layout, self.triangles, self.centre = layout, triangles, centre

    def giving(self, output: int) -> Self:
        rule = super().giving(output)
        rule._terms = self._terms  # for all copies to share
        return rule

    @functools.cached_property
    def _terms(self) -> PanelTerms:
        return PanelTerms(self.layout, self.centre)

    def cycles_per_row(self, width: int) -> float:
        return 2 * width + self.n_scores * (self.layout.n_terms + 8) ** 2 / 14

    def apply(self, block: Block, out: np.ndarray) -> None:
        n_columns = 1 + self.layout.n_terms
        reader = block.feature_reader(self.n_scores + n_columns - len(self.layout.numeric))
        buffers = reader.panel(columns=n_columns), reader.panel("scores", self.n_scores)
        model = self._terms.of(block), self.triangles, self.finite_offset, self.output, self._bias
        if not quadratic.quadratic_scores(reader.table, *model, *buffers, out.view(np.float64)):
            raise NotFinite


class Leverage:
    """|root @ [1, terms - centre]|^2 for each row: with the inverse Hessian's root, x' H^-1 x."""

    def __init__(self, layout: Layout, root: np.ndarray, centre: np.ndarray) -> None:
        p, on_panel = layout.n_terms, layout.numeric_only(centre)
        # Rotating the rows changes no length, and a triangle halves the work.
        with serial_blas(p):
            flipped = np.flip(np.linalg.qr(root_for_panel(layout, root, centre)[:, ::-1], mode="r"))
        triangle = np.zeros((p + 1, p + 1))
        triangle[p + 1 - len(flipped) :] = flipped
        self._map = QuadraticMap(
            layout, triangle[None, 1:].copy(), -(triangle[:1, 0] ** 2) / 2, on_panel
        )

    def of(self, block: Block) -> np.ndarray:
        return -2 * self._map(block)[:, 0]

    def cycles_per_row(self, width: int) -> float:
        return self._map.cycles_per_row(width)


def root_for_panel(layout: Layout, root: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Rows that apply to [1, terms - centre], made to apply to the columns of `PanelTerms`."""
    constant = root[..., 0] - (root[..., 1:] * layout.levels_only(centre)).sum(axis=-1)
    return np.concatenate([constant[..., None], root[..., 1 + layout.numeric_first]], axis=-1)


def require_leverage_below_one(block: Block, room: np.ndarray, what: str, cure: str) -> None:
    """`room` is 1 - leverage."""
    if (own := block.existing(room)).min() < 1e-11:
        row = block.first_row + block.existing_rows()[own.argmin()]
        raise ValueError(
            f"Row {row} alone determines a coefficient, as the only row of a level does. Its "
            f"leverage is 1, which leaves {what} undefined. Remove the row or its column, or "
            f"{cure}."
        )


class Interval(RowRule):
    """prediction -+ sqrt(|root @ [1, terms - centre]|^2 + noise) * multiple."""

    n_outputs = 2

    def __init__(
        self, prediction: Scores, leverage: Leverage, noise: float, multiples: np.ndarray
    ) -> None:
        """`multiples` has one for each of the prediction's outputs."""
        self.prediction, self.leverage = prediction, leverage
        self.noise, self.multiples = noise, multiples
        self.n_outputs = 2 * len(multiples)

    def apply(self, block: Block, out: np.ndarray) -> None:
        middle = block.existing(self.prediction(block))
        deviations = np.sqrt(block.existing(self.leverage.of(block)) + self.noise)
        reach, rows = (
            deviations[:, None] * self.multiples,
            slice(None) if block.rows is None else block.rows,
        )
        out[rows] = np.hstack([middle - reach, middle + reach])

    def cycles_per_row(self, width: int) -> float:
        return self.prediction.cycles_per_row(width) + self.leverage.cycles_per_row(width)
