"""The table of a logistic fit, and which of its errors are valid."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin.design.categories import listing
from fastlin.design.design import Design
from fastlin.inference.covariance import Covariance, lengths
from fastlin.inference.fitted_rows import FittedRows
from fastlin.inference.scores import Residuals, RowErrors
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
from fastlin.kernels import outputs
from fastlin.models.glm.fit import LogisticFit
from fastlin.models.glm.objective import MAX_HESSIAN
from fastlin.models.glm.recession import SETTLED, FlatDirection
from fastlin.rows.block import Block

_CLASS_WEIGHTED = (
    "With class_weight the objective is not a likelihood, so there are no classical standard "
    "errors, intervals, AIC or BIC. Call summary(X, y, cov='HC1'), or fit without class_weight."
)
_SEPARATED = (
    "The classes are separated in some rows, so {} have no finite estimates, standard errors or "
    "p-values. The other figures are those of the limit, in which those rows are fitted exactly."
)


def logistic_covariance(fit: LogisticFit, design: Design) -> Covariance | None:
    """The inverse Hessian. With separation it holds only for what is not involved."""
    root = fit.finite_root
    return None if root is None else Covariance(design.layout, fit.centre, root)


def common_factor(fit: LogisticFit) -> float:
    """What class_weight multiplied the log-likelihood by, or NaN if it made it something else."""
    factors = np.ones(1) if fit.factors is None else fit.factors
    return float(factors[0]) if (factors == factors[0]).all() else math.nan


def flat_direction(fit: LogisticFit, design: Design) -> FlatDirection | None:
    if fit.flat_direction is None:
        return None
    return FlatDirection(design.layout, fit.flat_direction, fit.centre)


def why_no_logistic_errors(fit: LogisticFit, design: Design, C: float) -> str:
    """For a fit without classical errors."""
    if logistic_covariance(fit, design):
        return _CLASS_WEIGHTED
    if math.inf > C:
        return PENALISED.format("with C=inf")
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
    tol: float,
    request: SummaryRequest,
) -> Summary:
    """Coefficients are relative to the first of the classes, which all have weight."""
    bread, factor = logistic_covariance(fit, design), common_factor(fit)
    coef = np.column_stack([fit.offset - (fit.coef * fit.centre).sum(axis=1), fit.coef])
    root, robust = np.full((1, *coef.shape), np.nan), None
    gaps = {UNDETERMINED: term_mask(1 + fit.undetermined, coef.shape)}
    if flat := flat_direction(fit, design):
        copies = np.intersect1d(fit.separating, fit.undetermined)
        gaps[_SEPARATED] = flat.involved() | term_mask(1 + copies, coef.shape)
    if bread and request.robust:
        robust = request.robust(bread, logistic_rows(fit, n_rows, tol))
        root = robust.covariance.at_zero()
        gaps[ROUNDING] = lengths(root) <= robust.noise * lengths(bread.at_zero())
    elif bread:
        root = bread.at_zero(math.sqrt(factor))
    coefficients = Coefficients(
        values=coef,
        root=root,
        gaps=gaps,
        fit_intercept=fit_intercept,
        n_clusters=robust.n_clusters if robust else None,
        classes=classes[1:],
    )

    n_coefficients = coef.size - len(coef) * (not fit_intercept)
    rank = len(bread.root) if bread else n_coefficients
    if bread and not flat:
        n_parameters: float = rank
    else:  # infinite coefficients count, but only a full Hessian tells how many are redundant
        n_parameters = n_coefficients if math.inf == C and not len(fit.undetermined) else math.nan
    weight = (fit.class_weights / (1 if fit.factors is None else fit.factors)).sum()
    gain = 1.0 if math.isnan(factor) else 1 / factor
    likelihood = Likelihood(
        log=fit.log_likelihood * gain,
        n=weight if request.frequencies else n_rows,
        weighted=not math.isclose(weight, n_rows, rel_tol=1e-12),
        rank=rank,
        n_parameters=n_parameters,
    )
    summary = common_summary("Logistic regression", design, coefficients, likelihood, request)
    weights = fit.class_weights * gain
    shares = weights / weights.sum() if design.spans_constant(fit_intercept) else 1 / len(weights)
    summary.deviance = -2 * likelihood.log
    summary.null_deviance = -2 * float((weights * np.log(shares)).sum())
    summary.condition_number, summary.reference = fit.condition, classes[0]
    summary.classes = classes[1:]
    if not bread:
        summary.notes.append(why_no_logistic_errors(fit, design, C))
        summary.notes.append("Without standard errors, no condition number is estimated.")
    if math.isnan(factor):
        summary.aic = summary.bic = math.nan
        summary.notes.append(_CLASS_WEIGHTED)
    if math.isnan(n_parameters):
        summary.notes.append(
            "The number of free parameters is unknown, so there is no residual df, AIC or BIC."
        )
    if robust and np.isnan(root).all():
        summary.notes.append(SATURATED)
    return summary


def weight_unit(fit: LogisticFit) -> float:
    """Brings the total weight near 1. It is a power of 4, so that its root is exact."""
    return 4.0 ** -(math.frexp(fit.class_weights.sum())[1] // 2)


def logistic_rows(fit: LogisticFit, n_rows: int, tol: float) -> FittedRows:
    """For a fit with a covariance. Its last step was Newton's, which squares the error."""
    assert fit.finite_root is not None
    free = fit.finite_root.any(axis=0)
    unit = weight_unit(fit)
    weight = fit.class_weights.sum() * unit
    return FittedRows(
        n_rows=n_rows,
        weight=weight,
        gradient=np.where(free, 0.0, np.nan),
        deviance=-2 * fit.log_likelihood * unit,
        blur=10 * tol**2 * math.sqrt(weight),
    )


@dataclass(frozen=True)
class ClassResiduals(Residuals):
    """`fitted` has a score for every class."""

    flat: FlatDirection | None = None  # of a separated fit

    def errors(self, block: Block, weights: np.ndarray) -> RowErrors:
        assert block.labels is not None
        labels, logs = block.labels, self.fitted.giving(outputs.LOG_PROBABILITY)(block)
        own, p = logs[np.arange(len(logs)), np.maximum(labels, 0)], np.exp(logs)
        return RowErrors(
            residuals=(labels[:, None] == np.arange(1, p.shape[1])) - p[:, 1:],
            weights=weights,
            variances=p[:, 0] * p[:, 1],
            deviance=-2 * float((block.existing(own) * block.existing(weights)).sum()),
            separated=self.flat.moves(block) & (-own < p.shape[1] * SETTLED) if self.flat else None,
        )
