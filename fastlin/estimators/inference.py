"""`summary` and `predict_interval`, for the models that have a likelihood."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastlin.chunk import Part
from fastlin.estimators.base import Model
from fastlin.estimators.parameters import require_choice, require_number
from fastlin.estimators.reading import as_source
from fastlin.models.inference import ROBUST, Sandwich, Spread, sandwich
from fastlin.models.tables import Wishes
from fastlin.passes.quadratic import Interval
from fastlin.passes.robust import Residuals
from fastlin.sources.arrays import column_or_matrix
from fastlin.summary import Summary
from fastlin.sweep import Sweep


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

        def robust(bread: Spread) -> Sandwich:
            sweep = self._sweep(
                as_source(X, y, sample_weight), self._solution().design, self._target
            )
            clusters = _clusters(sweep, X, groups)
            rows, residuals, weight = self._residuals(sweep, position)
            return sandwich(
                rows, bread, residuals, cov, clusters, frequencies, (self.n_obs_, weight)
            )

        wishes = Wishes(
            cov, None if cov == "classical" else robust, frequencies, level, self.n_dropped_
        )
        return self._table(position, wishes)

    def _target_position(self, target: int | str | None) -> int:
        learned = self._require_fit()
        count, names = (*learned.target.shape, 1)[1], learned.design.targets or ()
        if target is None and count == 1:
            return 0
        if target in names or target in range(count):
            return names.index(target) if isinstance(target, str) else int(target or 0)
        raise ValueError(
            f"The model has {count} target(s). Pick one by name or position, as in "
            "summary(target=0)."
        )

    def _table(self, target: int, wishes: Wishes) -> Summary:
        raise NotImplementedError

    def _residuals(self, sweep: Sweep, target: int) -> tuple[Sweep, Residuals, float]:
        """The rows, their residuals, and the total weight of the fit."""
        raise NotImplementedError

    def _bounds(
        self, X: Any, rule: Interval, finish: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[Any, Any]:
        both, half = self._map(X, rule, finish), rule.n_outputs // 2
        flat = self._target == "labels" or np.ndim(self._solution().attributes["coef_"]) == 1
        return (both[:, 0], both[:, 1]) if flat else (both[:, :half], both[:, half:])


def require_level(level: float) -> None:
    require_number("level", level, 1e-9, 1 - 1e-15)


def _clusters(sweep: Sweep, X: Any, groups: Any) -> str | Part | None:
    if isinstance(groups, str):
        sweep.request = replace(sweep.request, extras=(groups,))
    if groups is None or isinstance(groups, str):
        return groups
    reordered = hasattr(X, "iloc") and hasattr(groups, "iloc") and not X.index.equals(groups.index)
    if reordered and X.index.symmetric_difference(groups.index).empty:
        raise ValueError(
            "X and groups have the same index labels in different orders. Align them with "
            "groups.loc[X.index], or pass groups.to_numpy() to pair rows by position."
        )
    values, n_rows = column_or_matrix(groups, "groups", labels=True), sweep.source.count_rows()
    if getattr(values, "ndim", 1) != 1 or n_rows not in (None, len(values)):
        raise ValueError(
            "groups must be the name of a column, or a vector with one value for each row."
        )
    return values
