"""How far a model's predictions are from the targets."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlin.design.categories import LevelSet, listing, look_up, recode
from fastlin.kernels import outputs
from fastlin.moments.passes import MomentsPass
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap, Scores
from fastlin.rows.block import Block
from fastlin.rows.keyed import merge_by_key
from fastlin.rows.passes import Pass, Preview

Sums = dict[str, Any]  # over rows, by name


class _SumsPass(Pass[Sums]):
    uses_positions = holds_products = False

    def merge(self, a: Sums, b: Sums) -> Sums:
        return merge_by_key(operator.add, a, b)


@dataclass(frozen=True)
class ErrorsPass(_SumsPass):
    """Sums of a regression's errors, to be read by `Errors`."""

    prediction: LinearMap
    absolute: bool = False

    def summarise(self, block: Block) -> Sums:
        errors = self.prediction(block)
        np.subtract(target_columns(block, errors.shape[1]), errors, out=errors)
        both = replace(block, features=[], low=(), codes=(), levels=())
        both.targets = [block.targets[0], errors]
        sums: Sums = {"moments": MomentsPass("exact").summarise(both)}
        if self.absolute:
            with np.errstate(over="ignore"):
                sums["absolute"] = (
                    np.abs(block.existing(errors).T) * block.existing_weights()
                ).sum(1)
        return sums

    def cycles_per_row(self, width: int) -> float:
        return self.prediction.cycles_per_row(width) + 20 * self.prediction.n_outputs


class Errors:
    """A regression's losses on some rows, with an entry for each target."""

    def __init__(self, sums: Sums) -> None:
        self._sums, self._moments = sums, sums["moments"]
        moments: Moments = self._moments  # of the targets, and then of their errors
        self.n_obs, self._errors = moments.n_rows, slice(1 + moments.n_targets // 2, None)
        self._rss = moments.uncentred()[1].rounded[self._errors, -1]

    def r2(self) -> np.ndarray:
        """One row has none."""
        moments, targets = self._moments, slice(1, self._errors.start)
        rss = self._rss * (moments.scale[targets] / moments.scale[self._errors]) ** 2
        r2 = explained_share(rss, moments.centred()[1].rounded[targets, -1])
        return r2 if self.n_obs > 1 else r2 * np.nan

    def squared(self, unit: float = 1.0) -> np.ndarray:
        """The mean of (unit * error)^2."""
        gain = unit / self._moments.scale[self._errors]
        with np.errstate(over="ignore", under="ignore"):
            return self._rss / self._moments.weight * gain * gain

    def absolute(self) -> np.ndarray:
        return self._sums["absolute"] / self._moments.weight * self._moments.scale[0]

    def log_likelihood(self, sigma: np.ndarray) -> np.ndarray:
        moments = self._moments
        with np.errstate(all="ignore"):  # dividing first keeps it in range where the errors are not
            norms = np.sqrt(self._rss / moments.scale[0]) / moments.scale[self._errors]
            squares = (norms / np.maximum(sigma, math.ulp(0))) ** 2
        return gaussian_log_likelihood(sigma, squares, self.n_obs, moments.log_weight)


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


def gaussian_log_likelihood(
    sigma: Any, squares_over_variance: Any, n: float, log_weight: float
) -> Any:
    with np.errstate(divide="ignore", invalid="ignore"):
        constant = (log_weight - n * math.log(2 * math.pi)) / 2 - n * np.log(sigma)
        # Without noise, any miss is impossible.
        return np.where(
            np.isinf(squares_over_variance), -np.inf, constant - squares_over_variance / 2
        )


@dataclass(frozen=True)
class MistakesPass(_SumsPass):
    """Sums of a classifier's mistakes, from one of `kernels.outputs`.

    LABEL gives only the weight of the hits. SCORES gives what `class_losses` needs, and
    LOG_PROBABILITY adds the logistic loss.
    """

    scores: Scores
    classes: LevelSet
    output: int

    def summarise(self, block: Block) -> Sums:
        assert block.labels is not None
        labels = block.existing(recode(block.labels, look_up(block.classes, self.classes)))
        scores = block.existing(self.scores.giving(self.output)(block))
        k, weights = len(self.classes), block.existing_weights()
        if self.output == outputs.LABEL:
            hits = np.multiply(scores[:, 0] == labels, weights, dtype=float)
            return {"hits": hits.sum(), "weight": weights.sum(dtype=float)}
        if labels.min() < 0:
            label = block.classes[block.existing(block.labels)[labels.argmin()]]
            raise ValueError(
                f"The label {label!r} is not among the model's classes, {listing(self.classes)}. "
                "Mend it, or leave its rows out."
            )
        if scores.shape[1] == 1:
            scores = np.pad(scores, ((0, 0), (1, 0)))
        # Log-probabilities differ from scores by a constant in each row, so they serve for all.
        rows, predicted = np.arange(len(labels)), scores.argmax(axis=1)
        own, cells = scores[rows, labels], labels.astype(np.intp) * k + predicted
        sums = {
            "n_obs": block.n_rows,
            "confusion_matrix": np.bincount(cells, weights, k * k).reshape(k, k),
            "perceptron_loss": ((scores[rows, predicted] - own) * weights).sum(),
        }
        if self.output == outputs.LOG_PROBABILITY:
            sums["log_likelihood"] = (own * weights).sum()
        return sums

    def cycles_per_row(self, width: int) -> float:
        own = 20 if self.output == outputs.LABEL else 60 + 10 * len(self.classes)
        return self.scores.cycles_per_row(width) + own

    def min_rows(self, chunk: Preview) -> int:
        return 0 if self.output == outputs.LABEL else len(self.classes) ** 2 // 16


def class_losses(sums: Sums) -> dict[str, Any]:
    confusion = sums["confusion_matrix"]
    weight = confusion.sum()
    losses = {
        "zero_one_loss": float(confusion[~np.eye(len(confusion), dtype=bool)].sum() / weight),
        "perceptron_loss": float(sums["perceptron_loss"] / weight),
    }
    if "log_likelihood" in sums:
        losses["logistic_loss"] = float(-sums["log_likelihood"] / weight)
        losses["log_likelihood"] = float(sums["log_likelihood"])
    counts = weight == sums["n_obs"] and (confusion == confusion.round()).all()
    matrix = confusion.astype(np.int64) if counts else confusion
    return losses | {"confusion_matrix": matrix, "n_obs": sums["n_obs"]}
