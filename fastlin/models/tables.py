"""The likelihood of a fit, and its table of coefficients."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, special

from fastlin.features.categories import listing
from fastlin.features.design import Design
from fastlin.features.origins import PlainPowers
from fastlin.linalg.minimum_norm import leaves_intercept_open
from fastlin.linalg.svd import singular_values
from fastlin.models.fitted_rows import FittedRows, least_squares_rows, residual_blur
from fastlin.models.inference import Sandwich, Spread, inverse_cross_products, lengths
from fastlin.models.least_squares import LeastSquaresFit
from fastlin.runtime import serial_blas
from fastlin.summary import Summary
from fastlin.wide import Wide

PENALISED = (
    "A penalty biases the coefficients toward 0, so they have no standard errors or p-values. "
    "For those, fit {}."
)
SATURATED = (
    "No rows are left over to estimate the noise, so there are no standard errors or p-values."
)
UNDETERMINED = (
    "The data do not determine {}, which are constant or collinear, or tiny enough to be rounding "
    "noise, so they have no standard errors or p-values."
)
ROUNDING = (
    "The robust errors of {} would be rounding noise, so they are left out: the residuals that "
    "bear on them are 0, or sum to 0 in every cluster, as when each cluster has its own indicator."
)
_PERFECT = (
    "The fit is perfect but for rounding. Without noise the likelihood has no maximum, and there "
    "are no tests or intervals. Check that no column is derived from the target."
)
_BLURRED = (
    "The residuals are lost in the rounding of the sums, so there is no likelihood and there are "
    "no standard errors or p-values. Use solver='auto', and centre columns that lie far from 0."
)
_VISIBLE = 1e-3  # a residual of this share of the target's spread shows in R-squared's sixth digit


@dataclass(frozen=True)
class Wishes:
    """What the user asked of a summary, and what the estimator knows of the data."""

    cov_type: str
    robust: Callable[[Spread, FittedRows], Sandwich] | None  # makes the sweep for a sandwich
    frequencies: bool
    level: float
    n_dropped: int
    target_epsilon: float  # of the type that y was stored in


@dataclass(frozen=True)
class Coefficients:
    """These start with an intercept, whether or not the model has one."""

    values: np.ndarray | Wide  # (scores, 1 + terms)
    root: np.ndarray  # of their covariance, as in `Spread`
    # Masks of the values that have no errors, by a note with a place for their names.
    gaps: dict[str, np.ndarray]
    fit_intercept: bool
    n_clusters: int | None
    classes: Sequence[Any] = ()  # one for each score, if there are several

    def of_plain_powers(self, plain: PlainPowers) -> Coefficients:
        root = plain.coefficients(self.root.reshape(-1, self.root.shape[-1]))
        return replace(
            self,
            values=plain.coefficients(self.values),
            root=root.reshape(self.root.shape),
            gaps={note: plain.affected(mask) for note, mask in self.gaps.items()},
        )


@dataclass(frozen=True)
class Likelihood:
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
    # A term for every level spans a constant, so R-squared and F compare with the mean.
    constant = design.constant_terms()[: 0 if noise.centred else None]
    has_constant = noise.centred or len(constant) > 0
    total = (moments.centred() if has_constant else moments.uncentred())[1].rounded[m, -1]
    no_noise = _why_no_noise(fit, total, wishes.target_epsilon)
    gain = {None: 1.0, _PERFECT: 0.0, _BLURRED: math.nan}[no_noise]
    sigma, sigma_ml = gain * float(noise.sigma(df)[0]), gain * float(noise.sigma(n)[0])

    robust = None
    if wishes.robust and not alpha:
        robust = wishes.robust(bread, least_squares_rows(fit, noise.centred))
    n_clusters = robust.n_clusters if robust else None
    if no_noise or df <= 0:  # the sweep has served only to check the rows
        robust = None
    root = _about_zero(robust.spread if robust else bread.times(np.nan if alpha else sigma), fit)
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
    summary = common_summary(title, design, coefficients, likelihood, wishes)

    unexplained = fit.scaled_rss[0] / total if total > 0 else math.nan
    summary.df = n_clusters - 1 if n_clusters else df
    summary.sigma, summary.sigma2, summary.sigma2_ml = sigma, sigma * sigma, sigma_ml * sigma_ml
    summary.r2 = 1 - unexplained
    summary.r2_adjusted = 1 - unexplained * (n - has_constant) / df if df > 0 else math.nan
    summary.condition_number = _condition_number(fit)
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


def _about_zero(spread: Spread, fit: LeastSquaresFit) -> np.ndarray:
    """The root for the coefficients as they are shown."""
    root = spread.at_zero()
    if fit.anchor is not None:
        root[:, 0, 1 + fit.anchor] = root[:, 0, 0] / fit.centre()[fit.anchor]
    return root


def term_mask(positions: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    mask = np.zeros(shape, bool)
    mask[:, positions] = True
    return mask


def _add_f_test(summary: Summary, n_slopes: int, wald: float) -> None:
    summary.f_statistic = float(wald / n_slopes)
    summary.f_p_value = float(special.fdtrc(n_slopes, summary.df, summary.f_statistic))
    if math.isnan(wald):
        summary.notes.append(
            "The slopes' robust covariance is singular, as with fewer clusters than terms, so "
            "there is no F test."
        )


def _condition_number(fit: LeastSquaresFit) -> float:
    kept = fit.factor.kept
    singular = singular_values(fit.factor.root()[:, kept] / np.sqrt(fit.factor.squares[kept]))
    return float(singular[0] / singular[-1]) if len(singular) else 1.0


def _wald(fit: LeastSquaresFit, robust: Sandwich, constant: np.ndarray) -> float:
    """b' cov^-1 b for all the slopes, taken in whitened coordinates. NaN if cov is singular."""
    scale = fit.moments.scale
    with serial_blas(fit.factor.rank):
        triangle = fit.factor.root()
        if len(constant):  # test only what is orthogonal to these terms' sum
            triangle = linalg.null_space(triangle[:, constant].sum(axis=1)[None]).T @ triangle
        whitened = (robust.spread.root[:, 0, 1:] / scale[1:-1] * scale[-1]) @ triangle.T
        if len(whitened) < len(triangle) or not np.isfinite(whitened).all():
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


def common_summary(
    title: str, design: Design, coefficients: Coefficients, likelihood: Likelihood, wishes: Wishes
) -> Summary:
    """What linear and logistic summaries have in common."""
    if design.has_origins:
        coefficients = coefficients.of_plain_powers(PlainPowers(design))
    coef, terms, notes = Wide.of(coefficients.values).rounded, ["intercept", *design.terms], []
    # A row of zeros gives the NaNs a place even if the rank is 0.
    root = np.concatenate([coefficients.root, np.zeros((1, *coef.shape))])
    mentioned = np.zeros(coef.shape, bool)
    for note, missing in coefficients.gaps.items():
        root[:, missing] = np.nan
        # An error that is missing for another reason also looks like rounding noise.
        own = missing & ~mentioned if note == ROUNDING else missing.copy()
        own[:, 0] &= coefficients.fit_intercept
        if own.any():
            notes.append(note.format(listing(_names(own, terms, coefficients.classes), 20)))
        mentioned |= missing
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


def _names(mask: np.ndarray, terms: list[str], classes: Sequence[Any]) -> list[str]:
    """Of some coefficients, with their classes where a term's are not all among them."""
    names = []
    for j in np.flatnonzero(mask.any(axis=0)):
        own = np.flatnonzero(mask[:, j]).tolist()
        names += (
            [terms[j]] if len(own) == len(mask) else [f"{terms[j]} for {classes[k]}" for k in own]
        )
    return names
