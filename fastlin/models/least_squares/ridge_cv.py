"""RidgeCV."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from fastlin.estimator.base import Fitted
from fastlin.estimator.folds import reusable, sweeps_twice
from fastlin.estimator.parameters import flag, require_choice, require_number
from fastlin.estimator.reading import as_source
from fastlin.models.least_squares.estimators import Regressor
from fastlin.models.least_squares.leave_one_out import LeftOut, error_unit
from fastlin.models.least_squares.validation import FoldErrors, Validation
from fastlin.prediction.losses import explained_share
from fastlin.system.errors import RankWarning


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
        alphas = np.ravel(self.alphas).astype(float)
        validation = Validation(sweep, "auto", settings["fit_intercept"])
        if self.cv is None:
            scores = self._left_out_scores(validation, alphas)
        else:
            found = validation.k_fold(alphas[:, None], reusable(self.cv), X, y, shown=False)
            scores = self._fold_scores(found.folds)
        moments = validation.moments
        if not (flag("alpha_per_target", self.alpha_per_target) and moments.n_targets > 1):
            scores = scores.mean(axis=1)
        settings["alpha"] = alphas[np.nanargmax(scores, axis=0)]
        if not self._scores_by_r2:
            with np.errstate(over="ignore", under="ignore"):
                scores = scores / error_unit(moments) / error_unit(moments)
        learned = self._learn(sweep, settings, "auto", None if validation.wide else moments)
        assert learned.solution is not None
        learned.solution.attributes.update(
            alpha_=settings["alpha"], best_score_=np.nanmax(scores, axis=0), cv_scores_=scores
        )
        self._learned = learned
        return self

    @property
    def _scores_by_r2(self) -> bool:
        return self.scoring == "r2" or (self.scoring is None and self.cv is not None)

    def _left_out_scores(self, validation: Validation, alphas: np.ndarray) -> np.ndarray:
        left_out, moments = validation.leave_one_out(alphas), validation.moments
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

    def _fold_scores(self, folds: list[FoldErrors]) -> np.ndarray:
        if self._scores_by_r2 and min(fold.n_obs for fold in folds) < 2:
            raise ValueError(
                "A fold has only one row, which has no R². Use fewer folds, cv=None or "
                "scoring='neg_mean_squared_error'."
            )
        return np.mean([own.r2 if self._scores_by_r2 else -own.squared_error for own in folds], 0)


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
        stacklevel=4,
    )
