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

    def at_zero(self) -> np.ndarray:
        """The root for intercepts in place of the values at the centre."""
        root = self.root.copy()
        for own in root.swapaxes(0, 1):
            own[:, 0] = (
                DoubleDouble.of(own[:, 0])
                .minus_dots(DoubleDouble.of(own[:, 1:]), DoubleDouble.of(self.centre))
                .rounded
            )
        return root

    def leverage(self) -> Leverage:
        return Leverage(self.layout, self.root[:, 0], self.centre)

    def times(self, matrix: np.ndarray | float) -> Covariance:
        if np.ndim(matrix) == 0:
            return Covariance(self.layout, self.centre, self.root * matrix)
        n_rows, n_scores, width = self.root.shape
        product = np.dot(matrix, self.root.reshape(n_rows, n_scores * width))
        return Covariance(self.layout, self.centre, product.reshape(len(product), n_scores, width))


def lengths(root: np.ndarray) -> np.ndarray:
    """The norms along the first axis, safe from overflow."""
    largest = np.abs(root).max(axis=0, initial=1e-300)
    return np.sqrt(((root / largest) ** 2).sum(axis=0)) * largest
