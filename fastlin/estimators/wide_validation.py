"""Validating a regression on far fewer rows than columns, without a matrix of the columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlin.block import Block
from fastlin.estimators.folds import split_rows
from fastlin.estimators.wide_fit import few_rows, fit_wide, with_settled_levels
from fastlin.features.design import Design
from fastlin.models.factored import FewRows
from fastlin.models.validation import LeftOut, error_unit, leave_one_out_among_rows
from fastlin.moments import Moments
from fastlin.passes.folds import RowNumbersPass
from fastlin.passes.linear import LinearMap
from fastlin.passes.losses import ResidualsPass, r_squared
from fastlin.passes.moments import MomentsPass
from fastlin.sweep import Sweep


@dataclass(slots=True)
class FoldErrors:
    """Arrays are (penalties, targets)."""

    n_obs: int
    squared_error: np.ndarray
    r2: np.ndarray
    train_squared_error: np.ndarray


@dataclass(frozen=True)
class WideValidation:
    """Its methods give None to leave the problem to the general method."""

    sweep: Sweep
    design: Design
    rows: FewRows
    fit_intercept: bool

    @staticmethod
    def of(sweep: Sweep, solver: str, fit_intercept: bool) -> WideValidation | None:
        if not (sweep.source.replayable and (rows := few_rows(sweep, solver))):
            return None
        design, rows = with_settled_levels(sweep.encoding.design, rows)
        return WideValidation(sweep, design, rows, fit_intercept)

    def target_moments(self) -> Moments:
        return MomentsPass("exact").summarise(
            replace(self.rows.block, features=[], codes=(), levels=())
        )

    def leave_one_out(self, alphas: np.ndarray) -> LeftOut | None:
        block = self.rows.block
        x = self.design.layout.gather(block.features[0], self.rows.indicators())
        y = block.targets[0] * error_unit(self.target_moments())
        weights = block.existing_weights()
        return leave_one_out_among_rows(self.sweep, x, y, weights, self.fit_intercept, alphas)

    def folds(
        self, alphas: np.ndarray, cv: Any, X: Any, y: Any, unit: float = 1.0
    ) -> list[FoldErrors] | None:
        """`alphas` is (penalties, 1 or targets). Errors on the test rows are times `unit`."""
        block, layout = self.rows.block, self.design.layout
        # Each penalty gets a copy of the targets, so that one fit serves them all.
        shape = len(alphas), block.targets[0].shape[1]
        alphas = np.broadcast_to(alphas, shape).ravel()
        block = replace(block, targets=[np.tile(block.targets[0], shape[0])])
        sweep = self.sweep.settled(self.design)
        sweep.encoding = replace(sweep.encoding, needs_room=False)
        split, folds = split_rows(sweep, RowNumbersPass(), cv, X, y), []
        numbers = np.sort(split.whole)
        for parts in zip(split.train, split.test, strict=True):
            train, test = (_take(block, np.searchsorted(numbers, part)) for part in parts)
            fit = fit_wide(
                sweep, replace(self.rows, block=train), layout, alphas, self.fit_intercept
            )
            if fit is None:
                return None
            rule = LinearMap(layout, fit.coef, fit.at_centre, fit.centre)
            residuals, own = ResidualsPass(rule).summarise(test), slice(1 + len(alphas), None)
            gain = unit / residuals.scale[own]
            squared = residuals.uncentred()[1].rounded[own, -1] / residuals.weight * gain * gain
            r2 = r_squared(residuals) * (1 if test.n_rows > 1 else np.nan)
            trained = fit.rss / train.existing_weights().sum()
            folds.append(
                FoldErrors(test.n_rows, *(a.reshape(shape) for a in (squared, r2, trained)))
            )
        return folds


def _take(block: Block, rows: np.ndarray) -> Block:
    return Block(
        n_rows=len(rows),
        features=[block.features[0][rows]],
        targets=[block.targets[0][rows]],
        weights=None if block.weights is None else block.weights[rows],
        codes=tuple(codes[rows] for codes in block.codes),
        levels=block.levels,
    )
