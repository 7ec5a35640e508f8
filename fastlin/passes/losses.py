"""How far a model's predictions are from the targets."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlin.block import Block, LevelSet, NotFinite, Pass
from fastlin.features.categories import listing, look_up, recode
from fastlin.kernels import links
from fastlin.moments import Moments
from fastlin.passes.linear import LinearMap, Scores
from fastlin.passes.moments import MomentsPass


@dataclass(frozen=True)
class ResidualsPass(Pass[Moments]):
    """The moments of the targets and of their residuals, as 2k targets with no features."""

    prediction: LinearMap

    def summarise(self, block: Block) -> Moments:
        y, residuals = block.targets[0], _residuals(self.prediction, block)
        both = replace(block, features=[], low=(), targets=[y, residuals], codes=(), levels=())
        return MomentsPass("exact").summarise(both)

    def merge(self, a: Moments, b: Moments) -> Moments:
        return a.merge(b)

    def cycles_per_row(self, width: int) -> float:
        return self.prediction.cycles_per_row(width) + 20 * self.prediction.n_outputs


def _residuals(prediction: LinearMap, block: Block) -> np.ndarray:
    fitted = prediction(block)
    return np.subtract(target_columns(block, fitted.shape[1]), fitted, out=fitted)


def target_columns(block: Block, n_targets: int) -> np.ndarray:
    y = block.targets[0].reshape(block.length, -1)
    if y.shape[1] != n_targets:
        raise ValueError(
            f"y has {y.shape[1]} column(s), but the model predicts {n_targets}. "
            "Give the targets of the fit."
        )
    return y


def explained_share(rss: np.ndarray, total: np.ndarray) -> np.ndarray:
    """1 - RSS / TSS. A constant target scores 1 if it is met and 0 if not."""
    return 1 - np.divide(rss, total, out=(rss > 0).astype(float), where=total > 0)


def r_squared(residuals: Moments) -> np.ndarray:
    k, scale = residuals.n_targets // 2, residuals.scale[1:]
    total = residuals.centred()[1].rounded[1 : 1 + k, -1]
    rss = residuals.uncentred()[1].rounded[1 + k :, -1] * (scale[:k] / scale[k:]) ** 2
    return explained_share(rss, total)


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


Losses = dict[str, Any]  # sums over rows, by name


class _LossesPass(Pass[Losses]):
    def merge(self, a: Losses, b: Losses) -> Losses:
        return {name: a[name] + b[name] for name in a}


@dataclass(frozen=True)
class ErrorsPass(_LossesPass):
    """The weighted squared and absolute errors of each target."""

    prediction: LinearMap
    sigma: np.ndarray  # of each target's noise

    def summarise(self, block: Block) -> Losses:
        errors = np.abs(block.existing(_residuals(self.prediction, block)).T)
        if not np.isfinite(errors).all():
            raise NotFinite
        weights = block.existing_weights()
        with np.errstate(all="ignore"):
            absolute = errors * weights
            # Dividing first keeps the likelihood in range where the squared errors are not.
            standard = errors / np.maximum(self.sigma, math.ulp(0))[:, None]
            return {
                "n_obs": block.n_rows,
                "weight": weights.sum(dtype=float),
                "log_weight": block.log_weight,
                "absolute_error": absolute.sum(axis=1),
                "squared_error": (absolute * errors).sum(axis=1),
                "squares_over_variance": (standard * weights * standard).sum(axis=1),
            }

    def cycles_per_row(self, width: int) -> float:
        return self.prediction.cycles_per_row(width) + 20 * self.prediction.n_outputs


@dataclass(frozen=True)
class MistakesPass(_LossesPass):
    """The weighted confusion matrix and perceptron loss and, if `logistic`, the logistic loss."""

    scores: Scores
    classes: LevelSet
    logistic: bool

    def summarise(self, block: Block) -> Losses:
        assert block.labels is not None
        k, weights = len(self.classes), block.existing_weights()
        codes = recode(block.labels, look_up(block.classes, self.classes))
        labels = block.existing(codes).astype(np.intp)
        if labels.min() < 0:
            label = block.classes[block.existing(block.labels)[labels.argmin()]]
            raise ValueError(
                f"The label {label!r} is not among the model's classes, {listing(self.classes)}. "
                "Mend it, or leave its rows out."
            )
        # Log-probabilities differ from scores by a constant in each row, so they serve for all.
        link = links.LOG_PROBABILITY if self.logistic else links.SCORES
        scores = block.existing(self.scores.linked(link)(block))
        if scores.shape[1] == 1:
            scores = np.pad(scores, ((0, 0), (1, 0)))
        rows, predicted = np.arange(len(labels)), scores.argmax(axis=1)
        own = scores[rows, labels]
        sums = {
            "n_obs": block.n_rows,
            "confusion_matrix": np.bincount(labels * k + predicted, weights, k * k).reshape(k, k),
            "perceptron_loss": ((scores[rows, predicted] - own) * weights).sum(),
        }
        return sums | ({"log_likelihood": (own * weights).sum()} if self.logistic else {})

    def cycles_per_row(self, width: int) -> float:
        return self.scores.cycles_per_row(width) + 60 + 10 * len(self.classes)

    def min_rows(self, sample: Callable[[], Block]) -> int:
        return len(self.classes) ** 2 // 16
