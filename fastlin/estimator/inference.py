"""`summary` and `predict_interval`, for the models that have a likelihood."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin.estimator.base import Model
from fastlin.estimator.groups import with_clusters
from fastlin.estimator.parameters import require_choice, require_number
from fastlin.inference.covariance import Covariance
from fastlin.inference.fitted_rows import FittedRows
from fastlin.inference.sandwich import ROBUST, Sandwich, sandwich
from fastlin.inference.scores import Residuals
from fastlin.inference.summary import Summary
from fastlin.inference.tables import SummaryRequest
from fastlin.prediction.linear import LinearMap
from fastlin.rows.passes import RowRule
from fastlin.rows.sweep import Sweep
from fastlin.system.errors import RankWarning


class Inference(Model):
    def summary(
        self,
        X: Any = None,
        y: Any = None,
        sample_weight: Any = None,
        *,
        cov: str = "classical",
        groups: Any = None,
        weights: str = "precision",
        level: float = 0.95,
        target: int | str | None = None,
    ) -> Summary:
        """The coefficients with their uncertainty, and the likelihood.

        The classical table needs no data. cov="HC0" to "HC3", and "cluster" with `groups` (values,
        or the name of a column), take one sweep over the data of the fit. `weights` says whether
        they count as "precision" or "frequency". `target` picks one of several.
        """
        require_choice("cov", cov, ("classical", *ROBUST, "cluster"))
        require_choice("weights", weights, ("precision", "frequency"))
        require_level(level)
        if (cov == "cluster") != (groups is not None):
            raise ValueError("cov='cluster' and groups go together. Give both or neither.")
        if cov != "classical" and X is None:
            raise ValueError(
                f"cov={cov!r} reads the rows again. Call summary(X, y, cov=...) or "
                "summary(source, cov=...)."
            )
        frequencies, position = weights == "frequency", self._target_position(target)

        self._require_unedited()

        def robust(bread: Covariance, fitted: FittedRows) -> Sandwich:
            source, clusters = with_clusters(X, y, sample_weight, groups)
            extras = (clusters,) if isinstance(clusters, str) else ()
            sweep = self._sweep(source, self._solution().design, self._target, extras)
            rows, residuals = self._residuals(sweep, position)
            return sandwich(rows, bread, residuals, cov, clusters, frequencies, fitted)

        stored_as = self._require_fit().target.dtype
        request = SummaryRequest(
            cov_type=cov,
            robust=None if cov == "classical" else robust,
            frequencies=frequencies,
            level=level,
            n_dropped=self.n_dropped_,
            target_epsilon=float(np.finfo("f4" if stored_as == "f4" else "f8").eps),
        )
        return self._table(position, request)

    def _is_edited(self) -> bool:
        """Whether coef_ or intercept_ was set to something other than the fit's."""
        rule = self._solution().rule
        assert isinstance(rule, LinearMap)
        if rule.centre.any():  # setting either makes a rule about 0
            return False
        fitted = self._fitted_rule()
        # Solving again may round otherwise, on another machine or by another route.
        sizes = np.abs(fitted.coef)
        parts = np.abs(fitted.finite_offset) + sizes @ np.abs(fitted.centre)
        return not (
            np.allclose(rule.coef, fitted.coef, 1e-9, 1e-12 * sizes.max(axis=1, keepdims=True))
            and np.allclose(rule.offset, fitted.intercept(), 1e-9, 1e-12 * parts)
        )

    def _fitted_rule(self) -> LinearMap:
        with warnings.catch_warnings(action="ignore", category=RankWarning):  # the fit gave it
            rule = self._solve(self._require_fit()).rule
        assert isinstance(rule, LinearMap)
        return rule

    def _require_unedited(self) -> None:
        if self._is_edited():
            raise ValueError(
                "coef_ or intercept_ was set after the fit, and standard errors and intervals "
                "hold only for the fitted values. Fit again, or use fastlin.evaluate for the "
                "losses of these coefficients."
            )

    def _target_position(self, target: int | str | None) -> int:
        learned = self._require_fit()
        count, names = learned.n_targets, learned.design.targets or ()
        if target is None and count == 1:
            return 0
        if target in names or target in range(count):
            return names.index(target) if isinstance(target, str) else int(target or 0)
        raise ValueError(
            f"The model has {count} target(s). Pick one by name or position, as in "
            "summary(target=0)."
        )

    def _table(self, target: int, request: SummaryRequest) -> Summary:
        raise NotImplementedError

    def _residuals(self, sweep: Sweep, target: int) -> tuple[Sweep, Residuals]:
        """The rows of the fit, and what finds their residuals."""
        raise NotImplementedError

    def _bounds(
        self, X: Any, rule: RowRule, finish: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[Any, Any]:
        self._require_unedited()
        both, half = self._map(X, rule, finish), rule.n_outputs // 2
        flat = self._target == "labels" or np.ndim(self._solution().attributes["coef_"]) == 1
        return (both[:, 0], both[:, 1]) if flat else (both[:, :half], both[:, half:])


def require_level(level: float) -> None:
    require_number("level", level, 1e-9, 1 - 1e-15)
