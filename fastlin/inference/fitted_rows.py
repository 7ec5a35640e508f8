"""Telling the rows of a fit from others: only they have its loss, and scores that sum to 0."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin.inference.scores import Residuals, Totals
from fastlin.linalg.double_double import DOUBLE
from fastlin.moments.state import Moments
from fastlin.prediction.linear import PreciseLinearMap

_TOLERANCE = 1e-6  # rows that are the same to this share give the same standard errors


@dataclass(frozen=True)
class FittedRows:
    """What a fit knows of its rows, in the units of its `Residuals`."""

    n_rows: int
    weight: float
    gradient: np.ndarray  # the sum of the scores, (scores, 1 + terms), and NaN where it is unknown
    deviance: float  # for least squares, the residual sum of squares
    blur: float  # how far off the root of the deviance may be


@dataclass(frozen=True)
class ScoreSum:
    """The same as a sweep finds it. Norms are weighted, and terms are centred."""

    gradient: np.ndarray
    residual_norm: float
    term_norms: np.ndarray  # of [1, terms]
    rounding: float  # a bound on the norm of the residuals' rounding errors


def require_fitted_rows(
    totals: Totals[Any] | None, residuals: Residuals, centre: np.ndarray, fitted: FittedRows
) -> ScoreSum:
    unit, moments = residuals.weight_unit, totals.moments if totals else None
    n_rows = moments.n_rows if moments else 0
    weight = moments.weight * (unit / moments.scale[0]) if moments else 0.0
    if n_rows != fitted.n_rows or not math.isclose(weight, fitted.weight, rel_tol=_TOLERANCE):
        raise ValueError(
            f"The model was fitted to {fitted.n_rows:,} rows of total weight "
            f"{fitted.weight / unit:.7g}, but these are {n_rows:,} of total weight "
            f"{weight / unit:.7g}. Give the same X, y and sample_weight as to fit."
        )
    assert totals is not None and moments is not None
    with np.errstate(all="ignore"):  # other rows may be of any size
        found = _score_sum(moments, residuals, centre)
        allowed = _TOLERANCE * found.residual_norm + found.rounding + fitted.blur
        deviance_root = math.sqrt(totals.deviance) or found.residual_norm
        balanced = np.abs(found.gradient - fitted.gradient) <= allowed * found.term_norms
    same_loss = abs(deviance_root - math.sqrt(fitted.deviance)) <= allowed < math.inf
    if not (same_loss and balanced[~np.isnan(fitted.gradient)].all()):
        raise ValueError(
            "These are not the rows that the model was fitted to: their residuals are not the "
            "fit's. Give the same X, y and sample_weight as to fit, transformed and paired as "
            "they were then."
        )
    return found


def _score_sum(moments: Moments, residuals: Residuals, centre: np.ndarray) -> ScoreSum:
    """`moments` are those of `Totals`."""
    rule, m = residuals.fitted, 1 + moments.n_features
    layout, scale = rule.layout, moments.scale
    weight_gain, gain, point = residuals.weight_unit / scale[0], 1 / scale, np.zeros(len(scale))
    gain[0], point[m:] = 1.0, centre[layout.numeric] * scale[m:]
    gram = moments.about(point).rounded
    norms = np.sqrt(np.abs(gram[:, -1]) * weight_gain) * gain
    score_gain = weight_gain * gain[1:m, None]
    sums, slopes = gram[1:m, :1] * score_gain, gram[m:, 1:m].T * score_gain * gain[m:]

    # No indicator exceeds 1, so the norm of a column of ones bounds theirs.
    term_norms = np.full(1 + layout.n_terms, norms[0])
    term_norms[1:][layout.numeric] = norms[m:]
    if layout.has_levels:
        shifted = moments.level_sums[:, 1:m] + moments.level_sums[:, :1] * moments.shift[1:m]
        slopes = layout.gather(slopes, shifted.rounded.T * score_gain)
        slopes -= sums * layout.levels_only(centre)

    sizes = term_norms[1:] + np.abs(centre - rule.centre) * norms[0]
    if isinstance(rule, PreciseLinearMap):
        sizes[layout.numeric] *= DOUBLE
    parts = np.abs(rule.coef * residuals.unit) @ sizes
    parts += np.abs(rule.offset * residuals.unit) * norms[0]
    rounding = 4 * DOUBLE * float(parts.sum())
    if rule.n_scores > 1:  # probabilities saturate, so huge scores excuse nothing
        rounding = min(rounding, _TOLERANCE * norms[0])
    return ScoreSum(
        gradient=np.concatenate([sums, slopes], axis=1),
        residual_norm=math.hypot(*norms[1:m]),
        term_norms=term_norms,
        rounding=rounding,
    )
