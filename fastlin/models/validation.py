"""Errors of least squares on rows that it was not fitted to."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from fastlin.block import Rows, State
from fastlin.layout import Layout
from fastlin.models.inference import inverse_cross_products
from fastlin.models.least_squares import LeastSquaresFit, fit_least_squares
from fastlin.moments import Moments
from fastlin.passes.leave_one_out import LeaveOneOutPass
from fastlin.passes.losses import explained_share
from fastlin.runtime import merge_optional, serial_blas


def complements(merge: Callable[[State, State], State], parts: Sequence[State]) -> list[State]:
    """For each of two or more parts, all the others merged. Subtracting it would lose digits."""
    before: list[State | None] = [None]
    after: list[State | None] = [None]
    for first, last in zip(parts[:-1], parts[:0:-1], strict=True):
        before.append(merge_optional(merge, before[-1], first))
        after.append(merge_optional(merge, last, after[-1]))
    merged = (merge_optional(merge, a, b) for a, b in zip(before, reversed(after), strict=True))
    return [state for state in merged if state is not None]


class HeldOut:
    """Rows on which fits are scored from their moments alone."""

    def __init__(self, moments: Moments) -> None:
        self.moments, m = moments, 1 + moments.n_features
        self._mean, gram = moments.centred()
        self._s_xx = gram[1:m, 1:m].mirrored()
        self._s_xy, self._s_yy = gram[m:, 1:m].copy(), gram[m:, m].copy()

    def errors(self, fit: LeastSquaresFit, unit: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The mean of (unit * error)^2 and the R^2 of each target. One row has no R^2."""
        moments, m = self.moments, 1 + self.moments.n_features
        to_own = moments.scale / fit.moments.scale
        beta = fit.scaled_coef.scaled(to_own[m:, None] / to_own[1:m])
        gap = self._mean - fit.mean.scaled(to_own)
        bias = gap[m:].minus_dots(beta, gap[1:m]).rounded
        spread = self._s_yy.minus_dots(beta, self._s_xy.scaled(2.0) - beta @ self._s_xx.T).rounded
        rss = np.maximum(spread, 0) + moments.weight * bias**2
        gain, r2 = unit / moments.scale[m:], explained_share(rss, self._s_yy.rounded)
        return rss / moments.weight * gain * gain, r2 if moments.n_rows > 1 else r2 * np.nan


def error_unit(moments: Moments) -> float:
    """A factor for the errors of all targets that keeps their squares in range."""
    return float(moments.scale[1 + moments.n_features :].min())


def leave_one_out_errors(
    rows: Rows, moments: Moments, layout: Layout, fit_intercept: bool, alphas: np.ndarray
) -> np.ndarray:
    """The sum over rows of w (y - prediction without that row)^2, as (alphas, targets).

    Errors are multiplied by `error_unit`.
    Leaving a row out divides its residual by 1 - leverage. With A'A = (X'WX + alpha_0 I)^-1,
    the singular vectors of A make the inverses for all larger penalties diagonal too.
    """
    order = np.argsort(alphas)
    fits = [fit_least_squares(moments, fit_intercept, alpha) for alpha in alphas[order]]
    centre = fits[0].centre()
    root = inverse_cross_products(fits[0], layout, fit_intercept).root[:, 0]
    with serial_blas(len(root)):
        turn, singular, _ = np.linalg.svd(root[:, 1:])
        axes, singular = turn.T @ root, np.append(singular, np.zeros(len(root) - len(singular)))
    gains = 1 / (1 + (alphas[order, None] - alphas.min()) * singular**2)
    coef = np.array([np.column_stack([fit.values_at(centre)[1], fit.coef]) for fit in fits])
    sums = rows.reduce(LeaveOneOutPass(layout, centre, axes, gains, coef, error_unit(moments)))
    assert sums is not None
    return sums[np.argsort(order)]
