"""Minimising a smooth convex objective: Newton steps where they pay, and L-BFGS between them."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

Outcome = Literal["converged", "diverged", "stalled", "exhausted"]

_MEMORY = 40
# The least multiple of a step that the error left after it is taken to be.
_DOUBT = {"full": 0.1, "sampled": 3.0, "rough": 30.0}
_CHEAP_STEPS = 10  # steps without any Hessian that count as one iteration


@dataclass(slots=True)
class Curvature:
    solve: Callable[[np.ndarray], np.ndarray]  # applies the inverse Hessian, or a stand-in for it
    quality: Literal["rough", "sampled", "full"]


@dataclass(slots=True)
class Point:
    theta: np.ndarray
    loss: float
    gradient: np.ndarray
    curvature: Curvature | None  # the Hessian here, if it was asked for


class Objective(Protocol):
    hessian_cost: float  # in evaluations without it; infinite if it is too large to hold

    def evaluate(self, theta: np.ndarray, hessian: bool) -> Point: ...

    def relative_size(self, step: np.ndarray, theta: np.ndarray) -> float: ...

    def recedes(self, theta: np.ndarray, step: np.ndarray, decrement: float) -> bool:
        """Whether the loss falls for ever along some direction that these suggest."""

    def sharpen(self) -> bool:
        """Turn to slower, more precise evaluations. False if there are none left."""


@dataclass(slots=True)
class Minimum:
    theta: np.ndarray
    outcome: Outcome
    n_iter: int
    point: Point  # the last evaluation: theta is at most one tiny step from it


def minimise(
    objective: Objective,
    theta: np.ndarray,
    curvature: Curvature | None,
    tol: float,
    max_iter: int,
    final_hessian: bool = False,
    fallback: tuple[np.ndarray, float] | None = None,
) -> Minimum:
    """Stop when the estimated relative error of theta is below tol.

    Without a `curvature` to start from, the first step takes the Hessian. `fallback` is another
    start and its loss, for use if theta's is higher.

    The next step estimates the error. It is trusted in proportion to how fast steps have been
    shrinking, and to how much is known of the Hessian.
    """
    cost = objective.hessian_cost
    final_hessian = final_hessian and cost < math.inf
    point = objective.evaluate(theta, hessian=curvature is None)
    if fallback and not point.loss <= fallback[1] * (1 + 1e-9):
        point = objective.evaluate(fallback[0], hessian=cost < math.inf)
    stuck = unmoved = np.zeros(theta.shape, bool)
    memory = deque[tuple[np.ndarray, np.ndarray, float]](maxlen=_MEMORY)
    iterations, age, previous, smallest, idle = 0.0, 0, math.inf, math.inf, 0
    outcome: Outcome = "exhausted"
    while True:
        if point.curvature:
            curvature, age = point.curvature, 0
            memory.clear()
        assert curvature is not None
        step = -_inverse_hessian_times(point.gradient, curvature, memory)
        decrement = -_dot(point.gradient, step)
        size = objective.relative_size(step, point.theta)
        rate = min(size / previous, 1.0) if previous < math.inf else 0.1
        least_doubt = _DOUBT[curvature.quality]
        close = size * max(10 * rate, least_doubt) <= tol
        if close and stuck.any() and not point.curvature and cost < math.inf:
            # An old Hessian can be far too stiff along some unknown, which then hardly moves.
            point, previous = objective.evaluate(point.theta, hessian=True), math.inf
            continue
        # A kept Hessian must be taken at the answer, not merely near it.
        if close and not (final_hessian and not (point.curvature and size <= tol / 10)):
            return Minimum(point.theta + step, "converged", _counted(iterations, max_iter), point)
        if size > 1e-3 and objective.recedes(point.theta, step, decrement):
            outcome = "diverged"
            break
        if iterations >= max_iter:
            break

        if size < smallest or decrement > 1e-13 * point.loss:
            idle, smallest = 0, size
        else:
            idle += 1
        distance = math.sqrt(max(decrement, 0) / max(point.loss, 1e-300))
        expected = _newton_rate(distance) if point.curvature and rate < 0.5 else rate
        if not age:
            first_size = size
        elif age > 3:  # single L-BFGS steps vary too much to plan by
            expected = min((size / first_size) ** (1 / age), 1.0)
        hessian = age + 1 >= cost / 4 and _hessian_pays(
            cost, size / tol, expected, distance, least_doubt
        )
        hessian |= final_hessian and size * expected <= tol / 10
        patience = 8 if cost < math.inf else 50  # steps without progress
        after = None if idle > patience else line_search(objective, point, step, bool(hessian))
        if after is None:  # the curvature misleads, or rounding has caught up with the gradient
            stale = point.curvature is None and cost < math.inf and not idle
            if not (stale or objective.sharpen() or memory):
                outcome = "stalled"
                break
            memory.clear()
            after, idle, smallest = objective.evaluate(point.theta, cost < math.inf), 0, math.inf
        else:
            moved, turned = after.theta - point.theta, after.gradient - point.gradient
            before, unmoved = unmoved, np.abs(turned) < 1e-3 * np.abs(after.gradient)
            # Rough steps are slow enough for one of many unknowns to pause by chance.
            stuck = unmoved & before if curvature.quality == "rough" else unmoved
            if (bend := _dot(moved, turned)) > 0:
                memory.append((moved, turned, 1 / bend))
        iterations += 1 / _CHEAP_STEPS if curvature.quality == "rough" else 1
        point, previous, age = after, size, age + 1
    return Minimum(point.theta, outcome, _counted(iterations, max_iter), point)


def _counted(iterations: float, max_iter: int) -> int:
    return min(math.ceil(iterations), max_iter) or 1


def _newton_rate(distance: float) -> float:
    """How much a step shrinks the error, with a Hessian from this far off the minimum."""
    return min(max(distance / 3, 1e-12), 0.9)


def _hessian_pays(cost: float, excess: float, rate: float, distance: float, doubt: float) -> bool:
    """Whether the next point is the best one for a new Hessian, with errors `excess` times tol."""
    rate = min(max(rate, 1e-12), 0.95)

    def steps(excess: float, rate: float) -> float:
        return max(math.log(excess) / -math.log(rate), 0)

    def total_cost(wait: int) -> float:
        shrunk = rate**wait
        return (
            wait + cost + steps(excess * shrunk * _DOUBT["full"], _newton_rate(distance * shrunk))
        )

    now, later = total_cost(1), total_cost(2)
    return (
        cost < 0.3
        or (rate > 0.5 and cost < 5)
        or now <= min(later + 0.5 * (rate > 0.2), steps(excess * doubt, rate))
    )


def _dot(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a, b))


def _inverse_hessian_times(
    gradient: np.ndarray, curvature: Curvature, memory: deque[tuple[np.ndarray, np.ndarray, float]]
) -> np.ndarray:
    """The two-loop recursion of L-BFGS (Nocedal, 1980), around the curvature in hand."""
    vector, amounts = gradient, []
    for moved, turned, weight in reversed(memory):
        amounts.append(weight * _dot(moved, vector))
        vector = vector - amounts[-1] * turned
    vector = curvature.solve(vector)
    if memory and curvature.quality == "rough":  # right in shape at best, so fit its size
        _, turned, weight = memory[-1]
        vector = vector / (weight * _dot(turned, curvature.solve(turned)))
    for (moved, turned, weight), amount in zip(memory, reversed(amounts), strict=True):
        vector = vector + (amount - weight * _dot(turned, vector)) * moved
    return vector


def line_search(
    objective: Objective, point: Point, step: np.ndarray, hessian: bool
) -> Point | None:
    """Shorten the step until the loss falls enough, allowing for rounding in the loss."""
    slope, length = _dot(point.gradient, step), 1.0
    for _ in range(40 if slope < 0 else 0):
        after = objective.evaluate(point.theta + length * step, hessian)
        ending, rise = _dot(after.gradient, step), after.loss - point.loss
        # By convexity the loss has fallen if it is still falling, however it was rounded.
        if (
            ending <= 0
            or rise <= 1e-14 * point.loss + (1e-4 if length == 1 else 0.4) * length * slope
        ):
            # On the tail of an exponential, as a far outlier makes, Newton's steps are too short.
            if length == 1 and point.curvature and 0.33 < ending / slope < 0.4:
                further = objective.evaluate(point.theta + 8 * step, hessian)
                return further if _dot(further.gradient, step) < 0 else after
            return after
        # Where the tangents meet: half way on a parabola, and at the bend of a saturated loss.
        length *= min(max((ending - rise / length) / (ending - slope), 1e-9), 0.5)
    return None
