"""The state of every one-sweep model: weighted cross-products to about 30 digits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from fastlin.design.categories import LevelSet, all_levels, listing, look_up
from fastlin.design.layout import Layout
from fastlin.kernels import dense
from fastlin.linalg.double_double import DoubleDouble
from fastlin.rows.precision import UNKNOWN

# How the products were summed: all in double-double or by QR; some in float64, where the columns
# were found to be well conditioned; or in float64 regardless.
EXACT, CHECKED, UNCHECKED = range(3)

_NO_SUMS = DoubleDouble.zeros(0, 0)


@dataclass(slots=True)
class Moments:
    """Sums of (w * scale[0]) * u_i * u_j, where u_0 = 1 and u_j = z_j * scale[j] - shift[j].

    The columns z are the numeric features, then the targets. Scales are powers of two that keep
    squares in range, and shifts lie near the means. `gram` is laid out as `kernels.dense` says.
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
        weights = [self.level_sums.rounded[rows, 0] for rows in level_ranges(self.levels)]
        return [tuple(compress(own, w > 0)) for own, w in zip(self.levels, weights, strict=True)]

    def without_unused_levels(self) -> Moments:
        return self.with_levels(tuple(self.used_levels()))

    def for_target(self, target: int) -> Moments:
        """Without the other targets. Categorical columns must have been expanded."""
        kept = np.append(np.arange(1 + self.n_features), 1 + self.n_features + target)
        return replace(
            self, scale=self.scale[kept], shift=self.shift[kept], gram=self.gram[kept].copy()
        )

    def merge(self, other: Moments) -> Moments:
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
            shift, gram, sums = a.shift, a.gram + b.gram, [a.level_sums, b.level_sums]
        else:
            shift = a.shift + (b.shift - a.shift) * (b.weight / (a.weight + b.weight))
            gram = DoubleDouble.zeros(*a.gram.shape)
            sums = [side._add_shifted(shift, gram) for side in (a, b)]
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
        scale, m = self.scale.copy(), 1 + self.n_features
        scale[1:m] = np.minimum(scale[1:m], 2.0 ** min(200 - size // 2, 1000))
        return self if (scale == self.scale).all() else self.rescaled(scale)

    def _add_shifted(self, shift: np.ndarray, gram: DoubleDouble) -> DoubleDouble:
        """Add the cross-products about another shift to `gram`, and return the level sums."""
        moves = np.empty((4, len(shift)))
        dense.difference(self.shift, shift, moves)
        dense.add_moved(self.gram.parts, moves, gram.parts)
        if not self.levels:
            return _NO_SUMS
        return self.level_sums + self.level_sums[:, :1] * DoubleDouble(moves[:2])

    def about(self, point: np.ndarray) -> DoubleDouble:
        """The cross-products about a point, in scaled units."""
        gram = DoubleDouble.zeros(*self.gram.shape)
        self._add_shifted(point, gram)
        return gram

    def norms(self) -> np.ndarray:
        """The roots of the columns' weighted squares about 0, in scaled units."""
        gram, shift = self.gram.rounded, self.shift
        return np.sqrt(np.abs(gram[:, -1] + (2 * gram[:, 0] + self.weight * shift) * shift))

    def uncentred(self) -> tuple[DoubleDouble, DoubleDouble]:
        """As `centred`, for a model without an intercept: the means count as 0."""
        return DoubleDouble.zeros(len(self.shift)), self.about(np.zeros(len(self.shift)))

    def centred(self) -> tuple[DoubleDouble, DoubleDouble]:
        """The means of u + shift, and the cross-products about them."""
        moves, mean = np.empty((4, len(self.shift))), np.empty((2, len(self.shift)))
        gram = np.zeros(self.gram.parts.shape)
        dense.centre(self.gram.parts, self.shift, moves, mean)
        dense.add_moved(self.gram.parts, moves, gram)
        return DoubleDouble(mean), DoubleDouble(gram)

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

    def expanded(self, layout: Layout) -> Moments:
        """The moments of the terms, as if their indicators had been numeric columns."""
        if not self.levels:
            return self
        m, n_numeric = 1 + layout.n_terms, 1 + self.n_features
        places = np.concatenate([[0], 1 + layout.numeric, m + np.arange(self.n_targets)])
        scale, shift = np.ones(m + self.n_targets), np.zeros(m + self.n_targets)
        scale[places], shift[places] = self.scale, self.shift
        signed = 1 + layout.level_terms[layout.level_values < 0]
        scale[signed], shift[signed] = 0.5, -0.5  # the indicator is (sign + 1) / 2

        gram = DoubleDouble.zeros(len(scale), m + 1)
        gram[np.ix_(places, np.append(places[:n_numeric], m))] = self.gram
        indicated = np.flatnonzero(layout.level_values > 0)
        terms, sums = 1 + layout.level_terms[indicated], self.level_sums[indicated]
        gram[np.ix_(places, terms)] = sums.T
        gram[np.ix_(terms, places[:n_numeric])] = sums[:, :n_numeric]
        gram[np.ix_(terms, terms)] = self.overlaps(indicated)[indicated]
        gram[terms, m] = sums[:, 0]
        precision = np.zeros(layout.n_terms)
        precision[layout.numeric] = self.precision
        return Moments(
            self.n_rows, scale, shift, gram, self.rounding, self.log_weight, precision=precision
        )


def rows_per_part(row_length: int) -> int:
    """Of a matrix that threads share for a light pass."""
    return (1 << 17) // row_length + 1


def level_ranges(levels: Sequence[LevelSet]) -> list[slice]:
    ends = np.cumsum([len(own) for own in levels]).tolist()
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
