"""Summing cross-products by the cheapest method that keeps their digits.

A sample of each chunk sets one scaling for all its blocks, and shows which columns to swap. Blocks
are summed in float64, and only their total is judged. If that fails, the chunk is summed again.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from fastlin.design.categories import LevelSet
from fastlin.kernels import states, survey
from fastlin.kernels.levels import pair_entries
from fastlin.kernels.swaps import Recipe
from fastlin.linalg.cholesky import RANK_TOLERANCE
from fastlin.moments.judging import MARGIN, cost_of_judging, explained_squares
from fastlin.moments.state import CHECKED, Moments
from fastlin.moments.summing import BY_COLUMNS_FROM, Summing
from fastlin.moments.swaps import Swaps
from fastlin.rows import precision
from fastlin.rows.block import Block
from fastlin.rows.passes import Excerpt, Pass, Preview, run_reviewed
from fastlin.system.threads import merge_optional

SOLVERS = ("auto", "cholesky", "qr")


# With fewer products than this, trying float64 first would cost more than it could save.
_FEW_PRODUCTS = 1 << 22
_WORTH_SWAPPING = 1 << 24  # likewise for planning and undoing swaps
_LONG_SWEEP = 1 << 32  # products, counting both triangles
_LEAST_SAMPLING = 24  # a sample must be this many times smaller than its chunk
_SAMPLE_ROUNDS = 4  # each takes a residual about 12 digits further
_HEADROOM = 8  # over the margin, since the other rows may be a little worse than the sample
# Float64 sums blur the coefficient of a residual this short, unless it is too short to be kept.
_DEEP_WEAKNESS = 3e-4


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
        if self.solver == "auto":
            moments = run_reviewed(self, Excerpt(block), lambda reducer: reducer.summarise(block))
            assert moments is not None
            return moments
        if self.solver == "cholesky":
            return Summing(block).with_own_scaling(Summing.rounded)
        if self.solver == "qr" and not block.codes:
            return Summing(block).with_own_scaling(Summing.reflected)
        # A mean is best left in, where it can be: subtracting it makes low parts to multiply.
        return Summing(block).with_own_scaling(Summing.exact, slack=64.0)

    def merge(self, a: Moments, b: Moments) -> Moments:
        return a.merge(b)

    def levels(self, state: Moments) -> tuple[LevelSet, ...]:
        return state.levels

    def min_rows(self, chunk: Preview) -> int:
        n_rows, width = chunk.n_rows, chunk.width
        # Too few rows for many tasks, or states that are too large for each thread to have some.
        few = n_rows < (192 if n_rows * width**2 > _LONG_SWEEP else 32) * width
        if width >= BY_COLUMNS_FROM and (few or width > 600) and self.solver != "qr":
            return chunk.n_rows  # one task, whose columns the threads share
        return 8 * width + level_rows(chunk)

    def planned(self, chunk: Preview) -> Pass[Any]:
        if self.solver != "auto":
            return self
        if not may_round(chunk):
            return _EXACT
        counts, n_rows, width = _level_counts(chunk), chunk.n_rows, chunk.width
        if n_rows * width * (width + 4 * len(counts)) < _FEW_PRODUCTS + 4 * cost_of_judging(counts):
            return _EXACT
        size = sample_size(chunk)
        previews = n_rows >= _LEAST_SAMPLING * size
        if not (sample := chunk.sample(size if previews else 64)).n_rows:
            return _EXACT
        summing = Summing(sample)
        summing.survey()
        swaps = Swaps.none(summing.width, summing.n_leading)
        swappable = not sample.low and n_rows * width**2 > _WORTH_SWAPPING
        by_blocks = _EXACT if isinstance(chunk, Excerpt) else self
        plan = _RoundedPass(self, summing.scaling, swaps, by_blocks, swappable)
        return plan.fitted_to(summing) if previews and sample.n_rows > size // 2 else plan


_EXACT = MomentsPass("exact")


def may_round(chunk: Preview) -> bool:
    n_rows, width = chunk.n_rows, chunk.width
    return n_rows >= width + 16 and n_rows * width * (width + 8) >= _FEW_PRODUCTS


def sample_size(chunk: Preview) -> int:
    least = 2 * (chunk.width + sum(_level_counts(chunk))) + 64
    return max(least, min(chunk.n_rows // 64, 4 * least + 512))


def level_rows(chunk: Preview) -> int:
    """The fewest rows that repay the sums by level."""
    counts = _level_counts(chunk)
    return 16 * sum(counts) + pair_entries(counts) // 2


def _level_counts(chunk: Preview) -> list[int]:
    return [len(own) for own in chunk.sample(2048).levels] if chunk.has_codes else []


def _suits_its_scaling(moments: Moments, swaps: Swaps) -> bool:
    """Whether each column that is not swapped varies about its shift, and does not underflow."""
    sums, squares = moments.gram.rounded[1:, 0], moments.gram.rounded[1:, -1]
    off_centre = sums / moments.weight * sums > (1 - 4 * MARGIN) * squares
    return not (
        (off_centre | ((squares < 2.0**-600) & (sums != 0))) & (swaps.floors[1:] == 0)
    ).any()


def _clear_of_rounding(sample: Moments, block: Block) -> bool:
    """Whether columns that pass the test are too far apart for their stored precision to matter."""
    m = 1 + sample.n_features
    share = m * precision.coarsest(block) ** 2 / MARGIN  # a column far from 0 has larger errors
    least = np.maximum(np.abs(sample.shift) * share**0.5, precision.NEVER_NOISE * sample.scale)
    lengths = np.sqrt(sample.gram.rounded[:, -1])
    return share < 1 and bool((4 * sample.weight**0.5 * least <= lengths)[1:m].all())


class _Trial(NamedTuple):
    rounded: Moments | None  # after the swaps, and not yet judged
    exact: Moments | None  # of the rows that did not suit the plan


@dataclass(frozen=True)
class _RoundedPass(Pass[_Trial]):
    holds_rows = False

    asked: MomentsPass
    scaling: np.ndarray
    swaps: Swaps
    by_blocks: MomentsPass  # gives each block a scaling of its own
    swappable: bool
    may_retry: bool = True
    is_clear: bool = False  # of its stored types' rounding, if the total passes as it is
    known: Moments | None = None  # an earlier attempt, whose sums of the features still hold

    @functools.cached_property
    def _recipe(self) -> Recipe:
        return self.swaps.recipe(self.scaling[survey.SHIFT])

    def fitted_to(self, sample: Summing) -> Pass[Any]:
        """With the swaps that a sample calls for."""
        # A sample's least eigenvalue falls short by this factor (Marchenko and Pastur, 1967).
        margin = MARGIN * (1 - math.sqrt(min(sample.width / sample.block.n_rows, 0.5))) ** 2
        plan = self
        for _ in range(_SAMPLE_ROUNDS):
            moments, floors = sample.rounded(plan._recipe), plan.swaps.floors
            if sample.verdict >= states.OUT_OF_RANGE:
                break
            if explained_squares(moments, floors, _HEADROOM / 2 * margin) is not None:
                clear = not len(plan.swaps.features) and _clear_of_rounding(moments, sample.block)
                limited = replace(plan, swaps=plan.swaps.limited(moments), is_clear=clear)
                return _EXACT if plan._is_too_deep(moments) else limited
            if not (better := plan._improved(moments, _HEADROOM * margin)):
                return _EXACT if explained_squares(moments, floors, margin) is None else plan
            plan = better
        return _EXACT

    def _improved(self, moments: Moments, margin: float) -> _RoundedPass | None:
        """None if the exact tile would be as quick."""
        swaps = None
        if self.swappable and _suits_its_scaling(moments, self.swaps):
            swaps = self.swaps.improved(moments, margin)
        m, width = 1 + moments.n_features, len(moments.scale)
        if swaps is None or swaps.n_products > 0.3 * m * (width - m / 2):
            return None
        return replace(self, swaps=swaps, is_clear=False)

    def _is_too_deep(self, moments: Moments) -> bool:
        if not (self.asked.last_chance and len(features := self.swaps.features)):
            return False
        stored = np.broadcast_to(moments.precision, moments.n_features)[features - 1]
        n_parts = np.count_nonzero(self.swaps.slopes[: len(features)], axis=1)
        weakness, stored = self.swaps.weakness(moments), stored * np.sqrt(n_parts)
        kept = weakness > np.maximum(RANK_TOLERANCE / 4, stored)
        return bool((kept & (weakness < _DEEP_WEAKNESS)).any())

    def summarise(self, block: Block) -> _Trial:
        summing = Summing(block, self.scaling)
        again = self.known is not None
        rounded = summing.rounded(self._recipe, self.is_clear or again, targets_only=again)
        if summing.verdict >= states.OUT_OF_RANGE:
            return _Trial(None, _EXACT.summarise(block))
        if not len(aside := summing.aside.nonzero()[0]):
            return _Trial(rounded, None)
        rest = Summing(
            block.select(aside if block.rows is None else block.rows[aside]), self.scaling
        )
        exact = rest.exact()
        if rest.verdict >= states.OUT_OF_RANGE:
            exact = _EXACT.summarise(rest.block)
        if len(aside) == block.n_rows:
            return _Trial(None, exact)
        rounded.n_rows, rounded.log_weight = block.n_rows - len(aside), 0.0
        return _Trial(rounded, exact)

    def merge(self, a: _Trial, b: _Trial) -> _Trial:
        merge = functools.partial(Moments.merge, reuse=True)  # no trial leaves its chunk
        return _Trial(*(merge_optional(merge, *pair) for pair in zip(a, b, strict=True)))

    def min_rows(self, chunk: Preview) -> int:
        return self.asked.min_rows(chunk)

    def _retry(self, plan: _RoundedPass, state: _Trial) -> _RoundedPass:
        """Sums of many features are kept, if only a few targets fitted too closely."""
        known = state.rounded
        assert known is not None
        keeps = plan.swaps.in_float64 and state.exact is None and not known.levels
        keeps = keeps and known.n_features > 32 * known.n_targets
        return replace(plan, may_retry=False, known=known if keeps else None)

    def review(self, state: _Trial) -> tuple[Moments | None, Pass[Any] | None]:
        if (moments := state.rounded) is None:
            return state.exact, None
        if self.known:
            if state.exact:
                return None, _EXACT
            m = 1 + moments.n_features
            moments.gram[:m], moments.precision = self.known.gram[:m], self.known.precision
        if not moments.weight > 2.0**-300 or self._is_too_deep(moments):
            return None, _EXACT
        if not _suits_its_scaling(moments, self.swaps):  # as a fold of sorted rows may not
            return None, self.by_blocks
        if moments.levels:  # so that the constant is exactly the sum of any category's indicators
            totals = moments.level_sums[: len(moments.levels[0])].T.sum()
            moments.gram[:, 0], moments.gram[0, -1] = totals, totals[0]
        swaps, squares = self.swaps, moments.gram.rounded[:, -1]
        if swaps.in_float64 and not swaps.suit_float64(moments, squares[swaps.columns]):
            return None, replace(self, swaps=replace(swaps, in_float64=False), known=None)
        explained = explained_squares(moments, swaps.floors, MARGIN)
        if explained is None:
            plan = self._improved(moments, _HEADROOM * MARGIN) if self.may_retry else None
            return None, self._retry(plan, state) if plan else _EXACT
        m = 1 + moments.n_features
        by_chance = (4 * m + 30) / moments.n_rows * squares[m:]
        faint = (explained < by_chance) & (self.swaps.floors[m:] == 0)
        moments.rounding = CHECKED
        total = merge_optional(Moments.merge, self.swaps.undone(moments), state.exact)
        assert total is not None
        if not (self.asked.last_chance and faint.any()):
            return total, None
        # Redoing only the targets takes all their pairs, and would undo the swap of a close one.
        redo_all = total.levels or total.n_targets > m or self.swaps.floors[m:].any()
        return None, _EXACT if redo_all else _TargetsPass(rounded=total)


@dataclass(frozen=True)
class _TargetsPass(MomentsPass):
    """Exact products with Y make the coefficients' error independent of the residual."""

    rounded: Moments = field(kw_only=True)

    def summarise(self, block: Block) -> Moments:
        low = tuple((column + self.rounded.n_targets, parts) for column, parts in block.low)
        turned = replace(block, features=block.targets, targets=block.features, low=low)
        return _EXACT.summarise(turned)

    def review(self, state: Moments) -> tuple[Moments, None]:
        total, k = self.rounded, self.rounded.n_targets
        m = 1 + total.n_features
        order = np.r_[0, m : m + k, 1:m]
        mean, exact = state.rescaled(total.scale[order]).centred()
        # Only the centred products change. Exact sums of X would not match its rounded squares.
        sums, means = total.gram, (mean[1 : 1 + k] - total.shift[m:])[:, None]
        squares = sums[m:, -1] - sums[m:, 0] * sums[m:, 0] / sums[:1, 0]
        sums[m:, :m] = means * sums[:m, 0]
        sums[m:, 1:m] += exact[1 + k :, 1 : 1 + k].T
        sums[m:, -1] = squares + sums[m:, 0] * means[:, 0]
        return total, None


def weighted_moments(block: Block, weights: np.ndarray) -> Moments | None:
    """The moments of the features with these weights, of which some or all may be 0."""
    block = replace(block, targets=[], weights=weights)
    if not (positive := block.existing(weights) > 0).all():
        block = block.select(block.existing_rows()[positive])
    return MomentsPass().summarise(block) if block.n_rows else None


def merge_pairs(a: list[Moments | None], b: list[Moments | None]) -> list[Moments | None]:
    return [merge_optional(Moments.merge, *pair) for pair in zip(a, b, strict=True)]
