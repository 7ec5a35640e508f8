"""Columns of rounding noise, where the targets that a column might explain are classes."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from scipy import special

from fastlin.design.layout import Layout
from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments.noise import CHANCE, Noise, Suspects, Targets
from fastlin.moments.state import Moments

# Rounding errors have heavier tails than a test of variances assumes, which inflates its statistic.
_TAIL_ALLOWANCE = 3


def noise_in_pooled(coded: Moments, layout: Layout, centred: bool = True) -> Noise | None:
    """The moments' last categorical column is the class."""
    moments, m = coded.expanded(layout.with_indicators(len(coded.levels[-1]))), 1 + layout.n_terms
    if centred:
        mean, gram = moments.centred()
    else:  # a score of 0 gives every class the same chance
        mean, chances = DoubleDouble.zeros(len(moments.scale)), np.zeros(len(moments.scale))
        chances[m:] = 1 / len(chances[m:])
        gram = moments.about(chances)
    suspects = _suspects(moments, mean[1:m], gram[1:m, 1:m], centred)
    targets = Targets(gram[m:, 1:m], gram[m:, -1], moments.n_rows - centred)
    return suspects.noise(targets) if suspects else None


def noise_in_classes(classes: Sequence[Moments]) -> Noise | None:
    """For classes with covariances of their own, which a column's spread can tell apart too."""
    total = functools.reduce(Moments.merge, classes)
    mean, gram = total.centred()
    if not (suspects := _suspects(total, mean[1:], gram[1:, 1:-1], centred=True)):
        return None
    classes = [own.rescaled(total.scale) for own in classes]
    weights = np.array([own.weight for own in classes])
    gaps = DoubleDouble(
        np.stack([(own.centred()[0] - mean).parts[:, 1:] for own in classes], axis=1)
    )
    s_yy = DoubleDouble.of(weights * (1 - weights / total.weight))
    targets = Targets(gaps * weights[:, None], s_yy, total.n_rows - 1)

    # The likelihood ratio of one regression on the sound columns to one for each class.
    pooled, *apart = (_log_variances_given(own, suspects.sound) for own in (total, *classes))
    ratio = total.n_rows * (pooled - weights / total.weight @ np.array(apart))
    df = (len(classes) - 1) * (np.count_nonzero(suspects.sound) + 2)
    differs = ratio > _TAIL_ALLOWANCE * special.chdtri(df, CHANCE)
    return suspects.noise(targets, vouched=suspects.tiny & differs)


def _suspects(
    moments: Moments, mean: DoubleDouble, scatter: DoubleDouble, centred: bool
) -> Suspects | None:
    floor = noise_floor(scatter.rounded.diagonal(), moments.weight * mean.rounded**2)
    return Suspects.among(moments, scatter, Cholesky(scatter, floor), centred)


def _log_variances_given(moments: Moments, given: np.ndarray) -> np.ndarray:
    scatter = moments.centred()[1][1:, 1:-1]
    floor = np.where(given, noise_floor(scatter.rounded.diagonal()), np.inf)
    return np.log(np.maximum(Cholesky(scatter, floor).unexplained / moments.weight, 1e-300))
