"""Errors of least squares on rows that it was not fitted to."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlin.design.design import Design
from fastlin.estimator.folds import Split, split_rows, sum_folds
from fastlin.estimator.reading import reduce_or_refuse
from fastlin.models.least_squares.fit import (
    LeastSquaresFit,
    fit_targets,
    in_terms,
    require_penalty_count,
    with_enough_digits,
)
from fastlin.models.least_squares.leave_one_out import (
    LeftOut,
    error_unit,
    leave_one_out_among_rows,
    leave_one_out_errors,
)
from fastlin.models.least_squares.wide_fit import few_rows, fit_wide, left_open
from fastlin.moments.factored import FewRows
from fastlin.moments.passes import MomentsPass
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap
from fastlin.prediction.losses import Errors, ErrorsPass, explained_share
from fastlin.rows.folds import RowNumbersPass
from fastlin.rows.sweep import Sweep
from fastlin.system.threads import using_threads


class HeldOut:
    """Rows on which fits are scored from their moments alone."""

    def __init__(self, moments: Moments) -> None:
        self.moments = moments
        self._mean, self._s_xx, self._s_xy, self._s_yy = moments.scatter(centred=True)

    def errors(self, fit: LeastSquaresFit, unit: float = 1.0) -> np.ndarray:
        """A column for each target, with rows as in `FoldErrors`. Errors here are times `unit`."""
        moments, m = self.moments, 1 + self.moments.n_features
        to_own = moments.scale / fit.moments.scale
        beta = fit.scaled_coef.scaled(to_own[m:, None] / to_own[1:m])
        gap = self._mean - fit.mean.scaled(to_own)
        bias = gap[m:].minus_dots(beta, gap[1:m]).rounded
        spread = self._s_yy.minus_dots(
            beta, self._s_xy.scaled(2.0) - self._s_xx.times(beta)
        ).rounded
        rss = np.maximum(spread, 0) + moments.weight * bias**2
        gain, r2 = unit / moments.scale[m:], explained_share(rss, self._s_yy.rounded)
        squared = rss / moments.weight * gain * gain
        trained = fit.rss / fit.moments.weight * fit.moments.scale[0]
        return np.array([squared, r2 if moments.n_rows > 1 else r2 * np.nan, trained])


@dataclass(slots=True)
class FoldErrors:
    """Arrays are (penalties, targets)."""

    n_obs: int
    squared_error: np.ndarray
    r2: np.ndarray
    train_squared_error: np.ndarray


@dataclass(slots=True)
class KFold:
    design: Design
    folds: list[FoldErrors]
    undetermined: np.ndarray  # in some fold


class Validation:
    """One sweep's rows. If they are far fewer than the columns, no square matrix is formed."""

    moments: Moments  # of all the rows, once validated; only of the targets if `wide`

    def __init__(self, sweep: Sweep, solver: str, fit_intercept: bool) -> None:
        self._sweep, self._fit_intercept = sweep, fit_intercept
        self._reducer = MomentsPass(solver, last_chance=not sweep.source.replayable)
        self.wide = few_rows(sweep, solver) if sweep.source.replayable else None
        if self.wide:
            targets = replace(self.wide[1].block, features=[], codes=(), levels=())
            self.moments = MomentsPass("exact").summarise(targets)

    def _give_up_wide(self) -> None:
        self.wide = None
        self._sweep.design.require_room(())

    def leave_one_out(self, alphas: np.ndarray) -> LeftOut:
        sweep, fit_intercept = self._sweep, self._fit_intercept
        if self.wide and self.moments.n_rows > 1:
            design, rows = self.wide
            x = design.layout.gather(rows.block.features[0], rows.indicators())
            y = rows.block.targets[0] * error_unit(self.moments)
            weights = rows.block.existing_weights()
            if found := leave_one_out_among_rows(sweep, x, y, weights, fit_intercept, alphas):
                return found
        self._give_up_wide()
        self.moments = reduce_or_refuse(sweep, self._reducer)
        if self.moments.n_rows < 2:
            raise ValueError(
                "Leaving out the only row (1 sample) leaves nothing to fit. Give more rows."
            )
        design, moments = in_terms(sweep.design, self.moments)
        settled = sweep.settled(design)
        return leave_one_out_errors(settled, moments, design.layout, fit_intercept, alphas)

    def k_fold(self, alphas: np.ndarray, cv: Any, X: Any, y: Any, shown: bool) -> KFold:
        """`alphas` is (penalties, 1 or targets).

        Errors that are not `shown` only rank the penalties. They come times `error_unit`, and need
        no second sweep for faint coefficients.
        """
        if self.wide and (found := self._wide_k_fold(*self.wide, alphas, cv, X, y, shown)):
            return found
        self._give_up_wide()
        sweep = self._sweep
        split = split_rows(sweep, self._reducer, cv, X, y)

        def score(split: Split[Moments]) -> tuple[KFold, list[LeastSquaresFit]]:
            self.moments, unit = split.whole, 1.0 if shown else error_unit(split.whole)
            design = in_terms(sweep.design, split.whole)[0]
            found, faint = KFold(design, [], np.zeros(0, np.int64)), list[LeastSquaresFit]()
            for parts in zip(split.train, split.test, strict=True):
                train, test = (in_terms(design, part)[1] for part in parts)
                k = alphas.shape[1]
                held_out = [HeldOut(test if k == 1 else test.for_target(j)) for j in range(k)]
                errors = []
                for own in alphas:
                    fits = fit_targets(train, self._fit_intercept, own)
                    errors.append(np.hstack(list(map(HeldOut.errors, held_out, fits, [unit] * k))))
                    faint = faint or [fit for fit in fits if shown and fit.needs_exact_sums()]
                    for fit in fits:
                        found.undetermined = np.union1d(found.undetermined, fit.undetermined)
                found.folds.append(FoldErrors(test.n_rows, *np.stack(errors, axis=1)))
            return found, faint

        again = functools.partial(sum_folds, sweep, folds=split.folds)
        with using_threads(sweep.n_jobs):
            return with_enough_digits(split, score, again if sweep.source.replayable else None)

    def _wide_k_fold(
        self,
        design: Design,
        rows: FewRows,
        alphas: np.ndarray,
        cv: Any,
        X: Any,
        y: Any,
        shown: bool,
    ) -> KFold | None:
        block, layout, unit = rows.block, design.layout, 1.0 if shown else error_unit(self.moments)
        require_penalty_count(alphas[0], self.moments.n_targets)
        # Each penalty gets a copy of the targets, so that one fit serves them all.
        shape = len(alphas), self.moments.n_targets
        alphas = np.broadcast_to(alphas, shape).ravel()
        block = replace(block, targets=[np.tile(block.targets[0], shape[0])])
        sweep = self._sweep.but(needs_room=False).settled(design)
        split, folds = split_rows(sweep, RowNumbersPass(), cv, X, y), []
        numbers = np.sort(split.whole)
        for parts in zip(split.train, split.test, strict=True):
            train, test = (block.take(np.searchsorted(numbers, part)) for part in parts)
            fit = fit_wide(sweep, replace(rows, block=train), layout, alphas, self._fit_intercept)
            if fit is None:
                return None
            rule = LinearMap(layout, fit.coef, fit.at_centre, fit.centre)
            errors = Errors(ErrorsPass(rule).summarise(test))
            losses = errors.squared(unit), errors.r2(), fit.rss / train.existing_weights().sum()
            folds.append(FoldErrors(test.n_rows, *(own.reshape(shape) for own in losses)))
        return KFold(design, folds, left_open(design, alphas))
