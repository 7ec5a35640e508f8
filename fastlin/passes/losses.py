"""How far a model's predictions are from the targets."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastlin.block import Block, LevelSet, Pass
from fastlin.features.categories import look_up, recode
from fastlin.moments import Moments
from fastlin.passes.linear import LinearMap, Scores
from fastlin.passes.moments import MomentsPass


@dataclass(frozen=True)
class ResidualsPass(Pass[Moments]):
    """The moments of the targets and of their residuals, as 2k targets with no features."""

    prediction: LinearMap

    def summarise(self, block: Block) -> Moments:
        residuals = self.prediction(block)
        (y,) = block.targets
        if y.size != residuals.size:
            raise ValueError(
                f"y has {y.size // len(y)} column(s), but the model predicts {residuals.shape[1]}."
            )
        np.subtract(y.reshape(residuals.shape), residuals, out=residuals)
        both = replace(block, features=[], low=(), targets=[y, residuals], codes=(), levels=())
        return MomentsPass("exact").summarise(both)

    def merge(self, a: Moments, b: Moments) -> Moments:
        return a.merge(b)

    def cycles_per_row(self, width: int) -> float:
        return self.prediction.cycles_per_row(width) + 20 * self.prediction.n_outputs


def r_squared(residuals: Moments) -> np.ndarray:
    """1 - RSS / TSS for each target. A constant target scores 1 if it is met and 0 if not."""
    k, scale = residuals.n_targets // 2, residuals.scale[1:]
    total = residuals.centred()[1].rounded[1 : 1 + k, -1]
    rss = residuals.uncentred()[1].rounded[1 + k :, -1] * (scale[:k] / scale[k:]) ** 2
    return 1 - np.divide(rss, total, out=(rss > 0).astype(float), where=total > 0)


@dataclass(frozen=True)
class HitsPass(Pass[np.ndarray]):
    """The weight of the rows whose label is predicted, and of all rows."""

    predicted: Scores  # linked to LABEL
    classes: LevelSet

    def summarise(self, block: Block) -> np.ndarray:
        assert block.labels is not None
        truth = recode(block.labels, look_up(block.classes, self.classes))
        hits = block.existing(self.predicted(block)[:, 0] == truth)
        if block.weights is None:
            return np.array([np.count_nonzero(hits), len(hits)], dtype=float)
        weights = block.existing(block.weights)
        return np.array([weights.sum(where=hits, dtype=float), weights.sum(dtype=float)])

    def merge(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b

    def cycles_per_row(self, width: int) -> float:
        return self.predicted.cycles_per_row(width) + 20
