"""Linear discriminant analysis: Gaussian classes that share one covariance."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastlin.design.layout import Layout
from fastlin.kernels import quadratic, states
from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.double_double import DoubleDouble
from fastlin.linalg.minimum_norm import undetermined
from fastlin.moments.class_noise import noise_in_pooled
from fastlin.moments.noise import Noise, may_hold_noise
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap
from fastlin.prediction.quadratic import PanelTerms
from fastlin.rows.block import Block
from fastlin.rows.passes import Pass
from fastlin.system.blas import serial_blas

Factorise = Callable[[DoubleDouble, np.ndarray], Cholesky]


@dataclass
class PooledScatter:
    """In scaled units: each term times `scale`."""

    coded: Moments  # its last categorical column is the class
    layout: Layout
    moments: Moments  # of the terms
    scale: np.ndarray
    shares: np.ndarray  # of the total weight, for each class
    mean: DoubleDouble  # of all rows
    gaps: DoubleDouble  # (classes, terms): each class's mean minus that
    within: DoubleDouble  # the pooled covariance, divided by the total weight
    total: DoubleDouble  # the covariance of all rows

    @staticmethod
    def of(coded: Moments, layout: Layout) -> PooledScatter:
        n_classes, p = len(coded.levels[-1]), layout.n_terms
        moments, sums = coded, coded.level_sums
        if layout.has_levels:
            unseen = np.zeros(n_classes, np.int64)  # the classes get no terms
            terms, values = (
                np.append(layout.level_terms, unseen),
                np.append(layout.level_values, unseen),
            )
            wider = Layout(p, layout.numeric, terms, values)
            moments, sums = coded.expanded(wider), coded.by_level(wider)[-n_classes:].copy()
        mean, gram = moments.centred()
        gaps, (total, within) = np.zeros((2, n_classes, p)), np.empty((2, 2, p, p))
        states.pool(moments.gram.parts, gram.parts, sums.parts, gaps, total, within)
        weights = sums.parts[0, :, 0]
        return PooledScatter(
            coded=coded,
            layout=layout,
            moments=moments,
            scale=moments.scale[1:],
            shares=weights / sum(weights.tolist()),
            mean=mean[1:],
            gaps=DoubleDouble(gaps),
            within=DoubleDouble(within),
            total=DoubleDouble(total),
        )

    @functools.cached_property
    def noise(self) -> Noise | None:
        return noise_in_pooled(self.coded, self.layout)

    def floor(self, covariance: DoubleDouble) -> np.ndarray:
        variances = covariance.rounded.diagonal()
        return noise_floor(variances, self.mean.rounded**2 + self.total.rounded.diagonal())

    def gains(self) -> np.ndarray:
        """What standardises each term within the classes; 0 if it does not vary there."""
        varies = np.isfinite(self.floor(self.within))
        if self.noise:
            varies &= ~(self.noise.columns & self.noise.empty)
        return varies / np.sqrt(np.where(varies, self.within.rounded.diagonal(), 1.0))


def ledoit_wolf(scatter: PooledScatter, mean_fourth_power: float, n: float) -> float:
    """The shrinkage of the residuals' correlations C toward I (Ledoit and Wolf, 2004).

    It is the estimated error of C, (mean |z|^4 - |C|^2) / n, as a share of |C - I|^2.
    """
    gains = scatter.gains()
    size = ((scatter.within.rounded * gains * gains[:, None]) ** 2).sum()
    distance = size - np.count_nonzero(gains)
    return (
        float(np.clip((mean_fourth_power - size) / n / distance, 0, 1)) if distance > 1e-12 else 0.0
    )


@dataclass(slots=True)
class LinearDiscriminant:
    rule: LinearMap  # with two classes, the second one's lead
    means: np.ndarray
    xbar: np.ndarray  # the mean of the means, by the priors
    covariance: np.ndarray
    undetermined: np.ndarray
    spreadless: np.ndarray
    whitener: np.ndarray  # A with A'A the (pseudo-)inverse of the covariance
    gaps: np.ndarray  # means - xbar, without cancellation


def fisher_coordinates(
    whitener: np.ndarray, gaps: np.ndarray, priors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The discriminant directions, (terms, components), and their shares of the variance."""
    with serial_blas(gaps.shape[1]):
        sphered = gaps @ whitener.T
        _, spread, axes = np.linalg.svd(np.sqrt(priors)[:, None] * sphered, full_matrices=False)
        count = min(len(priors) - 1, len(spread))
        # The sign puts the last class on the positive side, whatever the units.
        axes = axes[:count] * np.where(axes[:count] @ sphered[-1] < 0, -1, 1)[:, None]
        return whitener.T @ axes.T, spread[:count] ** 2 / ((spread**2).sum() or 1.0)


def fit_lda(
    scatter: PooledScatter,
    layout: Layout,
    priors: np.ndarray,
    shrinkage: float = 0.0,
    standardised: bool = False,
) -> LinearDiscriminant:
    """Score class k by (x - m)' S^-1 (m_k - m) - (m_k - m)' S^-1 (m_k - m) / 2 + log(prior_k).

    Shrinkage moves S toward its mean variance times I or, if `standardised`, toward its diagonal.
    """
    covariance, scale = scatter.within, scatter.scale
    damping = np.ones(len(scale))
    if shrinkage:
        target = covariance.rounded.diagonal()
        if not standardised:
            target, damping = _mean_variance(target, scale)
        covariance = covariance * (1 - shrinkage) + np.diag(shrinkage * target)
    factor = Cholesky(covariance, scatter.floor(covariance))
    factorise: Factorise = Cholesky
    if noise := _noise(scatter, factor, shrinkage, standardised):
        factorise = noise.factorise
        factor = factorise(covariance, factor.floor)
    spreadless = _spreadless(scatter, factor, factorise) if len(factor.dropped) else factor.dropped
    if len(spreadless):
        covariance = with_least_spread(covariance, spreadless, scatter.total.rounded.diagonal())
        factor = factorise(covariance, scatter.floor(covariance))
    middle = DoubleDouble.of(priors) @ scatter.gaps
    gaps = scatter.gaps - middle

    open_terms, collinear = factor.dropped, False
    if len(open_terms):
        combination = factor.dependencies()
        open_terms, collinear = undetermined(factor.dropped, combination), bool(combination.any())
    if collinear:  # the pseudo-inverse on standardised terms, so that units still do not matter
        unit = np.isfinite(factor.floor) / np.sqrt(np.maximum(factor.squares, 1e-300))
        with serial_blas(len(scale)):
            whitener = np.linalg.pinv(factor.root() * unit, rtol=0).T * unit
            coef = DoubleDouble.of(gaps.rounded @ whitener.T @ whitener)
    else:
        whitener, coef = factor.whitener(), factor.solve(gaps)

    xbar = scatter.mean + middle
    centre = xbar.rounded
    offset = DoubleDouble.zeros(len(priors)).minus_dots(coef, gaps.scaled(0.5) + (xbar - centre))
    gains = scale * damping
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        log_priors, in_units = np.log(priors), covariance.rounded / scale / scale[:, None]
        np.fill_diagonal(in_units, covariance.rounded.diagonal() / gains / gains)
    if len(priors) == 2:
        coef, offset, log_priors = coef[1:] - coef[:1], offset[1:] - offset[:1], np.diff(log_priors)
    slopes = coef.rounded * gains * damping
    rule = LinearMap(layout, slopes, offset.rounded + log_priors, centre / scale)
    means = (scatter.mean + scatter.gaps).rounded / scale
    return LinearDiscriminant(
        rule,
        means,
        rule.centre,
        in_units,
        open_terms,
        spreadless,
        whitener * gains,
        gaps.rounded / scale,
    )


def _noise(
    scatter: PooledScatter, within: Cholesky, shrinkage: float, standardised: bool
) -> Noise | None:
    """Shrinkage drowns noise, unless it standardises a column that holds nothing else."""
    if shrinkage:
        noise = scatter.noise if standardised else None
        return noise and Noise(noise.columns & noise.empty, noise.empty)
    moments = scatter.moments
    return scatter.noise if may_hold_noise(moments, within, moments.weight) else None


def _mean_variance(variances: np.ndarray, scale: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the variances in the user's units, as each term's scale measures it.

    For a tiny term beside a huge one that would overflow, so it comes times the square of a
    damping, which is the second result and otherwise 1.
    """
    varies = variances > 0
    exponents = np.frexp(scale)[1]
    exponents -= exponents[varies].min(initial=exponents.max())
    mean = np.ldexp(variances[varies], -2 * exponents[varies]).sum() / len(variances)
    capped = np.minimum(exponents, 400)
    return np.ldexp(mean, 2 * capped), np.ldexp(1.0, capped - exponents)


def _spreadless(scatter: PooledScatter, within: Cholesky, factorise: Factorise) -> np.ndarray:
    """The dropped terms along which the classes differ, though nothing varies within them.

    With fewer rows than terms there are always such directions, and they mean nothing.
    """
    total = factorise(scatter.total, scatter.floor(scatter.total))
    varies = np.isfinite(total.floor)
    many_rows = scatter.moments.n_rows - len(scatter.shares) >= 4 * len(scatter.scale)
    if total.rank > within.rank and (many_rows or total.rank == np.count_nonzero(varies)):
        return within.dropped[varies[within.dropped]]
    return np.flatnonzero(np.isinf(within.floor) & varies)


def with_least_spread(
    covariance: DoubleDouble, terms: np.ndarray, total: np.ndarray
) -> DoubleDouble:
    """So little variance that these terms decide, but enough to keep the others' digits."""
    covariance = covariance.copy()
    covariance[terms, terms] += 1e-9 * total[terms]
    return covariance


class FourthPowersPass(Pass[float]):
    """The weighted sum of |(terms - mean of the row's class) * gains|^4."""

    def __init__(
        self, layout: Layout, centre: np.ndarray, means: np.ndarray, gains: np.ndarray
    ) -> None:
        """`means` is (classes, terms), about a centre that is 0 for indicators."""
        order = layout.numeric_first
        self._terms = PanelTerms(layout, centre)
        self._means, self._gains = np.ascontiguousarray(means[:, order].T), gains[order]

    def summarise(self, block: Block) -> float:
        assert block.labels is not None
        reader, squares = block.feature_reader(len(self._gains)), np.zeros(block.length)
        panel = reader.panel(columns=1 + len(self._gains))
        quadratic.distances_to_own_mean(
            reader.table,
            self._terms.of(block),
            block.labels,
            self._means,
            self._gains,
            panel,
            squares,
        )
        return float((block.existing(squares) ** 2 * block.existing_weights()).sum())

    def merge(self, a: float, b: float) -> float:
        return a + b
