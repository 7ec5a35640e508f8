"""How sure the coefficients are: classical and sandwich covariances."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlin.block import Rows
from fastlin.chunk import Part
from fastlin.layout import Layout
from fastlin.models.least_squares import LeastSquaresFit
from fastlin.moments import Moments
from fastlin.passes.quadratic import Leverage, PanelTerms, root_for_panel
from fastlin.passes.robust import (
    ClusterScores,
    ClusterScoresPass,
    Residuals,
    RowScores,
    RowScoresPass,
)
from fastlin.runtime import serial_blas
from fastlin.wide import Wide

ROBUST = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}  # and the power of 1 - leverage in each


@dataclass(frozen=True)
class Spread:
    """A covariance R'R of each score's value at the centre, and its slopes."""

    layout: Layout
    centre: np.ndarray
    root: np.ndarray  # (rows, scores, 1 + terms)

    def at_zero(self) -> np.ndarray:
        """The root for intercepts in place of the values at the centre."""
        root = self.root.copy()
        for own in root.swapaxes(0, 1):
            own[:, 0] = (
                Wide.of(own[:, 0]).minus_dots(Wide.of(own[:, 1:]), Wide.of(self.centre)).rounded
            )
        return root

    def leverage(self) -> Leverage:
        return Leverage(self.layout, self.root[:, 0], self.centre)

    def times(self, matrix: np.ndarray | float) -> Spread:
        if np.ndim(matrix) == 0:
            return Spread(self.layout, self.centre, self.root * matrix)
        return Spread(self.layout, self.centre, np.tensordot(matrix, self.root, axes=1))


def inverse_cross_products(fit: LeastSquaresFit, layout: Layout, centred: bool) -> Spread:
    """(X'WX)^-1. Where it is singular, this inverse is right for what the data determine."""
    scale, m, centre = fit.moments.scale, 1 + layout.n_terms, fit.centre()
    whitener, gap = fit.factor.whitener(), (fit.mean[1:m] - centre * scale[1:m]).rounded
    root = np.zeros((len(whitener) + centred, m))
    root[: len(whitener), 0] = -(whitener * gap).sum(axis=1)
    root[: len(whitener), 1:] = whitener * scale[1:m]
    if centred:  # the mean of y is independent of the slopes
        root[-1, 0] = fit.moments.weight**-0.5
    return Spread(layout, centre, root[:, None] * scale[0] ** 0.5)


def lengths(root: np.ndarray) -> np.ndarray:
    """The norms along the first axis, safe from overflow."""
    largest = np.abs(root).max(axis=0, initial=1e-300)
    return np.sqrt(((root / largest) ** 2).sum(axis=0)) * largest


@dataclass(frozen=True)
class Sandwich:
    spread: Spread
    n_clusters: int | None


def sandwich(
    rows: Rows,
    bread: Spread,
    residuals: Residuals,
    kind: str,
    groups: str | Part | None,
    frequencies: bool,
    fitted_to: tuple[int, float],
) -> Sandwich:
    """H^-1 (sum of score score') H^-1, with the small-sample factors of HC1 and of clusters.

    `bread` is H^-1, and `fitted_to` the fit's number of rows and their total weight.
    """
    n_parameters, n_scores, _ = bread.root.shape
    n, n_clusters = fitted_to[1] if frequencies else fitted_to[0], None
    # Scores come in the residuals' units, so the bread is taken out of the weights' unit.
    unit = residuals.weight_unit ** (0.5 if frequencies and kind != "cluster" else 1)
    root = bread.root / unit**0.5
    with serial_blas(n_parameters):
        if groups is not None:
            sums = rows.reduce(
                ClusterScoresPass(residuals, PanelTerms(bread.layout, bread.centre), groups)
            )
            _require_same_rows(sums, residuals, fitted_to)
            assert sums is not None
            if not isinstance(groups, str) and len(groups) > sums.n_read:
                raise ValueError("groups is longer than the data. Give it one value for each row.")
            if (n_clusters := len(sums.clusters)) < 2:
                raise ValueError(
                    "groups holds only one cluster. Give at least two, or use cov='HC1'."
                )
            on_panel = root_for_panel(bread.layout, root, bread.centre).reshape(n_parameters, -1)
            whitened = sums.sums.reshape(n_clusters, -1) @ on_panel.T
            correction = n_clusters / (n_clusters - 1) * _ratio(n - 1, n - n_parameters)
            middle = whitened.T @ whitened * correction
        else:
            if ROBUST[kind] and n_scores > 1:
                raise ValueError(
                    f"{kind} is not defined for more than two classes. Use HC0 or HC1."
                )
            leverage = bread.leverage() if ROBUST[kind] else None
            scores = rows.reduce(RowScoresPass(residuals, frequencies, leverage, ROBUST[kind]))
            _require_same_rows(scores, residuals, fitted_to)
            assert scores is not None
            middle = _whitened_scatter(scores.moments, bread, root)
            middle *= _ratio(n, n - n_parameters) if kind == "HC1" else 1
        return Sandwich(bread.times(_square_root(middle) / unit**0.5 / residuals.unit), n_clusters)


def _square_root(matrix: np.ndarray) -> np.ndarray:
    """R with R'R the given matrix, which may be singular."""
    if not np.isfinite(matrix).all():
        return np.full_like(matrix, np.nan)
    values, axes = np.linalg.eigh(matrix)
    return axes.T * np.sqrt(np.maximum(values, 0))[:, None]


def _ratio(a: float, b: float) -> float:
    return a / b if b > 0 else np.nan


def _whitened_scatter(pairs: list[Moments | None], bread: Spread, root: np.ndarray) -> np.ndarray:
    """The sum of (root @ score)(root @ score)', taken in double-double where it cancels.

    Moments need positive weights, so 2 s_k s_l comes as (s_k + s_l)^2 - s_k^2 - s_l^2.
    """
    n_scores, middle = root.shape[1], np.zeros((len(root), len(root)))
    sums, index = root.sum(axis=1), iter(pairs)
    for k in range(n_scores):
        for other in range(k + 1):
            if (moments := next(index)) is None:
                continue
            moments = moments.expanded(bread.layout)
            scale = np.append(1.0, moments.scale[1:])
            gram = moments.about(np.append(0.0, bread.centre) * scale)[:, :-1].mirrored()
            left, right = root[:, k], root[:, other] if other < k else 2 * root[:, k] - sums
            left, right = (rows / scale / moments.scale[0] ** 0.5 for rows in (left, right))
            product = (Wide.of(left) @ gram @ right.T).rounded
            middle += (product + product.T) / 2
    return middle


def _require_same_rows(
    found: RowScores | ClusterScores | None, residuals: Residuals, fitted: tuple[int, float]
) -> None:
    n_rows, weight = (found.n_rows, found.weight / residuals.weight_unit) if found else (0, 0.0)
    if n_rows != fitted[0] or not np.isclose(weight, fitted[1], rtol=1e-6, atol=0):
        raise ValueError(
            f"The model was fitted to {fitted[0]:,} rows of total weight {fitted[1]:.7g}, but "
            f"these are {n_rows:,} of total weight {weight:.7g}. Give the same X, y and "
            "sample_weight as to fit."
        )
