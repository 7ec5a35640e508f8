"""The objective of logistic regression, binary and multinomial.

It is (sum_i w_i loss_i + |coef|^2 / (2 C)) / sum_i w_i. Its unknowns theta are each class's
intercept and slopes relative to class 0, on centred and standardised terms.
"""

from __future__ import annotations

import math

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastlin.families.binomial import Binomial
from fastlin.families.multinomial import Multinomial
from fastlin.kernels import glm
from fastlin.linalg import blocked
from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.double_double import DoubleDouble
from fastlin.models.glm.coordinates import Coordinates, Specification
from fastlin.models.glm.newton import Curvature, Point
from fastlin.models.glm.passes import LikelihoodPass, LikelihoodSums
from fastlin.models.glm.recession import LimitPass, MarginsPass, ScoreSizes, UncertaintyPass
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap
from fastlin.rows.passes import Rows

MAX_HESSIAN = 2_000  # unknowns, with more than two classes
_MOST_CONDITION = 1e9  # of a float64 Hessian, for a step
_LEAST_CURVATURE = 1e-26  # as a share of the diagonal
_SETTLED_MARGIN = 12.0  # in log-odds


class LogisticObjective:
    def __init__(self, problem: Specification, rows: Rows, coordinates: Coordinates) -> None:
        self.problem, self.rows, self.coordinates = problem, rows, coordinates
        self.factors, self.n_scores = problem.factors, len(problem.class_weights) - 1
        self.precise = self._is_finite = False
        self._family = Binomial if self.n_scores == 1 else Multinomial
        self._weight_scale, self.unit = (
            1 / sum(problem.class_weights.tolist()),
            coordinates.relative_unit,
        )
        self.separating = np.zeros(0)  # each term's part in a separation
        self.hessian: DoubleDouble | None = None  # the latest
        self.curvature: Curvature | None = None  # its factors
        self.condition = 1.0
        self.coupling = np.eye(self.n_scores) - problem.multinomial / (self.n_scores + 1)
        self._free = np.concatenate([coordinates.free] * self.n_scores).nonzero()[0]
        self._places = np.full((1 + self.n_scores, len(coordinates.free)), -1)
        self._places[1:].flat[self._free] = np.arange(len(self._free))
        self._all_free = len(self._free) == self.n_scores * len(coordinates.free)
        nothing = np.zeros((self.n_scores, problem.layout.n_terms)), np.zeros(self.n_scores)
        self._scores = LinearMap(problem.layout, *nothing, coordinates.centre, coordinates.unit[1:])
        self.hessian_cost = self._cost(problem.n_rows)

    def _cost(self, n_rows: int) -> float:
        """Estimated in multiply-adds."""
        k, layout = self.n_scores, self.problem.layout
        size, width = k * (1 + layout.n_terms), 1 + len(layout.numeric)
        if k > 1 and size > MAX_HESSIAN:
            return math.inf
        gradient = (
            width * (2 * k + (60 if not self.rows.in_memory else 12 if k > 1 else 7)) + 60 * k
        )
        products = width**2 / 2 + 4 * width + 20 + (width**2 + 600 if layout.has_levels else 0)
        return (n_rows * products * k * (k + 1) / 2 + size**3 / 4 + 30 * size**2) / (
            n_rows * gradient + 4e6
        )

    def scores(self, theta: np.ndarray) -> LinearMap:
        self._scores = self._scores.with_rows(theta)
        return self._scores

    def evaluate(self, theta: np.ndarray, hessian: bool) -> Point:
        likelihood = LikelihoodPass(
            self._family,
            self.scores(theta),
            self.factors,
            self._weight_scale,
            hessian=hessian,
            precise=self.precise,
            may_overflow=self._is_finite,
        )
        sums = self.rows.reduce(likelihood)
        assert sums is not None
        if sums.loss == math.inf:
            return Point(theta, math.inf, np.zeros(theta.shape), None)
        self._is_finite = True
        curvature = self._curvature(sums) if hessian else None
        if hessian and curvature is None:
            self.precise = True
            return self.evaluate(theta, hessian)
        self.curvature = curvature or self.curvature
        pull = self.coupling.dot(theta) * self.coordinates.penalty
        loss, gradient = sums.loss + float(np.vdot(pull, theta)) / 2, self._gradient(sums) + pull
        return Point(
            theta, loss, gradient if self._all_free else gradient * self.coordinates.free, curvature
        )

    def _gradient(self, sums: LikelihoodSums) -> np.ndarray:
        layout, coordinates = self.problem.layout, self.coordinates
        if sums.residuals:
            gram, gain = coordinates.about_centre(sums.residuals[0].expanded(layout))
            m = len(coordinates.unit)
            return gram.rounded[m:, :m] * gain[:m] * gain[m:, None]
        if not layout.has_levels:
            return sums.gradient
        total, numeric = sums.gradient[:, :1], sums.gradient[:, 1:]
        slopes = layout.gather(numeric / coordinates.unit[1 + layout.numeric], sums.level_gradient)
        slopes -= total * layout.levels_only(coordinates.centre)
        return np.hstack([total, slopes * coordinates.unit[1:]])

    def _curvature(self, sums: LikelihoodSums) -> Curvature | None:
        """The factorised Hessian, or None if it needs more precise sums."""
        free, pairs = self._free, [self._standardised(own).parts for own in sums.pairs]
        hessian = self._assemble(np.array(pairs) if pairs else sums.curvatures)
        if self.precise:
            # Dropping a direction without curvature would hide a slope along it.
            hessian = hessian + np.diag(_LEAST_CURVATURE * hessian.rounded.diagonal())
            factor = Cholesky(hessian, noise_floor(hessian.rounded.diagonal(), tolerance=1e-14))
            self.hessian, self.condition = hessian, 1 / factor.pivots().min(initial=1)

            def solve(vector: np.ndarray) -> np.ndarray:
                return factor.solve(DoubleDouble.of(vector[None])).rounded[0]
        else:
            lower, squares = hessian.rounded.copy(), hessian.rounded.diagonal()
            self.condition = math.inf
            if blocked.factorise(lower):
                self.condition = max([1.0, *(squares / lower.diagonal() ** 2).tolist()])
            if self.condition > _MOST_CONDITION:
                return None
            self.hessian = hessian

            def solve(vector: np.ndarray) -> np.ndarray:
                return lapack.dpotrs(lower.T, vector)[0] if len(vector) else vector

        def solve_free(gradient: np.ndarray) -> np.ndarray:
            if self._all_free:
                return solve(gradient.ravel()).reshape(gradient.shape)
            step = np.zeros(gradient.size)
            step[free] = solve(gradient.ravel()[free])
            return step.reshape(gradient.shape)

        return Curvature(solve_free)

    def limit_hessian(self, theta: np.ndarray) -> DoubleDouble:
        """The Hessian without what has settled, which is singular if the classes are separated."""
        assert self.precise
        reducer = LimitPass(self.scores(theta), self.factors, self._weight_scale)
        pairs = self.rows.reduce(reducer) or []
        nothing = DoubleDouble.zeros(len(self.coordinates.unit), len(self.coordinates.unit))
        scatters = [self._standardised(pair) if pair else nothing for pair in pairs]
        return self._assemble(np.array([own.parts for own in scatters]))

    def _standardised(self, moments: Moments) -> DoubleDouble:
        gram, gain = self.coordinates.about_centre(moments.expanded(self.problem.layout))
        return gram[:, :-1].scaled(gain * gain[:, None])

    def _assemble(self, pairs: np.ndarray) -> DoubleDouble:
        """The lower triangle for the free unknowns. `pairs` is as `glm.likelihood` sums it."""
        hessian = np.zeros((2, len(self._free), len(self._free)))
        glm.assemble(pairs, self.coupling, self.coordinates.penalty, self._places, hessian)
        return DoubleDouble(hessian)

    def find_recession(self, theta: np.ndarray, step: np.ndarray) -> bool:
        """Separation: along some direction no row's own class loses ground, and some gain."""
        if self.coordinates.is_penalised:
            return False
        for direction in step, theta:
            margins = self.rows.reduce(MarginsPass(self.scores(direction)))
            if margins and margins[1] > 0.1 and margins[0] >= -1e-11 * margins[1]:
                # Beside a far outlier's gain any loss looks small, so judge each row by itself too.
                direction = direction * (np.abs(direction) > 1e-9 * np.abs(direction).max())
                sizes = ScoreSizes(
                    self.problem.layout, direction * self.coordinates.unit, self.coordinates.centre
                )
                margins = self.rows.reduce(MarginsPass(self.scores(direction), sizes))
                if margins and margins[0] >= -1e-8:
                    self.separating = np.abs(direction[:, 1:]).max(axis=0)
                    return True
        return False

    def find_flat_directions(self, theta: np.ndarray) -> bool:
        """Separation without a Hessian: some direction varies only where a class is settled."""
        scores, coordinates = self.scores(theta), self.coordinates
        margins = self.rows.reduce(MarginsPass(scores))
        if not margins or margins[1] < _SETTLED_MARGIN:
            return False
        everyone, strength = coordinates.second_moments(), np.zeros(len(coordinates.unit))
        for k in range(self.n_scores + 1):
            moments = self.rows.reduce(
                UncertaintyPass(scores=scores, of_class=k, factors=self.factors)
            )
            assert moments is not None
            own = coordinates.second_moments(moments.expanded(self.problem.layout))
            values, axes = linalg.eigh(own, everyone)
            flat = np.abs(axes[:, values < 1e-7])
            strength[coordinates.free] = np.maximum(
                strength[coordinates.free],
                (flat / flat.max(axis=0, initial=0)).max(axis=1, initial=0),
            )
        if margins[0] > 0:  # every row is on its own class's side
            strength = np.abs(theta).max(axis=0)
        self.separating = strength[1:]
        return bool(strength.any())

    def use_precise_sums(self) -> bool:
        was_precise, self.precise = self.precise, True
        return not was_precise
