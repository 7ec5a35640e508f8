"""A logistic problem, and the standardised terms in which it is solved."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, replace

import numpy as np

from fastlin.design.layout import Layout
from fastlin.linalg.cholesky import Cholesky, Symmetric, noise_floor
from fastlin.linalg.double_double import DoubleDouble
from fastlin.linalg.minimum_norm import Dependencies
from fastlin.moments.class_noise import noise_in_pooled
from fastlin.moments.classes import POOLED, PooledPass
from fastlin.moments.noise import Suspects
from fastlin.moments.state import Moments
from fastlin.rows.passes import Rows


@dataclass(frozen=True)
class Specification:
    layout: Layout
    n_rows: int
    class_weights: np.ndarray  # each class's total, with its factor; all positive
    factors: np.ndarray | None
    C: float
    fit_intercept: bool
    multinomial: bool  # the penalty is then on coefficients that sum to 0 over the classes


class Coordinates:
    """The standardised terms, and which of them take part."""

    def __init__(self, problem: Specification, moments: Moments, rows: Rows | None = None) -> None:
        """The rows are read only to see whether a column that may be noise tells classes apart."""
        self._problem, self._rows = problem, rows
        self.has_suspects = False  # known once `factor` is
        scale, self.is_penalised = moments.scale[1:], math.inf > problem.C
        mean, gram = moments.centred() if problem.fit_intercept else moments.uncentred()
        squares, mean_squares = gram.rounded[1:, -1], moments.weight * mean.rounded[1:] ** 2
        self._scatter, self._floor = gram[1:, 1:-1], noise_floor(squares, mean_squares)
        self._moments, self.weight, self._squares = moments, moments.weight, squares
        self.has_products = moments.n_features == problem.layout.n_terms  # or just the squares
        self.scale, self.mean = scale, mean.rounded[1:] / scale
        # A mean within the spread may come from one outlier. Centring on it would swamp the rest.
        self.centre = np.where(mean_squares > squares / 2, self.mean, 0.0)

        # Powers of two near 1 / spread, kept low enough for the penalty not to overflow.
        strength = 1 / (problem.C * problem.class_weights.sum())
        varies = np.isfinite(self._floor)
        spread = np.where(
            varies, np.sqrt(np.abs(squares) / moments.weight) / scale, np.abs(self.centre)
        )
        spread = np.maximum(spread, math.sqrt(strength))
        self.unit = np.ldexp(1.0, -np.frexp(np.append(0.75, np.where(spread > 0, spread, 0.75)))[1])
        self.penalty = (math.sqrt(strength) * self.unit) ** 2
        self.penalty[0] = 0.0
        self.relative_unit = np.append(0.0, self.unit[1:] / self.unit[1:].max(initial=0))

        self.free = np.ones(len(self.unit), bool)
        self.free[0] = problem.fit_intercept
        if not self.is_penalised:
            self.free[1 + self.factor.dropped] = False

    @functools.cached_property
    def factor(self) -> Cholesky:
        factor = Cholesky(self._scatter, self._floor)
        if self.is_penalised:
            return factor
        centred = self._problem.fit_intercept
        moments = replace(self._moments, n_rows=self._problem.n_rows)  # these may be a sample's
        if not (suspects := Suspects.among(moments, self._scatter, factor, centred)):
            return factor
        self.has_suspects = True
        if self._rows and (state := self._rows.reduce(PooledPass())):
            noise = noise_in_pooled(state.groups[POOLED], self._problem.layout, centred)
        else:
            noise = suspects.noise(None)
        return noise.factorise(self._scatter, self._floor) if noise else factor

    def shortest(self, coef: np.ndarray, combination: np.ndarray) -> np.ndarray:
        """The shortest coefficients with the same scores. Noise is of order 1 on their scale."""
        factor, scatter, scale = self.factor, Symmetric(self._scatter), self.scale
        found = Dependencies(
            factor.dropped, combination, scatter, factor, scale, self._moments.precision
        ).shortest(DoubleDouble.of(coef / scale), np.full(len(coef), self.weight))[0]
        return found.rounded * scale

    def mean_and_variance(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the standardised terms."""
        deviations = np.sqrt(np.abs(self._squares) / self.weight) / self.scale * self.unit[1:]
        return (self.mean - self.centre) * self.unit[1:], deviations**2

    def second_moments(self, moments: Moments | None = None) -> np.ndarray:
        """The weighted mean of x x' for the standardised [1, terms] that take part."""
        gram, gain = self.about_centre(moments or self._moments)
        gain /= gain[0]
        products = gram.rounded[:, :-1] * (gain / gram.rounded[0, 0]) * gain[:, None]
        products = np.where(np.tri(len(gain), dtype=bool), products, products.T)
        return products if self.free.all() else products[self.free][:, self.free]

    def about_centre(self, moments: Moments) -> tuple[DoubleDouble, np.ndarray]:
        """The moments' cross-products about the centre, and the gains that standardise them."""
        scale = moments.scale.copy()
        point = np.zeros(len(scale))
        point[1 : len(self.unit)] = self.centre * scale[1 : len(self.unit)]
        scale[0], root = 1.0, math.sqrt(scale[0])
        gain = 1 / (scale * root)
        gain[: len(self.unit)] *= self.unit
        return moments.about(point), gain
