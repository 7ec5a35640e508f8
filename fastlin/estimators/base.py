"""What every estimator shares: reading data, holding a fit, and predicting."""

from __future__ import annotations

import functools
import math
import numbers
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from fastlin.block import RowRule
from fastlin.chunk import Request
from fastlin.errors import RankWarning
from fastlin.features.basis import Basis
from fastlin.features.categories import listing
from fastlin.features.design import Design
from fastlin.features.encoder import UNSEEN_POLICIES, Encoding
from fastlin.features.inputs import declared_categorical, require_same_basis
from fastlin.passes.linear import LinearMap, Scores
from fastlin.passes.spread import SpreadPass, Unchanged
from fastlin.runtime import thread_count
from fastlin.sources.arrays import ArraySource
from fastlin.sources.base import Source, is_dask
from fastlin.sweep import Sweep

Value = TypeVar("Value")


@dataclass(slots=True)
class Solution:
    """What a fit shows to its user."""

    design: Design  # with its levels settled
    rule: Scores  # the scores of a row
    attributes: dict[str, Any]  # such as "coef_"


class _State:
    """A model's sums. Given as a functools.partial, they are taken only when first needed."""

    def __get__(self, learned: Learned | None, owner: type | None = None) -> Any:
        if learned is not None and isinstance(vars(learned)["state"], functools.partial):
            vars(learned)["state"] = vars(learned)["state"]()
        return learned and vars(learned)["state"]

    def __set__(self, learned: Learned, value: Any) -> None:
        vars(learned)["state"] = value


@dataclass
class Learned:
    """All that an estimator knows. One assignment installs it, so a failed call changes nothing."""

    design: Design
    settings: dict[str, Any]  # the parameters at the time of the fit
    n_obs: int
    n_dropped: int
    target: np.ndarray  # none of y's rows, to show its shape and dtype
    state: _State = _State()
    solution: Solution | None = None  # None until a result is asked for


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
        coef = np.reshape(attributes["coef_"], solution.rule.coef.shape)
        offset = np.broadcast_to(attributes["intercept_"], len(coef))
        rule = LinearMap(solution.rule.layout, coef, offset, np.zeros(coef.shape[1]))
        model._learned = replace(
            model._require_fit(), solution=Solution(solution.design, rule, attributes)
        )


class Model(BaseEstimator):
    _target: ClassVar[Literal["numbers", "labels"]] = "numbers"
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
            learned.solution = self._solve(learned)
        return learned.solution

    def _solve(self, learned: Learned) -> Solution:
        raise NotImplementedError

    def _settings(self) -> dict[str, Any]:
        """The checked parameters that shape the answer."""
        require_choice("unseen", self.unseen, UNSEEN_POLICIES)
        return {}

    def _first_sweep(
        self, source: Source, repeated: bool = False, partial: bool = False
    ) -> Sweep | None:
        """A sweep that takes its columns from the source, or None if that has no rows."""
        if repeated and not source.replayable:
            raise ValueError(
                f"{type(self).__name__} with these settings reads the rows more than once, but an "
                "iterator can be read only once. Pass chunks(function), with a function that "
                "returns a new iterator."
            )
        categorical = declared_categorical(self.basis)
        unready = {
            k: b for k, b in (self.basis or {}).items() if isinstance(b, Basis) and not b.is_ready
        }
        if unready and (partial or not source.replayable):
            key, basis = next(iter(unready.items()))
            raise ValueError(
                f"The {basis.learns} of basis[{key!r}] must be learned from all the rows, which "
                f"{'partial_fit' if partial else 'a bare iterator'} cannot go back to. Give "
                f"{type(basis).__name__}({basis.learns}=...), or give fit a source from "
                "chunks(function)."
            )
        request = Request(self._target, None, categorical, (), repeated or bool(unready))
        threads = thread_count(self.n_jobs)
        sweep = _sweep_type(source).discovering(
            source, request, type(self).__name__, self.basis, threads, self.verbose
        )
        return _with_learned_bases(sweep) if sweep and unready else sweep

    def _sweep(self, source: Source, design: Design, target: str | None) -> Sweep:
        require_choice("unseen", self.unseen, UNSEEN_POLICIES)
        encoding = Encoding(design, type(self).__name__, target, None, self.unseen)
        return _sweep_type(source)(source, encoding, thread_count(self.n_jobs), self.verbose)

    def _continuing_sweep(self, source: Source, design: Design) -> Sweep:
        """A sweep over rows that are to join those of an earlier fit."""
        require_same_basis(design, self.basis)
        return self._sweep(source, design, self._target)

    def _count_dropped(self, n_dropped: int) -> None:
        """Take note of a call that left no row to learn from."""
        if self._learned:
            self._learned = replace(self._learned, n_dropped=self.n_dropped_ + n_dropped)
        else:
            self._dropped_early += n_dropped

    def _map_chunks(self, X: Any, rule: RowRule) -> Iterator[np.ndarray]:
        return self._sweep(as_source(X), self._solution().design, None).map(rule)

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
        return map(finish, self._map_chunks(X, rule))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to exactly this path, for `fastlin.load`."""
        from fastlin.storage.model_file import save  # it imports every estimator

        save(self, path)


def _with_learned_bases(sweep: Sweep) -> Sweep:
    """Place knots and centres by one sweep over the rows that the fit will use."""
    design = sweep.encoding.design
    bases = {k: own.basis for k, own in enumerate(design.inputs) if isinstance(own.basis, Basis)}
    raw = design.with_bases(dict.fromkeys(bases, Unchanged()))
    unready = [k for k, basis in bases.items() if not basis.is_ready]
    sweep.encoding = replace(sweep.encoding, design=raw)
    samples = sweep.reduce(SpreadPass([raw.numeric_span(k) for k in unready]))
    if samples is None:
        raise no_rows(sweep)
    for k, sample in zip(unready, samples, strict=True):
        bases[k] = bases[k].learned(sample, design.describe(design.inputs[k].columns[0]))
    sweep.encoding = replace(sweep.encoding, design=design.with_bases(bases))
    return sweep


def _sweep_type(source: Source) -> type[Sweep]:
    if not source.partitioned:
        return Sweep
    from fastlin.dask_sweep import DaskSweep

    return DaskSweep


def as_source(X: Any, y: Any = None, sample_weight: Any = None) -> Source:
    if is_dask(X):
        from fastlin.sources.dask_collections import DaskArraySource

        return DaskArraySource(X, y, sample_weight)
    if not isinstance(X, Source):
        if isinstance(X, Iterator | str | os.PathLike) or callable(X):
            raise TypeError(
                f"X is a {type(X).__name__}, not data. Wrap a path in fastlin.scan(path, "
                "target=...), and a generator in fastlin.chunks(...)."
            )
        return ArraySource(X, y, sample_weight)
    if y is not None or sample_weight is not None:
        raise ValueError(
            "A source brings its own y and sample_weight. Leave them out here, and give them as "
            "scan(..., target=, weights=) or in each chunk."
        )
    return X


def no_rows(sweep: Sweep | None) -> ValueError:
    if sweep is None:
        return ValueError(
            "The data have no rows (0 samples). Give at least one. A generator is empty once it "
            "has been read: pass chunks(function) to read it again."
        )
    if sweep.n_dropped:
        return ValueError(
            f"No rows are left after dropping {sweep.n_dropped:,} incomplete ones. Look for a "
            "column that is always missing, and leave it out of the features."
        )
    return ValueError("sample_weight is zero for all rows. Give at least one a positive weight.")


def warn_of_collinearity(design: Design, terms: np.ndarray, outcome: str) -> None:
    if len(terms):
        warnings.warn(
            f"The columns {listing(design.term_names(terms), 20)} are constant or "
            f"collinear, so the data do not determine their coefficients: {outcome}. "
            "Drop the redundant columns, or add a penalty.",
            RankWarning,
            stacklevel=4,
        )


def require_choice(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if not isinstance(value, str | numbers.Real | np.bool_ | None) or value not in choices:
        options = ", ".join(map(repr, choices))
        raise ValueError(
            f"{name} cannot be {value!r}. Write {'one of ' * (len(choices) > 1)}{options}."
        )


def require_number(
    name: str, value: Any, least: float = 0.0, most: float = math.inf, whole: bool = False
) -> None:
    """`least` and a finite `most` are allowed."""
    kind = numbers.Integral if whole else numbers.Real
    if not (isinstance(value, kind) and least <= float(value) <= most and math.isfinite(value)):
        bounds = f"from {least:g} to {most:g}" if most < math.inf else f"of at least {least:g}"
        raise ValueError(
            f"{name} must be a {'whole' if whole else 'finite'} number {bounds}, not {value!r}."
        )


def flag(name: str, value: Any) -> bool:
    require_choice(name, value, (True, False))
    return bool(value)
