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
from fastlin.linalg.minimum_norm import leaves_intercept_open
from fastlin.linalg.svd import singular_values
from fastlin.models.inference import Sandwich, Spread, inverse_cross_products, lengths
from fastlin.models.least_squares import LeastSquaresFit
from fastlin.models.logistic import LogisticFit
from fastlin.models.logistic_objective import MAX_HESSIAN
from fastlin.runtime import serial_blas
from fastlin.summary import Summary

_PENALISED = (
    "A penalty biases the coefficients toward 0, so they have no standard errors or p-values. "
    "For those, fit {}."
)
_SATURATED = "No rows are left over to estimate the noise, so there are no p-values."


@dataclass(frozen=True)
class Wishes:
    """What the user asked of a summary."""

    cov_type: str
    robust: Callable[[Spread], Sandwich] | None  # makes the sweep for a sandwich
    frequencies: bool
    level: float
    n_dropped: int


@dataclass(frozen=True)
class _Coefficients:
    """These start with an intercept, whether or not the model has one."""

    values: np.ndarray  # (scores, 1 + terms)
    root: np.ndarray  # of their covariance, as in `Spread`
    open_terms: np.ndarray  # the positions that the data do not determine
    fit_intercept: bool
    n_clusters: int | None


@dataclass(frozen=True)
class _Likelihood:
    log: float
    n: float
    weighted: bool
    rank: int
    n_parameters: float  # with a penalty, fewer than the rank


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


def gaussian_log_likelihood(
    sigma: Any, squares_over_variance: Any, n: float, log_weight: float
) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        constant = (log_weight - n * math.log(2 * math.pi)) / 2 - n * np.log(sigma)
        # Without noise, any miss is impossible.
        return np.where(
            np.isinf(squares_over_variance), -np.inf, constant - squares_over_variance / 2
        )


def linear_summary(
    fit: LeastSquaresFit, design: Design, fit_intercept: bool, alpha: float, wishes: Wishes
) -> Summary:
    """For a fit to one target."""
    noise, m = GaussianNoise(fit, fit_intercept, wishes.frequencies), 1 + design.layout.n_terms
    n, moments = noise.n, fit.moments
    bread = inverse_cross_products(fit, design.layout, noise.centred)
    n_parameters: float = noise.rank
    if alpha:  # the effective number: the trace of the hat matrix
        n_parameters -= alpha * float((lengths(bread.root[:, 0, 1:]) ** 2).sum())
    df = n - n_parameters
    sigma, sigma_ml = float(noise.sigma(df)[0]), float(noise.sigma(n)[0])
    robust = wishes.robust(bread) if wishes.robust and not alpha else None
    root = (robust.spread if robust else bread.times(np.nan if alpha else sigma)).at_zero()
    if fit.anchor is not None:
        root[:, 0, 1 + fit.anchor] = root[:, 0, 0] / fit.centre()[fit.anchor]

    coefficients = _Coefficients(
        values=np.append(fit.values_at(fit.centre())[0], fit.coef)[None],
        root=root,
        open_terms=_open_terms(fit) if fit_intercept else 1 + fit.undetermined,
        fit_intercept=fit_intercept,
        n_clusters=robust.n_clusters if robust else None,
    )
    likelihood = _Likelihood(
        log=float(gaussian_log_likelihood(sigma_ml, n, n, noise.log_weight)),
        n=n,
        weighted=noise.weight != moments.n_rows or moments.log_weight != 0,
        rank=noise.rank,
        n_parameters=n_parameters,
    )
    title = "Ridge regression" if alpha else "Least squares"
    summary = _summary(title, design, coefficients, likelihood, wishes)

    total = (moments.centred() if noise.centred else moments.uncentred())[1].rounded[m, -1]
    unexplained = fit.scaled_rss[0] / total if total > 0 else math.nan
    summary.df = summary.n_clusters - 1 if summary.n_clusters else df
    summary.sigma, summary.sigma2, summary.sigma2_ml = sigma, sigma * sigma, sigma_ml * sigma_ml
    summary.r2 = 1 - unexplained
    summary.r2_adjusted = 1 - unexplained * (n - noise.centred) / df if df > 0 else math.nan
    summary.condition_number = _condition_number(fit)
    if alpha:
        summary.notes.append(_PENALISED.format("LinearRegression"))
    elif df <= 0:
        summary.notes.append(_SATURATED)
    elif n_slopes := fit.factor.rank:
        with np.errstate(divide="ignore", invalid="ignore"):
            wald = float((1 - unexplained) / np.float64(unexplained) * df)
        if robust:
            wald = _wald(fit, robust.spread.root[:, 0, 1:] / moments.scale[1:m] * moments.scale[m])
        summary.f_statistic = wald / n_slopes
        summary.f_p_value = float(special.fdtrc(n_slopes, summary.df, summary.f_statistic))
    return summary


def _condition_number(fit: LeastSquaresFit) -> float:
    kept = fit.factor.kept
    singular = singular_values(fit.factor.root()[:, kept] / np.sqrt(fit.factor.squares[kept]))
    return float(singular[0] / singular[-1]) if len(singular) else 1.0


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
    mean = fit.mean.rounded[1 : 1 + fit.coef.shape[1]]
    with_intercept = leaves_intercept_open(fit.factor, mean, fit.moments.weight)
    return np.append(1 + fit.undetermined, [0] * int(with_intercept)).astype(int)


def logistic_spread(fit: LogisticFit, design: Design) -> Spread | None:
    if fit.covariance_root is None:
        return None
    root = fit.covariance_root.reshape(-1, len(fit.coef), 1 + len(fit.centre))
    return Spread(design.layout, fit.centre, root)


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
    robust = wishes.robust(bread) if wishes.robust and bread else None
    spread = robust.spread if robust else bread
    rank = len(bread.root) if bread else coef.size - len(coef) * (not fit_intercept)
    coefficients = _Coefficients(
        values=coef,
        root=spread.at_zero() if spread else np.full((1, *coef.shape), np.nan),
        open_terms=1 + fit.undetermined,
        fit_intercept=fit_intercept,
        n_clusters=robust.n_clusters if robust else None,
    )
    likelihood = _Likelihood(
        log=fit.log_likelihood,
        n=weights.sum() if wishes.frequencies else n_rows,
        weighted=weights.sum() != n_rows,
        rank=rank,
        n_parameters=rank if math.inf == C else math.nan,
    )
    summary = _summary("Logistic regression", design, coefficients, likelihood, wishes)
    shares = weights / weights.sum() if fit_intercept else 1 / len(weights)
    summary.deviance = -2 * fit.log_likelihood
    summary.null_deviance = -2 * float((weights * np.log(shares)).sum())
    summary.condition_number, summary.reference = fit.condition, classes[0]
    summary.classes = classes[1:]
    if not bread:
        summary.notes.append(why_no_logistic_errors(fit, design, C))
    return summary


def _summary(
    title: str, design: Design, coefficients: _Coefficients, likelihood: _Likelihood, wishes: Wishes
) -> Summary:
    """What linear and logistic summaries have in common."""
    coef, open_terms = coefficients.values, coefficients.open_terms
    terms, notes = ["intercept", *design.terms], []
    # A row of zeros gives the NaNs a place even if the rank is 0.
    root = np.concatenate([coefficients.root, np.zeros((1, *coef.shape))])
    root[:, :, open_terms] = np.nan
    if len(open_terms):
        notes.append(
            f"The data do not determine {listing([terms[j] for j in np.sort(open_terms)], 20)}, "
            "which are constant or collinear, so they have no standard errors or p-values."
        )
    shown = slice(0 if coefficients.fit_intercept else 1, None)
    single = 0 if len(coef) == 1 else slice(None)
    weights = "frequency" if wishes.frequencies else "precision"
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
        weights=weights if likelihood.weighted else None,
        n_obs=likelihood.n,
        n_dropped=wishes.n_dropped,
        rank=likelihood.rank,
        df_resid=likelihood.n - likelihood.n_parameters,
        condition_number=math.nan,
        loglik=likelihood.log,
        aic=2 * likelihood.n_parameters - 2 * likelihood.log,
        bic=likelihood.n_parameters * math.log(likelihood.n) - 2 * likelihood.log,
        notes=notes,
        n_clusters=coefficients.n_clusters,
    )
