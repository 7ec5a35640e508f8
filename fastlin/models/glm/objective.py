"""The objective of logistic regression, binary and multinomial.

It is (sum_i w_i loss_i + |coef|^2 / (2 C)) / sum_i w_i. Its unknowns theta are each class's
intercept and slopes relative to class 0, on centred and standardised terms.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import linalg
from scipy.linalg import lapack

from fastlin.linalg.cholesky import Cholesky, noise_floor
from fastlin.linalg.double_double import DoubleDouble
from fastlin.models.glm.coordinates import Coordinates, Problem
from fastlin.models.glm.newton import Curvature, Point
from fastlin.models.glm.passes import (
    LikelihoodPass,
    LikelihoodSums,
    LimitPass,
    MarginsPass,
    ScoreSizes,
    UncertaintyPass,
)
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap
from fastlin.rows.passes import Rows

MAX_HESSIAN = 2_000  # unknowns, with more than two classes


class LogisticObjective:
    def __init__(self, problem: Problem, rows: Rows, coordinates: Coordinates) -> None:
        self.problem, self.rows, self.at = problem, rows, coordinates
        self.factors, self.n_scores = problem.factors, len(problem.class_weights) - 1
        self.precise = False
        self.separating = np.zeros(0)  # each term's part in a separation
        self.hessian: DoubleDouble | np.ndarray | None = None  # the latest
        self.curvature: Curvature | None = None  # its factors
        self.condition = 1.0
        self.coupling = np.eye(self.n_scores) - problem.multinomial / (self.n_scores + 1)
        self._free = np.flatnonzero(np.concatenate([coordinates.free] * self.n_scores))
        self.hessian_cost = self._cost(problem.n_rows)

    def _cost(self, n_rows: int) -> float:
        """Estimated in multiply-adds."""
        k, layout = self.n_scores, self.problem.layout
        size, width = k * (1 + layout.n_terms), 1 + len(layout.numeric)
        if k > 1 and size > MAX_HESSIAN:
            return math.inf
        gradient = width * (2 * k + (12 if self.rows.in_memory else 60)) + 60 * k
        products = width**2 / 2 + 4 * width + 20 + (width**2 + 600 if layout.has_levels else 0)
        return (n_rows * products * k * (k + 1) / 2 + size**3 / 4 + 30 * size**2) / (
            n_rows * gradient + 4e6
        )

    def scores(self, theta: np.ndarray) -> LinearMap:
        at = self.at
        return LinearMap(self.problem.layout, theta[:, 1:], theta[:, 0], at.centre, at.unit[1:])

    def evaluate(self, theta: np.ndarray, hessian: bool) -> Point:
        scale = 1 / self.problem.class_weights.sum()
        task = LikelihoodPass(self.scores(theta), self.factors, scale, hessian, self.precise)
        sums = self.rows.reduce(task)
        assert sums is not None
        curvature = self._curvature(sums) if hessian else None
        if hessian and curvature is None:
            self.precise = True
            return self.evaluate(theta, hessian)
        self.curvature = curvature or self.curvature
        pull = self.coupling @ theta * self.at.penalty
        loss = sums.loss + float(np.vdot(pull, theta)) / 2
        return Point(theta, loss, (self._gradient(sums) + pull) * self.at.free, curvature)

    def _gradient(self, sums: LikelihoodSums) -> np.ndarray:
        layout, at = self.problem.layout, self.at
        if sums.residuals:
            gram, gain = at.about_centre(sums.residuals[0].expanded(layout))
            m = len(at.unit)
            return gram.rounded[m:, :m] * gain[:m] * gain[m:, None]
        if not layout.has_levels:
            return sums.gradient
        total, numeric = sums.gradient[:, :1], sums.gradient[:, 1:]
        slopes = layout.gather(numeric / at.unit[1 + layout.numeric], sums.level_gradient)
        slopes -= total * layout.levels_only(at.centre)
        return np.hstack([total, slopes * at.unit[1:]])

    def _curvature(self, sums: LikelihoodSums) -> Curvature | None:
        """The factorised Hessian, or None if it needs more precise sums."""
        free = self._free
        pairs: Any = sums.curvatures
        if sums.pairs:
            pairs = list(map(self._standardised, sums.pairs))
            pairs = pairs if self.precise else [pair.rounded for pair in pairs]
        hessian = self._free_part(self._assemble(pairs))
        if self.precise:
            # Dropping a direction without curvature would hide a slope along it.
            hessian = hessian + np.diag(1e-26 * hessian.rounded.diagonal())
            factor = Cholesky(hessian, noise_floor(hessian.rounded.diagonal(), tolerance=1e-14))
            self.hessian, self.condition = hessian, 1 / factor.pivots().min(initial=1)

            def solve(vector: np.ndarray) -> np.ndarray:
                return factor.solve(DoubleDouble.of(vector[None])).rounded[0]
        else:
            lower, failed = lapack.dpotrf(hessian, lower=True)
            self.condition = (
                math.inf if failed else (hessian.diagonal() / lower.diagonal() ** 2).max(initial=1)
            )
            if self.condition > 1e9:
                return None
            self.hessian = hessian

            def solve(vector: np.ndarray) -> np.ndarray:
                return lapack.dpotrs(lower, vector, lower=True)[0] if len(vector) else vector

        def solve_free(gradient: np.ndarray) -> np.ndarray:
            step = np.zeros(gradient.size)
            step[free] = solve(gradient.ravel()[free])
            return step.reshape(gradient.shape)

        return Curvature(solve_free, "full")

    def limit_hessian(self, theta: np.ndarray) -> DoubleDouble:
        """The Hessian without what has settled, which is singular if the classes are separated."""
        assert self.precise
        scale = 1 / self.problem.class_weights.sum()
        pairs = self.rows.reduce(LimitPass(self.scores(theta), self.factors, scale)) or []
        nothing = DoubleDouble.zeros(len(self.at.unit), len(self.at.unit))
        scatters = [self._standardised(pair) if pair else nothing for pair in pairs]
        return self._free_part(self._assemble(scatters))

    def _standardised(self, moments: Moments) -> DoubleDouble:
        gram, gain = self.at.about_centre(moments.expanded(self.problem.layout))
        return gram[:, :-1].mirrored().scaled(gain * gain[:, None])

    def _free_part(self, hessian: Any) -> Any:
        free = self._free
        return hessian if len(free) == hessian.shape[0] else hessian[free][:, free]

    def _assemble(self, pairs: Any) -> Any:
        """The lower triangle, from each pair's S = sum w p_k p_l x x'. In either precision."""
        m, n_scores = len(self.at.unit), self.n_scores
        if n_scores == 1:
            return pairs[0] + np.diag(self.coupling[0, 0] * self.at.penalty)
        hessian: Any = self.coupling[:, None, :, None] * np.diag(self.at.penalty)[:, None]
        hessian = hessian.reshape(n_scores * m, n_scores * m)
        if self.precise:
            hessian = DoubleDouble.of(hessian)
        elif isinstance(pairs, np.ndarray):
            pairs = np.where(np.tri(m, dtype=bool), pairs, pairs.swapaxes(1, 2))
        blocks, scatters = [slice(k * m, (k + 1) * m) for k in range(n_scores)], iter(pairs)
        for k, own in enumerate(blocks):
            hessian[own, own] += next(scatters)  # paired with class 0
            for other in blocks[:k]:
                scatter = next(scatters)
                hessian[own, own] += scatter
                hessian[other, other] += scatter
                hessian[own, other] -= scatter
        return hessian

    def rough_curvature(self) -> Curvature:
        """The Hessian as if each class were as likely in every row: share_k * E[x x'] + penalty."""
        at, shares = self.at, self.problem.class_weights / self.problem.class_weights.sum()
        second_moments, free = at.second_moments(), at.free
        penalty = np.diag(at.penalty[free] * (1 if self.problem.multinomial else 2))
        # Classes whose shares lie within a factor of four have one factorisation between them.
        bands, solvers = np.floor(np.log(shares.max() / shares) / math.log(4)), []
        for band in np.unique(bands):
            classes = bands == band
            share = shares[classes].mean()
            stiffness = share / 2 * second_moments + penalty
            stiffness[np.diag_indices_from(stiffness)] *= 1 + 1e-10  # so that rounding cannot fail
            upper = lapack.dpotrf(stiffness.T, overwrite_a=True)[0]
            solvers.append((classes, share / shares[classes, None], upper))

        def solve(gradient: np.ndarray) -> np.ndarray:
            # Every class moves, class 0 too, and the step is relative to that one.
            moves = np.vstack([-gradient.sum(axis=0), gradient])[:, free]
            step = np.zeros(gradient.shape)
            for classes, gains, upper in solvers:
                moves[classes] = lapack.dpotrs(upper, moves[classes].T)[0].T * gains
            step[:, free] = moves[1:] - moves[0]
            return step

        return Curvature(solve, "rough")

    def relative_size(self, step: np.ndarray, theta: np.ndarray) -> float:
        """Entry by entry, down to a share of the typical one, and overall in the user's units."""
        sizes, steps, slopes = np.abs(theta), np.abs(step), theta[:, 1:].ravel()
        typical = math.sqrt(slopes @ slopes / max(len(slopes), 1))
        by_entry = (steps / np.maximum(sizes, max(0.03 * typical, 1e-6))).max()
        unit = self.at.relative_unit
        return max(by_entry, (steps * unit).max() / max((sizes * unit).max(), 1e-6), 1e-300)

    def recedes(self, theta: np.ndarray, step: np.ndarray, decrement: float) -> bool:
        """Separation: along some direction no row's own class loses ground, and some gain."""
        if self.at.is_penalised or decrement > 1e-7:
            return False
        for direction in step, theta:
            margins = self.rows.reduce(MarginsPass(self.scores(direction)))
            if margins and margins[1] > 0.1 and margins[0] >= -1e-11 * margins[1]:
                # Beside a far outlier's gain any loss looks small, so judge each row by itself too.
                direction = direction * (np.abs(direction) > 1e-9 * np.abs(direction).max())
                sizes = ScoreSizes(self.problem.layout, direction * self.at.unit, self.at.centre)
                margins = self.rows.reduce(MarginsPass(self.scores(direction), sizes))
                if margins and margins[0] >= -1e-8:
                    self.separating = np.abs(direction[:, 1:]).max(axis=0)
                    return True
        return False

    def find_flat_directions(self, theta: np.ndarray) -> bool:
        """Separation without a Hessian: some direction varies only where a class is settled."""
        scores, at = self.scores(theta), self.at
        margins = self.rows.reduce(MarginsPass(scores))
        if not margins or margins[1] < 12:  # no probability is small enough
            return False
        everyone, strength = at.second_moments(), np.zeros(len(at.unit))
        for k in range(self.n_scores + 1):
            moments = self.rows.reduce(
                UncertaintyPass(scores=scores, of_class=k, factors=self.factors)
            )
            assert moments is not None
            own = at.second_moments(moments.expanded(self.problem.layout))
            values, axes = linalg.eigh(own, everyone)
            flat = np.abs(axes[:, values < 1e-7])
            strength[at.free] = np.maximum(
                strength[at.free], (flat / flat.max(axis=0, initial=0)).max(axis=1, initial=0)
            )
        if margins[0] > 0:  # every row is on its own class's side
            strength = np.abs(theta).max(axis=0)
        self.separating = strength[1:]
        return bool(strength.any())

    def sharpen(self) -> bool:
        was_precise, self.precise = self.precise, True
        return not was_precise
