"""The sweeps of a generalised linear model."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlin.families.base import Family, address_of_panel
from fastlin.kernels import glm
from fastlin.kernels.panel import Reader, scratch
from fastlin.kernels.tiles import row_length
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments.passes import MomentsPass, level_rows
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import Pass, Preview

_NO_ROWS = np.zeros((0, 0))


@dataclass(slots=True)
class LikelihoodSums:
    loss: float
    gradient: np.ndarray  # (scores, 1 + numeric terms), for the columns as they were packed
    level_gradient: np.ndarray
    curvatures: np.ndarray  # as the fused kernel sums them, if it did
    # Where float64 will not do: moments weighted for each pair of classes, and those of residuals.
    pairs: list[Moments]
    residuals: list[Moments]


@dataclass(slots=True)
class LikelihoodPass(Pass[LikelihoodSums]):
    """The weighted loss of a family. Its response is the labels, or else the target."""

    uses_positions = False

    family: type[Family]
    scores: LinearMap
    factors: np.ndarray | None
    weight_scale: float
    hessian: bool = False
    precise: bool = False
    may_overflow: bool = False  # the rows are known to be finite, so the loss may be infinite

    def summarise(self, block: Block) -> LikelihoodSums:
        block, scores = block.weigh_classes(self.factors), self.scores
        n_scores, width = scores.n_scores, 1 + len(scores.layout.numeric)
        fused, padded = self.hessian and not (self.precise or block.codes), row_length(width)
        gradient = np.zeros((2, n_scores, padded))
        by_level = np.zeros((n_scores, len(scores.layout.level_terms)))
        curvatures = np.zeros((fused * n_scores * (n_scores + 1) // 2, 2, width, padded))
        by_row = _NO_ROWS
        if self.precise or self.hessian != fused:
            by_row = np.zeros((2 * n_scores + 1, block.length))
        response = [(-1, block.targets[0] if block.labels is None else block.labels)]
        rows = block.features, block.n_rows, block.rows, block.weights, response
        settings, unit = (address_of_panel(self.family), self.weight_scale), None
        if not (self.hessian or self.precise) and (plain := scores.plain_model(block)):
            # Short panels are still in the second-level cache when they are read again.
            (model, unit), reader = plain, Reader(*rows, 6 * width, glm.product_run)
            work = scratch("scores", 3 * reader.stride + padded)
            loss = glm.likelihood_in_place(reader.table, model, *settings, work, gradient, by_level)
        else:
            n_columns = 2 * n_scores + 1 + width * fused
            reader, outputs = Reader(*rows, n_columns, tall=fused), (gradient, by_level, curvatures)
            inputs = reader.table, scores.model(block), *settings
            buffers = reader.panel(), reader.panel("scores", n_columns)
            loss = glm.likelihood(*inputs, *buffers, *outputs, by_row)
        sums = (gradient[0] + gradient[1])[:, :width]
        sums = sums if unit is None else sums * unit
        if not loss < math.inf:
            if not self.may_overflow:
                raise NotFinite
            return LikelihoodSums(math.inf, sums, by_level, curvatures, [], [])
        pairs, residuals = [], []
        if self.hessian and not fused:
            weights = scaled_weights(block, self.weight_scale)
            for k in range(1, n_scores + 1):
                for other in range(k):
                    curvature = np.maximum(by_row[k] * by_row[other] * weights, 1e-200)
                    pairs.append(MomentsPass().summarise(replace(block, weights=curvature)))
        if self.precise:
            residuals.append(MomentsPass("exact").summarise(self._with_residuals(block, by_row)))
        return LikelihoodSums(loss, sums, by_level, curvatures, pairs, residuals)

    def _with_residuals(self, block: Block, by_row: np.ndarray) -> Block:
        """The weighted residuals as targets.

        A row's own class gets minus the sum of the others, in double-double. Otherwise its
        rounding would swamp the slope toward a class that is all but ruled out.
        """
        n_classes = self.scores.n_scores + 1
        if n_classes == 2:
            return replace(block, weights=None, targets=[by_row[n_classes:].T])
        assert block.labels is not None
        own = block.labels[:, None] == np.arange(n_classes)
        with np.errstate(all="ignore"):  # rows that do not exist may hold anything
            others = np.where(
                own, 0.0, (by_row[:n_classes] * scaled_weights(block, self.weight_scale)).T
            )
            high, low = -DoubleDouble.of(others).sum().parts[:, :, None] * own
        lows = *block.low, (len(self.scores.layout.numeric), np.asfortranarray(low[:, 1:]))
        return replace(block, weights=None, targets=[(others + high)[:, 1:]], low=lows)

    def merge(self, a: LikelihoodSums, b: LikelihoodSums) -> LikelihoodSums:
        return LikelihoodSums(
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

    def min_rows(self, chunk: Preview) -> int:
        least = 8 * chunk.width * self.hessian
        takes_moments = self.scores.layout.has_levels and (self.hessian or self.precise)
        return least + (level_rows(chunk) if takes_moments else 0)


@dataclass(frozen=True)
class FeaturesPass(MomentsPass):
    """The moments of the features, with the classes' weights."""

    factors: np.ndarray | None = None
    squares_only: bool = False  # as if the features were targets

    def summarise(self, block: Block) -> Moments:
        if self.squares_only:
            block = replace(block, features=[], targets=block.features, low=())
        return MomentsPass(self.solver).summarise(block.weigh_classes(self.factors))

    def cycles_per_row(self, width: int) -> float:
        return 3 * width if self.squares_only else super().cycles_per_row(width)

    def min_rows(self, chunk: Preview) -> int:
        return 1000 if self.squares_only else super().min_rows(chunk)

    def planned(self, chunk: Preview) -> Pass[Any]:
        return self  # a sample would lack these weights, so each block plans for itself


def scaled_weights(block: Block, scale: float) -> np.ndarray | float:
    return scale * (1.0 if block.weights is None else block.weights.astype(float))
