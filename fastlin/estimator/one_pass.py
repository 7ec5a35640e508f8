"""Estimators whose whole fit is a mergeable state from one sweep."""

from __future__ import annotations

import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from fastlin.design.design import Design
from fastlin.estimator.base import Model
from fastlin.estimator.learned import Learned
from fastlin.estimator.reading import as_source
from fastlin.moments.origins import moved
from fastlin.rows.keyed import Grouped
from fastlin.rows.passes import Pass


class OnePassModel(Model):
    def _pass(self) -> Pass[Any]:
        raise NotImplementedError

    def _add_rows(self, X: Any, y: Any, sample_weight: Any) -> Learned | None:
        settings, before = self._settings(), self._learned
        source = as_source(X, y, sample_weight)
        sweep = (
            self._continuing_sweep(source, before.design)
            if before
            else self._sweep_if_any(source, repeated=False)
        )
        if sweep is None:
            return before
        if (state := sweep.reduce(self._pass())) is None:
            self._count_dropped(sweep.n_dropped)
            return self._learned
        added = Learned.of(sweep, settings, state)
        if before:
            return self._combined(before, added)
        return replace(added, n_dropped=added.n_dropped + self._dropped_early)

    def _combined(self, a: Learned, b: Learned) -> Learned:
        design, fit_intercept = a.design.joined(b.design), b.settings.get("fit_intercept")
        if fit_intercept != a.settings.get("fit_intercept"):
            design = replace(design, full_first=not fit_intercept)
        if design.n_expanded and not self._ignores_origins(design):
            design = design.about_zero()
        state = self._pass().merge(_state_for(design, a), _state_for(design, b))
        a.design.require_room(state.levels)
        return Learned(
            design,
            b.settings,
            a.n_obs + b.n_obs,
            a.n_dropped + b.n_dropped,
            a.target,
            state,
        )

    def merge(self, other: Self) -> Self:
        """A new estimator, fitted to the rows of both. Neither of the two changes."""
        if type(other) is not type(self):
            raise TypeError(
                f"A {type(self).__name__} merges only with another, not a {type(other).__name__}."
            )
        settings = self._settings()
        for name, value in other._settings().items():
            if not np.array_equal(value, settings[name]):
                raise ValueError(
                    f"The two models differ in {name}. Give them the same value first."
                )
        merged, a, b = copy.copy(self), self._learned, other._learned
        if a and b:
            a.design.require_same(b.design)
            merged._learned = self._combined(a, b.but(settings=settings))
        else:
            merged._learned = a or b
            merged._count_dropped((self if b else other)._dropped_early)
        return merged


def _state_for(design: Design, learned: Learned) -> Any:
    """The sums, with polynomials about this design's origins."""
    state, own = learned.state, learned.design
    if not (design.has_origins or own.has_origins):
        return state
    if isinstance(state, Grouped):
        groups = {key: moved(moments, own, design) for key, moments in state.groups.items()}
        return replace(state, groups=groups)
    return moved(state, own, design)
