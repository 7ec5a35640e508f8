"""Sandwich covariances: robust to unequal variances, or to dependence within clusters."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin.inference.covariance import Covariance, lengths
from fastlin.inference.fitted_rows import FittedRows, ScoreSum, require_fitted_rows
from fastlin.inference.scores import ClusterScoresPass, Residuals, RowScoresPass, Totals
from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.double_double import DOUBLE, DoubleDouble
from fastlin.moments.state import Moments
from fastlin.rows.passes import Pass, Rows
from fastlin.sources.chunk import Part
from fastlin.system.blas import serial_blas

ROBUST = {"HC0": 0.0, "HC1": 0.0, "HC2": 0.5, "HC3": 1.0}  # and the power of 1 - leverage in each


@dataclass(frozen=True)
class Sandwich:
    covariance: Covariance
    n_clusters: int | None
    noise: float  # an error below this multiple of the bread's is rounding noise


def sandwich(
    rows: Rows,
    bread: Covariance,
    residuals: Residuals,
    kind: str,
    groups: str | Part | None,
    frequencies: bool,
    fitted: FittedRows,
) -> Sandwich:
    """H^-1 (sum of score score') H^-1, with the small-sample factors of HC1 and of clusters.

    `bread` is H^-1.
    """
    n_parameters, n_scores, _ = bread.root.shape
    if groups is None and ROBUST[kind] and n_scores > 1:
        raise ValueError(f"{kind} is not defined for more than two classes. Use HC0 or HC1.")
    # Scores come in the residuals' units, so the bread is taken out of the weights' unit.
    unit = residuals.weight_unit ** (0.5 if frequencies and groups is None else 1)
    n_clusters = None
    with serial_blas(n_parameters):
        totals = rows.reduce(_scores_pass(bread, residuals, kind, groups, frequencies))
        found = require_fitted_rows(totals, residuals, bread.centre, fitted)
        assert totals is not None and totals.scatter is not None
        n = totals.n_obs
        if groups is None:
            middle = _square_root(_whitened_scatter(totals.scatter, bread, bread.root / unit**0.5))
            correction = _ratio(n, n - n_parameters) if kind == "HC1" else 1
            covariance = bread.times(middle * (correction**0.5 / unit**0.5 / residuals.unit))
        else:
            if not isinstance(groups, str) and len(groups) > totals.n_read:
                raise ValueError("groups is longer than the data. Give it one value for each row.")
            (sums,) = totals.scatter.added_up().sums
            if (n_clusters := len(sums)) < 2:
                raise ValueError(
                    "groups holds only one cluster. Give at least two, or use cov='HC1'."
                )
            correction = n_clusters / (n_clusters - 1) * _ratio(n - 1, n - n_parameters)
            if bread.layout.has_levels:  # codes were not centred
                for own in sums.swapaxes(0, 1):
                    own[:, 1:] -= own[:, :1] * bread.layout.levels_only(bread.centre)
            sums *= unit**-0.5
            covariance = bread.around(sums)
            covariance.root[:] *= correction**0.5 / unit**0.5 / residuals.unit
        in_units = residuals.weight_unit**-0.5
        noise = _noise(bread.root, in_units, found, n, clustered=groups is not None)
        return Sandwich(covariance, n_clusters, noise * in_units / residuals.unit)


def _scores_pass(
    bread: Covariance, residuals: Residuals, kind: str, groups: str | Part | None, frequencies: bool
) -> Pass[Totals[Any]]:
    if groups is not None:
        return ClusterScoresPass(residuals, frequencies, bread.layout, bread.centre, groups)
    leverage = bread.leverage() if ROBUST[kind] else None
    return RowScoresPass(residuals, frequencies, leverage, ROBUST[kind])


def _noise(root: np.ndarray, gain: float, found: ScoreSum, n: float, clustered: bool) -> float:
    """The size of the whitened scores that rounding would leave if the true ones were all 0."""
    # The scores should sum to 0. What is left is error in the fit, which adds up within clusters.
    of_fit = math.hypot(
        *root.reshape(len(root), found.gradient.size) @ found.gradient.ravel() * gain
    )
    of_residuals = found.rounding / n**0.5
    sizes = lengths(root) * gain * found.term_norms
    of_sums = 16 * DOUBLE * found.residual_norm * math.hypot(*sizes.ravel())
    return 4 * of_fit / (1 if clustered else n**0.5) + of_residuals + of_sums


def _square_root(matrix: DoubleDouble) -> np.ndarray:
    """R with R'R the given matrix, which may be singular."""
    return Cholesky(matrix, noise_floor(matrix.rounded.diagonal(), tolerance=1e-14)).root()


def _ratio(a: float, b: float) -> float:
    return a / b if b > 0 else np.nan


def _whitened_scatter(
    pairs: list[Moments | None], bread: Covariance, root: np.ndarray
) -> DoubleDouble:
    """The sum of (root @ score)(root @ score)', in double-double since it may cancel.

    Moments need positive weights, so 2 s_k s_l comes as (s_k + s_l)^2 - s_k^2 - s_l^2.
    """
    n_scores, middle = root.shape[1], DoubleDouble.zeros(len(root), len(root))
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
            product = DoubleDouble.of(left) @ gram @ right.T
            middle += (product + product.T).scaled(0.5)
    return middle
