"""Perceptron."""

from __future__ import annotations

import contextlib
import numbers
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from fastlin.design.categories import LevelSet, all_levels, listing, look_up
from fastlin.design.design import Design
from fastlin.estimator.base import Fitted
from fastlin.estimator.classifier import (
    Classifier,
    class_array,
    class_factors,
    require_two_classes,
    sorted_classes,
)
from fastlin.estimator.exclusive import lock_of
from fastlin.estimator.learned import Learned, Solution
from fastlin.estimator.parameters import flag, require_number
from fastlin.estimator.reading import as_source
from fastlin.models.perceptron.epochs import epochs, replayable
from fastlin.models.perceptron.learner import Learner
from fastlin.models.perceptron.order import Shuffler, require_finite
from fastlin.models.perceptron.training import PerceptronState, Schedule, class_steps, train
from fastlin.prediction.linear import LinearMap
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.census import CensusPass
from fastlin.rows.sweep import Sweep
from fastlin.storage.codec import Form

_MOST_SHARDS = 1024


class Perceptron(Classifier):
    """Add eta0 * y * x to the weights at each mistake, for each class against the rest.

    `average` keeps the mean of the weights over all steps, or from the given step on. `n_shards`
    splits each epoch among that many learners, which run in parallel and are then mixed. Penalties
    and early stopping are refused, so `alpha`, `l1_ratio` and `validation_fraction` have no effect.
    """

    coef_ = Fitted[np.ndarray]()
    intercept_ = Fitted[np.ndarray]()
    mistakes_ = Fitted[np.ndarray]()  # the updates in each epoch of the latest call
    n_iter_ = Fitted[int]()
    t_ = Fitted[float]()

    _stored_forms = (
        Form(
            "perceptron_state",
            PerceptronState,
            "classes possible weights average n_averaged n_steps mistakes",
        ),
    )

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        eta0: float = 1.0,
        shuffle: bool = True,
        random_state: Any = 0,
        class_weight: Mapping[Hashable, float] | str | None = None,
        average: bool | int = False,
        n_shards: int = 1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        basis: Mapping[Any, Any] | None = None,
        unseen: str = "raise",
        n_jobs: int | None = None,
        verbose: bool = False,
        penalty: None = None,
        alpha: float = 1e-4,
        l1_ratio: float = 0.15,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
    ) -> None:
        self.fit_intercept, self.max_iter, self.tol, self.eta0 = fit_intercept, max_iter, tol, eta0
        self.shuffle, self.random_state, self.class_weight = shuffle, random_state, class_weight
        self.average, self.n_shards = average, n_shards
        self.n_iter_no_change, self.warm_start = n_iter_no_change, warm_start
        self.basis, self.unseen, self.n_jobs, self.verbose = basis, unseen, n_jobs, verbose
        self.penalty, self.alpha, self.l1_ratio = penalty, alpha, l1_ratio
        self.early_stopping, self.validation_fraction = early_stopping, validation_fraction

    def _settings(self) -> dict[str, Any]:
        if self.penalty is not None:
            raise ValueError(
                f"penalty={self.penalty!r} is not supported. Leave it out and set average=True, "
                "or use LogisticRegression for a penalised classifier."
            )
        if flag("early_stopping", self.early_stopping):
            raise ValueError(
                "early_stopping=True is not supported. Leave it out to stop on the training loss, "
                "or call partial_fit in a loop and score your own validation rows."
            )
        average = bool(self.average) if isinstance(self.average, np.bool_) else self.average
        require_number("average", average, whole=True)
        require_number("max_iter", self.max_iter, 1, whole=True)
        require_number("n_iter_no_change", self.n_iter_no_change, 1, whole=True)
        require_number("n_shards", self.n_shards, 1, _MOST_SHARDS, whole=True)
        require_number("tol", 0 if self.tol is None else self.tol)
        require_number("eta0", self.eta0)
        if not self.eta0:
            raise ValueError("eta0 must be above 0, or nothing is learned. Its default is 1.")
        return {
            **super()._settings(),
            "fit_intercept": flag("fit_intercept", self.fit_intercept),
            "shuffle": flag("shuffle", self.shuffle),
            "warm_start": flag("warm_start", self.warm_start),
            "average": int(average),
            "max_iter": int(self.max_iter),
            "tol": self.tol,
        }

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to arrays or frames, or to a source from `scan` or `chunks`."""
        settings, source = self._settings(), as_source(X, y, sample_weight)
        before = self._learned if settings["warm_start"] else None
        if settings["max_iter"] == 1:
            source = replayable(source)
        sweep, census = self._census(self._first_sweep(source, repeated=True))
        design, classes = sweep.design, sweep.encoding.classes or ()
        totals = np.array([census.class_weights[label] for label in classes])
        require_two_classes(classes, totals)
        labels, n_terms = class_array(classes, sweep.target), design.layout.n_terms
        state = PerceptronState.blank(labels, totals > 0, n_terms)
        if before:
            _require_same_columns(before.design, design)
            state = replace(_carried(before, state, design, shown=True), n_averaged=0, n_steps=0)
        state, stopped = self._train(state, sweep, census.n_rows, settings)
        if not stopped and self.tol is not None:
            warnings.warn(
                f"The loss had not settled after max_iter={self.max_iter} epochs. Raise max_iter, "
                "or set tol=None to ask for just that many.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self._learned = Learned.of(sweep, settings, state, census.n_rows)
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """One epoch over these rows, in their order. They may bring new classes and levels."""
        with lock_of(self):
            self._add_rows(X, y, sample_weight, classes)
        return self

    def _add_rows(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> None:
        settings = {**self._settings(), "max_iter": 1, "tol": None, "shuffle": False}
        if self._is_balanced():
            raise ValueError(
                "class_weight='balanced' needs all the rows at once, so partial_fit cannot use it. "
                "Give a dict of weights, or call fit with a source."
            )
        before, source = self._learned, replayable(as_source(X, y, sample_weight))
        sweep = (
            self._continuing_sweep(source, replace(before.design, levels=None))
            if before
            else self._sweep_if_any(source, repeated=True)
        )
        census = sweep and sweep.reduce(CensusPass())
        if not (sweep and census and census.n_rows):
            self._count_dropped(sweep.n_dropped if sweep else 0)
            return

        possible = {label: weight > 0 for label, weight in census.class_weights.items()}
        if classes is not None:
            possible = dict.fromkeys(_declared(classes, tuple(possible)), True)
        levels, target = census.levels, sweep.target
        n_obs, n_dropped = census.n_rows, sweep.n_dropped
        if before:
            earlier = zip(before.state.classes.tolist(), before.state.possible, strict=True)
            for label, was_possible in earlier:
                possible[label] = was_possible or possible.pop(label, False)
            levels = tuple(map(all_levels, before.design.levels or (), levels))
            n_obs, n_dropped = n_obs + before.n_obs, n_dropped + before.n_dropped
        else:
            levels = _with_references(sweep.design, levels)
            n_dropped += self._dropped_early
        known, design = sorted_classes(possible), sweep.design.frozen(levels)
        design.require_room(levels)
        if before and before.target.dtype != target.dtype:
            target = np.array(known)[:0]
        state = PerceptronState.blank(
            class_array(known, target),
            np.array([possible[label] for label in known]),
            design.layout.n_terms,
        )
        if before:
            state = _carried(before, state, design, shown=not before.state.n_averaged)
        state, _ = self._train(state, sweep.settled(design, known), census.n_rows, settings, True)
        self._learned = Learned(design, settings, n_obs, n_dropped, target, state)

    def _is_balanced(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced"

    def _factors(self, sweep: Sweep, partial: bool) -> np.ndarray:
        classes, given = sweep.encoding.classes or (), self.class_weight
        counts = np.zeros(len(classes))

        def count(block: Block) -> None:
            assert block.labels is not None
            counts[:] += np.bincount(block.existing(block.labels), minlength=len(classes))

        if self._is_balanced():  # by rows and not by their weights, as in scikit-learn
            sweep.fold(count)
        if partial and isinstance(given, Mapping):  # its other classes may be still to come
            places = zip(given.items(), look_up(tuple(given), classes), strict=True)
            given = dict(item for item, place in places if place >= 0)
        return class_factors(given, classes, counts)

    def _train(
        self,
        state: PerceptronState,
        sweep: Sweep,
        n_rows: int,
        settings: dict[str, Any],
        partial: bool = False,
    ) -> tuple[PerceptronState, bool]:
        learner = Learner(
            sweep.design.layout,
            state.weights,
            class_steps(float(self.eta0), self._factors(sweep, partial)),
            settings["fit_intercept"],
            int(self.n_shards),
            sweep.n_threads,
        )
        schedule = Schedule(
            settings["max_iter"], settings["tol"], self.n_iter_no_change, settings["average"]
        )
        shuffler = Shuffler(_seed(self.random_state)) if settings["shuffle"] else None
        with contextlib.suppress(NotFinite), epochs(sweep, n_rows, shuffler) as epoch:
            return train(state, learner, epoch, n_rows, schedule)
        sweep.fold(require_finite)  # names the row, if one is at fault
        raise ValueError(
            "The perceptron's scores overflow float64. Rescale the columns that hold huge values, "
            "or lower eta0 or sample_weight."
        )

    def _solve(self, learned: Learned) -> Solution:
        state: PerceptronState = learned.state
        require_two_classes(tuple(state.classes.tolist()), state.possible)
        coef, intercept = state.average[:, :-1].copy(), state.average[:, -1].copy()
        if len(coef) > 1:
            intercept[~state.possible] = -np.inf
        attributes = {
            "classes_": state.classes,
            "coef_": coef,
            "intercept_": intercept,
            "mistakes_": state.mistakes,
            "n_iter_": len(state.mistakes),
            "t_": state.n_steps + 1.0,
        }
        rule = LinearMap(learned.design.layout, coef, intercept, np.zeros(coef.shape[1]))
        return Solution(learned.design, rule, attributes)


def _carried(
    before: Learned, blank: PerceptronState, design: Design, shown: bool
) -> PerceptronState:
    """What was learned before, for these classes and terms. `shown` starts from `coef_`."""
    state: PerceptronState = before.state
    if shown:
        weights = state.average
        if before.solution:  # the user may have set it
            rule = before.solution.rule
            assert isinstance(rule, LinearMap)
            intercept = np.where(rule.offset == -np.inf, weights[:, -1], rule.offset)
            weights = np.column_stack([rule.coef, intercept])
        state = replace(state, weights=weights)
    old_classes, classes = tuple(state.classes.tolist()), tuple(blank.classes.tolist())
    same_terms = (before.design.levels, before.design.full_first) == (
        design.levels,
        design.full_first,
    )
    if old_classes == classes and same_terms:
        return replace(state, classes=blank.classes, possible=blank.possible)

    # A new reference level had no effect while it was unseen, just like the one that it replaces.
    old, new = before.design.layout, design.layout
    terms = np.full(old.n_terms + 1, -1)
    terms[old.numeric], terms[-1] = new.numeric, new.n_terms
    old_start = start = 0
    for old_levels, levels in zip(before.design.levels or (), design.levels or (), strict=True):
        for k, place in enumerate(look_up(old_levels, levels)):
            if (
                place >= 0
                and old.level_values[old_start + k] == 1 == new.level_values[start + place]
            ):
                terms[old.level_terms[old_start + k]] = new.level_terms[start + place]
        old_start, start = old_start + len(old_levels), start + len(levels)
    return blank.continuing(state, look_up(old_classes, classes), terms)


def _with_references(design: Design, levels: tuple[LevelSet, ...]) -> tuple[LevelSet, ...]:
    """A chosen reference level may be still to come, and the others are measured from it."""
    chosen = [getattr(given.basis, "reference", None) for given in design.categoricals]
    return tuple(
        own if reference is None else all_levels(own, (reference,))
        for own, reference in zip(levels, chosen, strict=True)
    )


def _declared(classes: Any, found: LevelSet) -> LevelSet:
    declared = tuple(np.ravel(classes).tolist())
    if strangers := all_levels(declared, found)[len(declared) :]:
        raise ValueError(
            f"y holds {listing(strangers)}, but classes lists only {listing(declared)}. "
            "List every label, or leave classes out."
        )
    return declared


def _require_same_columns(before: Design, now: Design) -> None:
    try:
        before.require_same(now)
    except ValueError:
        raise ValueError(
            "warm_start=True needs the columns of the last fit, in the same order. "
            "Give those, or set warm_start=False."
        ) from None


def _seed(random_state: Any) -> int:
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(1 << 31))
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(1 << 31))
    if not isinstance(random_state, numbers.Integral):
        raise ValueError(
            f"random_state cannot be {random_state!r}. Write a whole number, a NumPy generator "
            "or None."
        )
    return int(random_state)
