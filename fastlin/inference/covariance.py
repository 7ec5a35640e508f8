"""A covariance of coefficients, held as its root."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlin.design.layout import Layout
from fastlin.linalg.double_double import DoubleDouble
from fastlin.prediction.quadratic import Leverage


@dataclass(frozen=True)
class Covariance:
    """A covariance R'R of each score's value at the centre, and its slopes."""

    layout: Layout
    centre: np.ndarray
    root: np.ndarray  # (rows, scores, 1 + terms)
    # For one score, the same covariance as diag(g)^2 + R'R, with few rows in R.
    parts: tuple[np.ndarray, np.ndarray] | None = None

    def at_zero(self, factor: float = 1.0) -> np.ndarray:
        """The root for intercepts in place of the values at the centre, times a factor."""
        root, numeric = self.root * factor, self.layout.numeric
        for own in root.swapaxes(0, 1):
            constants = DoubleDouble.of(own[:, 0])
            if self.layout.has_levels:  # an indicator's centre is too small to cancel digits
                constants -= np.einsum("ij,j->i", own[:, 1:], self.layout.levels_only(self.centre))
            slopes, centre = (
                DoubleDouble.of(own[:, 1 + numeric]),
                DoubleDouble.of(self.centre[numeric]),
            )
            own[:, 0] = constants.minus_dots(slopes, centre).rounded
        return root

    def around(self, scores: np.ndarray) -> Covariance:
        """This covariance on both sides of the products of scores, (rows, scores, 1 + terms)."""
        scores, root = (own.reshape(len(own), scores[0].size) for own in (scores, self.root))
        if len(scores) > len(root):
            product = np.linalg.qr(scores @ root.T, mode="r") @ root
        elif self.parts:
            product = scores @ self.parts[1].T @ self.parts[1]
            product += scores * self.parts[0] ** 2
        else:
            product = scores @ root.T @ root
        return Covariance(
            self.layout, self.centre, product.reshape(len(product), *self.root.shape[1:])
        )

    def leverage(self) -> Leverage:
        return Leverage(self.layout, self.root[:, 0], self.centre)

    def times(self, matrix: np.ndarray) -> Covariance:
        n_rows, n_scores, width = self.root.shape
        product = np.dot(matrix, self.root.reshape(n_rows, n_scores * width))
        return Covariance(self.layout, self.centre, product.reshape(len(product), n_scores, width))


def lengths(root: np.ndarray) -> np.ndarray:
    """The norms along the first axis, safe from overflow."""
    squares = np.einsum("i...,i...->...", root, root)
    if not root[:, (squares < 1e-200) | (squares == np.inf)].any():
        return np.sqrt(squares)
    largest = np.abs(root).max(axis=0, initial=1e-300)
    return np.sqrt(((root / largest) ** 2).sum(axis=0)) * largest
