"""Summing cross-products: each block gets the cheapest tile that keeps its digits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastlin.design.categories import LevelSet
from fastlin.kernels import dense, gram, householder, survey
from fastlin.kernels.cpu import STRIP
from fastlin.kernels.levels import new_levels, pair_entries
from fastlin.kernels.panel import round_up
from fastlin.linalg.double_double import DOUBLE, DoubleDouble
from fastlin.moments.state import CHECKED, EXACT, UNCHECKED, Moments
from fastlin.rows import precision
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import Pass, Preview
from fastlin.system.threads import merge_optional

SOLVERS = ("auto", "cholesky", "qr")

# Float64 sums err by a few times 2^-53. Above this eigenvalue they leave 11 digits or more.
_MARGIN = 2.0**-13
# Residuals formed in float64 keep 11 digits of their sum while it is this share of the fit's.
_CLOSEST_FIT = 2.0**-30
# Below this share the residuals are rounding noise, which no method has digits of.
_PERFECT_FIT = 2.0**-90
# With fewer products than this, trying float64 first would cost more than it could save.
_FEW_PRODUCTS = 1 << 19
_PRODUCTS_PER_CALL = 1 << 31  # returning to Python this often lets Ctrl-C through
_SAMPLE_ROWS = 48
_NO_CORRECTION = np.zeros((0, 0))


def require_solver(solver: str) -> None:
    if solver not in SOLVERS:
        raise ValueError(
            f"solver must be 'auto', 'cholesky' or 'qr', not {solver!r}. Write solver='auto': "
            "it is the most accurate, and as fast as the data allow."
        )


@dataclass(frozen=True)
class MomentsPass(Pass[Moments]):
    """`solver` is one of SOLVERS, or "exact" for double-double throughout.

    Float64 sums blur coefficients that are tiny beside the residual. That shows only in the final
    fit, so rows that cannot be read again need `last_chance`, which guards against it at some cost.
    """

    uses_positions = False

    solver: str = "auto"
    last_chance: bool = False

    def summarise(self, block: Block) -> Moments:
        task = _Task(block)
        if self.solver == "cholesky":
            return task.retrying(task.rounded)
        if self.solver == "qr" and not block.codes:
            return task.retrying(task.reflected)
        # With two categorical columns, a numeric one could be a sum of their effects unnoticed.
        worth_trying = self.solver == "auto" and len(block.codes) < 2 and task.is_tall
        return (worth_trying and task.checked(self.last_chance)) or task.retrying(
            task.exact, slack=64.0
        )

    def merge(self, a: Moments, b: Moments) -> Moments:
        return a.merge(b)

    def levels(self, state: Moments) -> tuple[LevelSet, ...]:
        return state.levels

    def min_rows(self, chunk: Preview) -> int:
        counts = [len(levels) for levels in chunk.sample(2048).levels] if chunk.has_codes else []
        return 16 * (chunk.width + sum(counts)) + pair_entries(counts) // 2


class _Judgement(NamedTuple):
    features_pass: bool
    lower: np.ndarray  # the Cholesky factor, below its diagonal
    pivots: np.ndarray  # the squares of its diagonal; a target passes if its own is positive


class _Task:
    """The sums of one block, while they are being taken."""

    def __init__(self, block: Block) -> None:
        self.block, self.reader = block, block.reader()
        self.width = self.reader.width
        self.n_leading = self.width - sum(t.shape[1] if t.ndim == 2 else 1 for t in block.targets)
        self.panel = self.reader.panel()
        self.frame = np.empty((survey.FRAME_ROWS, self.width))
        self.verdict = dense.SOUND

    @property
    def is_tall(self) -> bool:
        n_rows, n_leading = self.block.n_rows, self.n_leading
        return n_rows >= 2 * n_leading and n_rows * n_leading * self.width >= _FEW_PRODUCTS

    def _survey(self, slack: float, all_rows: bool = False) -> None:
        every = 1 if all_rows else -(-self.block.n_rows // _SAMPLE_ROWS)
        survey.survey(self.reader.table, every, slack, self.frame, self.panel)

    def _clear(self) -> None:
        self.sums = gram.new_sums(self.width, self.n_leading)
        counts = [len(levels) for levels in self.block.levels]
        self.levels = new_levels(self.block.codes, counts, self.width)

    def _slices(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        step = round_up(_PRODUCTS_PER_CALL // (self.width * self.n_leading), self.reader.height)
        for top in range(start, stop, step):
            yield top, min(top + step, stop)

    def retrying(self, method: Callable[[], Moments], slack: float = 1.0) -> Moments:
        """Scale and shift by a sample of the rows, or by all of them if the sample misled."""
        self._survey(slack)
        moments = method()
        if self.verdict != dense.SOUND and self._frame_changes(slack):
            moments = method()
        if self.verdict == dense.NOT_FINITE:
            raise NotFinite
        return moments

    def _frame_changes(self, slack: float) -> bool:
        before = self.frame[: survey.SHIFT + 1].copy()
        self._survey(slack, all_rows=True)
        after = self.frame[: survey.SHIFT + 1]
        if self.verdict == dense.MAYBE_EMPTY:  # only a new scale is worth a second attempt
            self.frame[survey.SHIFT] = np.where(before[0] == after[0], before[1], after[1])
        return bool((before != after).any())

    def exact(self) -> Moments:
        self._clear()
        (panels, norms), table = gram.exact_scratch(self.reader), self.reader.table
        for rows in self._slices(0, self.block.n_rows):
            gram.add_exact(
                table, *rows, self.frame, self.n_leading, panels, norms, self.sums, self.levels
            )
        return self._finish(EXACT)

    def rounded(self) -> Moments:
        self._clear()
        self._add_rounded(0, self.block.n_rows)
        return self._finish(UNCHECKED)

    def _add_rounded(self, start: int, stop: int, correction: np.ndarray = _NO_CORRECTION) -> None:
        table, frame, m = self.reader.table, self.frame, self.n_leading
        for rows in self._slices(start, stop):
            gram.add_rounded(table, *rows, frame, m, correction, self.panel, self.sums, self.levels)

    def checked(self, last_chance: bool) -> Moments | None:
        """Float64 sums, or None if the block is too ill conditioned for them.

        Where only the targets are close to the features, the sums are taken of residuals from a
        fit to the first rows instead.
        """
        n_rows, m, slopes = self.block.n_rows, self.n_leading, None
        done, judged = self._look()
        if not (judged.features_pass and np.isfinite(judged.pivots).all()):
            return None
        safety = 4 * _MARGIN if done < n_rows else 0  # the other rows may fit a little closer
        if not (judged.pivots[m:] > safety * self.sums[0, m:, -1]).all():
            if self.block.codes:
                return None
            slopes = self._fit_so_far()
            self._clear()
            self._add_rounded(0, done, -slopes)
            if not self._passes(judged := self._judge(_MARGIN / 4), slopes):
                return None
        if done < n_rows or slopes is not None:
            self._add_rounded(done, n_rows, _NO_CORRECTION if slopes is None else -slopes)
            judged = self._judge(_MARGIN)
        if not self._passes(judged, slopes):
            return None
        if last_chance and slopes is None and self._explains_nothing(judged):
            if self.block.codes or self.width > 2 * m:  # redoing takes all pairs of targets
                return None
            self._redo_targets_exactly()
        moments = self._finish(CHECKED)
        harmless = self.verdict == dense.MAYBE_EMPTY and not self._frame_changes(1.0)
        if not (self.verdict == dense.SOUND or harmless):
            return None
        return moments if slopes is None else _add_back(moments, slopes)

    def _look(self) -> tuple[int, _Judgement]:
        """Sum and judge the first rows, which usually avoids doing the whole block twice."""
        n_rows, n_levels = self.block.n_rows, sum(map(len, self.block.levels))
        first = round_up(3 * self.n_leading + 4 * n_levels, self.reader.height)
        self._survey(slack=1.0)
        self._clear()
        if 3 * first > n_rows:  # judging twice would cost more than it could save
            self._add_rounded(0, n_rows)
            return n_rows, self._judge(_MARGIN)
        self._add_rounded(0, first)
        if (judged := self._judge(_MARGIN / 4)).features_pass or n_rows // 8 <= first:
            return first, judged
        self._add_rounded(first, n_rows // 8)  # sparse columns can be collinear in a few rows
        return n_rows // 8, self._judge(_MARGIN)

    def _passes(self, judged: _Judgement, slopes: np.ndarray | None) -> bool:
        m, sums = self.n_leading, self.sums[0]
        if not np.isfinite(sums[m:, -1]).all():
            return False
        targets_pass = judged.pivots[m:] > 0
        if slopes is not None:
            fitted, residual = (slopes * slopes * sums.diagonal()[:m]).sum(axis=1), sums[m:, -1]
            targets_pass &= residual >= _CLOSEST_FIT * fitted
            targets_pass |= residual <= _PERFECT_FIT * fitted
        return judged.features_pass and bool(targets_pass.all())

    def _explains_nothing(self, judged: _Judgement) -> bool:
        """Whether the features explain some target no better than chance would."""
        m = self.n_leading
        explained, by_chance = (
            (judged.lower[m:, 1:] ** 2).sum(axis=1),
            (4 * m + 30) / self.block.n_rows,
        )
        return bool((explained < by_chance * self.sums[0, m:, -1]).any())

    def _redo_targets_exactly(self) -> None:
        """Exact products with [1, Y] make the coefficients' error independent of the residual."""
        block, m, k = self.block, self.n_leading, self.width - self.n_leading
        low = tuple((column + k, parts) for column, parts in block.low)
        swapped = _Task(replace(block, features=block.targets, targets=block.features, low=low))
        swapped.frame[:] = self.frame[:, np.r_[0, m : self.width, 1:m]]
        exact = swapped.exact().gram.parts
        self.sums[:, 0, 0], self.sums[:, 1:m, 0] = exact[:, 0, 0], exact[:, 1 + k :, 0]
        self.sums[:, m:, 0] = exact[:, 1 : 1 + k, 0]
        self.sums[:, m:, 1:m] = exact[:, 1 + k :, 1 : 1 + k].swapaxes(1, 2)

    def _judge(self, margin: float) -> _Judgement:
        """Factorise the sums so far, with this share taken off their diagonal."""
        m, sums, groups = self.n_leading, self.sums[0], self.levels[1]
        squares = rest = _diagonal(sums, m)
        if len(groups):
            sums = sums.copy()
            dense.remove_group_means(groups, m, sums)
            rest = _diagonal(sums, m)
            rest[0] = squares[0]
        # An empty column has no error, and one that overflowed is left for `finish` to report.
        rest = np.where(squares == 0, 1.0, rest - margin * np.minimum(squares, 1e300))
        lower, strip = np.zeros((self.width + 8, m + 8)), np.empty((self.width + 8, STRIP))
        return _Judgement(dense.judge(sums, m, rest, lower, strip), lower[: self.width, :m], rest)

    def _fit_so_far(self) -> np.ndarray:
        """Coefficients of [1, X] for each target."""
        m, (_, lower, pivots) = self.n_leading, self._judge(0.0)
        factor, slopes = (
            DoubleDouble.of(lower[:m] + np.diag(np.sqrt(pivots[:m]))),
            DoubleDouble.of(lower[m:]),
        )
        dense.substitute(factor.parts, False, True, slopes.parts)
        return slopes.rounded

    def reflected(self) -> Moments:
        """Householder QR. R'R in double-double loses nothing, and merges like any other state."""
        self._clear()
        table, m = self.reader.table, self.n_leading
        for rows in self._slices(0, self.block.n_rows):
            householder.add_rows(table, *rows, self.frame, m, self.panel, self.sums)
        triangle = DoubleDouble.of(self.sums[0, :, :m])
        sums = DoubleDouble(self.sums)
        sums[m:, -1] += (triangle[m:] * triangle[m:]).sum()
        sums[:, :m] = triangle @ triangle[:m].T
        return self._finish(EXACT)

    def _finish(self, rounding: int) -> Moments:
        block, frame = self.block, self.frame
        result = np.zeros((2, self.width, self.n_leading + 1))
        self.verdict = dense.finish(self.sums, frame[survey.LARGEST], result)
        common = (
            frame[survey.SCALE].copy(),
            frame[survey.SHIFT].copy(),
            DoubleDouble(result),
            rounding,
            block.log_weight,
        )
        stored = self._precision(rounding, result[0])
        if not block.codes:
            return Moments(block.n_rows, *common, precision=stored)
        _, sums, entries = self.levels
        pairs, start = {}, 0
        for later, own in enumerate(block.levels):
            for earlier, others in enumerate(block.levels[:later]):
                table = entries[start : (start := start + len(own) * len(others))]
                pairs[later, earlier] = (
                    DoubleDouble(table.T.reshape(2, len(own), len(others))) + 0.0
                )
        level_sums = (
            DoubleDouble(sums.swapaxes(0, 1)[:, :, : self.width]) + 0.0
        )  # adding normalises pairs
        return Moments(block.n_rows, *common, block.levels, level_sums, pairs, stored)

    def _precision(self, rounding: int, sums: np.ndarray) -> np.ndarray:
        """Columns that passed the check by more than their precision need no closer look."""
        block, m, error = self.block, self.n_leading, precision.coarsest(self.block)
        if error == DOUBLE:
            return precision.as_double(block)
        if rounding == CHECKED and (share := m * error**2 / _MARGIN) < 1:
            offsets = self.frame[survey.SHIFT, 1:m]  # a column far from 0 has larger errors
            least = precision.NEVER_NOISE * self.frame[survey.SCALE, 1:m]
            if (np.maximum(offsets**2 * share, least**2) * sums[0, 0] <= sums[1:m, -1]).all():
                return precision.as_double(block)
        return precision.of_terms(block, self.reader)


def _diagonal(sums: np.ndarray, n_leading: int) -> np.ndarray:
    return np.concatenate([sums.diagonal()[:n_leading], sums[n_leading:, -1]])


def _add_back(moments: Moments, slopes: np.ndarray) -> Moments:
    """From the sums of residuals r to those of y = r + [1, X] @ slopes.T, with no further error."""
    sums, m = moments.gram, slopes.shape[1]
    with_residuals = sums[m:, :m].copy()
    sums[m:, :m] = with_residuals + DoubleDouble.of(slopes) @ sums[:m, :m].mirrored()
    sums[m:, m] += ((with_residuals + sums[m:, :m]) * slopes).sum()
    return moments


def weighted_moments(block: Block, weights: np.ndarray) -> Moments | None:
    """The moments of the features with these weights, of which some or all may be 0."""
    block = replace(block, targets=[], weights=weights)
    if not (positive := block.existing(weights) > 0).all():
        block = block.select(block.existing_rows()[positive])
    return MomentsPass().summarise(block) if block.n_rows else None


def merge_pairs(a: list[Moments | None], b: list[Moments | None]) -> list[Moments | None]:
    return [merge_optional(Moments.merge, *pair) for pair in zip(a, b, strict=True)]
