"""Exact leave-one-out errors for a grid of ridge penalties."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fastlin.design.layout import Layout
from fastlin.linalg.cholesky import Cholesky
from fastlin.linalg.double_double import DoubleDouble
from fastlin.models.least_squares.fit import LeastSquaresFit, fit_least_squares
from fastlin.models.least_squares.left_out_pass import LeaveOneOutPass, LeverageRows, PenaltyGrid
from fastlin.models.least_squares.table import inverse_cross_products
from fastlin.moments.passes import MomentsPass
from fastlin.moments.state import EXACT, Moments
from fastlin.rows.block import Block
from fastlin.rows.passes import Rows
from fastlin.system.blas import serial_blas

_WIDEST_BAND = 1e10  # the gains lose the root of this factor in precision
_LEAST_ROOM = 1e-24  # double-double keeps about six digits of 1 - leverage down to this


def error_unit(moments: Moments) -> float:
    """A factor for the errors of all targets that keeps their squares in range."""
    return float(moments.scale[1 + moments.n_features :].min())


@dataclass(slots=True)
class LeftOut:
    # The sum over rows of w (y - prediction without that row)^2, as (alphas, targets).
    errors: np.ndarray  # NaN for a penalty so small that rounding swamps some row's error
    lone_row: int | None = None  # such a row, if it is known


def leave_one_out_errors(
    rows: Rows, moments: Moments, layout: Layout, fit_intercept: bool, alphas: np.ndarray
) -> LeftOut:
    """Leaving a row out divides its residual by 1 - leverage. Errors are times `error_unit`."""
    found, unit = LeftOut(np.empty((len(alphas), moments.n_targets))), error_unit(moments)
    fits = [fit_least_squares(moments, fit_intercept, alpha) for alpha in alphas]
    centre, exact = fits[0].centre(), moments if moments.rounding == EXACT else None
    for band, axes, gains in _bands(fits, alphas, layout, fit_intercept):
        coef = [
            np.column_stack([fits[a].values_at(None if fit_intercept else centre), fits[a].coef])
            for a in band
        ]
        grid = PenaltyGrid(layout, centre, axes, gains, np.array(coef))
        swept = rows.reduce(LeaveOneOutPass(grid, unit))
        assert swept is not None
        found.errors[band] = swept.sums
        if not swept.set_aside:
            continue
        exact = exact or _exact_moments(rows, layout)
        for a in band:
            fit = (
                fits[a] if exact is moments else fit_least_squares(exact, fit_intercept, alphas[a])
            )
            for own in swept.set_aside:
                errors, lone = _errors_near_leverage_one(fit, fit_intercept, own, unit)
                found.errors[a] += errors
                found.lone_row = found.lone_row if lone is None else lone
    return found


def _bands(
    fits: list[LeastSquaresFit], alphas: np.ndarray, layout: Layout, fit_intercept: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Runs of the sorted penalties that share axes, with those axes and each penalty's gains.

    With A'A = (X'WX + alpha_0 I)^-1, the singular vectors of A make the inverses for all larger
    penalties diagonal too. One run serves, unless a tiny alpha_0 leaves A nearly singular.
    """
    waiting = np.argsort(alphas)
    while len(waiting):
        first = fits[waiting[0]]
        root = inverse_cross_products(first, layout, fit_intercept).root[:, 0]
        with serial_blas(len(root)):
            turn, singular, _ = np.linalg.svd(root[:, 1:])
            axes = turn.T @ root
        singular = np.append(singular, np.zeros(len(root) - len(singular)))
        with np.errstate(over="ignore"):
            stiffening = (np.sqrt(alphas[waiting, None] - alphas[waiting[0]]) * singular) ** 2
        shared = stiffening.max(axis=1, initial=0) <= _WIDEST_BAND
        shared &= [fits[a].factor.rank == first.factor.rank for a in waiting]
        yield waiting[shared], axes, 1 / (1 + stiffening[shared])
        waiting = waiting[~shared]


def _exact_moments(rows: Rows, layout: Layout) -> Moments:
    moments = rows.reduce(MomentsPass("exact"))
    assert moments is not None
    return moments.expanded(layout)


def _errors_near_leverage_one(
    fit: LeastSquaresFit, fit_intercept: bool, rows: LeverageRows, unit: float
) -> tuple[np.ndarray, int | None]:
    """The same sums in double-double, or NaN and a row for which even that has too few digits."""
    scale, m = fit.moments.scale, 1 + fit.moments.n_features
    z = rows.terms.scaled(scale[1:m]) - fit.mean[1:m]
    residuals = DoubleDouble.of(rows.targets * scale[m:]) - fit.mean[m:] - z @ fit.scaled_coef.T
    leverage = (z * fit.factor.solve(z)).sum()
    if fit_intercept:
        leverage += DoubleDouble.of(np.ones(1)) / fit.moments.gram[0, :1]
    room = (-leverage * (rows.weights * scale[0]) + np.ones(1)).rounded
    if room.min(initial=1) < _LEAST_ROOM:
        return np.full(len(scale) - m, np.nan), int(rows.numbers[room.argmin()])
    errors = residuals.rounded / room[:, None] * (unit / scale[m:])
    return (rows.weights[:, None] * errors**2).sum(axis=0), None


def leave_one_out_among_rows(
    pool: Rows,
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    fit_intercept: bool,
    alphas: np.ndarray,
) -> LeftOut | None:
    """For wide data, where every leverage is near 1. None if the values are extreme.

    With P = (X X' + alpha / w)^-1, row i's error is (P y)_i / P_ii, in which nothing cancels. An
    intercept takes P 1 1' P / 1' P 1 from P.
    """
    n, p = x.shape
    moments = pool.holding(Block(p, [x.T])).reduce(MomentsPass())
    with np.errstate(over="ignore"):
        slacks = alphas[:, None] / weights
    if moments is None or (moments.scale != 1).any() or not slacks.max() < 1e200:
        return None
    products = moments.uncentred()[1][1:, 1:-1]
    if fit_intercept:  # it absorbs this constant, which keeps centred rows from being dependent
        products += products.rounded.diagonal().mean(keepdims=True) / n
    errors = np.full((len(alphas), y.shape[1]), np.nan)
    for a, slack in enumerate(slacks):
        kernel = products.copy()
        kernel[np.diag_indices(n)] += slack
        factor = Cholesky(kernel, _LEAST_ROOM * kernel.rounded.diagonal())
        if factor.rank < n:
            continue
        solved, diagonal = factor.solve(DoubleDouble.of(y.T)), (factor.whitener() ** 2).sum(axis=0)
        if fit_intercept:
            for_ones = factor.solve(DoubleDouble.of(np.ones((1, n))))
            shares = for_ones / for_ones.sum()
            solved -= solved.sum()[:, None] * shares
            diagonal -= (for_ones * shares).rounded[0]
        errors[a] = (weights * (solved.rounded / diagonal) ** 2).sum(axis=1)
    return LeftOut(errors)
