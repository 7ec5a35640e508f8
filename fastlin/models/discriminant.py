"""Gaussian classes: LDA pools one covariance, and QDA keeps one for each class."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from fastlin.features.categories import listing
from fastlin.layout import Layout
from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.minimum_norm import undetermined
from fastlin.moments import Moments
from fastlin.passes.linear import LinearMap
from fastlin.passes.quadratic import QuadraticMap
from fastlin.runtime import serial_blas
from fastlin.wide import Wide


@dataclass(slots=True)
class PooledScatter:
    """In scaled units: each term times `scale`."""

    n_rows: int
    scale: np.ndarray
    shares: np.ndarray  # of the total weight, for each class
    mean: Wide  # of all rows
    gaps: Wide  # (classes, terms): each class's mean minus that
    within: Wide  # the pooled covariance, divided by the total weight
    total: Wide  # the covariance of all rows

    @staticmethod
    def of(moments: Moments, layout: Layout) -> PooledScatter:
        """The moments' last categorical column is the class."""
        p, n_classes = layout.n_terms, len(moments.levels[-1])
        moments = moments.expanded(layout.with_indicators(n_classes))
        mean, gram = moments.centred()
        total, shares = gram[1 : 1 + p, 1 : 1 + p].mirrored() / gram[0, 0], mean[1 + p :]
        shares[shares.rounded == 0] = 1.0  # an empty class has no gap
        weighted_gaps = gram[1 + p :, 1 : 1 + p] / gram[0, 0]
        gaps = weighted_gaps / shares[:, None]
        weights = moments.gram.rounded[1 + p :, -1]
        within = total - weighted_gaps.T @ gaps
        return PooledScatter(
            moments.n_rows,
            moments.scale[1 : 1 + p],
            weights / weights.sum(),
            mean[1 : 1 + p],
            gaps,
            within,
            total,
        )

    def floor(self, covariance: Wide) -> np.ndarray:
        variances = covariance.rounded.diagonal()
        return noise_floor(variances, self.mean.rounded**2 + self.total.rounded.diagonal())

    def gains(self) -> np.ndarray:
        """What standardises each term within the classes; 0 if it does not vary there."""
        varies = np.isfinite(self.floor(self.within))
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
    names: Callable[[np.ndarray], list[str]],
    priors: np.ndarray,
    shrinkage: float = 0.0,
    standardised: bool = False,
) -> LinearDiscriminant:
    """Score class k by (x - m)' S^-1 (m_k - m) - (m_k - m)' S^-1 (m_k - m) / 2 + log(prior_k).

    Shrinkage moves S toward its mean variance times I or, if `standardised`, toward its diagonal.
    """
    covariance, scale = scatter.within, scatter.scale
    if shrinkage:
        target = variances = covariance.rounded.diagonal()
        if not standardised:
            relative = (scale / scale.min()) ** 2
            target = (variances / relative).mean() * relative
        covariance = covariance * (1 - shrinkage) + np.diag(shrinkage * target)
    factor = Cholesky(covariance, scatter.floor(covariance))
    middle = Wide.of(priors) @ scatter.gaps
    gaps = scatter.gaps - middle

    open_terms, collinear = factor.dropped, False
    if len(open_terms):
        combination = factor.dependencies()
        open_terms, collinear = undetermined(factor.dropped, combination), bool(combination.any())
        _require_overlap(scatter, factor, open_terms, names)
    if collinear:  # the pseudo-inverse on standardised terms, so that units still do not matter
        gains = np.isfinite(factor.floor) / np.sqrt(np.maximum(factor.squares, 1e-300))
        with serial_blas(len(scale)):
            whitener = np.linalg.pinv(factor.root() * gains, rtol=0).T * gains
            coef = Wide.of(gaps.rounded @ whitener.T @ whitener)
    else:
        whitener, coef = factor.whitener(), factor.solve(gaps)

    xbar = scatter.mean + middle
    centre = xbar.rounded
    offset = Wide.zeros(len(priors)).minus_dots(coef, gaps.scaled(0.5) + (xbar - centre))
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        log_priors, in_units = np.log(priors), covariance.rounded / scale / scale[:, None]
    if len(priors) == 2:
        coef, offset, log_priors = coef[1:] - coef[:1], offset[1:] - offset[:1], np.diff(log_priors)
    rule = LinearMap(layout, coef.rounded * scale, offset.rounded + log_priors, centre / scale)
    means = (scatter.mean + scatter.gaps).rounded / scale
    return LinearDiscriminant(
        rule,
        means,
        rule.centre,
        in_units,
        open_terms,
        whitener * scale,
        gaps.rounded / scale,
    )


def _require_overlap(
    scatter: PooledScatter,
    within: Cholesky,
    suspects: np.ndarray,
    names: Callable[[np.ndarray], list[str]],
) -> None:
    """A direction that varies between the classes but not within them has no finite coefficient.

    With few rows there are always such directions, and the pseudo-inverse leaves them out.
    """
    total = Cholesky(scatter.total, scatter.floor(scatter.total))
    culprits = np.flatnonzero(np.isinf(within.floor) & np.isfinite(total.floor))
    many_rows = scatter.n_rows - len(scatter.shares) >= 4 * len(scatter.scale)
    if not len(culprits) and many_rows and total.rank > within.rank:
        culprits = suspects
    if len(culprits):
        raise ValueError(
            f"The column(s) {listing(names(culprits))} tell the classes apart with no spread "
            "within them, so LDA has no finite coefficients. Drop what repeats the label, or set "
            "shrinkage to a number above 0."
        )


@dataclass(slots=True)
class QuadraticDiscriminant:
    rule: QuadraticMap
    means: np.ndarray
    covariances: list[np.ndarray]
    ignored: np.ndarray  # terms that other terms determine in every row


def fit_qda(
    classes: Sequence[tuple[object, Moments | None]],
    layout: Layout,
    names: Callable[[np.ndarray], list[str]],
    priors: np.ndarray,
    reg_param: float,
) -> QuadraticDiscriminant:
    """Score class k by log(prior_k) - (log det S_k + (x - m_k)' S_k^-1 (x - m_k)) / 2.

    S_k is (1 - reg_param) times the class's covariance, plus reg_param times I.
    """
    p, order = layout.n_terms, layout.numeric_first
    present = {k: moments for k, (_, moments) in enumerate(classes) if moments is not None}
    gaussians = {k: _Gaussian(moments, order, reg_param) for k, moments in present.items()}
    ignored = np.zeros(0, np.int64)
    if any(gaussian.factor.rank < p for gaussian in gaussians.values()):
        everyone, *others = present.values()
        for moments in others:
            everyone = everyone.merge(moments)
        ignored = _Gaussian(everyone, order, reg_param).factor.dropped
        gaussians = {
            k: _Gaussian(moments, order, reg_param, ignored) for k, moments in present.items()
        }

    means, covariances = np.zeros((len(classes), p)), [np.zeros((p, p))] * len(classes)
    back = np.argsort(order)
    for k, gaussian in gaussians.items():
        if len(
            flat := np.setdiff1d(gaussian.factor.dropped, ignored)
            if gaussian.factor.rank < p
            else ()
        ):
            _refuse_singular(classes[k][0], present[k].n_rows, p - len(ignored), names(order[flat]))
        means[k], covariances[k] = (
            (gaussian.mean.rounded / gaussian.scale)[back],
            gaussian.covariance[back][:, back],
        )
    centre = layout.numeric_only(means[int(priors.argmax())])
    triangles, offset = np.zeros((len(classes), p, 1 + p)), np.full(len(classes), -np.inf)
    for k, gaussian in gaussians.items():
        factor, scale = gaussian.factor, gaussian.scale
        whitener, gap = factor.whitener(), (gaussian.mean - centre[order] * scale).rounded
        triangles[k, factor.kept, 0] = -(whitener * gap).sum(axis=1)
        triangles[k, factor.kept, 1:] = whitener = whitener * scale
        if priors[k]:
            offset[k] = np.log(priors[k]) + np.log(whitener[:, factor.kept].diagonal()).sum()
    return QuadraticDiscriminant(
        QuadraticMap(layout, triangles, offset, centre), means, covariances, order[ignored]
    )


class _Gaussian:
    """One class's mean and factorised covariance, in scaled units and with terms in `order`."""

    def __init__(
        self,
        moments: Moments,
        order: np.ndarray,
        reg_param: float,
        ignored: Sequence[int] | np.ndarray = (),
    ) -> None:
        if reg_param:
            moments = moments.with_room_for(reg_param, per_weight=True)
        mean, gram = moments.centred()
        self.mean, self.scale = mean[1 + order], moments.scale[1 + order]
        covariance = gram[1:, 1:-1].mirrored()[order][:, order] / gram[0, 0]
        if reg_param:
            covariance = covariance * (1 - reg_param) + np.diag(reg_param * self.scale**2)
        floor = noise_floor(
            covariance.rounded.diagonal(), 0.0 if reg_param else self.mean.rounded**2
        )
        floor[list(ignored)] = np.inf
        self.factor = Cholesky(covariance, floor, in_order=True)
        with np.errstate(over="ignore", under="ignore"):
            self.covariance = covariance.rounded / self.scale / self.scale[:, None]


def _refuse_singular(label: object, n_rows: int, n_terms: int, columns: list[str]) -> None:
    cause = (
        f"Class {label!r} has only {n_rows} sample(s), too few for a covariance of {n_terms} "
        "columns"
        if n_rows <= n_terms
        else f"In class {label!r}, the column(s) {listing(columns)} are constant or collinear"
    )
    raise ValueError(
        f"{cause}, so QDA cannot invert it. Set reg_param above 0, drop columns, or use LDA."
    )
