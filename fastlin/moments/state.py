"""The state of every one-sweep model: weighted cross-products to about 30 digits."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from fastlin.design.categories import LevelSet, all_levels, listing, look_up
from fastlin.design.layout import Layout
from fastlin.kernels import states
from fastlin.linalg.cholesky import Symmetric
from fastlin.linalg.double_double import DoubleDouble
from fastlin.rows.precision import UNKNOWN
from fastlin.system.threads import run_parts

# How the products were summed: all in double-double or by QR; some in float64, where the columns
# were found to be well conditioned; or in float64 regardless.
EXACT, CHECKED, UNCHECKED = range(3)

_NO_SUMS, _THE_MEAN = DoubleDouble.zeros(0, 0), np.zeros(0)


class Scatter(NamedTuple):
    """Cross-products about the means of [1, X, Y], or about means that count as 0."""

    mean: DoubleDouble
    xx: Symmetric
    xy: DoubleDouble  # (targets, features)
    yy: DoubleDouble


@dataclass(slots=True)
class Moments:
    """Sums of (w * scale[0]) * u_i * u_j, where u_0 = 1 and u_j = z_j * scale[j] - shift[j].

    The columns z are the numeric features, then the targets. Scales are powers of two that keep
    squares in range, and shifts lie near the means. `gram` is laid out as `kernels.states` says.
    Categorical columns add the sums of u by level, and the weight of each pair of levels.
    """

    n_rows: int
    scale: np.ndarray
    shift: np.ndarray
    gram: DoubleDouble
    rounding: int = EXACT
    log_weight: float = 0.0
    levels: tuple[LevelSet, ...] = ()
    level_sums: DoubleDouble = _NO_SUMS  # (levels of all columns in turn, len(u))
    pairs: dict[tuple[int, int], DoubleDouble] = field(
        default_factory=dict
    )  # by (later, earlier) column
    precision: np.ndarray = field(default_factory=UNKNOWN.copy)  # of the features, as stored

    @property
    def n_features(self) -> int:
        return self.gram.shape[1] - 2

    @property
    def n_targets(self) -> int:
        return len(self.scale) - 1 - self.n_features

    @property
    def weight(self) -> float:
        """The total weight, times scale[0]."""
        return self.gram.parts[0, 0, 0]

    @property
    def largest_category(self) -> int:
        return max(range(len(self.levels)), key=lambda k: len(self.levels[k]))

    def overlaps(self, chosen: np.ndarray) -> DoubleDouble:
        """The weight of the rows that each level shares with each of the chosen levels."""
        spans, weights = level_ranges(self.levels), self.level_sums[:, 0]
        shared = DoubleDouble.zeros(weights.shape[0], len(chosen))
        shared[chosen, np.arange(len(chosen))] = weights[chosen]
        for (later, earlier), table in self.pairs.items():
            for own, other, part in (later, earlier, table), (earlier, later, table.T):
                start, stop = chosen.searchsorted([spans[other].start, spans[other].stop])
                shared[spans[own], start:stop] = part[:, chosen[start:stop] - spans[other].start]
        return shared

    def used_levels(self) -> list[LevelSet]:
        if not self.levels:
            return []
        weights, spans = self.level_sums.parts[0, :, 0].tolist(), level_ranges(self.levels)
        return [
            tuple(compress(own, weights[at])) for own, at in zip(self.levels, spans, strict=True)
        ]

    def without_unused_levels(self) -> Moments:
        return self.with_levels(tuple(self.used_levels()))

    def for_target(self, target: int) -> Moments:
        """Without the other targets. Categorical columns must have been expanded."""
        kept, dense = np.r_[: 1 + self.n_features, 1 + self.n_features + target], self.dense()
        return replace(
            dense, scale=self.scale[kept], shift=self.shift[kept], gram=dense.gram[kept].copy()
        )

    def merge(self, other: Moments, reuse: bool = False) -> Moments:
        """With `reuse`, this state's arrays may be overwritten."""
        a, b = self, other
        if a.n_targets != b.n_targets:
            raise ValueError(
                f"y has {a.n_targets} column(s) in some rows and {b.n_targets} in others. "
                "Give the same targets throughout."
            )
        if a.levels != b.levels:
            levels = tuple(map(all_levels, a.levels, b.levels))
            a, b = a.with_levels(levels), b.with_levels(levels)
        if a.scale.tobytes() != b.scale.tobytes():
            scale = np.minimum(a._scale_or(b.scale), b._scale_or(a.scale))
            a, b = a.rescaled(scale), b.rescaled(scale)
        if a.shift.tobytes() == b.shift.tobytes():
            gram = a.gram.add_in_place(b.gram) if reuse else a.gram + b.gram
            shift, sums = a.shift, [a.level_sums, b.level_sums]
        else:
            shift, gram = np.empty(len(a.shift)), DoubleDouble.zeros(*a.gram.shape)
            first, second = ((own.gram.parts[None], own.shift[None]) for own in (a, b))
            states.merge(first, second, (gram.parts[None], shift[None]), np.empty((4, len(shift))))
            sums = [side._level_sums_about(shift) for side in (a, b)]
        return Moments(
            a.n_rows + b.n_rows,
            a.scale,
            shift,
            gram,
            max(a.rounding, b.rounding),
            a.log_weight + b.log_weight,
            a.levels,
            sums[0] + sums[1] if a.levels else _NO_SUMS,
            {key: table + b.pairs[key] for key, table in a.pairs.items()},
            np.maximum(a.precision, b.precision),
        )

    __add__ = merge

    def _scale_or(self, fallback: np.ndarray) -> np.ndarray:
        """A column of zeros has no scale of its own."""
        return np.where((self.gram.rounded[:, -1] > 0) | (self.shift != 0), self.scale, fallback)

    def rescaled(self, scale: np.ndarray) -> Moments:
        exponent = np.frexp(scale)[1] - np.frexp(self.scale)[1]
        half_weight, exponent[0] = exponent[0] // 2, 0
        gain = exponent + half_weight
        gains = gain[:, None] + np.append(gain[: 1 + self.n_features], 0)
        gains[:, -1] = 2 * gain
        sums = np.ldexp(self.level_sums.parts, gain + half_weight) if self.levels else None
        return replace(
            self,
            scale=scale,
            shift=np.ldexp(self.shift, exponent),
            gram=DoubleDouble(np.ldexp(self.gram.parts, gains)),
            level_sums=_NO_SUMS if sums is None else DoubleDouble(sums),
            pairs={
                key: DoubleDouble(np.ldexp(t.parts, 2 * half_weight))
                for key, t in self.pairs.items()
            },
        )

    def with_room_for(self, penalty: float, per_weight: bool = False) -> Moments:
        """Tiny columns are scaled up so far that a penalty in the user's units could overflow."""
        size = math.frexp(penalty)[1] + (0 if per_weight else math.frexp(self.scale[0])[1])
        largest, m = 2.0 ** min(200 - size // 2, 1000), 1 + self.n_features
        if max(self.scale[1:m].tolist(), default=0) <= largest:
            return self
        scale = self.scale.copy()
        scale[1:m] = np.minimum(scale[1:m], largest)
        return self.dense().rescaled(scale)

    def _moves(self, point: np.ndarray) -> np.ndarray:
        moves = np.empty((4, len(self.shift)))
        states.plan_move(self.gram.parts, self.shift, point, moves)
        return moves

    def _moved(self, moves: np.ndarray) -> DoubleDouble:
        parts, moved = self.gram.parts, np.zeros(self.gram.parts.shape)
        add = functools.partial(states.add_moved, parts, moves, moved)
        run_parts(add, parts.shape[1], rows_per_part(parts.shape[2]))
        return DoubleDouble(moved)

    def about(self, point: np.ndarray) -> DoubleDouble:
        """The cross-products about a point, in scaled units."""
        return self._moved(self._moves(point))

    def _level_sums_about(self, point: np.ndarray) -> DoubleDouble:
        if not self.levels:
            return _NO_SUMS
        return self.level_sums + self.level_sums[:, :1] * DoubleDouble(self._moves(point)[:2])

    def norms(self) -> np.ndarray:
        """The roots of the columns' weighted squares about 0, in scaled units."""
        gram, shift = self.gram.rounded, self.shift
        return np.sqrt(np.abs(gram[:, -1] + (2 * gram[:, 0] + self.weight * shift) * shift))

    def uncentred(self) -> tuple[DoubleDouble, DoubleDouble]:
        """As `centred`, for a model without an intercept: the means count as 0."""
        return DoubleDouble.zeros(len(self.shift)), self.about(np.zeros(len(self.shift)))

    def centred(self) -> tuple[DoubleDouble, DoubleDouble]:
        """The means of u + shift, and the cross-products about them."""
        moves, mean = self._moves(_THE_MEAN), np.empty((2, len(self.shift)))
        states.find_means(self.shift, moves, mean)
        return DoubleDouble(mean), self._moved(moves)

    def scatter(self, centred: bool) -> Scatter:
        (mean, gram), m = self.centred() if centred else self.uncentred(), 1 + self.n_features
        return Scatter(mean, Symmetric(gram[1:m, 1:m]), gram[m:, 1:m], gram[m:, m])

    def dense(self) -> Moments:
        """With every product written out."""
        return self

    def substituted(self, columns: np.ndarray, matrix: DoubleDouble) -> Moments:
        """The sums once these features are replaced by matrix @ [1, features], all as u."""
        m, gram, level_sums = 1 + self.n_features, self.gram.copy(), self.level_sums
        square = gram[:m, :m].mirrored()
        rows = matrix @ square.T
        rows[:, columns] = rows @ matrix.T
        square[columns], square[:, columns] = rows, rows.T
        gram[:m, :m], gram[:m, m] = DoubleDouble(np.tril(square.parts)), square.diagonal()
        gram[m:, columns] = gram[m:, :m] @ matrix.T
        if self.levels:
            level_sums = level_sums.copy()
            level_sums[:, columns] = level_sums[:, :m] @ matrix.T
        return replace(self, gram=gram, level_sums=level_sums)

    def with_levels(self, levels: tuple[LevelSet, ...]) -> Moments:
        """The same sums with levels added, reordered or, if no row has them, left out."""
        if levels == self.levels:
            return self
        picks = list(map(_positions, self.levels, self.used_levels(), levels))
        starts = [rows.start for rows in level_ranges(self.levels)]
        rows = [
            np.where(pick < 0, -1, pick + start) for pick, start in zip(picks, starts, strict=True)
        ]
        pairs = {
            (later, earlier): _take(_take(table, picks[later]).T, picks[earlier]).T
            for (later, earlier), table in self.pairs.items()
        }
        sums = _take(self.level_sums, np.concatenate(rows))
        return replace(self, levels=levels, level_sums=sums, pairs=pairs)

    def by_level(self, layout: Layout) -> DoubleDouble:
        """For every level, the sums of [1, terms, Y] over its rows."""
        indicated, sums = np.flatnonzero(layout.level_values > 0), self.level_sums
        rows = DoubleDouble.zeros(sums.shape[0], 1 + layout.n_terms + self.n_targets)
        rows[:, self._places(layout)] = sums
        rows[:, 1 + layout.level_terms[indicated]] = self.overlaps(indicated)
        return rows

    def _places(self, layout: Layout) -> np.ndarray:
        targets = 1 + layout.n_terms + np.arange(self.n_targets)
        return np.concatenate([[0], 1 + layout.numeric, targets])

    def margins(self, layout: Layout) -> Moments:
        """`expanded`, but with only the first and the last column of the gram."""
        places, width = self._places(layout), 1 + layout.n_terms + self.n_targets
        scale, shift, gram = np.ones(width), np.zeros(width), DoubleDouble.zeros(width, 2)
        scale[places], shift[places], gram[places] = self.scale, self.shift, self.gram[:, [0, -1]]
        signed, indicated = 1 + layout.level_terms[layout.level_values < 0], layout.level_values > 0
        scale[signed], shift[signed] = 0.5, -0.5  # the indicator is (sign + 1) / 2
        gram[1 + layout.level_terms[indicated]] = self.level_sums[indicated, :1]
        precision = np.zeros(layout.n_terms)
        precision[layout.numeric] = self.precision
        return Moments(
            self.n_rows, scale, shift, gram, self.rounding, self.log_weight, precision=precision
        )

    def expanded(self, layout: Layout) -> Moments:
        """The moments of the terms, as if their indicators had been numeric columns."""
        if not self.levels:
            return self
        moments, places, m = self.margins(layout), self._places(layout), 1 + layout.n_terms
        indicated, gram = layout.level_values > 0, np.zeros((2, len(moments.scale), m + 1))
        terms, rows = 1 + layout.level_terms[indicated], self.by_level(layout).parts[:, indicated]
        gram[:, places[:, None], places[: 1 + self.n_features]] = self.gram.parts[:, :, :-1]
        gram[:, terms, :m], gram[:, :, terms] = rows[:, :, :m], rows.swapaxes(1, 2)
        gram[:, :, m] = moments.gram.parts[:, :, 1]
        moments.gram = DoubleDouble(gram)
        return moments


def rows_per_part(row_length: int) -> int:
    """Of a matrix that threads share for a light pass."""
    return (1 << 17) // row_length + 1


def level_ranges(levels: Sequence[LevelSet]) -> list[slice]:
    ends = itertools.accumulate(map(len, levels))
    return [slice(end - len(own), end) for own, end in zip(levels, ends, strict=True)]


def _positions(own: LevelSet, used: LevelSet, wanted: LevelSet) -> np.ndarray:
    positions = look_up(wanted, own).astype(np.int64)
    taken = [own[k] for k in positions.tolist() if k >= 0]
    if len(set(taken)) < len(taken) or not set(used) <= set(taken):
        raise ValueError(
            f"The levels {listing(own)} cannot be matched one to one with {listing(wanted)}. "
            "Give the column as text everywhere, or as numbers everywhere."
        )
    return np.maximum(positions, -1)


def _take(table: DoubleDouble, rows: np.ndarray) -> DoubleDouble:
    """Rows of a table, with zeros for -1."""
    return DoubleDouble(table.parts.take(rows, axis=1) * (rows >= 0)[:, None])
