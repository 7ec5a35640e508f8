"""Passes that find where classes are separated, and follow a fit to its limit there."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, logsumexp

from fastlin.design.layout import Layout
from fastlin.models.glm.passes import FeaturesPass, scaled_weights
from fastlin.moments.passes import MomentsPass, merge_pairs, weighted_moments
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap
from fastlin.rows.block import Block
from fastlin.rows.passes import Pass, Preview, RowRule

SETTLED = 1e-12  # in the limit of a separated fit, a probability below this counts as 0
_CANCELLED = 1e-11  # a sum below this share of its parts is 0


@dataclass(frozen=True, kw_only=True)
class UncertaintyPass(FeaturesPass):
    """The moments of the features, with rows weighted by p (1 - p) for one class."""

    scores: LinearMap
    of_class: int

    def summarise(self, block: Block) -> Moments:
        scores = _of_all(self.scores, block)
        own = scores[:, self.of_class].copy()
        scores[:, self.of_class] = -np.inf
        odds = np.exp(-np.minimum(np.abs(own - logsumexp(scores, axis=1)), 400))
        weights = odds / (1 + odds) ** 2 * (1 if block.weights is None else block.weights)
        return super().summarise(replace(block, weights=weights))


class ScoreSizes:
    """A bound on the parts that add up to a row's scores, and so the scale of their rounding."""

    def __init__(self, layout: Layout, theta: np.ndarray, centre: np.ndarray) -> None:
        """Each row of theta is a score at the centre, and its slopes."""
        coef = np.abs(theta[:, 1:]).sum(axis=0)
        signs = coef[layout.level_terms[layout.level_values < 0]].sum()
        offset = np.abs(theta[:, 0]).sum() + coef @ np.abs(centre) + 2 * signs
        self._map = LinearMap(layout, coef[None], np.array([offset]), np.zeros(len(coef)))

    def of(self, block: Block) -> np.ndarray:
        return self._map(replace(block, features=[np.abs(x, dtype=float) for x in block.features]))


class FlatDirection:
    """A change of the coefficients that leaves the limit of a separated fit as it is."""

    def __init__(self, layout: Layout, direction: np.ndarray, centre: np.ndarray) -> None:
        self._scores = LinearMap(layout, direction[:, 1:], direction[:, 0], centre)
        self._sizes = ScoreSizes(layout, direction, centre)

    def moves(self, block: Block) -> np.ndarray:
        """The rows whose scores it changes."""
        return (np.abs(self._scores(block)) > _CANCELLED * self._sizes.of(block)).any(axis=1)

    def involved(self) -> np.ndarray:
        """The coefficients that it changes: (scores, 1 + terms), with the intercepts first."""
        scores = self._scores
        sizes = np.abs(scores.offset) + np.abs(scores.coef) @ np.abs(scores.centre)
        return np.column_stack([np.abs(scores.intercept()) > _CANCELLED * sizes, scores.coef != 0])


class OutsideSeparation(RowRule):
    """Another rule's output, with NaN for the rows whose scores the limit leaves open."""

    def __init__(self, rule: RowRule, flat: FlatDirection) -> None:
        self.rule, self.flat, self.n_outputs = rule, flat, rule.n_outputs

    def apply(self, block: Block, out: np.ndarray) -> None:
        self.rule.apply(block, out)
        out[self.flat.moves(block)] = np.nan

    def cycles_per_row(self, width: int) -> float:
        return self.rule.cycles_per_row(width) + 8 * width


@dataclass(frozen=True)
class MarginsPass(Pass[tuple[float, float]]):
    """The least and the greatest lead that a row's own class has over another class."""

    scores: LinearMap
    sizes: ScoreSizes | None = None  # if given, leads are relative to these

    def summarise(self, block: Block) -> tuple[float, float]:
        assert block.labels is not None
        scores, labels = block.existing(_of_all(self.scores, block)), block.existing(block.labels)
        rows = np.arange(len(labels))
        leads = scores[rows, labels, None] - scores
        if self.sizes:
            leads /= np.maximum(block.existing(self.sizes.of(block)), 1e-300)
        leads[rows, labels] = np.nan
        return np.fmin.reduce(leads, None, initial=np.inf), np.fmax.reduce(
            leads, None, initial=-np.inf
        )

    def merge(self, a: tuple[float, float], b: tuple[float, float]) -> tuple[float, float]:
        return min(a[0], b[0]), max(a[1], b[1])


@dataclass(frozen=True)
class MovementPass(Pass[float]):
    """The most that a step changes the logarithm of a probability that is not settled."""

    before: LinearMap
    after: LinearMap

    def summarise(self, block: Block) -> float:
        before, after = (
            log_softmax(block.existing(_of_all(scores, block)), axis=1)
            for scores in (self.before, self.after)
        )
        unsettled = np.maximum(before, after) > np.log(SETTLED / 10)
        return float(np.abs(after - before).max(where=unsettled, initial=0))

    def merge(self, a: float, b: float) -> float:
        return max(a, b)


@dataclass(frozen=True)
class LimitPass(Pass[list[Moments | None]]):
    """As `LikelihoodSums.pairs`, with the settled probabilities at 0."""

    scores: LinearMap
    factors: np.ndarray | None
    weight_scale: float

    def summarise(self, block: Block) -> list[Moments | None]:
        block = block.weigh_classes(self.factors)
        p = np.exp(log_softmax(_of_all(self.scores, block), axis=1)).T
        p[p < SETTLED] = 0.0
        weights = scaled_weights(block, self.weight_scale)
        return [
            weighted_moments(block, p[k] * p[other] * weights)
            for k in range(1, len(p))
            for other in range(k)
        ]

    merge = staticmethod(merge_pairs)

    def min_rows(self, chunk: Preview) -> int:
        return MomentsPass().min_rows(chunk)


def _of_all(scores: LinearMap, block: Block) -> np.ndarray:
    """The scores of all classes, of which the first has 0."""
    return np.pad(scores(block), ((0, 0), (1, 0)))
