"""The middle of a sandwich: the scatter of rows' scores, one by one or summed by cluster."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Generic

import numpy as np

from fastlin.design.layout import Layout
from fastlin.inference.clusters import ClusterSums, number_clusters
from fastlin.kernels import residuals as kernels
from fastlin.moments.passes import MomentsPass, merge_pairs, weighted_moments
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap
from fastlin.prediction.losses import target_columns
from fastlin.prediction.quadratic import Leverage, require_leverage_below_one
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import Pass, Preview, State
from fastlin.sources.chunk import Part
from fastlin.system.threads import merge_optional


@dataclass(slots=True)
class RowErrors:
    """How a fit misses the rows of one block. A row's score is weight * residuals * [1, terms]."""

    residuals: np.ndarray  # (rows, scores)
    weights: np.ndarray  # with the classes' factors
    variances: np.ndarray | float = 1.0  # which weigh the Hessian
    deviance: float = 0.0  # of a classifier
    separated: np.ndarray | None = None  # the rows that are fitted perfectly in the limit


@dataclass(frozen=True)
class Residuals:
    """Finds the `RowErrors` of a regression. Other models override `errors`."""

    fitted: LinearMap
    target: int = 0
    n_targets: int = 1
    factors: np.ndarray | None = None  # of the classes' weights
    unit: float = 1.0  # residuals are multiplied by it, and weights by the next, to stay in range
    weight_unit: float = 1.0

    def of(self, block: Block) -> RowErrors:
        weights = block.weigh_classes(self.factors).weights
        unit = np.float64(self.weight_unit)
        return self.errors(
            block, np.full(block.length, unit) if weights is None else weights * unit
        )

    def errors(self, block: Block, weights: np.ndarray) -> RowErrors:
        y = target_columns(block, self.n_targets)[:, self.target, None]
        residuals = self.fitted(block)
        np.subtract(y, residuals, out=residuals)
        residuals *= self.unit
        if not np.isfinite(block.existing(residuals)).all():
            raise NotFinite
        return RowErrors(residuals, weights)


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

    def _scatter(self, block: Block, errors: RowErrors) -> State:
        raise NotImplementedError

    def _merge_scatters(self, a: State, b: State) -> State:
        raise NotImplementedError

    def summarise(self, block: Block) -> Totals[State]:
        errors = self.residuals.of(block)
        swapped = replace(  # float64 sums serve, since nothing is solved from them
            block.weigh_classes(self.residuals.factors),
            features=[errors.residuals],
            targets=block.features,
            low=(),
        )
        totals: Totals[State] = Totals(block.length, MomentsPass("cholesky").summarise(swapped))
        totals.deviance = errors.deviance
        if errors.separated is not None:
            block = block.select(block.existing_rows()[~block.existing(errors.separated)])
        if block.n_rows:
            totals.scatter = self._scatter(block, errors)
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

    def min_rows(self, chunk: Preview) -> int:
        return MomentsPass().min_rows(chunk)


@dataclass(frozen=True)
class RowScoresPass(_ScoresPass[list[Moments | None]]):
    """For each l <= k, the features' moments weighted by s_k^2, or if l < k by (s_k + s_l)^2."""

    leverage: Leverage | None = None
    power: float = 0  # scores are divided by (1 - leverage) to this power

    def _scatter(self, block: Block, errors: RowErrors) -> list[Moments | None]:
        with np.errstate(all="ignore"):  # rows that do not exist may hold anything
            gains = errors.weights
            if self.frequencies or self.leverage:
                own_weights = gains / self.residuals.weight_unit  # of one row that a row counts
            if self.frequencies:
                counts = np.float64(1.0) if block.weights is None else block.weights.astype(float)
                own_weights = own_weights / counts
                gains = own_weights * np.sqrt(counts * self.residuals.weight_unit)
            if self.leverage:
                room = 1 - own_weights * errors.variances * self.leverage.of(block)
                require_leverage_below_one(block, room, "HC2 and HC3", "use HC1")
                gains = gains / room**self.power
            scores = (errors.residuals * gains[:, None]).T
            squares = [
                (own + other if j < k else own) ** 2
                for k, own in enumerate(scores)
                for j, other in enumerate(scores[: k + 1])
            ]
        return [weighted_moments(block, weights) for weights in squares]

    _merge_scatters = staticmethod(merge_pairs)


@dataclass(frozen=True)
class ClusterScoresPass(_ScoresPass[ClusterSums]):
    """Each cluster's sum of scores: (scores, 1 + terms), with only the numeric terms centred."""

    layout: Layout
    centre: np.ndarray
    groups: str | Part  # the name of one of the blocks' extras, or a value for every row

    def _scatter(self, block: Block, errors: RowErrors) -> ClusterSums:
        groups, rows = self._groups_of(block), block.existing_rows()
        codes, ids = number_clusters(groups if block.rows is None else groups[rows])
        if codes.min() < 0:
            raise ValueError(
                f"groups is missing at row {block.first_row + rows[codes.argmin()]}. Give the row "
                "a cluster, or leave it out of the fit."
            )
        clusters = np.zeros(block.length, np.int64)
        clusters[rows] = codes

        layout, reader = self.layout, block.feature_reader(0)
        scaling = np.array([np.ones(reader.width), np.append(0.0, self.centre[layout.numeric])])
        placement = np.array([1 + layout.level_terms, layout.level_values], np.int64)
        terms, places = (scaling, block.level_table(), placement), np.append(0, 1 + layout.numeric)
        sums = np.zeros((len(ids), errors.residuals.shape[1], 1 + layout.n_terms))
        with np.errstate(all="ignore"):
            scores = errors.residuals * errors.weights[:, None]
        kernels.add_cluster_scores(
            reader.table, terms, places, clusters, scores, reader.panel(), sums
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
