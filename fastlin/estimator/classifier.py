"""What the classifiers share: classes, class weights and predictions."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin

from fastlin.design.categories import LevelSet, listing, look_up
from fastlin.estimator.base import Fitted, Model
from fastlin.estimator.parameters import require_number
from fastlin.estimator.reading import as_source, reduce_or_refuse
from fastlin.kernels import outputs
from fastlin.prediction.losses import MistakesPass, Sums, class_losses
from fastlin.rows.census import Census, CensusPass
from fastlin.rows.encoder import require_classes
from fastlin.rows.passes import RowRule
from fastlin.rows.sweep import Sweep


class Classifier(ClassifierMixin, Model):
    _target = "labels"
    _loss_output: ClassVar[int] = outputs.SCORES

    classes_ = Fitted[np.ndarray]()

    def _census(self, sweep: Sweep) -> tuple[Sweep, Census]:
        """Find the classes and levels. The new sweep's `encoding` holds them, in their order."""
        census = reduce_or_refuse(sweep, CensusPass())
        design = sweep.design.frozen(census.levels)
        design.require_room(census.levels)
        return sweep.settled(design, sorted_classes(census.class_weights)), census

    def _prediction(self) -> tuple[RowRule, Callable[[np.ndarray], np.ndarray]]:
        return self._solution().rule.giving(outputs.LABEL), functools.partial(
            _labels, self.classes_
        )

    def decision_function(self, X: Any) -> np.ndarray:
        """A score for each class or, with two classes, the second one's lead."""
        rule = self._solution().rule
        return self._map(X, rule, _lead if rule.n_scores <= 2 else np.asarray)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of rows whose label is predicted."""
        sweep = self._sweep(as_source(X, y, sample_weight), self._solution().design, "labels")
        sums = self._mistakes(sweep, outputs.LABEL)
        return float(sums["hits"] / sums["weight"])

    def _losses(self, sweep: Sweep) -> dict[str, Any]:
        return class_losses(self._mistakes(sweep, self._loss_output))

    def _mistakes(self, sweep: Sweep, output: int) -> Sums:
        reducer = MistakesPass(self._solution().rule, tuple(self.classes_.tolist()), output)
        return reduce_or_refuse(sweep, reducer)


class ProbabilisticClassifier(Classifier):
    _loss_output = outputs.LOG_PROBABILITY

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each row's probability of each of `classes_`."""
        return self._map(X, self._solution().rule.giving(outputs.PROBABILITY), np.asarray)

    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Their logarithms, which stay exact where a probability underflows."""
        return self._map(X, self._solution().rule.giving(outputs.LOG_PROBABILITY), np.asarray)


def sorted_classes(labels: Iterable[Any]) -> LevelSet:
    try:
        classes = tuple(sorted(labels))
    except TypeError:
        raise ValueError(
            f"Unknown label type: the labels mix kinds, as in {listing(labels)}. "
            "Make them all numbers or all text."
        ) from None
    require_classes(classes)
    return classes


def class_array(classes: LevelSet, target: np.ndarray) -> np.ndarray:
    """`classes_`, in y's own dtype. Later chunks may have held labels that do not fit it."""
    if target.dtype.kind in "US":
        return np.array(classes)
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        if (array := np.array(classes, target.dtype)).tolist() == list(classes):
            return array
    array = np.array(classes)
    return array if array.tolist() == list(classes) else np.array(classes, dtype=object)


def require_two_classes(classes: LevelSet, weights: np.ndarray) -> None:
    if np.count_nonzero(weights) < 2:
        present = [label for label, weight in zip(classes, weights, strict=True) if weight]
        raise ValueError(
            f"The rows of positive weight hold only one class ({listing(present)}). "
            "A classifier needs at least 2 classes: give it rows of another."
        )


def class_factors(
    class_weight: Mapping[Hashable, float] | str | None, classes: LevelSet, weights: np.ndarray
) -> np.ndarray:
    """What each class's row weights are multiplied by, given the classes' total weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        share = weights.sum() / np.count_nonzero(weights)
        return np.divide(share, weights, out=np.zeros(len(classes)), where=weights > 0)
    if not isinstance(class_weight, Mapping):
        raise ValueError(
            f"class_weight cannot be {class_weight!r}. Write None, 'balanced' or a dict."
        )
    factors, places = np.ones(len(classes)), look_up(tuple(class_weight), classes)
    for (label, factor), place in zip(class_weight.items(), places, strict=True):
        require_number(f"class_weight[{label!r}]", factor)
        if place >= 0:
            factors[place] = factor
        elif np.count_nonzero(places >= 0) < len(classes):  # a fold may just lack a class
            raise ValueError(
                f"class_weight names {label!r}, which is not among the classes {listing(classes)}. "
                "Spell its keys as the labels are."
            )
    return factors


def _lead(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores[:, 1] - scores[:, 0]


def _labels(classes: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """A dropped row, at position -1, gets None."""
    positions = positions[:, 0]
    if positions.min(initial=0) < 0:
        return np.append(classes.astype(object), np.array(None))[positions]
    if classes.dtype == positions.dtype and classes[0] == 0 and classes[-1] == len(classes) - 1:
        return positions
    return classes.take(positions, mode="clip")
