"""The sweeps of logistic regression."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from fastlin.block import Block, NotFinite, Pass
from fastlin.kernels import logistic
from fastlin.kernels.cpu import STRIP
from fastlin.kernels.panel import round_up
from fastlin.moments import Moments
from fastlin.passes.linear import LinearMap
from fastlin.passes.moments import MomentsPass

_NO_ROWS = np.zeros((0, 0))


def weigh_classes(block: Block, factors: np.ndarray | None) -> Block:
    """Multiply each row's weight by its class's factor."""
    if factors is None:
        return block
    assert block.labels is not None
    weights = factors.take(block.labels, mode="clip")
    if block.weights is not None:
        weights *= block.weights
    return replace(block, weights=weights)


@dataclass(slots=True)
class Likelihood:
    loss: float
    gradient: np.ndarray  # (scores, 1 + numeric terms), for the columns as they were packed
    level_gradient: np.ndarray
    curvatures: np.ndarray  # the lower triangles from the fused kernel, if it took them
    # Where float64 will not do: moments weighted for each pair of classes, and those of residuals.
    pairs: list[Moments]
    residuals: list[Moments]


@dataclass(frozen=True)
class LikelihoodPass(Pass[Likelihood]):
    """The weighted loss when class 0 scores 0 and the others as `scores` says."""

    scores: LinearMap
    factors: np.ndarray | None
    weight_scale: float
    hessian: bool = False
    precise: bool = False

    def summarise(self, block: Block) -> Likelihood:
        block = weigh_classes(block, self.factors)
        assert block.labels is not None
        model, n_scores = self.scores.model(block), self.scores.n_scores
        width = model[1].shape[1]
        fused = self.hessian and not (self.precise or block.codes)
        n_columns = 2 * n_scores + 1 + width * fused
        reader, padded = block.feature_reader(n_columns), round_up(width, STRIP)
        gradient, by_level = np.zeros((2, n_scores, padded)), np.zeros(model[3].shape)
        curvatures = np.zeros((fused * n_scores * (n_scores + 1) // 2, 2, width, padded))
        by_row = (
            np.zeros((2 * n_scores + 1, block.length))
            if self.precise or self.hessian != fused
            else _NO_ROWS
        )
        buffers = reader.panel(), reader.panel("scores", n_columns)
        loss = logistic.likelihood(
            reader.table,
            model,
            block.labels,
            self.weight_scale,
            *buffers,
            gradient,
            by_level,
            curvatures,
            by_row,
        )
        if np.isnan(loss):
            raise NotFinite
        pairs, residuals = [], []
        if self.hessian and not fused:
            weights = self.weight_scale * (
                1.0 if block.weights is None else block.weights.astype(float)
            )
            for k in range(1, n_scores + 1):
                for other in range(k):
                    curvature = np.maximum(by_row[k] * by_row[other] * weights, 1e-200)
                    pairs.append(MomentsPass().summarise(replace(block, weights=curvature)))
        if self.precise:
            with_residuals = replace(block, weights=None, targets=[by_row[n_scores + 1 :].T])
            residuals.append(MomentsPass("exact").summarise(with_residuals))
        sums = (
            (gradient[0] + gradient[1])[:, :width],
            by_level,
            (curvatures[:, 0] + curvatures[:, 1])[:, :, :width],
        )
        return Likelihood(loss, *sums, pairs, residuals)

    def merge(self, a: Likelihood, b: Likelihood) -> Likelihood:
        return Likelihood(
            a.loss + b.loss,
            a.gradient + b.gradient,
            a.level_gradient + b.level_gradient,
            a.curvatures + b.curvatures,
            list(map(Moments.merge, a.pairs, b.pairs)),
            list(map(Moments.merge, a.residuals, b.residuals)),
        )

    def cycles_per_row(self, width: int) -> float:
        n_scores = self.scores.n_scores
        products = self.hessian * n_scores * (n_scores + 1) * width**2 / 32
        return width * (2 + n_scores / 3) + 10 * n_scores + products

    def min_rows(self, sample: Callable[[], Block]) -> int:
        return MomentsPass().min_rows(sample) if self.scores.layout.has_levels else 0


@dataclass(frozen=True)
class FeaturesPass(MomentsPass):
    """The moments of the features, with the classes' weights."""

    factors: np.ndarray | None = None

    def summarise(self, block: Block) -> Moments:
        return super().summarise(weigh_classes(block, self.factors))


@dataclass(frozen=True, kw_only=True)
class UncertaintyPass(FeaturesPass):
    """The moments of the features, with rows weighted by p (1 - p) for one class."""

    scores: LinearMap
    of_class: int

    def summarise(self, block: Block) -> Moments:
        scores = np.pad(self.scores(block), ((0, 0), (1, 0)))
        own = scores[:, self.of_class].copy()
        scores[:, self.of_class] = -np.inf
        odds = np.exp(-np.minimum(np.abs(own - logsumexp(scores, axis=1)), 400))
        weights = odds / (1 + odds) ** 2 * (1 if block.weights is None else block.weights)
        return super().summarise(replace(block, weights=weights))


@dataclass(frozen=True)
class MarginsPass(Pass[tuple[float, float]]):
    """The least and the greatest lead that a row's own class has over another class."""

    scores: LinearMap
    sizes: LinearMap | None = None  # if given, leads are relative to this map of |terms|

    def summarise(self, block: Block) -> tuple[float, float]:
        assert block.labels is not None
        scores, labels = block.existing(self.scores(block)), block.existing(block.labels)
        scores, rows = np.pad(scores, ((0, 0), (1, 0))), np.arange(len(labels))
        leads = scores[rows, labels, None] - scores
        if self.sizes:
            sizes = self.sizes(
                replace(block, features=[np.abs(x, dtype=float) for x in block.features])
            )
            leads /= np.maximum(block.existing(sizes), 1e-300)
        leads[rows, labels] = np.nan
        return np.fmin.reduce(leads, None, initial=np.inf), np.fmax.reduce(
            leads, None, initial=-np.inf
        )

    def merge(self, a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
        return min(a[0], b[0]), max(a[1], b[1])
