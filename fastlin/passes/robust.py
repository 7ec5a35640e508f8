"""The middle of a sandwich: the scatter of rows' scores, one by one or summed by cluster."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastlin.block import Block, LevelSet, NotFinite, Pass
from fastlin.chunk import Part
from fastlin.features.categories import encode
from fastlin.kernels import residuals as kernels
from fastlin.moments import Moments
from fastlin.passes.linear import LinearMap
from fastlin.passes.logistic import weigh_classes
from fastlin.passes.losses import target_columns
from fastlin.passes.moments import MomentsPass
from fastlin.passes.quadratic import Leverage, PanelTerms, require_leverage_below_one
from fastlin.runtime import merge_optional


@dataclass(frozen=True)
class Residuals:
    """A row's score is its weight times its residuals times [1, terms]."""

    fitted: LinearMap  # for a classifier, linked to probabilities
    target: int = 0
    n_targets: int = 1
    factors: np.ndarray | None = None  # of the classes' weights
    unit: float = 1.0  # residuals are multiplied by it, and weights by the next, to stay in range
    weight_unit: float = 1.0

    def of(self, block: Block) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """Residuals (rows, scores), weights, and the variances that weigh the Hessian."""
        block, fitted = weigh_classes(block, self.factors), self.fitted(block)
        weights = (
            np.full(block.length, self.weight_unit)
            if block.weights is None
            else block.weights * np.float64(self.weight_unit)
        )
        if block.labels is None:
            y = target_columns(block, self.n_targets)[:, self.target, None]
            residuals, variances = (y - fitted) * self.unit, 1.0
        else:
            residuals = (block.labels[:, None] == np.arange(1, fitted.shape[1])) - fitted[:, 1:]
            variances = fitted[:, 0] * fitted[:, 1]
        if not np.isfinite(block.existing(residuals)).all():
            raise NotFinite
        return residuals, weights, variances


@dataclass(slots=True)
class RowScores:
    n_rows: int
    weight: float
    # For each l <= k, the features' moments weighted by s_k^2, or if l < k by (s_k + s_l)^2.
    moments: list[Moments | None]


@dataclass(frozen=True)
class RowScoresPass(Pass[RowScores]):
    residuals: Residuals
    frequencies: bool  # a row of weight w is w rows
    leverage: Leverage | None = None
    power: float = 0  # scores are divided by (1 - leverage) to this power

    def summarise(self, block: Block) -> RowScores:
        residuals, weights, variances = self.residuals.of(block)
        with np.errstate(all="ignore"):  # rows that do not exist may hold anything
            gains = np.sqrt(weights) if self.frequencies else weights
            if self.leverage:
                own = 1.0 if self.frequencies else weights / self.residuals.weight_unit
                room = 1 - own * variances * self.leverage.of(block)
                require_leverage_below_one(block, room, "HC2 and HC3", "use HC1")
                gains = gains / room**self.power
            scores = (residuals * gains[:, None]).T
            squares = [
                (own + other if j < k else own) ** 2
                for k, own in enumerate(scores)
                for j, other in enumerate(scores[: k + 1])
            ]
        moments = [_weighted_moments(block, weights) for weights in squares]
        return RowScores(block.n_rows, block.existing(weights).sum(), moments)

    def merge(self, a: RowScores, b: RowScores) -> RowScores:
        moments = [
            merge_optional(Moments.merge, *pair) for pair in zip(a.moments, b.moments, strict=True)
        ]
        return RowScores(a.n_rows + b.n_rows, a.weight + b.weight, moments)

    def min_rows(self, sample: Callable[[], Block]) -> int:
        return MomentsPass().min_rows(sample)


def _weighted_moments(block: Block, weights: np.ndarray) -> Moments | None:
    block = replace(block, targets=[], weights=weights)
    if not (positive := block.existing(weights) > 0).all():
        block = block.select(block.existing_rows()[positive])
    return MomentsPass().summarise(block) if block.n_rows else None


@dataclass(slots=True)
class ClusterScores:
    n_rows: int
    weight: float
    n_read: int  # with the rows that are not used
    clusters: np.ndarray  # sorted
    sums: np.ndarray  # (clusters, scores, 1 + terms), with terms as in `PanelTerms`


@dataclass(frozen=True)
class ClusterScoresPass(Pass[ClusterScores]):
    residuals: Residuals
    terms: PanelTerms
    groups: str | Part  # the name of one of the blocks' extras, or a value for every row

    def summarise(self, block: Block) -> ClusterScores:
        residuals, weights, _ = self.residuals.of(block)
        codes, levels = encode(self._groups_of(block))
        if (used := block.existing(codes)).min() < 0:
            row = block.first_row + block.existing_rows()[used.argmin()]
            raise ValueError(
                f"groups is missing at row {row}. Give the row a cluster, or leave it out of the "
                "fit."
            )
        clusters, present = np.array(_scalars(levels)), np.flatnonzero(np.bincount(used))
        present = present[clusters[present].argsort()]
        position = np.zeros(len(levels), np.int64)
        position[present] = np.arange(len(present))

        width = 1 + self.terms.n_terms
        reader = block.feature_reader(width)
        sums = np.zeros((len(present), residuals.shape[1], width))
        with np.errstate(all="ignore"):
            scores = residuals * weights[:, None]
        kernels.add_cluster_scores(
            reader.table,
            self.terms.of(block),
            position[codes],
            scores,
            reader.panel(columns=width),
            sums,
        )
        weight = block.existing(weights).sum()
        return ClusterScores(block.n_rows, weight, block.length, clusters[present], sums)

    def without_rows(self, block: Block) -> ClusterScores:
        return ClusterScores(0, 0.0, block.length, np.zeros(0), np.zeros(0))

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

    def merge(self, a: ClusterScores, b: ClusterScores) -> ClusterScores:
        n_read = a.n_read + b.n_read
        if not (a.n_rows and b.n_rows):
            return replace(a if a.n_rows else b, n_read=n_read)
        clusters, places = np.unique(np.concatenate([a.clusters, b.clusters]), return_inverse=True)
        sums = np.zeros((len(clusters), *a.sums.shape[1:]))
        sums[places[: len(a.sums)]] = a.sums
        sums[places[len(a.sums) :]] += b.sums
        return ClusterScores(a.n_rows + b.n_rows, a.weight + b.weight, n_read, clusters, sums)

    def cycles_per_row(self, width: int) -> float:
        return 10  # understated, for long tasks: a merge can cost as much as its rows did


def _scalars(levels: LevelSet) -> LevelSet:
    """NumPy would make a row of each key such as (firm, year)."""
    return tuple(map(str, levels)) if isinstance(levels[0], tuple) else levels
