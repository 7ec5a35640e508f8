"""What every estimator shares: its fitted attributes, its sweeps, and predicting."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastlin.design.categories import LevelSet, listing
from fastlin.design.design import Design
from fastlin.design.inputs import declared_categorical, require_same_basis
from fastlin.design.origins import PlainPowers
from fastlin.estimator.learned import Learned, Solution
from fastlin.estimator.parameters import require_choice
from fastlin.estimator.reading import (
    as_source,
    must_learn_bases,
    no_rows,
    sweep_type,
    with_learned_bases,
)
from fastlin.estimator.saving import save
from fastlin.prediction.linear import LinearMap
from fastlin.rows.encoder import UNSEEN_POLICIES, Encoding
from fastlin.rows.passes import RowRule
from fastlin.rows.sweep import Sweep
from fastlin.sources.base import Source
from fastlin.sources.chunk import Request
from fastlin.storage.codec import Form
from fastlin.system.errors import RankWarning
from fastlin.system.threads import require_jobs

Value = TypeVar("Value")


class Unsolvable(np.linalg.LinAlgError, NotFittedError):
    """The solver fails on the rows so far, so the model has no fitted attributes."""


class Fitted(Generic[Value]):
    """A fitted attribute. Reading one completes any solve that partial_fit left waiting."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: Model | None, owner: type | None = None) -> Value:
        if model is None:
            return self  # type: ignore[return-value]
        attributes = model._solution().attributes
        if self.name not in attributes:
            raise AttributeError(f"This fit has no {self.name}.")
        value = attributes[self.name]
        if isinstance(value, np.ndarray):
            value.flags.writeable = False  # predictions would not follow a change in place
        return value

    def __set__(self, model: Model, value: Value) -> None:
        solution = model._solution()
        if self.name not in ("coef_", "intercept_") or not isinstance(solution.rule, LinearMap):
            raise AttributeError(f"{self.name} is a result of the fit, and cannot be set.")
        attributes = {**solution.attributes, self.name: np.array(value, dtype=float)[()]}
        rule, design = solution.rule, solution.design
        rows = _with_intercepts(attributes, rule)
        if design.has_origins:
            rows = _about_origins(design, rule, _with_intercepts(solution.attributes, rule), rows)
        rule = LinearMap(rule.layout, rows[:, 1:], rows[:, 0], np.zeros(rule.coef.shape[1]))
        edited = Solution(solution.design, rule, attributes)
        model._learned = model._require_fit().but(solution=edited)


def _with_intercepts(attributes: Mapping[str, Any], rule: LinearMap) -> np.ndarray:
    coef = np.reshape(attributes["coef_"], rule.coef.shape)
    return np.column_stack([np.broadcast_to(attributes["intercept_"], len(coef)), coef])


def _about_origins(
    design: Design, rule: LinearMap, before: np.ndarray, after: np.ndarray
) -> np.ndarray:
    own = np.column_stack([rule.intercept(), rule.coef])
    own, before, finite = (np.where(np.isinf(rows), 0.0, rows) for rows in (own, before, after))
    edited = PlainPowers(design).edited(own, before, finite)
    return np.where(np.isinf(after), after, edited)  # -inf rules a class out


class Model(BaseEstimator):
    _target: ClassVar[Literal["numbers", "labels"]] = "numbers"
    _stored_forms: ClassVar[tuple[Form, ...]] = ()  # of the types that only this model saves
    _learned: Learned | None = None
    _dropped_early = 0  # rows that partial_fit dropped before it had any to use

    basis: Mapping[Any, Any] | None
    unseen: str
    n_jobs: int | None
    verbose: bool

    def __sklearn_is_fitted__(self) -> bool:
        return self._learned is not None

    @property
    def n_features_in_(self) -> int:
        return self._require_fit().design.n_columns

    @property
    def feature_names_in_(self) -> np.ndarray:
        names = self._require_fit().design.names
        if names is None:
            raise AttributeError("feature_names_in_ exists only after a fit to named columns.")
        return np.array(names, dtype=object)

    @property
    def terms_(self) -> list[str]:
        """The name of each entry of coef_."""
        return list(self._solution().design.terms)

    @property
    def basis_(self) -> dict[Any, Any]:
        """`basis` with the knots and centres that were learned, to give to another model."""
        design, found = self._require_fit().design, {}
        for own in design.inputs:
            if own.basis is not None:
                key = tuple(design.names[j] if design.names else j for j in own.columns)
                found[key if len(key) > 1 else key[0]] = getattr(own.basis, "function", own.basis)
        return found

    @property
    def n_obs_(self) -> int:
        """The rows used. A row of weight 0 does not count."""
        return self._require_fit().n_obs

    @property
    def n_dropped_(self) -> int:
        """The rows skipped as incomplete."""
        return self._require_fit().n_dropped

    def _require_fit(self) -> Learned:
        if self._learned is None:
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._learned

    def _solution(self) -> Solution:
        learned = self._require_fit()
        if learned.solution is None:
            try:
                learned.solution = self._solve(learned)
            except np.linalg.LinAlgError as error:
                raise Unsolvable(*error.args) from None
            except ValueError as error:  # also an AttributeError, for hasattr, dir and notebooks
                raise NotFittedError(*error.args) from None
        return learned.solution

    def _solve(self, learned: Learned) -> Solution:
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """The checked parameters that shape the answer."""
        require_choice("unseen", self.unseen, UNSEEN_POLICIES)
        return {}

    def _ignores_origins(self, design: Design) -> bool:
        """Whether the fit is the same for any basis of the terms: no penalty, and a constant."""
        return False

    def _first_sweep(self, source: Source, repeated: bool = False, wide: bool = False) -> Sweep:
        """With `wide`, it is for the caller to check that the cross-products fit in memory."""
        if sweep := self._sweep_if_any(source, repeated, False, wide):
            return sweep
        raise no_rows(None)

    def _sweep_if_any(
        self, source: Source, repeated: bool, partial: bool = True, wide: bool = False
    ) -> Sweep | None:
        """A sweep that takes its columns from the source, or None if that has no rows."""
        if repeated and not source.repeatable:
            raise ValueError(
                f"{type(self).__name__} with these settings reads the rows more than once, but an "
                "iterator can be read only once. Pass chunks(function), with a function that "
                "returns a new iterator."
            )
        require_jobs(self.n_jobs)
        name = type(self).__name__
        categorical = declared_categorical(self.basis)
        learns = must_learn_bases(self.basis, source, partial)
        request = Request(self._target, None, categorical, (), repeated or learns)
        sweep = sweep_type(source).discovering(
            source, request, name, self.basis, self.n_jobs, self.verbose
        )
        if sweep is None:
            return None
        design = sweep.design
        if not wide:
            design.require_room(())
        if design.categoricals and not getattr(self, "fit_intercept", True):
            design = replace(design, full_first=True)
        if design.n_expanded and not self._ignores_origins(design):
            design = design.about_zero()
        if design is not sweep.design:
            sweep = sweep.but(design=design)
        return with_learned_bases(sweep) if learns else sweep

    def _sweep(
        self, source: Source, design: Design, target: str | None, extras: tuple[str, ...] = ()
    ) -> Sweep:
        require_choice("unseen", self.unseen, UNSEEN_POLICIES)
        require_jobs(self.n_jobs)
        encoding = Encoding(design, type(self).__name__, target, None, self.unseen)
        known = {} if source.in_memory else self._known_levels(design)
        request = design.request(target, known, extras)
        return sweep_type(source)(source, encoding, request, self.n_jobs, self.verbose)

    def _known_levels(self, design: Design) -> dict[Hashable, LevelSet]:
        """As `Request.known` holds them."""
        learned = self._require_fit()
        levels = design.levels or learned.design.levels
        if design.categoricals and not levels:
            levels = learned.state.levels
        keys = [design.key(given.columns[0]) for given in design.categoricals]
        known: dict[Hashable, LevelSet] = dict(zip(keys, levels or (), strict=False))
        if self._target == "labels":
            solved = learned.solution
            known[None] = tuple(solved.attributes["classes_"] if solved else learned.state.classes)
        return known

    def _continuing_sweep(self, source: Source, design: Design) -> Sweep | None:
        """A sweep over rows that are to join those of an earlier fit; perhaps None for no rows."""
        require_same_basis(design, self.basis)
        design.require_room(())  # a wide fit has not needed it so far
        sweep = self._sweep(source, design, self._target)
        if not design.withholds_names:
            return sweep
        # A saved model does not name levels that it has not met, so ask the new rows their order.
        opened = type(sweep).discovering(
            source, sweep.request, sweep.encoding.model, None, self.n_jobs, self.verbose
        )
        return opened and opened.but(
            design=design.with_orders_of(opened.design), unseen=self.unseen
        )

    def _count_dropped(self, n_dropped: int) -> None:
        """Take note of a call that left no row to learn from."""
        if self._learned:
            self._learned = self._learned.but(n_dropped=self.n_dropped_ + n_dropped)
        else:
            self._dropped_early += n_dropped

    def _map(self, X: Any, rule: RowRule, finish: Callable[[np.ndarray], np.ndarray]) -> Any:
        """The rule's output for every row of X, in the form that `finish` gives it."""
        return self._sweep(as_source(X), self._solution().design, None).collect(rule, finish)

    def _prediction(self) -> tuple[RowRule, Callable[[np.ndarray], np.ndarray]]:
        raise NotImplementedError

    def predict(self, X: Any) -> np.ndarray:
        """A result for each row of an array, frame or source. A dropped row's is missing."""
        return self._map(X, *self._prediction())

    def predict_chunks(self, X: Any) -> Iterator[np.ndarray]:
        """`predict`, chunk by chunk, for more rows than memory holds."""
        rule, finish = self._prediction()
        return map(finish, self._sweep(as_source(X), self._solution().design, None).map(rule))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly this path, for `fastlin.load`."""
        save(self, path)

    def _complete(self) -> None:
        """Compute every result that is otherwise left until it is asked for."""
        self._solution()

    def _losses(self, sweep: Sweep) -> dict[str, Any]:
        """For `evaluate`."""
        raise NotImplementedError

    def _fold_losses(self, source: Source, cv: Any, X: Any, y: Any) -> list[dict[str, Any]]:
        """For `cross_validate`."""
        raise TypeError(
            "cross_validate takes LinearRegression, Ridge, LDA or QDA, whose folds share one "
            f"sweep, not a {type(self).__name__}. Use sklearn.model_selection.cross_validate for "
            "that."
        )


def shown_coefficients(design: Design, rule: LinearMap) -> dict[str, np.ndarray]:
    """`coef_` and `intercept_`."""
    coef, intercept = rule.coef, rule.intercept()
    if design.has_origins:
        plain = PlainPowers(design).coefficients(np.column_stack([intercept, coef]))
        coef, intercept = plain[:, 1:].copy(), plain[:, 0].copy()
    return {"coef_": coef, "intercept_": intercept}


def warn_of_collinearity(
    design: Design,
    terms: np.ndarray,
    outcome: str = "the shortest coefficients that fit were chosen",
    stacklevel: int = 4,
) -> None:
    if len(terms):
        warnings.warn(
            f"The columns {listing(design.term_names(terms), 20)} are constant or collinear, or "
            "tiny enough to be rounding noise, so the data do not determine their coefficients: "
            f"{outcome}. Drop the redundant columns, rescale a tiny one that is real, or add a "
            "penalty.",
            RankWarning,
            stacklevel=stacklevel,
        )
