"""Quadratic discriminant analysis: Gaussian classes, each with its own covariance."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fastlin.design.layout import Layout
from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.minimum_norm import undetermined
from fastlin.models.discriminant.lda import with_least_spread
from fastlin.moments.class_noise import noise_in_classes
from fastlin.moments.noise import Noise, may_hold_noise
from fastlin.moments.state import Moments
from fastlin.prediction.quadratic import QuadraticMap


@dataclass(slots=True)
class QuadraticDiscriminant:
    rule: QuadraticMap
    means: np.ndarray
    covariances: np.ndarray
    undetermined: np.ndarray  # terms that are constant or collinear in all the rows
    spreadless: np.ndarray  # or just within a class


def fit_qda(
    classes: Sequence[tuple[object, Moments | None]],
    layout: Layout,
    priors: np.ndarray,
    reg_param: float,
) -> QuadraticDiscriminant:
    """Score class k by log(prior_k) - (log det S_k + (x - m_k)' S_k^-1 (x - m_k)) / 2.

    S_k is (1 - reg_param) times the class's covariance, plus reg_param times I.
    """
    p, order = layout.n_terms, layout.numeric_first
    present = {k: moments for k, (_, moments) in enumerate(classes) if moments is not None}
    gaussians = {k: _Gaussian(moments, order, reg_param) for k, moments in present.items()}
    open_terms = spreadless = np.zeros(0, np.int64)
    deficient = any(gaussian.factor.rank < p for gaussian in gaussians.values())
    largest, noise = max(present, key=lambda k: present[k].n_rows), None
    if not reg_param and (deficient or gaussians[largest].may_hold_noise(present[largest], order)):
        noise = noise_in_classes(list(present.values()))
    if deficient or noise:
        total = _Gaussian(functools.reduce(Moments.merge, present.values()), order, reg_param)
        if noise:
            reordered = Noise(noise.columns[order], noise.empty[order])
            total.factor = reordered.factorise(total.covariance, total.factor.floor, in_order=True)
        ignored = total.factor.dropped
        open_terms = undetermined(ignored, total.factor.dependencies())
        for k, gaussian in gaussians.items():
            gaussian.factorise(ignored)
            if len(flat := np.setdiff1d(gaussian.factor.dropped, ignored)):
                _require_enough_rows(classes[k][0], present[k].n_rows, total.factor.rank)
                variances = total.factor.squares * (gaussian.scale / total.scale) ** 2
                gaussian.covariance = with_least_spread(gaussian.covariance, flat, variances)
                spreadless = np.union1d(spreadless, flat)
                gaussian.factorise(ignored)

    means, covariances = np.zeros((len(classes), p)), np.zeros((len(classes), p, p))
    below = np.arange(p)[:, None] >= np.arange(p)
    with np.errstate(over="ignore", under="ignore"):
        for k, gaussian in gaussians.items():
            means[k, order] = gaussian.mean.rounded / gaussian.scale
            lower = gaussian.covariance.rounded / gaussian.scale / gaussian.scale[:, None]
            covariances[k] = np.where(below, lower, lower.T)
    if layout.has_levels:
        back = np.argsort(order)
        covariances = covariances[:, back][:, :, back]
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
        QuadraticMap(layout, triangles, offset, centre),
        means,
        covariances,
        order[open_terms],
        order[spreadless],
    )


class _Gaussian:
    """One class's mean and covariance (its lower triangle), scaled, with terms in `order`."""

    def __init__(self, moments: Moments, order: np.ndarray, reg_param: float) -> None:
        if reg_param:
            moments = moments.with_room_for(reg_param, per_weight=True)
        mean, gram = moments.centred()
        terms, in_order = 1 + order, bool((order[1:] > order[:-1]).all())
        self.mean, self.scale = mean[terms], moments.scale[terms]
        self.covariance = (
            gram[1:, 1:-1] if in_order else gram[:, :-1].mirrored()[terms[:, None], terms]
        ) / gram[0, 0]
        if reg_param:
            self.covariance = self.covariance * (1 - reg_param) + np.diag(reg_param * self.scale**2)
        self._offset_squares = 0.0 if reg_param else self.mean.rounded**2
        self.factorise()

    def may_hold_noise(self, moments: Moments, order: np.ndarray) -> bool:
        factor = self.factor
        if (factor.lower[0].diagonal() ** 2 < 1e-2 * factor.squares).any():
            # Pivots taken in order can understate a dependence.
            factor = Cholesky(self.covariance, factor.floor)
        return may_hold_noise(moments, factor, moments.weight, order)

    def factorise(self, ignored: np.ndarray | None = None) -> None:
        floor = noise_floor(self.covariance.rounded.diagonal(), self._offset_squares)
        if ignored is not None:
            floor[ignored] = np.inf
        self.factor = Cholesky(self.covariance, floor, in_order=True)


def _require_enough_rows(label: object, n_rows: int, n_terms: int) -> None:
    if n_rows <= n_terms:
        raise ValueError(
            f"Class {label!r} has only {n_rows} sample(s), too few for QDA to invert a covariance "
            f"of {n_terms} columns. Set reg_param above 0, drop columns, or use LDA."
        )
