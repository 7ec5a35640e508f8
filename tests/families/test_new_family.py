"""A family of a few lines is all that the sweep and the Newton policy need."""

import numpy as np
import pytest
import statsmodels.api as sm

from fastlin.design.layout import Layout
from fastlin.families.base import Family
from fastlin.kernels.elementary import exp_negative
from fastlin.kernels.simd import select
from fastlin.models.glm.newton import Curvature, Point, minimise
from fastlin.models.glm.passes import LikelihoodPass
from fastlin.prediction.linear import LinearMap
from fastlin.rows.block import Block
from fastlin.rows.tasks import Tasks


class Poisson(Family):
    @staticmethod
    def terms(score, y):
        smaller = exp_negative(-abs(score))
        mean = select(score > 0.0, 1.0 / smaller, smaller)
        return mean - y * score + y * y, mean - y, mean  # the last part keeps the loss positive


class Likelihood:
    hessian_cost = 2.0  # so that some evaluations go without it

    def __init__(self, X, y, weights):
        self.rows, self.unit = Tasks(Block(len(X), [X], [y], weights), 2), np.r_[0, np.ones(5)]

    def evaluate(self, theta, hessian):
        scores = LinearMap(Layout.plain(5), theta[:, 1:], theta[:, 0], np.zeros(5))
        sums = self.rows.reduce(LikelihoodPass(Poisson, scores, None, 1e-5, hessian, False, True))
        curvature = None
        if hessian and sums.loss < np.inf:
            lower = np.tril(sums.curvatures[0].sum(axis=0)[:, :6])
            curvature = Curvature(lambda g: np.linalg.solve(lower + np.tril(lower, -1).T, g.T).T)
        return Point(theta, sums.loss, sums.gradient, curvature)

    def find_recession(self, theta, step):
        return False

    def use_precise_sums(self):
        return False


@pytest.mark.parametrize("start", [0.0, -9.0])  # from the second, a full step overflows
def test_poisson_regression_agrees_with_statsmodels(start):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(100_000, 5)), rng.uniform(0.5, 2, 100_000)
    y = rng.poisson(np.exp(1 + X @ [0.3, -0.2, 0.1, 0.0, 0.4])).astype(float)
    theta = np.array([[start, 0, 0, 0, 0, 0]])
    found = minimise(Likelihood(X, y, weights), theta, None, tol=1e-10, max_iter=100)
    peer = sm.GLM(y, sm.add_constant(X), sm.families.Poisson(), var_weights=weights)
    assert found.outcome == "converged"
    np.testing.assert_allclose(found.theta[0], peer.fit(tol=1e-13).params, atol=1e-10)
