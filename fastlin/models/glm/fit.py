"""Fitting logistic regression: a starting point, the minimum, and what is reported of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.minimum_norm import leaves_intercept_open, undetermined
from fastlin.models.glm.coordinates import Coordinates, Problem
from fastlin.models.glm.curvature import look_uncorrelated, rough_curvature, unseen_weakness
from fastlin.models.glm.newton import Curvature, Minimum, Outcome, minimise
from fastlin.models.glm.objective import LogisticObjective
from fastlin.models.glm.passes import FeaturesPass
from fastlin.models.glm.separation import Limit, approach_limit
from fastlin.moments.passes import MomentsPass
from fastlin.prediction.linear import LinearMap
from fastlin.rows.block import Block
from fastlin.rows.passes import Rows
from fastlin.rows.sample import DrawPass, joined
from fastlin.system.blas import serial_blas

_SAMPLE_BYTES = 16 << 20
_ROWS_PER_UNKNOWN = 20  # in a sample that is worth drawing
_SAMPLED_DOUBT = 3.0
_COSTLY_PRODUCTS = 300  # terms, from which cross-products cost more sweeps than they may save
_MOST_UNSEEN_WEAKNESS = 1e5
_NO_TERMS = np.zeros(0, np.int64)


@dataclass(slots=True)
class LogisticFit:
    coef: np.ndarray  # (classes - 1, terms), relative to class 0
    offset: np.ndarray  # the scores at the centre
    centre: np.ndarray
    outcome: Outcome
    n_iter: int
    log_likelihood: float
    undetermined: np.ndarray  # terms, and -1 for the intercept
    separating: np.ndarray
    # For maximum likelihood, R with R'R the covariance of each class's offset and coef in turn.
    # With separation its last row is a direction in which the variance is infinite.
    covariance_root: np.ndarray | None
    condition: float
    class_weights: np.ndarray  # the total of each class that has any
    factors: np.ndarray | None  # what class_weight multiplied their rows' weights by

    @property
    def flat_direction(self) -> np.ndarray | None:
        """With separation, a move of offset and coef that leaves the limit as it is."""
        if self.outcome != "diverged" or self.covariance_root is None:
            return None
        return self.covariance_root[-1].reshape(len(self.coef), -1)

    @property
    def finite_root(self) -> np.ndarray | None:
        """(rank, classes - 1, 1 + terms). It holds for what `flat_direction` does not change."""
        if self.covariance_root is None:
            return None
        root = self.covariance_root[:-1] if self.outcome == "diverged" else self.covariance_root
        return root.reshape(-1, len(self.coef), 1 + len(self.centre))


def fit_logistic(
    rows: Rows, problem: Problem, tol: float, max_iter: int, start: LinearMap | None = None
) -> LogisticFit:
    """Start from a fit to a sample where the rows are many, and finish on all of them."""
    with serial_blas(len(problem.class_weights) * problem.layout.n_terms):
        sample, n_sampled = _draw_sample(rows, problem)
        at = _coordinates(sample, problem, None) if sample else _without_products(rows, problem)
        representative = sample and at and at.factor.rank == problem.layout.n_terms
        # Only all the rows can tell whether a column is noise.
        if at is None or (sample and (not representative or at.has_suspects)):
            at = _coordinates(rows, problem, problem.factors)
        objective = LogisticObjective(problem, rows, at)
        theta = _starting_point(problem, at, start)
        curvature = rough_curvature(problem, at) if objective.hessian_cost > 0.5 else None
        if sample and start is None and n_sampled >= _ROWS_PER_UNKNOWN * theta.size / 2:
            sampled = replace(problem, n_rows=n_sampled, factors=None)
            preview = LogisticObjective(sampled, sample, at)
            found = minimise(preview, theta, curvature, tol=0.3, max_iter=8)
            if found.outcome == "converged":
                theta = found.theta
                if objective.hessian_cost < (0.5 if representative else 3):
                    curvature = None
                elif representative and preview.hessian_cost < math.inf:
                    latest = preview.curvature or preview.evaluate(theta, hessian=True).curvature
                    assert latest is not None
                    curvature = Curvature(latest.solve, _SAMPLED_DOUBT)
        cold = None
        if sample or start:
            cold = _starting_point(problem, at, None), _loss_without_slopes(problem)
        minimum = minimise(objective, theta, curvature, tol, max_iter, not at.is_penalised, cold)
        unchecked = not at.is_penalised and objective.hessian_cost == math.inf
        if (
            unchecked
            and minimum.outcome != "diverged"
            and objective.find_flat_directions(minimum.theta)
        ):
            minimum.outcome = "diverged"
        limit = None
        separated = minimum.outcome == "diverged" and not unchecked
        if separated and (limit := approach_limit(objective, minimum.theta)):
            minimum = replace(minimum, theta=limit.theta, point=limit.point)
        return _result(objective, minimum, limit)


def _draw_sample(rows: Rows, problem: Problem) -> tuple[Rows | None, int]:
    """Rare classes get more than their share of it."""
    layout = problem.layout
    size = min(problem.n_rows // 16, _SAMPLE_BYTES // (8 * len(layout.numeric) + 32))
    if size < max(2000, _ROWS_PER_UNKNOWN * (1 + layout.n_terms)):
        return None, 0
    block = _draw(rows, problem, size)
    return rows.holding(block), block.n_rows


def _draw(rows: Rows, problem: Problem, size: int) -> Block:
    weights, factors = problem.class_weights, 1.0 if problem.factors is None else problem.factors
    shares = np.sqrt(weights) / np.sqrt(weights).sum()
    block = joined(rows.reduce(DrawPass(size * shares / weights * factors)) or [])
    return block.weigh_classes(problem.factors)


def _without_products(rows: Rows, problem: Problem) -> Coordinates | None:
    """For many columns that look uncorrelated, with a penalty to make up for any that are not."""
    layout = problem.layout
    if layout.n_terms < _COSTLY_PRODUCTS or layout.has_levels or not rows.in_memory:
        return None
    if math.inf == problem.C or problem.n_rows < 1000:
        return None
    if (block := _draw(rows, problem, 128)).n_rows < 64 or not look_uncorrelated(block):
        return None
    margins = rows.reduce(FeaturesPass("cholesky", factors=problem.factors, squares_only=True))
    assert margins is not None
    at = Coordinates(problem, margins)
    return at if unseen_weakness(problem, at) <= _MOST_UNSEEN_WEAKNESS else None


def _coordinates(rows: Rows, problem: Problem, factors: np.ndarray | None) -> Coordinates:
    moments = rows.reduce(MomentsPass() if factors is None else FeaturesPass(factors=factors))
    assert moments is not None
    return Coordinates(problem, moments.expanded(problem.layout), rows)


def _starting_point(problem: Problem, at: Coordinates, start: LinearMap | None) -> np.ndarray:
    weights = problem.class_weights
    theta = np.zeros((len(weights) - 1, len(at.unit)))
    if start is None:
        theta[:, 0] = np.log(weights[1:] / weights[0])
    else:
        theta[:, 0] = start.offset + start.coef @ (at.centre - start.centre)
        theta[:, 1:] = start.coef / at.unit[1:]
    return theta * at.free


def _loss_without_slopes(problem: Problem) -> float:
    shares = problem.class_weights / problem.class_weights.sum()
    return -shares @ np.log(shares) if problem.fit_intercept else math.log(len(shares))


def _result(objective: LogisticObjective, minimum: Minimum, limit: Limit | None) -> LogisticFit:
    at, problem, theta = objective.at, objective.problem, minimum.theta
    coef, open_terms, separating = theta[:, 1:] * at.unit[1:], _NO_TERMS, _NO_TERMS
    offset = theta[:, 0]
    if minimum.outcome == "diverged":
        separating = np.flatnonzero(objective.separating >= 0.15 * objective.separating.max())
    if not at.is_penalised and len(dropped := at.factor.dropped):
        combination = at.factor.dependencies()
        basic, open_terms = coef, undetermined(dropped, combination)
        coef = at.shortest(basic, combination)
        offset = offset + (basic - coef) @ (at.mean - at.centre)
        if leaves_intercept_open(at.factor, at.mean * at.scale, at.weight):
            open_terms = np.append(-1, open_terms)
        copies = combination.any(axis=1) & ~np.delete(combination, separating, axis=1).any(axis=1)
        separating = np.union1d(separating, dropped[copies])

    factor = limit.factor if limit else _hessian_factor(objective, minimum)
    condition, root, total = math.nan, None, problem.class_weights.sum()
    if factor:
        rows = factor.whitener()
        rows = np.vstack([rows, limit.flat_direction()]) if limit else rows
        root = _in_users_units(rows, at, len(theta)) / math.sqrt(total)
        condition = float(factor.pivots().min(initial=1) ** -0.5)
    last = minimum.point.theta
    loss = minimum.point.loss - np.vdot(objective.coupling @ last * at.penalty, last) / 2
    return LogisticFit(
        coef=coef,
        offset=offset,
        centre=at.centre,
        outcome=minimum.outcome,
        n_iter=minimum.n_iter,
        log_likelihood=-loss * total,
        undetermined=open_terms,
        separating=separating,
        covariance_root=root,
        condition=condition,
        class_weights=problem.class_weights,
        factors=problem.factors,
    )


def _hessian_factor(objective: LogisticObjective, minimum: Minimum) -> Cholesky | None:
    """At a maximum of the likelihood, if the Hessian is small enough to hold."""
    if minimum.outcome != "converged" or objective.at.is_penalised or objective.hessian is None:
        return None
    if objective.condition > 1e4 and objective.use_precise_sums():
        objective.evaluate(minimum.theta, hessian=True)
    hessian = objective.hessian
    return Cholesky(hessian, noise_floor(hessian.rounded.diagonal(), tolerance=1e-14))


def _in_users_units(rows: np.ndarray, at: Coordinates, n_scores: int) -> np.ndarray:
    """From vectors of the free, standardised unknowns to each class's offset and coef in turn."""
    full = np.zeros((len(rows), n_scores * len(at.unit)))
    full[:, np.tile(at.free, n_scores)] = rows
    return full * np.tile(at.unit, n_scores)
