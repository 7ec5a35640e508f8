"""Columns that add nothing to the others but rounding noise.

Two kinds are suspect: one that the others determine to within the precision that they were stored
in, and one so tiny that it may be what rounding left of 0. A suspect still counts if it explains a
target far beyond chance, since noise would not.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fastlin.kernels import regression
from fastlin.linalg.cholesky import Cholesky
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments import tiny
from fastlin.moments.state import Moments
from fastlin.rows.precision import NEVER_NOISE
from fastlin.system.blas import serial_blas

CHANCE = 1e-5  # that a column of noise passes for one that explains a target
# The same for any of the tiny columns. Small units are common, so they need less evidence.
TINY_CHANCE = 1e-3
# With a row or two to spare, no F statistic would be that rare. This one is evidence enough.
_CONVINCING_F = 1e3
# A pivot can exceed the least eigenvalue by about this much for each column.
PIVOT_SLACK = 100
_NEGLIGIBLE_PART = 16  # of a combination, in squares, as a multiple of the noise that it leaves


@dataclass(frozen=True)
class Targets:
    """What the columns might explain: sums of products, centred as the columns' own are."""

    s_xy: DoubleDouble  # (targets, columns)
    s_yy: DoubleDouble
    n_free: int  # the rows, less one for centring


@dataclass(frozen=True)
class Noise:
    """The columns to leave out."""

    columns: np.ndarray  # a mask
    empty: np.ndarray  # those of them that are noise throughout, and not just beside the others

    def factorise(
        self, scatter: DoubleDouble, floor: np.ndarray, in_order: bool = False
    ) -> Cholesky:
        return _WithoutNoise(scatter, floor, self, in_order)


class _WithoutNoise(Cholesky):
    """Noise gives a dropped column small parts of unrelated ones, which must not count."""

    def __init__(
        self, scatter: DoubleDouble, floor: np.ndarray, noise: Noise, in_order: bool
    ) -> None:
        super().__init__(scatter, np.where(noise.columns, np.inf, floor), in_order)
        is_noisy = noise.columns & (self.unexplained > floor)
        self._scatter = scatter
        self._blur = np.where(is_noisy, _NEGLIGIBLE_PART * self.unexplained, 0.0)
        self.floor = np.where(is_noisy & noise.empty, np.inf, np.maximum(floor, self._blur))

    def dependencies(self) -> np.ndarray:
        """Among collinear columns those parts are large, so regress again on the needed ones."""
        combination, blur = super().dependencies(), self._blur[self.dropped]
        rows = np.flatnonzero((blur > 0) & combination.any(axis=1))
        inverse_diagonal = (self.whitener() ** 2).sum(axis=0)
        needed = (combination[rows] ** 2 > blur[rows, None] * inverse_diagonal).any(axis=0)
        simpler = Cholesky(self._scatter, np.where(needed, self.floor, np.inf))
        rows = rows[simpler.unexplained[self.dropped[rows]] <= blur[rows]]
        parts = simpler.solve(self._scatter.mirrored()[self.dropped[rows]]).rounded
        combination[rows] = np.where(parts**2 * self.squares > blur[rows, None], parts, 0.0)
        return combination

    def blur_at_zero(self, combination: np.ndarray, mean: np.ndarray, weight: float) -> np.ndarray:
        spreads = np.sqrt(np.abs(self.squares) / weight)
        reach = np.divide(np.abs(mean), spreads, out=np.zeros(len(mean)), where=spreads > 0)
        return np.sqrt(self._blur[self.dropped] / weight) * (1 + (combination != 0) @ reach)


def critical_f(n_columns: int, df: int, chance: Any) -> Any:
    """The F statistic that so many columns of noise exceed with this chance, or with each."""
    # The tail of F(a, b) at x is that of Beta(b / 2, a / 2) below b / (b + a x).
    share = special.betaincinv(df / 2, n_columns / 2, chance)
    return np.minimum(df * (1 - share) / (n_columns * share), _CONVINCING_F)


def may_hold_noise(
    moments: Moments, factor: Cholesky, divisor: float = 1.0, terms: np.ndarray | None = None
) -> bool:
    """A quick test, which clears ordinary columns.

    `factor` is a pivoted one, of the scatter of these terms (by default in order) over `divisor`.
    """
    kept, squares = factor.kept, factor.squares.copy()
    if terms is not None:
        kept, squares[terms] = terms[kept], factor.squares
    scaling, least_pivot = (moments.scale, moments.shift), factor.pivots().min(initial=1)
    found = regression.clearance(
        moments.gram.parts, scaling, moments.precision, kept, squares, least_pivot
    )
    return lacks_clearance(moments, factor.rank, *found, divisor)


def lacks_clearance(
    moments: Moments, rank: int, clearance: float, least_size: float, divisor: float = 1.0
) -> bool:
    """Judge what `kernels.regression.clearance` found."""
    if clearance * divisor < PIVOT_SLACK * rank:
        return True
    least_size *= divisor**0.5
    if least_size >= NEVER_NOISE:
        return False
    largest = (moments.norms() / moments.scale)[1 : 1 + moments.n_features].max()
    largest /= moments.weight**0.5
    return least_size < tiny.ceiling(moments.precision.max(), largest, moments.n_rows)


class Suspects:
    """The columns that may be noise. The others, `sound`, are independent whatever the rounding."""

    def __init__(
        self, moments: Moments, scatter: DoubleDouble, factor: Cholesky, centred: bool
    ) -> None:
        """`scatter` is of the leading columns of `moments`, and `factor` is its factor."""
        self._scatter, self._factor, p = scatter, factor, len(factor.floor)
        scale, about_zero = moments.scale[1 : 1 + p], moments.uncentred()[1].rounded[1 : 1 + p]
        sums, raw = about_zero[:, 0], about_zero[:, -1]
        spreads, sizes = (
            np.sqrt(np.abs(squares) / moments.weight) / scale for squares in (factor.squares, raw)
        )
        self._varies = np.isfinite(factor.floor)
        stored, n = moments.precision[:p], moments.n_rows
        small = tiny.is_tiny(spreads, sizes, stored)
        small |= tiny.is_vanishing_wave(spreads, sizes, stored, n, self._correlations)
        if centred and np.count_nonzero(self._varies) == 1:
            small |= tiny.is_tiny_alone(spreads, stored, n)
        # Exact terms, such as the high powers of a small column, are not rounding errors.
        self.tiny = self._varies & small & (stored > 0)
        self._errors = moments.precision[:p] ** 2 * raw
        # Shares of a total also have the total's error in common, which does not average out.
        common = moments.precision[:p] * sums / (2 * moments.weight**0.5)
        errors = np.diag(self._errors) + np.outer(common, common)
        self._empty = self.tiny | (factor.squares <= errors.diagonal())

        # A combination v is noise if v' scatter v <= v' errors v, so the sound columns are
        # those on which the difference is positive definite. With the errors in the floor, the
        # noisiest column of a combination comes last, and is the one left out.
        floor = np.where(self._empty, np.inf, np.maximum(factor.floor, 1e-3 * self._errors))
        self.sound = np.zeros(p, bool)
        self.sound[Cholesky(scatter - errors, floor).kept] = True

    def _correlations(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rows, lengths = rows[:, None], np.sqrt(np.abs(self._factor.squares))
        products = self._scatter.rounded[np.maximum(rows, columns), np.minimum(rows, columns)]
        return products / lengths[rows] / lengths[columns]

    @staticmethod
    def among(
        moments: Moments, scatter: DoubleDouble, factor: Cholesky, centred: bool
    ) -> Suspects | None:
        """None if there are none."""
        if not may_hold_noise(moments, factor):
            return None
        suspects = Suspects(moments, scatter, factor, centred)
        return suspects if np.count_nonzero(suspects.sound) < factor.rank else None

    def noise(self, targets: Targets | None, vouched: np.ndarray | None = None) -> Noise | None:
        """The suspects that explain no target, if any, and are not `vouched` for otherwise."""
        counts = self.sound | (False if vouched is None else vouched)
        counts |= self.tiny if targets is None else self._explaining(targets)
        noise = Noise(self._varies & ~counts, self._empty)
        if noise.factorise(self._scatter, self._factor.floor).rank >= self._factor.rank:
            return None
        return noise

    def _explaining(self, targets: Targets) -> np.ndarray:
        """Regress what the sound columns leave of the targets on what they leave of the others."""
        floor, suspects = self._factor.floor, np.flatnonzero(self._varies & ~self.sound)
        base = Cholesky(self._scatter, np.where(self.sound, floor, np.inf))
        products = self._scatter.mirrored()[suspects]
        on_base, beta = base.solve(products), base.solve(targets.s_xy)
        rest = Cholesky(products[:, suspects] - on_base @ products.T, floor[suspects])
        df = targets.n_free - base.rank - rest.rank
        if df <= 0:  # nothing can be tested, and only a unit speaks against a tiny column
            return self.tiny
        whitener = rest.whitener()
        along = ((targets.s_xy[:, suspects] - beta @ products.T) @ whitener.T).rounded
        rss = targets.s_yy.minus_dots(beta, targets.s_xy).rounded
        # A target computed from rounded columns is explained by their errors, which means nothing.
        rounding = beta.rounded**2 @ self._errors + 1e-30 * targets.s_yy.rounded
        explains = np.zeros(len(floor), bool)
        tested = suspects[rest.kept]
        is_tiny = self.tiny[tested]
        chances = np.where(is_tiny, TINY_CHANCE / max(is_tiny.sum(), 1), CHANCE) / len(rss)
        with serial_blas(len(whitener)):
            found = _eliminate_backward(whitener[:, rest.kept], along, rss, rounding, df, chances)
        explains[tested[found]] = True
        return explains


def _eliminate_backward(
    whitener: np.ndarray,
    along: np.ndarray,
    rss: np.ndarray,
    rounding: np.ndarray,
    df: int,
    chances: np.ndarray,
) -> np.ndarray:
    """Drop the column of least F statistic until all are significant, and return those.

    `along` holds the targets in whitened coordinates, and `rss` their squares before any column.
    """
    left = np.arange(whitener.shape[1])
    gained = (along**2).sum(axis=1)
    unexplained = np.maximum(rss - gained, 1e-15 * np.abs(rss) + 1e-300)
    while len(left):
        # Column j of the whitener points along what only column j adds to the fit.
        axes = whitener / np.abs(whitener).max(axis=0)
        axes /= np.linalg.norm(axes, axis=0)
        gains, variance = (along @ axes) ** 2, unexplained / df
        needed = np.maximum(critical_f(1, df, chances[left]) * variance[:, None], rounding[:, None])
        strength = (gains / needed).max(axis=0)
        if strength.min() > 1:
            break
        needed_by_all = len(left) * critical_f(len(left), df, chances.max()) * variance
        if strength.max() <= 1 and (gained <= np.maximum(needed_by_all, rounding)).all():
            return left[:0]
        j = int(strength.argmin())
        whitener = np.delete(whitener - np.outer(axes[:, j], axes[:, j] @ whitener), j, axis=1)
        left, df = np.delete(left, j), df + 1
        unexplained, gained = unexplained + gains[:, j], gained - gains[:, j]
    return left
