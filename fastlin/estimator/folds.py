"""Splitting a model's rows into folds, with a training and a test state for each."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import numpy as np

from fastlin.estimator.parameters import require_number
from fastlin.estimator.reading import no_rows
from fastlin.rows.folds import ContiguousFolds, CountPass, Counts, Folds, FoldsPass, ListedFolds
from fastlin.rows.passes import Pass, State
from fastlin.rows.sweep import Sweep
from fastlin.sources.base import Source
from fastlin.system.threads import merge_optional

MAX_FOLDS = 1_000


@dataclass(frozen=True)
class Split(Generic[State]):
    folds: Folds  # fold k holds the test rows of split k
    train: list[State]
    test: list[State]
    whole: State


def sweeps_twice(source: Source, labelled: bool) -> bool:
    """Whether the rows must be counted before they can be dealt into folds."""
    return labelled or source.missing == "drop" or source.count_rows() is None


def reusable(cv: Any) -> Any:
    """`cv`, in a form that can be used more than once."""
    return list(cv) if isinstance(cv, Iterator) else cv


def split_rows(sweep: Sweep, reducer: Pass[State], cv: Any, X: Any, y: Any) -> Split[State]:
    """`cv` is a number of folds or, for data in memory, a splitter or a list of (train, test)."""
    if not isinstance(cv, numbers.Number):
        positions = _positions(cv, X, y, sweep.source.count_rows() or 0)
        sweep.source.require_fixed_order("the positions in cv", "give cv a number of folds")
        return sum_folds(sweep, reducer, ListedFolds(positions))
    require_number("cv", cv, 2, MAX_FOLDS, whole=True)
    n_folds = int(cv)  # type: ignore[call-overload]
    return sum_folds(sweep, reducer, ContiguousFolds(n_folds, _counts(sweep, reducer)))


def sum_folds(sweep: Sweep, reducer: Pass[State], folds: Folds) -> Split[State]:
    keys, n_folds = folds.keys, folds.n_folds
    found = sweep.reduce(FoldsPass(reducer, folds))
    if not (found and (states := found.groups)):
        raise no_rows(sweep)
    if len(states) < len(keys):
        raise ValueError(
            "A fold has no row of positive weight. Use fewer folds, or remove the rows of weight 0."
        )
    test = [states[k] for k in range(n_folds)]
    if isinstance(folds, ListedFolds):
        return Split(folds, [states["train", k] for k in range(n_folds)], test, states["all"])
    train = complements(reducer.merge, test)
    return Split(folds, train, test, reducer.merge(test[0], train[0]))


def _counts(sweep: Sweep, reducer: Pass[Any]) -> Counts | int:
    labelled = sweep.encoding.target == "labels"
    if not sweeps_twice(sweep.source, labelled):
        return sweep.source.count_rows() or 0
    counts = sweep.reduce(CountPass(reducer)) or {}
    if labelled or sweep.n_dropped:
        return counts
    return sum(own[None] for own in counts.values())  # a total holds for any chunks


def _positions(cv: Any, X: Any, y: Any, n_rows: int) -> dict[Hashable, np.ndarray]:
    if isinstance(X, Source):
        raise ValueError(
            "A splitter needs X and y in memory. With a source, give cv a number of folds."
        )
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            f"cv cannot be {cv!r}. Give a number of folds, a splitter or a list of (train, test)."
        )
    positions = np.arange(n_rows)
    listed: dict[Hashable, np.ndarray] = {"all": positions}
    for k, (train, test) in enumerate(cv.split(X, y) if hasattr(cv, "split") else cv):
        try:
            listed[k], listed["train", k] = positions[test], positions[train]
        except IndexError as error:
            raise ValueError(
                f"Split {k} of cv does not index the {n_rows:,} rows: {error}. Give it positions "
                "in X."
            ) from None
    if len(listed) == 1:
        raise ValueError(
            "cv gave no splits. A generator of them can be used only once: pass a list."
        )
    return listed


def complements(merge: Callable[[State, State], State], parts: Sequence[State]) -> list[State]:
    """For each of two or more parts, all the others merged. Subtracting it would lose digits."""
    before: list[State | None] = [None]
    after: list[State | None] = [None]
    for first, last in zip(parts[:-1], parts[:0:-1], strict=True):
        before.append(merge_optional(merge, before[-1], first))
        after.append(merge_optional(merge, last, after[-1]))
    merged = (merge_optional(merge, a, b) for a, b in zip(before, reversed(after), strict=True))
    return [state for state in merged if state is not None]
