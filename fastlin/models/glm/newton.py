"""Answering the requests of `kernels.newton` from an objective."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np

from fastlin.kernels import newton as policy

Outcome = Literal["converged", "diverged", "stalled", "exhausted"]

_OUTCOMES: dict[int, Outcome] = {
    policy.CONVERGED: "converged",
    policy.DIVERGED: "diverged",
    policy.STALLED: "stalled",
    policy.EXHAUSTED: "exhausted",
}


@dataclass(slots=True)
class Curvature:
    solve: Callable[[np.ndarray], np.ndarray]  # applies the inverse Hessian, or a stand-in for it
    doubt: float = policy.HESSIAN_DOUBT  # the least multiple of a step that the error may be
    is_rough: bool = False  # it has at best the Hessian's shape


@dataclass(slots=True)
class Point:
    theta: np.ndarray
    loss: float
    gradient: np.ndarray
    curvature: Curvature | None  # the Hessian here, if it was asked for


class Objective(Protocol):
    hessian_cost: float  # in evaluations without it; infinite if it is too large to hold
    unit: np.ndarray  # as `policy.UNIT`, for one score

    def evaluate(self, theta: np.ndarray, hessian: bool) -> Point: ...

    def find_recession(self, theta: np.ndarray, step: np.ndarray) -> bool:
        """Whether these suggest a direction along which the loss falls for ever."""

    def use_precise_sums(self) -> bool:
        """False if they are in use already."""


@dataclass(slots=True)
class Minimum:
    theta: np.ndarray
    outcome: Outcome
    n_iter: int
    point: Point  # the last evaluation: theta is at most one tiny step from it


class _Driver:
    def __init__(self, objective: Objective, point: Point, curvature: Curvature | None) -> None:
        self._objective, self._curvature = objective, curvature
        self.vectors = np.zeros((policy.N_VECTORS, point.theta.size))
        self.numbers = np.zeros(policy.N_NUMBERS)
        self.shaped = shaped = self.vectors.reshape(-1, *point.theta.shape)
        shaped[policy.THETA], shaped[policy.GRADIENT] = point.theta, point.gradient
        shaped[policy.UNIT] = objective.unit
        self.numbers[policy.CURRENT_LOSS] = point.loss
        self.numbers[policy.COST] = objective.hessian_cost
        self._adopt(point)

    def _adopt(self, point: Point) -> None:
        self.point, self._curvature = point, point.curvature or self._curvature
        assert self._curvature is not None
        self.numbers[policy.DOUBT] = self._curvature.doubt
        self.numbers[policy.ROUGH] = self._curvature.is_rough

    def answer(self, requests: Iterator[int]) -> int | None:
        """Return the outcome, if the requests end in one."""
        objective, shaped, numbers, latest = self._objective, self.shaped, self.numbers, self.point
        for request in requests:
            if request <= policy.EVALUATE_HESSIAN:
                latest = objective.evaluate(shaped[policy.TRIAL].copy(), request > policy.EVALUATE)
                numbers[policy.LOSS], shaped[policy.TRIAL_GRADIENT] = latest.loss, latest.gradient
            elif request == policy.ADOPT:
                self._adopt(latest)
            elif request == policy.SOLVE:
                assert self._curvature is not None
                shaped[policy.WORK] = self._curvature.solve(shaped[policy.WORK])
            elif request == policy.FIND_RECESSION:
                found = objective.find_recession(shaped[policy.THETA], shaped[policy.STEP])
                numbers[policy.ANSWER] = found
            elif request == policy.REFINE:
                numbers[policy.ANSWER] = objective.use_precise_sums()
            else:
                return request
        return None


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
    """
    has_hessian = objective.hessian_cost < math.inf
    point = objective.evaluate(theta, hessian=curvature is None)
    if fallback and not point.loss <= fallback[1] * (1 + 1e-9):
        point = objective.evaluate(fallback[0], hessian=has_hessian)
    driver, fresh = _Driver(objective, point, curvature), point.curvature is not None
    settings = fresh, float(tol), float(max_iter), final_hessian and has_hessian
    outcome = driver.answer(policy.minimise(driver.vectors, driver.numbers, *settings))
    n_iter = min(math.ceil(driver.numbers[policy.ITERATIONS]), max_iter) or 1
    theta = driver.shaped[policy.THETA].copy()
    return Minimum(theta, _OUTCOMES[outcome or policy.STALLED], n_iter, driver.point)


def newton_step(objective: Objective, point: Point, step: np.ndarray) -> Point | None:
    """The point that a line search finds, with its Hessian."""
    driver = _Driver(objective, point, None)
    driver.shaped[policy.STEP] = step
    driver.answer(policy.line_search(driver.vectors, driver.numbers, policy.EVALUATE_HESSIAN, True))
    return driver.point if driver.numbers[policy.ANSWER] else None
