"""The perceptron: when to stop, how to average, and how to take in new classes and levels."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from fastlin.models.perceptron.learner import Learner
from fastlin.models.perceptron.order import Fold
from fastlin.rows.block import NotFinite


@dataclass(frozen=True, slots=True)
class PerceptronState:
    """A row of `weights` holds one class's terms, then its intercept. Two classes share one row."""

    classes: np.ndarray
    possible: np.ndarray  # for each class: it has been declared, or has had a row of some weight
    weights: np.ndarray
    average: np.ndarray  # the mean of the weights after each of the last n_averaged steps
    n_averaged: int
    n_steps: int  # one for each row of each epoch
    mistakes: np.ndarray  # in each epoch of the latest call

    @staticmethod
    def blank(classes: np.ndarray, possible: np.ndarray, n_terms: int) -> PerceptronState:
        zeros = np.zeros((len(classes) if len(classes) > 2 else 1, n_terms + 1))
        return PerceptronState(classes, possible, zeros, zeros, 0, 0, np.zeros(0, np.int64))

    def continuing(
        self, earlier: PerceptronState, classes: np.ndarray, terms: np.ndarray
    ) -> PerceptronState:
        """This blank state, with what an earlier one learned. New classes and terms start at 0.

        `classes` and `terms` give each earlier one's position here, or a negative number.
        """

        def moved(old: np.ndarray) -> np.ndarray:
            if len(classes) <= 2:  # the first class against the rest mirrors the second
                old = np.vstack([-old, old])[: len(classes)]
            new = np.zeros((max(len(self.classes), 2), self.weights.shape[1]))
            new[np.ix_(classes[classes >= 0], terms[terms >= 0])] = old[classes >= 0][:, terms >= 0]
            return new if len(new) > 2 else new[1:] if 1 in classes else 0.0 - new[:1]

        weights, average = moved(earlier.weights), moved(earlier.average)
        return replace(
            earlier, classes=self.classes, possible=self.possible, weights=weights, average=average
        )


@dataclass(frozen=True, slots=True)
class Schedule:
    max_iter: int
    tol: float | None
    patience: int
    average_from: int  # the first step to be averaged, counting from 1; 0 for none


def class_steps(eta: float, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
    """Each weight vector's step for its own class and for the rest, as scikit-learn has them."""
    if len(factors) > 2:
        return eta * factors, eta
    return eta * factors[-1:], eta * factors[0]


def train(
    state: PerceptronState, learner: Learner, epoch: Fold, n_rows: int, schedule: Schedule
) -> tuple[PerceptronState, bool]:
    """Run epochs of `w += step * y * x wherever y * (w @ x) <= 0`. Also return whether all stopped.

    A class stops once its mean of max(0, -y * (w @ x)) has failed, `patience` times in a row, to
    fall `tol` below its best. Without `tol`, all stop after an epoch with no mistake.
    """
    active = list(range(learner.n_vectors))
    best, stalls = [math.inf] * len(active), [0] * len(active)
    average, n_averaged, n_steps = state.average.copy(), state.n_averaged, state.n_steps
    mistakes, tol, averaging = list[int](), schedule.tol, schedule.average_from > 0

    def wait() -> float:
        """The steps to go before averaging begins."""
        if not averaging:
            return math.inf
        return 0 if n_averaged else max(schedule.average_from - 1 - n_steps, 0)

    def add_to_average(total: np.ndarray, count: int) -> None:
        nonlocal n_averaged
        n_averaged += count
        if n_averaged:
            average[active] += (total - count * average)[active] / n_averaged
        else:
            average[:] = learner.weights

    def rest(n_epochs: int) -> None:
        """An epoch without a mistake would only repeat itself, so its sequels are not run."""
        if averaging:
            count = int(max(n_epochs * n_rows - wait(), 0))
            add_to_average(count * learner.weights, count)

    while active and len(mistakes) < schedule.max_iter:
        if mistakes and not mistakes[-1]:
            rest(1)
        else:
            learner.begin(wait())
            epoch(learner.visit)
            sums = learner.averaged() if averaging else None
            losses, n_mistakes = learner.finish()
            if sums:
                add_to_average(*sums)
        mistakes.append(n_mistakes)
        n_steps += n_rows
        if tol is not None:
            for k in list(active):
                loss = losses[k] / n_rows
                stalls[k] = stalls[k] + 1 if loss > best[k] - tol else 0
                best[k] = min(best[k], loss)
                if stalls[k] >= schedule.patience:
                    active.remove(k)
                    learner.freeze(k)
        elif not n_mistakes:
            rest(schedule.max_iter - len(mistakes))
            active.clear()

    weights = learner.weights
    if not averaging:
        average, n_averaged = weights, 0
    if not (np.isfinite(weights).all() and np.isfinite(average).all()):
        raise NotFinite
    learned = weights, average, n_averaged, n_steps, np.array(mistakes)
    return PerceptronState(state.classes, state.possible, *learned), not active
