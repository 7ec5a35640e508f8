"""Merging, solving and the Newton policy work on stacked states, with no Python in between."""

import subprocess
import sys

import numba
import numpy as np
from numpy.testing import assert_allclose
from oracles import easy_problem, svd_least_squares

from fastlin.kernels import newton, regression, states
from fastlin.kernels.jit import routine
from fastlin.moments.passes import MomentsPass
from fastlin.rows.block import Block


def test_stacks_of_halves_merge_and_solve_to_each_problems_answer():
    problems = [easy_problem(60, 3, seed=seed) for seed in range(4)]
    problems[2][0][:, 1] = 7.0  # a constant column: this one alone is left unsolved

    def stack(rows):
        parts = [Block(30, [X[rows] + 100], [y[rows]]) for X, y in problems]
        sums = list(map(MomentsPass().summarise, parts))
        return np.array([own.gram.parts for own in sums]), np.array([own.shift for own in sums])

    grams, shifts, moves = np.zeros((4, 2, 5, 5)), np.zeros((4, 5)), np.zeros((4, 5))
    states.merge(stack(slice(30)), stack(slice(30, 60)), (grams, shifts), moves)
    found = regression.blank_solutions(4, 3, 1)
    scalings = np.ones((4, 5)), shifts
    regression.solve_ordinary(grams, scalings, np.zeros(1), True, 0.0, 1e-13, moves, tuple(found))
    assert (found.margins[:, 0] > 0).tolist() == [True, True, False, True]
    for k in 0, 1, 3:
        expected = svd_least_squares(problems[k][0] + 100, problems[k][1])
        assert_allclose(found.coef[k, 0], expected.coef, rtol=1e-11)
        assert_allclose(found.report[k, 0, regression.RSS], expected.rss, rtol=1e-11)
        assert_allclose(found.report[k, 0, regression.INTERCEPT], expected.intercept, rtol=1e-11)


policy = routine(newton.minimise.py_func)


@numba.njit
def minimise_each(vectors, numbers, targets):
    """The sum of exp(theta) - target * theta, with the identity for a rough curvature."""
    for k, target in enumerate(targets):
        own = vectors[k]
        own[newton.GRADIENT], numbers[k, newton.CURRENT_LOSS] = 1 - target, 1000.0 + len(target)
        for request in policy(own, numbers[k], k < 0, 1e-10, 100.0, k < 0):
            if request == newton.EVALUATE:
                theta = own[newton.TRIAL]
                numbers[k, newton.LOSS] = 1000 + (np.exp(theta) - target * theta).sum()
                own[newton.TRIAL_GRADIENT] = np.exp(theta) - target
            elif request >= newton.FIND_RECESSION:
                numbers[k, newton.ANSWER] = request * (request >= newton.CONVERGED)
                if request >= newton.CONVERGED:
                    break


def test_a_kernel_can_drive_the_policy_over_a_stack():
    targets = np.random.default_rng(0).uniform(2, 9, (5, 4))
    vectors, numbers = np.zeros((5, newton.N_VECTORS, 4)), np.zeros((5, newton.N_NUMBERS))
    numbers[:, [newton.COST, newton.ROUGH, newton.DOUBT]] = np.inf, 1, 30
    minimise_each(vectors, numbers, targets)
    assert (numbers[:, newton.ANSWER] == newton.CONVERGED).all()
    assert_allclose(vectors[:, newton.THETA], np.log(targets), rtol=1e-9)


def test_the_policy_compiles_once_the_line_search_has_come_from_the_cache():
    search = (
        "import numba, numpy as np; from fastlin.kernels import newton; "
        "state = np.ones((newton.N_VECTORS, 2)), np.ones(newton.N_NUMBERS); "
        "newton.line_search(*state, 0, True); "
    )
    minimise = "numba.njit(newton.minimise.py_func)(*state, True, 1e-8, 9.0, True)"
    for script in search, search + minimise:
        assert subprocess.run([sys.executable, "-c", script]).returncode == 0
