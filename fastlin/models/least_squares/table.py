"""The likelihood of a least-squares fit, and its table of coefficients."""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg, special

from fastlin.design.design import Design
from fastlin.design.layout import Layout
from fastlin.inference.covariance import Covariance, lengths
from fastlin.inference.fitted_rows import FittedRows
from fastlin.inference.sandwich import Sandwich
from fastlin.inference.summary import Summary
from fastlin.inference.tables import (
    PENALISED,
    ROUNDING,
    SATURATED,
    UNDETERMINED,
    Coefficients,
    Likelihood,
    SummaryRequest,
    common_summary,
    term_mask,
)
from fastlin.linalg.minimum_norm import leaves_intercept_open
from fastlin.models.least_squares.fit import LeastSquaresFit
from fastlin.moments.state import UNCHECKED
from fastlin.prediction.losses import gaussian_log_likelihood
from fastlin.system.blas import serial_blas

_PERFECT = (
    "The fit is perfect but for rounding. Without noise the likelihood has no maximum, and there "
    "are no tests or intervals. Check that no column is derived from the target."
)
_BLURRED = (
    "The residuals are lost in the rounding of the sums, so there is no likelihood and there are "
    "no standard errors or p-values. Use solver='auto', and centre columns that lie far from 0."
)
_VISIBLE = 1e-3  # a residual of this share of the target's spread shows in R-squared's sixth digit


class GaussianNoise:
    """Least squares as maximum likelihood: y_i is normal with the variance sigma^2 / w_i."""

    def __init__(
        self, fit: LeastSquaresFit, fit_intercept: bool, frequencies: bool = False
    ) -> None:
        self.fit, moments = fit, fit.moments
        self.centred, self.rank = fit_intercept or fit.anchor is not None, fit.rank + fit_intercept
        self.weight = moments.weight / moments.scale[0]
        self.n = self.weight if frequencies else moments.n_rows
        self.log_weight = 0.0 if frequencies else moments.log_weight
        # The roots of the residual sums, which stay in range when the sums do not.
        target_scale = moments.scale[1 + moments.n_features :]
        self.residual_norm = np.sqrt(fit.scaled_rss / moments.scale[0]) / target_scale
        self.df = self.n - self.rank

    def sigma(self, df: float) -> np.ndarray:
        return self.residual_norm / math.sqrt(df) if df > 0 else self.residual_norm * np.nan


def linear_summary(
    fit: LeastSquaresFit, design: Design, fit_intercept: bool, alpha: float, request: SummaryRequest
) -> Summary:
    """For a fit to one target."""
    noise, m = GaussianNoise(fit, fit_intercept, request.frequencies), 1 + design.layout.n_terms
    n, moments = noise.n, fit.moments
    bread = inverse_cross_products(fit, design.layout, noise.centred)
    n_parameters: float = noise.rank
    if alpha:  # the effective number: the trace of the hat matrix
        n_parameters -= alpha * float((lengths(bread.root[:, 0, 1:]) ** 2).sum())
    df = n - n_parameters
    # A term for every level spans a constant, so R-squared and F compare with the mean.
    constant = design.constant_terms()[: 0 if noise.centred else None]
    has_constant = noise.centred or len(constant) > 0
    total = moments.scatter(has_constant).yy.rounded[0]
    no_noise = _why_no_noise(fit, total, request.target_epsilon)
    gain = {None: 1.0, _PERFECT: 0.0, _BLURRED: math.nan}[no_noise]
    sigma, sigma_ml = gain * float(noise.sigma(df)[0]), gain * float(noise.sigma(n)[0])

    robust = None
    if request.robust and not alpha:
        robust = request.robust(bread, least_squares_rows(fit, noise.centred))
    n_clusters = robust.n_clusters if robust else None
    if no_noise or df <= 0:  # the sweep has served only to check the rows
        robust = None
    root = (
        _about_zero(robust.covariance, fit)
        if robust
        else _about_zero(bread, fit, np.nan if alpha else sigma)
    )
    open_terms = term_mask(_open_terms(fit) if fit_intercept else 1 + fit.undetermined, (1, m))
    gaps = {UNDETERMINED: open_terms}
    if robust:
        gaps[ROUNDING] = lengths(root) <= robust.noise * lengths(_about_zero(bread, fit))
    coefficients = Coefficients(
        values=fit.unrounded()
        if design.has_origins
        else np.concatenate([fit.intercept()[None], fit.coef], axis=1),
        root=root,
        gaps=gaps,
        fit_intercept=fit_intercept,
        n_clusters=n_clusters,
    )
    log = float(gaussian_log_likelihood(sigma_ml, n, n, noise.log_weight))
    likelihood = Likelihood(
        log=math.nan if no_noise else log,
        n=n,
        weighted=noise.weight != moments.n_rows or moments.log_weight != 0,
        rank=noise.rank,
        n_parameters=n_parameters,
    )
    title = "Ridge regression" if alpha else "Least squares"
    summary = common_summary(title, design, coefficients, likelihood, request)

    unexplained = fit.scaled_rss[0] / total if total > 0 else math.nan
    summary.df = n_clusters - 1 if n_clusters else df
    summary.sigma, summary.sigma2, summary.sigma2_ml = sigma, sigma * sigma, sigma_ml * sigma_ml
    summary.r2 = 1 - unexplained
    summary.r2_adjusted = 1 - unexplained * (n - has_constant) / df if df > 0 else math.nan
    summary.condition_number = fit.factor.condition_number()
    penalised = PENALISED.format("LinearRegression") if alpha else None
    reasons = penalised, SATURATED if df <= 0 else no_noise
    if any(reasons):
        summary.notes += filter(None, reasons)
    elif not (n_slopes := fit.factor.rank - (len(constant) > 0)):
        summary.notes.append("No column varies, so there is no F test.")
    else:
        wald = _wald(fit, robust, constant) if robust else (1 / unexplained - 1) * df
        _add_f_test(summary, n_slopes, wald)
    if not total > 0:
        summary.notes.append("The target is constant, so there is no R-squared.")
    return summary


def _why_no_noise(fit: LeastSquaresFit, total: float, epsilon: float) -> str | None:
    """The note for residuals that are only rounding. `total` is the target's sum of squares."""
    norms, blur = fit.moments.norms()[1:], residual_blur(fit)
    parts = np.abs(fit.scaled_coef.rounded[0]) @ norms[:-1]
    residual, spread = math.sqrt(fit.scaled_rss[0]), math.sqrt(abs(total))
    # Storing a value rounds it once. If that shows beside the spread, it is noise like any other.
    stored = min(epsilon / 2 * norms[-1], _VISIBLE * spread)
    # A target computed from the columns has their rounding too. But large columns may be exact,
    # as timestamps are, so this counts only while it is negligible beside the target's spread.
    computed = max(2 * epsilon * norms[-1], max(2 * epsilon, 2.0**-47) * parts)
    if max(residual, blur) <= max(stored, min(computed, epsilon ** (2 / 3) * spread)):
        return _PERFECT
    return _BLURRED if residual <= blur else None


def _about_zero(covariance: Covariance, fit: LeastSquaresFit, factor: float = 1.0) -> np.ndarray:
    """The root for the coefficients as they are shown."""
    root = covariance.at_zero(factor)
    if fit.anchor is not None:
        root[:, 0, 1 + fit.anchor] = root[:, 0, 0] / fit.centre()[fit.anchor]
    return root


def _add_f_test(summary: Summary, n_slopes: int, wald: float) -> None:
    summary.f_statistic = float(wald / n_slopes)
    summary.f_p_value = float(special.fdtrc(n_slopes, summary.df, summary.f_statistic))
    if math.isnan(wald):
        summary.notes.append(
            "The slopes' robust covariance is singular, as with fewer clusters than terms, so "
            "there is no F test."
        )


def _wald(fit: LeastSquaresFit, robust: Sandwich, constant: np.ndarray) -> float:
    """b' cov^-1 b for all the slopes, taken in whitened coordinates. NaN if cov is singular."""
    scale = fit.moments.scale
    if len(robust.covariance.root) < fit.factor.rank - (len(constant) > 0):
        return math.nan
    with serial_blas(fit.factor.rank):
        triangle = fit.factor.root()
        if len(constant):  # test only what is orthogonal to these terms' sum
            triangle = linalg.null_space(triangle[:, constant].sum(axis=1)[None]).T @ triangle
        whitened = (robust.covariance.root[:, 0, 1:] / scale[1:-1] * scale[-1]) @ triangle.T
        if not np.isfinite(whitened).all():
            return math.nan
        _, singular, axes = np.linalg.svd(whitened, full_matrices=False)
        if not singular[-1] > max(1e-13 * singular[0], robust.noise * scale[-1] * scale[0] ** 0.5):
            return math.nan
        return float(((axes @ (triangle @ fit.scaled_coef.rounded[0]) / singular) ** 2).sum())


def _open_terms(fit: LeastSquaresFit) -> np.ndarray:
    """Positions after the intercept's, and its own if varying columns add up to a constant."""
    if not len(fit.undetermined):
        return fit.undetermined
    mean = fit.mean.rounded[1 : 1 + fit.coef.shape[1]]
    with_intercept = leaves_intercept_open(fit.factor, mean, fit.moments.weight)
    return np.append(1 + fit.undetermined, [0] * int(with_intercept)).astype(int)


def inverse_cross_products(fit: LeastSquaresFit, layout: Layout, centred: bool) -> Covariance:
    """(X'WX)^-1. Where it is singular, this inverse is right for what the data determine."""
    scale, m, centre = fit.moments.scale, 1 + layout.n_terms, fit.centre()
    gap, gains = (fit.mean[1:m] - centre * scale[1:m]).rounded, scale[1:m] * scale[0] ** 0.5

    def as_root(whitener: np.ndarray) -> np.ndarray:
        root = np.zeros((len(whitener) + centred, m))
        root[: len(whitener), 0] = np.einsum("ij,j->i", whitener, gap) * -(scale[0] ** 0.5)
        np.multiply(whitener, gains, out=root[: len(whitener), 1:])
        if centred:  # the mean of y is independent of the slopes
            root[-1, 0] = scale[0] ** 0.5 / fit.moments.weight**0.5
        return root

    if parts := fit.factor.inverse_parts():
        parts = np.append(0.0, parts[0] * gains), as_root(parts[1])
    return Covariance(layout, centre, as_root(fit.factor.whitener())[:, None], parts)


def residual_blur(fit: LeastSquaresFit) -> float:
    """The residual sum is a difference of squares, so its root has half the digits of the sums."""
    parts = np.abs(fit.scaled_coef.rounded[0]) @ np.sqrt(np.abs(fit.factor.squares))
    return (2.0**-22 if fit.moments.rounding == UNCHECKED else 2.0**-49) * parts


def least_squares_rows(fit: LeastSquaresFit, centred: bool) -> FittedRows:
    """For a fit to one target. Terms left out as collinear leave their scores a small sum."""
    moments, beta, gram = fit.moments, fit.scaled_coef, fit.moments.gram
    _, s_xx, s_xy, s_yy = moments.scatter(centred)
    gradient, total = s_xy - s_xx.times(beta), np.zeros(1)
    rss = s_yy.minus_dots(beta, s_xy + gradient).rounded[0]
    if not centred:
        sums = gram[:, 0] + gram[:1, 0] * moments.shift
        total = sums[-1:].minus_dots(beta, sums[1:-1]).rounded
    return FittedRows(
        n_rows=moments.n_rows,
        weight=moments.weight,
        gradient=np.append(total, gradient.rounded / moments.scale[1:-1])[None],
        deviance=max(rss, 0.0),
        blur=residual_blur(fit),
    )
