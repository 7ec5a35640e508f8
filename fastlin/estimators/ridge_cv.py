"""RidgeCV."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastlin.errors import RankWarning
from fastlin.estimators.base import Fitted
from fastlin.estimators.folds import reusable, split_rows, sweeps_twice
from fastlin.estimators.learned import Learned
from fastlin.estimators.parameters import flag, require_choice, require_number
from fastlin.estimators.reading import as_source, no_rows, reduce_or_refuse
from fastlin.estimators.regression import Regressor, Ridge, in_terms
from fastlin.estimators.wide_validation import WideValidation
from fastlin.models.least_squares import fit_least_squares
from fastlin.models.validation import HeldOut, LeftOut, error_unit, leave_one_out_errors
from fastlin.moments import Moments
from fastlin.passes.losses import explained_share
from fastlin.passes.moments import MomentsPass
from fastlin.sweep import Sweep


class RidgeCV(Regressor):
    """Ridge regression with the penalty that predicts best for rows left out.

    `cv=None` is exact leave-one-out, from two sweeps, scored by the negative mean squared error.
    A number of folds takes one sweep, and like a splitter is scored by R². `scoring` may choose the
    other measure. `cv_scores_` holds the score of each of `alphas`. `gcv_mode` has no effect.
    """

    alpha_ = Fitted[Any]()
    best_score_ = Fitted[Any]()
    cv_scores_ = Fitted[np.ndarray]()

    def __init__(
        self,
        alphas: Any = (0.1, 1.0, 10.0),
        *,
        fit_intercept: bool = True,
        cv: Any = None,
        scoring: str | None = None,
        alpha_per_target: bool = False,
        basis: Mapping[Any, Any] | None = None,
        unseen: str = "raise",
        n_jobs: int | None = None,
        verbose: bool = False,
        gcv_mode: str | None = None,
        store_cv_results: bool = False,
    ) -> None:
        self.alphas, self.fit_intercept, self.cv = alphas, fit_intercept, cv
        self.scoring, self.alpha_per_target = scoring, alpha_per_target
        self.basis, self.unseen, self.n_jobs, self.verbose = basis, unseen, n_jobs, verbose
        self.gcv_mode, self.store_cv_results = gcv_mode, store_cv_results

    def _settings(self) -> dict[str, Any]:
        require_choice("scoring", self.scoring, (None, "r2", "neg_mean_squared_error"))
        if self.store_cv_results:
            raise ValueError(
                "store_cv_results would keep an error for every row. Read cv_scores_ instead."
            )
        for alpha in np.ravel(self.alphas).tolist() or [None]:
            require_number("Each of alphas", alpha, 1e-300 if self.cv is None else 0)
        return {**super()._settings(), "fit_intercept": flag("fit_intercept", self.fit_intercept)}

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to arrays or frames, or to a source from `scan` or `chunks`."""
        settings, source = self._settings(), as_source(X, y, sample_weight)
        repeated = self.cv is None or sweeps_twice(source, False)
        sweep = self._first_sweep(source, repeated, wide=True)
        if sweep is None:
            raise no_rows(sweep)
        alphas = np.ravel(self.alphas).astype(float)
        cv = reusable(self.cv)
        wide = WideValidation.of(sweep, "auto", self.fit_intercept)
        found = self._scores_if_wide(wide, alphas, cv, X, y) if wide else None
        if found is None:
            sweep.encoding.design.require_room(())
            task, wide = MomentsPass(last_chance=not source.replayable), None
            found = (
                self._leave_one_out(sweep, task, alphas)
                if cv is None
                else self._k_fold(sweep, task, alphas, cv, X, y)
            )
        moments, scores = found
        if not (flag("alpha_per_target", self.alpha_per_target) and moments.n_targets > 1):
            scores = scores.mean(axis=1)
        settings["alpha"] = alphas[np.nanargmax(scores, axis=0)]
        if not self._scores_by_r2:
            with np.errstate(over="ignore", under="ignore"):
                scores = scores / error_unit(moments) / error_unit(moments)
        learned = self._fit_chosen(sweep, settings, None if wide else moments)
        assert learned.solution is not None
        learned.solution.attributes.update(
            alpha_=settings["alpha"], best_score_=np.nanmax(scores, axis=0), cv_scores_=scores
        )
        self._learned = learned
        return self

    @property
    def _scores_by_r2(self) -> bool:
        return self.scoring == "r2" or (self.scoring is None and self.cv is not None)

    def _fit_chosen(self, sweep: Sweep, settings: dict[str, Any], state: Moments | None) -> Learned:
        """As Ridge would. Wide data come without their moments."""
        if state is None and (wide := Ridge()._fit_if_wide(sweep, settings)):
            return wide
        state = state or reduce_or_refuse(sweep, MomentsPass())
        learned = Learned(
            sweep.encoding.design, settings, state.n_rows, sweep.n_dropped, sweep.target, state
        )
        design, fits = self._fits(learned)
        if sweep.source.replayable and any(fit.needs_exact_sums() for fit in fits):
            learned.state = reduce_or_refuse(sweep, MomentsPass("exact"))
            design, fits = self._fits(learned)
        learned.solution = self._present(learned, design, fits)
        return learned

    def _scores_if_wide(
        self, wide: WideValidation, alphas: np.ndarray, cv: Any, X: Any, y: Any
    ) -> tuple[Moments, np.ndarray] | None:
        moments = wide.target_moments()
        if cv is None:
            left_out = wide.leave_one_out(alphas) if moments.n_rows > 1 else None
            return (moments, self._left_out_scores(left_out, moments, alphas)) if left_out else None
        if not (folds := wide.folds(alphas[:, None], cv, X, y, error_unit(moments))):
            return None
        self._require_r2([fold.n_obs for fold in folds])
        scores = [fold.r2 if self._scores_by_r2 else -fold.squared_error for fold in folds]
        return moments, np.mean(scores, axis=0)

    def _leave_one_out(
        self, sweep: Sweep, task: MomentsPass, alphas: np.ndarray
    ) -> tuple[Moments, np.ndarray]:
        state = reduce_or_refuse(sweep, task)
        if state.n_rows < 2:
            raise ValueError(
                "Leaving out the only row (1 sample) leaves nothing to fit. Give more rows."
            )
        design, moments = in_terms(sweep.encoding.design, state)
        left_out = leave_one_out_errors(
            sweep.settled(design), moments, design.layout, self.fit_intercept, alphas
        )
        return state, self._left_out_scores(left_out, moments, alphas)

    def _left_out_scores(
        self, left_out: LeftOut, moments: Moments, alphas: np.ndarray
    ) -> np.ndarray:
        _report_lost_scores(left_out, alphas)
        errors = left_out.errors
        # scikit-learn divides by the number of rows by default, but its scorers by their weight.
        if self.scoring is None:
            return -errors / moments.n_rows
        if self.scoring == "neg_mean_squared_error":
            return -errors / moments.weight * moments.scale[0]
        m = 1 + moments.n_features
        gain = error_unit(moments) / moments.scale[m:]
        total = moments.centred()[1].rounded[m:, -1] / moments.scale[0] * gain * gain
        return np.where(np.isnan(errors), np.nan, explained_share(errors, total))

    def _k_fold(
        self, sweep: Sweep, task: MomentsPass, alphas: np.ndarray, cv: Any, X: Any, y: Any
    ) -> tuple[Moments, np.ndarray]:
        split = split_rows(sweep, task, cv, X, y)
        design = in_terms(sweep.encoding.design, split.whole)[0]
        unit, scores = error_unit(split.whole), []
        self._require_r2([test.n_rows for test in split.test])
        for train, test in zip(split.train, split.test, strict=True):
            train, held_out = in_terms(design, train)[1], HeldOut(in_terms(design, test)[1])
            fits = (fit_least_squares(train, self.fit_intercept, alpha) for alpha in alphas)
            squared, r2 = np.stack([held_out.errors(fit, unit) for fit in fits], axis=1)
            scores.append(r2 if self._scores_by_r2 else -squared)
        return split.whole, np.mean(scores, axis=0)

    def _require_r2(self, fold_sizes: list[int]) -> None:
        if self._scores_by_r2 and min(fold_sizes) < 2:
            raise ValueError(
                "A fold has only one row, which has no R². Use fewer folds, cv=None or "
                "scoring='neg_mean_squared_error'."
            )


def _report_lost_scores(left_out: LeftOut, alphas: np.ndarray) -> None:
    if not (lost := np.isnan(left_out.errors).any(axis=1)).any():
        return
    cause = (
        f"alpha={alphas[lost].max():g} is so small that leave-one-out errors are lost in rounding"
    )
    if left_out.lone_row is not None:
        cause = f"Row {left_out.lone_row} alone determines a coefficient, and {cause}"
    if lost.all():
        raise ValueError(f"{cause}. Give larger alphas.")
    warnings.warn(
        f"{cause}. {lost.sum()} of alphas got the score NaN. Raise the least alpha.",
        RankWarning,
        stacklevel=5,
    )
