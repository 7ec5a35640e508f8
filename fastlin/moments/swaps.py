"""Swapping weak columns for their residuals on the others, so that float64 sums serve.

A residual is nearly orthogonal to the rest, however weak its column. It is formed to about 30
digits, and the swap is undone in double-double. A target that is fitted closely is weak too.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import lapack

from fastlin.kernels.swaps import NO_RECIPE, Recipe
from fastlin.linalg import blocked
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments.state import Moments
from fastlin.system.blas import serial_blas

# A residual whose squares are below this share of its column's is beneath any decision on rank.
_NEGLIGIBLE = 2.0**-100
_RELIABLE = 1e-10  # float64 has digits of a residual whose squares keep this share
_CLOSEST_FIT = 2.0**-30  # float64 residuals keep 11 digits of their squares down to this share
_FARTHEST = 2.0**26  # offset over spread, beyond which unshifted values would cost digits
_SURPRISE = 64  # a residual this many times the sample's typical one has another cause
_OUTLIER = 2.0**12  # parts this many times the typical would blur the residuals of other rows


@dataclass(frozen=True)
class Swaps:
    """In the units u of `Moments`, column j becomes u[j] + slopes[k] @ u[:m], for j = columns[k].

    Features come first, and each uses no swapped column that is later in the list.
    """

    columns: np.ndarray
    slopes: np.ndarray
    floors: np.ndarray  # for each of all the columns, the mean square that is negligible
    sizes: np.ndarray  # of the unshifted parts that each residual is the sum of, typically
    limits: np.ndarray
    in_float64: bool = False  # only targets are swapped, and none is so close as to need more

    @staticmethod
    def none(width: int, n_leading: int) -> Swaps:
        none = np.zeros(0)
        return Swaps(none.astype(np.int64), np.zeros((0, n_leading)), np.zeros(width), none, none)

    @property
    def features(self) -> np.ndarray:
        return self.columns[self.columns < self.slopes.shape[1]]

    @property
    def n_products(self) -> int:
        """For each row, in double-double."""
        return 0 if self.in_float64 else int(np.count_nonzero(self.slopes))

    def weakness(self, moments: Moments) -> np.ndarray:
        """Each swapped feature's residual length over its own, given the sums after the swaps."""
        squares = moments.gram.rounded[self.features, -1] / moments.weight
        return np.sqrt(squares / self.floors[self.features] * _NEGLIGIBLE)

    def improved(self, moments: Moments, margin: float) -> Swaps | None:
        """From the sums that these swaps gave. None if swaps cannot help."""
        m, sums, weight = 1 + moments.n_features, moments.gram.rounded, moments.weight
        means, floors = sums[:, 0] / weight, self.floors * weight + (sums[:, -1] == 0)
        lengths = np.sqrt(sums[:, -1] + floors)
        unit = (sums[:, :m] - np.outer(means, sums[:m, 0])) / np.outer(lengths, lengths[:m])
        unit[:m] = np.where(np.tri(m, dtype=bool), unit[:m], unit[:m].T)
        own = 1 - means * sums[:, 0] / lengths**2
        np.fill_diagonal(unit, own[:m])

        with serial_blas(len(moments.scale)):
            free = np.delete(np.arange(m), np.append(0, self.features))
            strong, weak = _split(unit, free, margin)
            weak = np.append(weak, self.features)
            columns = np.append(weak, np.arange(m, len(sums)))
            step, left = _regress(unit, own, strong, weak, columns)
        chosen = (columns < m) | (left < margin) | np.isin(columns, self.columns)
        columns, step = columns[chosen], step[chosen]
        # A slope that leaves the residual as it is would only cost time.
        step[step**2 < np.maximum(left[chosen], 1e-22)[:, None] / m] = 0.0
        step *= lengths[columns, None] / lengths[:m]
        # Totals and indicators have whole slopes, which leave no residual at all.
        whole = np.round(step)
        step = np.where(np.abs(step - whole) < 1e-11 * np.abs(whole), whole, step)
        step[:, 0] = -means[columns] - (step * means[:m]).sum(axis=1)

        before = np.zeros((len(sums), m))
        before[self.columns] = self.slopes
        with serial_blas(len(moments.scale)):
            slopes = step + before[columns] + step[:, self.features] @ before[self.features]
        floors, new = self.floors.copy(), np.setdiff1d(columns, self.columns)
        floors[new] = _NEGLIGIBLE * sums[new, -1] / weight
        spreads = np.sqrt(np.maximum(sums[:, -1] / weight, floors / _NEGLIGIBLE))
        offsets, used = np.abs(moments.shift), np.append(np.flatnonzero(slopes.any(axis=0)), new)
        if not len(columns) or (offsets[used] > _FARTHEST * spreads[used]).any():
            return None
        sizes = (np.abs(slopes) * (offsets + spreads)[:m]).sum(axis=1) + (offsets + spreads)[
            columns
        ]
        swaps = Swaps(columns, slopes, floors, sizes, np.full(len(columns), np.inf))
        left = left[chosen] * lengths[columns] ** 2 / 16  # other rows may fit closer
        return replace(swaps, in_float64=columns[0] >= m and swaps.suit_float64(moments, left))

    def suit_float64(self, moments: Moments, residual_squares: np.ndarray) -> bool:
        squares = moments.gram.rounded[: self.slopes.shape[1], -1]
        return bool(
            (residual_squares > _CLOSEST_FIT * (self.slopes**2 * squares).sum(axis=1)).all()
        )

    def limited(self, sample: Moments) -> Swaps:
        """With rows set aside that break the sample's pattern, as those of a rare level do."""
        squares = sample.gram.rounded[self.columns, -1] / sample.weight + self.floors[self.columns]
        return replace(self, limits=_SURPRISE * np.sqrt(squares))

    def recipe(self, shift: np.ndarray) -> Recipe:
        if not len(self.columns):
            return NO_RECIPE
        if self.in_float64:
            m = self.slopes.shape[1]
            correction = np.zeros((len(shift) - m, m))
            correction[self.columns - m] = self.slopes
            return NO_RECIPE._replace(correction=correction)
        columns, m = self.columns[::-1].copy(), self.slopes.shape[1]
        slopes = np.zeros((len(columns), m + 1))  # the last entry is for the column itself
        slopes[:, :m], slopes[:, m] = self.slopes[::-1], 1.0
        constants = DoubleDouble.of(slopes[:, 0]) - shift[columns]
        constants = constants.minus_dots(DoubleDouble.of(slopes[:, :m]), DoubleDouble.of(shift[:m]))
        slopes[:, 0] = constants.rounded
        owners, places = np.nonzero(slopes)
        inputs = np.where(places == m, columns[owners], places)
        involved, shifts = np.unique(inputs), np.array([shift, np.zeros(len(shift))])
        shifts[:, involved] = shifts[::-1, involved]
        shifts[1, columns] = 0.0
        return Recipe(
            columns=columns,
            starts=owners.searchsorted(np.arange(len(columns) + 1)),
            inputs=inputs,
            slopes=slopes[owners, places],
            remainders=constants.parts[1].copy(),
            limits=np.array([self.limits, _OUTLIER * self.sizes])[:, ::-1].copy(),
            involved=involved,
            shifts=shifts,
            correction=NO_RECIPE.correction,
        )

    def undone(self, moments: Moments) -> Moments:
        """From the sums of the residuals to those of the columns, with no further error."""
        features, m = self.features, self.slopes.shape[1]
        if len(features):
            inverse = DoubleDouble.of(-self.slopes[: len(features)])
            inverse[:, features] = 0.0
            inverse[np.arange(len(features)), features] = np.ones(len(features))
            for k, on_earlier in enumerate(self.slopes[: len(features), features]):
                if len(used := np.flatnonzero(on_earlier)):
                    inverse[k] -= DoubleDouble.of(on_earlier[used]) @ inverse[used]
            moments = moments.substituted(features, inverse)
        if len(targets := self.columns[len(features) :]):
            fitted, sums = DoubleDouble.of(-self.slopes[len(features) :]), moments.gram
            with_residuals = sums[targets, :m]
            sums[targets, :m] = with_residuals + fitted @ sums[:m, :m].mirrored().T
            sums[targets, m] += ((with_residuals + sums[targets, :m]) * fitted).sum()
            if moments.levels:
                moments.level_sums[:, targets] += moments.level_sums[:, :m] @ fitted.T
        return moments


def _square(unit: np.ndarray, columns: np.ndarray, margin: float = 0.0) -> np.ndarray:
    square = unit.take(columns, axis=0).take(columns, axis=1)
    square.flat[:: len(columns) + 1] -= margin
    return square


def _split(unit: np.ndarray, free: np.ndarray, margin: float) -> tuple[np.ndarray, np.ndarray]:
    """The columns that clear the margin together, and the others. Pivoting is slower."""
    if blocked.factorise(_square(unit, free, margin)):
        return free, free[:0]
    order, rank = lapack.dpstrf(_square(unit, free, margin).T, overwrite_a=1)[1:3]
    return free[order[:rank] - 1], free[order[rank:] - 1]


def _regress(
    unit: np.ndarray, own: np.ndarray, strong: np.ndarray, weak: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Minus each column's slopes on the strong ones and the earlier weak ones, and what is left."""
    products, step = unit[np.ix_(columns, strong)], np.zeros((len(columns), unit.shape[1]))
    slopes = products
    if len(strong):
        blocked.factorise(lower := _square(unit, strong))
        slopes = lapack.dpotrs(lower.T, products.T)[0].T
    step[:, strong], left = -slopes, own[columns] - (slopes * products).sum(axis=1)
    shared = unit[np.ix_(columns, weak)] - slopes @ products[: len(weak)].T
    for k, column in enumerate(weak):
        if left[k] > _RELIABLE:
            gains, row = shared[k + 1 :, k] / left[k], step[k].copy()
            row[column] = 1.0
            step[k + 1 :] -= np.outer(gains, row)
            shared[k + 1 :] -= np.outer(gains, shared[k])
            left[k + 1 :] -= gains**2 * left[k]
    return step, left
