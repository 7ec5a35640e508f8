"""The likelihood of a fit, and its table of coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fastlin.features.categories import listing
from fastlin.features.design import Design
from fastlin.linalg.svd import singular_values
from fastlin.models.inference import Sandwich, Spread, inverse_cross_products, lengths
from fastlin.models.least_squares import LeastSquaresFit
from fastlin.models.logistic import MAX_HESSIAN, LogisticFit
from fastlin.runtime import serial_blas
from fastlin.summary import Summary

_PENALISED = (
    "A penalty biases the coefficients toward 0, so they have no standard errors or p-values. "
    "For those, fit {}."
)


@dataclass(frozen=True)
class Wishes:
    """What the user asked of a summary."""

    cov_type: str
    robust: Callable[[Spread], Sandwich] | None  # makes the sweep for a sandwich
    frequencies: bool
    level: float
    n_dropped: int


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
        self.residual_norm = (
            np.sqrt(fit.scaled_rss / moments.scale[0]) / moments.scale[1 + moments.n_features :]
        )
        self.df = self.n - self.rank

    def sigma(self, df: float) -> np.ndarray:
        return self.residual_norm / math.sqrt(df) if df > 0 else self.residual_norm * np.nan


def gaussian_log_likelihood(
    sigma: Any, squares_over_variance: Any, n: float, log_weight: float
) -> Any:
    with np.errstate(divide="ignore"):
        return (log_weight - squares_over_variance - n * math.log(2 * math.pi)) / 2 - n * np.log(
            sigma
        )


def linear_summary(
    fit: LeastSquaresFit, design: Design, fit_intercept: bool, alpha: float, wishes: Wishes
) -> Summary:
    """For a fit to one target."""
    noise, m = GaussianNoise(fit, fit_intercept, wishes.frequencies), 1 + design.layout.n_terms
    n, scale, bread = (
        noise.n,
        fit.moments.scale,
        inverse_cross_products(fit, design.layout, noise.centred),
    )
    n_parameters: float = noise.rank
    if alpha:  # the effective number: the trace of the hat matrix
        n_parameters -= alpha * float((lengths(bread.root[:, 0, 1:]) ** 2).sum())
    df = n - n_parameters
    sigma, sigma_ml = float(noise.sigma(df)[0]), float(noise.sigma(n)[0])
    found = wishes.robust(bread) if wishes.robust and not alpha else None
    root = (found.spread if found else bread.times(np.nan if alpha else sigma)).at_zero()
    if fit.anchor is not None:
        root[:, 0, 1 + fit.anchor] = root[:, 0, 0] / fit.centre()[fit.anchor]

    coef = np.append(fit.values_at(fit.centre())[0], fit.coef)
    loglik = float(gaussian_log_likelihood(sigma_ml, n, n, noise.log_weight))
    open_terms = _open_terms(fit) if fit_intercept else 1 + fit.undetermined
    summary = _summary(
        "Ridge regression" if alpha else "Least squares",
        design,
        coef[None],
        root,
        open_terms,
        fit_intercept,
        wishes,
        found,
        n,
        noise.weight != fit.moments.n_rows or fit.moments.log_weight != 0,
        noise.rank,
        n_parameters,
        loglik,
    )
    total = (fit.moments.centred() if noise.centred else fit.moments.uncentred())[1].rounded[m, -1]
    unexplained = fit.scaled_rss[0] / total if total > 0 else math.nan
    summary.df = found.n_clusters - 1 if found and found.n_clusters else df
    summary.sigma, summary.sigma2, summary.sigma2_ml = sigma, sigma * sigma, sigma_ml * sigma_ml
    summary.r2 = 1 - unexplained
    summary.r2_adjusted = 1 - unexplained * (n - noise.centred) / df if df > 0 else math.nan
    singular = singular_values(
        fit.factor.root()[:, fit.factor.kept] / np.sqrt(fit.factor.squares[fit.factor.kept])
    )
    summary.condition_number = float(singular[0] / singular[-1]) if len(singular) else 1.0
    if alpha:
        summary.notes.append(_PENALISED.format("LinearRegression"))
    elif df <= 0:
        summary.notes.append(
            "No rows are left over to estimate the noise, so there are no p-values."
        )
    elif n_slopes := fit.factor.rank:
        with np.errstate(divide="ignore", invalid="ignore"):
            f = (1 - unexplained) / np.float64(unexplained) * df / n_slopes
        if found:
            f = _wald(fit, found.spread.root[:, 0, 1:] / scale[1:m] * scale[m]) / n_slopes
        summary.f_statistic, summary.f_p_value = (
            float(f),
            float(special.fdtrc(n_slopes, summary.df, f)),
        )
    return summary


def _wald(fit: LeastSquaresFit, scaled_root: np.ndarray) -> float:
    """b' cov^-1 b for all the slopes, taken in whitened coordinates. NaN if cov is singular."""
    with serial_blas(fit.factor.rank):
        triangle = fit.factor.root()
        whitened = scaled_root @ triangle.T
        if not np.isfinite(whitened).all():
            return math.nan
        _, singular, axes = np.linalg.svd(whitened, full_matrices=False)
        if not singular[-1] > 1e-7 * singular[0]:
            return math.nan
        return float(((axes @ (triangle @ fit.scaled_coef.rounded[0]) / singular) ** 2).sum())


def _open_terms(fit: LeastSquaresFit) -> np.ndarray:
    """Positions after the intercept's, and its own if varying columns add up to a constant."""
    if not len(fit.undetermined):
        return fit.undetermined
    combination, mean = fit.factor.dependencies(), fit.mean.rounded[1 : 1 + fit.coef.shape[1]]
    left_over = np.abs(mean[fit.factor.dropped] - combination @ mean)
    noise = 1e-9 * (
        np.abs(combination)
        @ (np.abs(mean) + np.sqrt(np.abs(fit.factor.squares) / fit.moments.weight))
    )
    with_intercept = (combination.any(axis=1) & (left_over > noise)).any()
    return np.append(1 + fit.undetermined, [0] * int(with_intercept)).astype(int)


def logistic_spread(fit: LogisticFit, design: Design) -> Spread | None:
    if fit.covariance_root is None:
        return None
    return Spread(
        design.layout,
        fit.centre,
        fit.covariance_root.reshape(-1, len(fit.coef), 1 + len(fit.centre)),
    )


def why_no_logistic_errors(fit: LogisticFit, design: Design, C: float) -> str:
    if math.inf > C:
        return _PENALISED.format("with C=inf")
    if fit.outcome == "diverged":
        return (
            f"The column(s) {listing(design.term_names(fit.separating))} separate the classes, so "
            "the likelihood has no maximum and there are no standard errors or p-values."
        )
    if fit.outcome != "converged":
        return "The fit did not converge, so there are no standard errors or p-values."
    return (
        f"With more than two classes, standard errors are kept for up to {MAX_HESSIAN:,} "
        "coefficients. Use fewer columns or classes."
    )


def logistic_summary(
    fit: LogisticFit,
    design: Design,
    classes: list[Any],
    n_rows: int,
    fit_intercept: bool,
    C: float,
    wishes: Wishes,
) -> Summary:
    """Coefficients are relative to the first of the classes, which all have weight."""
    weights, bread = fit.class_weights, logistic_spread(fit, design)
    coef = np.column_stack([fit.offset - (fit.coef * fit.centre).sum(axis=1), fit.coef])
    found = wishes.robust(bread) if wishes.robust and bread else None
    root = (
        (found.spread if found else bread).at_zero() if bread else np.full((1, *coef.shape), np.nan)
    )
    rank = len(bread.root) if bread else coef.size - len(coef) * (not fit_intercept)
    n = weights.sum() if wishes.frequencies else n_rows
    summary = _summary(
        "Logistic regression",
        design,
        coef,
        root,
        1 + fit.undetermined,
        fit_intercept,
        wishes,
        found,
        n,
        weights.sum() != n_rows,
        rank,
        rank if math.inf == C else math.nan,
        fit.log_likelihood,
    )
    shares = weights / weights.sum() if fit_intercept else 1 / len(weights)
    summary.deviance, summary.null_deviance = (
        -2 * fit.log_likelihood,
        -2 * float((weights * np.log(shares)).sum()),
    )
    summary.condition_number, summary.reference = fit.condition, classes[0]
    summary.classes = classes[1:]
    if not bread:
        summary.notes.append(why_no_logistic_errors(fit, design, C))
    return summary


def _summary(
    title: str,
    design: Design,
    coef: np.ndarray,
    root: np.ndarray,
    open_terms: np.ndarray,
    fit_intercept: bool,
    wishes: Wishes,
    found: Sandwich | None,
    n: float,
    weighted: bool,
    rank: int,
    n_parameters: float,
    loglik: float,
) -> Summary:
    """`coef`, (scores, 1 + terms), and its covariance's root always start with an intercept."""
    terms, notes = ["intercept", *design.terms], []
    root = np.concatenate([root, np.zeros((1, *coef.shape))])
    root[:, :, open_terms] = np.nan
    if len(open_terms):
        notes.append(
            f"The data do not determine {listing([terms[j] for j in np.sort(open_terms)], 20)}, "
            "which are constant or collinear, so they have no standard errors or p-values."
        )
    shown, single = slice(0 if fit_intercept else 1, None), 0 if len(coef) == 1 else slice(None)
    flat = root[:, :, shown].reshape(len(root), -1)
    with serial_blas(len(flat)), np.errstate(over="ignore", under="ignore", invalid="ignore"):
        cov = flat.T @ flat
    return Summary(
        title=title,
        terms=terms[shown],
        coef=coef[single, shown],
        se=lengths(root)[single, shown],
        cov=cov,
        cov_type=wishes.cov_type if np.isfinite(flat).any(axis=1)[:-1].any() else "none",
        df=math.inf,
        level=wishes.level,
        weights=("frequency" if wishes.frequencies else "precision") if weighted else None,
        n_obs=n,
        n_dropped=wishes.n_dropped,
        rank=rank,
        df_resid=n - n_parameters,
        condition_number=math.nan,
        loglik=loglik,
        aic=2 * n_parameters - 2 * loglik,
        bic=n_parameters * math.log(n) - 2 * loglik,
        notes=notes,
        n_clusters=found.n_clusters if found else None,
    )
