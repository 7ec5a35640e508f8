"""Fitting logistic regression: a starting point, the minimum, and what is reported of it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.minimum_norm import leaves_intercept_open, undetermined
from fastlin.models.glm.coordinates import Coordinates, Specification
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
_PREVIEW_TOLERANCE, _PREVIEW_STEPS = 0.3, 8  # a sample's optimum is itself no nearer
# In gradient sweeps. A cheap Hessian beats any stand-in, and an affordable one beats a poor one.
_CHEAP_HESSIAN, _AFFORDABLE_HESSIAN = 0.5, 3.0
_NAMED_SHARE = 0.15  # of the leading term's part in a separation
_TRUSTED_CONDITION = 1e4  # of a float64 Hessian, for standard errors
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
    rows: Rows, problem: Specification, tol: float, max_iter: int, start: LinearMap | None = None
) -> LogisticFit:
    """Start from a fit to a sample where the rows are many, and finish on all of them."""
    with serial_blas(len(problem.class_weights) * problem.layout.n_terms):
        sample, n_sampled = _draw_sample(rows, problem)
        coordinates = (
            _coordinates(sample, problem, None) if sample else _without_products(rows, problem)
        )
        representative = (
            sample and coordinates and coordinates.factor.rank == problem.layout.n_terms
        )
        # Only all the rows can tell whether a column is noise.
        if coordinates is None or (sample and (not representative or coordinates.has_suspects)):
            coordinates = _coordinates(rows, problem, problem.factors)
        objective = LogisticObjective(problem, rows, coordinates)
        theta = _starting_point(problem, coordinates, start)
        curvature = (
            rough_curvature(problem, coordinates)
            if objective.hessian_cost > _CHEAP_HESSIAN
            else None
        )
        if sample and start is None and n_sampled >= _ROWS_PER_UNKNOWN * theta.size / 2:
            sampled = replace(problem, n_rows=n_sampled, factors=None)
            preview = LogisticObjective(sampled, sample, coordinates)
            found = minimise(preview, theta, curvature, _PREVIEW_TOLERANCE, _PREVIEW_STEPS)
            if found.outcome == "converged":
                theta = found.theta
                if objective.hessian_cost < (
                    _CHEAP_HESSIAN if representative else _AFFORDABLE_HESSIAN
                ):
                    curvature = None
                elif representative and preview.hessian_cost < math.inf:
                    latest = preview.curvature or preview.evaluate(theta, hessian=True).curvature
                    assert latest is not None
                    curvature = Curvature(latest.solve, _SAMPLED_DOUBT)
        cold = None
        if sample or start:
            cold = _starting_point(problem, coordinates, None), _loss_without_slopes(problem)
        minimum = minimise(
            objective, theta, curvature, tol, max_iter, not coordinates.is_penalised, cold
        )
        unchecked = not coordinates.is_penalised and objective.hessian_cost == math.inf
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


def _draw_sample(rows: Rows, problem: Specification) -> tuple[Rows | None, int]:
    """Rare classes get more than their share of it."""
    layout = problem.layout
    size = min(problem.n_rows // 16, _SAMPLE_BYTES // (8 * len(layout.numeric) + 32))
    if size < max(2000, _ROWS_PER_UNKNOWN * (1 + layout.n_terms)):
        return None, 0
    block = _draw(rows, problem, size)
    return rows.holding(block), block.n_rows


def _draw(rows: Rows, problem: Specification, size: int) -> Block:
    weights, factors = problem.class_weights, 1.0 if problem.factors is None else problem.factors
    shares = np.sqrt(weights) / np.sqrt(weights).sum()
    block = joined(rows.reduce(DrawPass(size * shares / weights * factors)) or [])
    return block.weigh_classes(problem.factors)


def _without_products(rows: Rows, problem: Specification) -> Coordinates | None:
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
    coordinates = Coordinates(problem, margins)
    return coordinates if unseen_weakness(problem, coordinates) <= _MOST_UNSEEN_WEAKNESS else None


def _coordinates(rows: Rows, problem: Specification, factors: np.ndarray | None) -> Coordinates:
    moments = rows.reduce(MomentsPass() if factors is None else FeaturesPass(factors=factors))
    assert moments is not None
    return Coordinates(problem, moments.expanded(problem.layout), rows)


def _starting_point(
    problem: Specification, coordinates: Coordinates, start: LinearMap | None
) -> np.ndarray:
    weights = problem.class_weights
    theta = np.zeros((len(weights) - 1, len(coordinates.unit)))
    if start is None:
        theta[:, 0] = np.log(weights[1:] / weights[0])
    else:
        theta[:, 0] = start.offset + start.coef @ (coordinates.centre - start.centre)
        theta[:, 1:] = start.coef / coordinates.unit[1:]
    return theta * coordinates.free


def _loss_without_slopes(problem: Specification) -> float:
    shares = problem.class_weights / problem.class_weights.sum()
    return -shares @ np.log(shares) if problem.fit_intercept else math.log(len(shares))


def _result(objective: LogisticObjective, minimum: Minimum, limit: Limit | None) -> LogisticFit:
    coordinates, problem, theta = objective.coordinates, objective.problem, minimum.theta
    coef, open_terms, separating = theta[:, 1:] * coordinates.unit[1:], _NO_TERMS, _NO_TERMS
    offset = theta[:, 0]
    if minimum.outcome == "diverged":
        separating = np.flatnonzero(
            objective.separating >= _NAMED_SHARE * objective.separating.max()
        )
    if not coordinates.is_penalised and len(dropped := coordinates.factor.dropped):
        combination = coordinates.factor.dependencies()
        basic, open_terms = coef, undetermined(dropped, combination)
        coef = coordinates.shortest(basic, combination)
        offset = offset + (basic - coef) @ (coordinates.mean - coordinates.centre)
        if leaves_intercept_open(
            coordinates.factor, coordinates.mean * coordinates.scale, coordinates.weight
        ):
            open_terms = np.append(-1, open_terms)
        copies = combination.any(axis=1) & ~np.delete(combination, separating, axis=1).any(axis=1)
        separating = np.union1d(separating, dropped[copies])

    factor = limit.factor if limit else _hessian_factor(objective, minimum)
    condition, root, total = math.nan, None, problem.class_weights.sum()
    if factor:
        rows = factor.whitener()
        rows = np.vstack([rows, limit.flat_direction()]) if limit else rows
        root = _in_users_units(rows, coordinates, len(theta)) / math.sqrt(total)
        condition = float(factor.pivots().min(initial=1) ** -0.5)
    last = minimum.point.theta
    loss = minimum.point.loss - np.vdot(objective.coupling @ last * coordinates.penalty, last) / 2
    return LogisticFit(
        coef=coef,
        offset=offset,
        centre=coordinates.centre,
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
    if (
        minimum.outcome != "converged"
        or objective.coordinates.is_penalised
        or objective.hessian is None
    ):
        return None
    if objective.condition > _TRUSTED_CONDITION and objective.use_precise_sums():
        objective.evaluate(minimum.theta, hessian=True)
    hessian = objective.hessian
    return Cholesky(hessian, noise_floor(hessian.rounded.diagonal(), tolerance=1e-14))


def _in_users_units(rows: np.ndarray, coordinates: Coordinates, n_scores: int) -> np.ndarray:
    """From vectors of the free, standardised unknowns to each class's offset and coef in turn."""
    full = np.zeros((len(rows), n_scores * len(coordinates.unit)))
    full[:, np.tile(coordinates.free, n_scores)] = rows
    return full * np.tile(coordinates.unit, n_scores)
