"""The limit of a logistic fit whose classes are separated in some rows.

Along a direction of recession some probabilities go to 0, and the others go to the maximum of the
likelihood that is left. That determines every coefficient that no such direction involves.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.models.glm.newton import Point, newton_step
from fastlin.models.glm.objective import LogisticObjective
from fastlin.models.glm.recession import MarginsPass, MovementPass

_MOST_STEPS = 100  # each divides the vanishing probabilities by e or more
_AT_REST = 1e-6  # Newton's next step would be about the square of this


@dataclass(slots=True)
class Limit:
    theta: np.ndarray
    point: Point  # the last evaluation
    factor: Cholesky  # of the Hessian there

    def flat_direction(self) -> np.ndarray:
        """A generic vector of the Hessian's null space: it is 0 only where all of them are."""
        basis = -self.factor.dependencies()
        basis[np.arange(len(basis)), self.factor.dropped] = 1.0
        return np.random.default_rng(0).uniform(1, 2, len(basis)) @ basis


def approach_limit(objective: LogisticObjective, theta: np.ndarray) -> Limit | None:
    """Take Newton steps until every probability has either settled at 0 or come to rest.

    None if the separation is complete, so that nothing is determined, or if the steps fail.
    """
    margins = objective.rows.reduce(MarginsPass(objective.scores(theta)))
    if margins and margins[0] > 1:  # every row is well on its own class's side
        return None
    objective.use_precise_sums()
    point: Point | None = objective.evaluate(theta, hessian=True)
    for _ in range(_MOST_STEPS):
        if point is None or point.curvature is None:
            break
        step = -point.curvature.solve(point.gradient)
        theta = point.theta + step
        reducer = MovementPass(objective.scores(point.theta), objective.scores(theta))
        if (objective.rows.reduce(reducer) or 0.0) < _AT_REST:
            hessian = objective.limit_hessian(theta)
            factor = Cholesky(hessian, noise_floor(hessian.rounded.diagonal()))
            return Limit(theta, point, factor) if 0 < factor.rank < len(factor.order) else None
        point = newton_step(objective, point, step)
    return None
