"""The middle of a sandwich: the scatter of rows' scores, one by one or summed by cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from fastlin.block import Block, NotFinite, Pass, State
from fastlin.chunk import Part
from fastlin.kernels import links
from fastlin.kernels import residuals as kernels
from fastlin.moments import Moments
from fastlin.passes.clusters import ClusterSums, number_clusters
from fastlin.passes.linear import LinearMap
from fastlin.passes.logistic import (
    SETTLED,
    FlatDirection,
    merge_pairs,
    weigh_classes,
    weighted_moments,
)
from fastlin.passes.losses import target_columns
from fastlin.passes.moments import MomentsPass
from fastlin.passes.quadratic import Leverage, PanelTerms, require_leverage_below_one
from fastlin.runtime import merge_optional


@dataclass(slots=True)
class Misses:
    """How a fit misses the rows of one block. A row's score is weight * residuals * [1, terms]."""

    residuals: np.ndarray  # (rows, scores)
    weights: np.ndarray  # with the classes' factors
    variances: np.ndarray | float = 1.0  # which weigh the Hessian
    deviance: float = 0.0  # of a classifier
    separated: np.ndarray | None = None  # the rows that are fitted perfectly in the limit


@dataclass(frozen=True)
class Residuals:
    """Finds the `Misses` of a regression, or of logistic regression."""

    fitted: LinearMap  # for a classifier, with a score for every class
    target: int = 0
    n_targets: int = 1
    factors: np.ndarray | None = None  # of the classes' weights
    unit: float = 1.0  # residuals are multiplied by it, and weights by the next, to stay in range
    weight_unit: float = 1.0
    flat: FlatDirection | None = None  # of a separated fit

    def of(self, block: Block) -> Misses:
        block = weigh_classes(block, self.factors)
        weights = (
            np.full(block.length, self.weight_unit)
            if block.weights is None
            else block.weights * np.float64(self.weight_unit)
        )
        if block.labels is not None:
            return self._of_classes(block, block.labels, weights)
        y = target_columns(block, self.n_targets)[:, self.target, None]
        residuals = self.fitted(block)
        np.subtract(y, residuals, out=residuals)
        residuals *= self.unit
        if not np.isfinite(block.existing(residuals)).all():
            raise NotFinite
        return Misses(residuals, weights)

    def _of_classes(self, block: Block, labels: np.ndarray, weights: np.ndarray) -> Misses:
        logs = self.fitted.linked(links.LOG_PROBABILITY)(block)
        own, p = logs[np.arange(len(logs)), np.maximum(labels, 0)], np.exp(logs)
        return Misses(
            residuals=(labels[:, None] == np.arange(1, p.shape[1])) - p[:, 1:],
            weights=weights,
            variances=p[:, 0] * p[:, 1],
            deviance=-2 * float((block.existing(own) * block.existing(weights)).sum()),
            separated=self.flat.moves(block) & (-own < p.shape[1] * SETTLED) if self.flat else None,
        )


@dataclass(slots=True)
class Totals(Generic[State]):
    """What one sweep over the residuals finds."""

    n_read: int  # with the rows that are not used
    # Of the residuals as features and the numeric terms as targets. This gives the sum of the
    # scores, which tells whether these rows were fitted, without products among the terms.
    moments: Moments | None = None
    deviance: float = 0.0
    n_obs: float = 0.0  # behind the scatter: rows, or their frequencies
    scatter: State | None = None


@dataclass(frozen=True)
class _ScoresPass(Pass[Totals[State]]):
    residuals: Residuals
    frequencies: bool  # a row of weight w is w rows

    def _scatter(self, block: Block, misses: Misses) -> State:
        raise NotImplementedError

    def _merge_scatters(self, a: State, b: State) -> State:
        raise NotImplementedError

    def summarise(self, block: Block) -> Totals[State]:
        misses = self.residuals.of(block)
        swapped = replace(  # float64 sums serve, since nothing is solved from them
            weigh_classes(block, self.residuals.factors),
            features=[misses.residuals],
            targets=block.features,
            low=(),
        )
        totals: Totals[State] = Totals(block.length, MomentsPass("cholesky").summarise(swapped))
        totals.deviance = misses.deviance
        if misses.separated is not None:
            block = block.select(block.existing_rows()[~block.existing(misses.separated)])
        if block.n_rows:
            totals.scatter = self._scatter(block, misses)
            counted = self.frequencies and block.weights is not None
            totals.n_obs = block.existing_weights().sum(dtype=float) if counted else block.n_rows
        return totals

    def without_rows(self, block: Block) -> Totals[State]:
        return Totals(block.length)

    def merge(self, a: Totals[State], b: Totals[State]) -> Totals[State]:
        return Totals(
            n_read=a.n_read + b.n_read,
            moments=merge_optional(Moments.merge, a.moments, b.moments),
            deviance=a.deviance + b.deviance,
            n_obs=a.n_obs + b.n_obs,
            scatter=merge_optional(self._merge_scatters, a.scatter, b.scatter),
        )

    def min_rows(self, sample: Callable[[], Block]) -> int:
        return MomentsPass().min_rows(sample)


@dataclass(frozen=True)
class RowScoresPass(_ScoresPass[list[Moments | None]]):
    """For each l <= k, the features' moments weighted by s_k^2, or if l < k by (s_k + s_l)^2."""

    leverage: Leverage | None = None
    power: float = 0  # scores are divided by (1 - leverage) to this power

    def _scatter(self, block: Block, misses: Misses) -> list[Moments | None]:
        with np.errstate(all="ignore"):  # rows that do not exist may hold anything
            gains = misses.weights
            if self.frequencies or self.leverage:
                own_weights = gains / self.residuals.weight_unit  # of one row that a row counts
            if self.frequencies:
                counts = np.float64(1.0) if block.weights is None else block.weights.astype(float)
                own_weights = own_weights / counts
                gains = own_weights * np.sqrt(counts * self.residuals.weight_unit)
            if self.leverage:
                room = 1 - own_weights * misses.variances * self.leverage.of(block)
                require_leverage_below_one(block, room, "HC2 and HC3", "use HC1")
                gains = gains / room**self.power
            scores = (misses.residuals * gains[:, None]).T
            squares = [
                (own + other if j < k else own) ** 2
                for k, own in enumerate(scores)
                for j, other in enumerate(scores[: k + 1])
            ]
        return [weighted_moments(block, weights) for weights in squares]

    _merge_scatters = staticmethod(merge_pairs)


@dataclass(frozen=True)
class ClusterScoresPass(_ScoresPass[ClusterSums]):
    """Each cluster's sum of scores: (scores, 1 + terms), with terms as in `PanelTerms`."""

    terms: PanelTerms
    groups: str | Part  # the name of one of the blocks' extras, or a value for every row

    def _scatter(self, block: Block, misses: Misses) -> ClusterSums:
        groups, rows = self._groups_of(block), block.existing_rows()
        codes, ids = number_clusters(groups if block.rows is None else groups[rows])
        if codes.min() < 0:
            raise ValueError(
                f"groups is missing at row {block.first_row + rows[codes.argmin()]}. Give the row "
                "a cluster, or leave it out of the fit."
            )
        clusters = np.zeros(block.length, np.int64)
        clusters[rows] = codes

        width = 1 + self.terms.n_terms
        reader = block.feature_reader(width)
        sums = np.zeros((len(ids), misses.residuals.shape[1], width))
        with np.errstate(all="ignore"):
            scores = misses.residuals * misses.weights[:, None]
        kernels.add_cluster_scores(
            reader.table, self.terms.of(block), clusters, scores, reader.panel(columns=width), sums
        )
        return ClusterSums((ids,), (sums,), len(ids))

    def _groups_of(self, block: Block) -> Part:
        if isinstance(self.groups, str):
            if self.groups not in block.extras:
                raise ValueError(
                    f"groups={self.groups!r} names a column, which needs a source from scan. With "
                    "other data, give groups a value for each row."
                )
            return block.extras[self.groups]
        groups = self.groups[block.first_row : block.first_row + block.length]
        if len(groups) < block.length:
            raise ValueError("groups is shorter than the data. Give it one value for each row.")
        return groups

    def _merge_scatters(self, a: ClusterSums, b: ClusterSums) -> ClusterSums:
        return a.merge(b)

    def cycles_per_row(self, width: int) -> float:
        return 10  # understated, for long tasks: a merge can cost as much as its rows did
