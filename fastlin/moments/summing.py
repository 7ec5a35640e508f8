"""Taking the sums of one block: in float64, in double-double or by QR."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fastlin.kernels import gram, householder, states, survey
from fastlin.kernels.levels import new_levels
from fastlin.kernels.panel import round_up, scratch
from fastlin.kernels.swaps import NO_RECIPE, Recipe
from fastlin.kernels.tiles import BAND_UNIT
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments.state import EXACT, UNCHECKED, Moments, rows_per_part
from fastlin.rows import precision
from fastlin.rows.block import Block, NotFinite
from fastlin.system.threads import allowed_threads, run_parts

BY_COLUMNS_FROM = 192  # with this many columns, threads can share one block
_PRODUCTS_PER_CALL = 1 << 31  # returning to Python this often lets Ctrl-C through
_SLAB_VALUES = 3 << 19  # what the last-level cache holds, roughly
_SURVEYED_ROWS = 48
_NO_ROWS = np.zeros(0, np.uint8)


def exact_products(rows: DoubleDouble, n_targets: int = 0) -> DoubleDouble:
    """The gram of rows in double-double, about 0. The last columns may be targets."""
    (high, low), p = rows.parts, rows.shape[1] - n_targets
    block = Block(len(high), [high[:, :p]], [high[:, p:]] * (n_targets > 0), low=((0, low),))
    moments = Summing(block).with_own_scaling(Summing.exact, slack=64.0)
    return moments.rescaled(np.ones(len(moments.scale))).uncentred()[1]


class Summing:
    """A block and a scaling, which holds a scale and a shift for each column."""

    def __init__(self, block: Block, scaling: np.ndarray | None = None) -> None:
        self.block, self._reader = block, block.reader()
        self.width, self.n_leading = self._reader.width, 1 + block.n_numeric
        self.scaling = np.empty((survey.SCALING_ROWS, self.width)) if scaling is None else scaling
        self.verdict = states.SOUND  # on the scaling, after the latest sums
        self.aside = _NO_ROWS  # marks the rows that the latest sums left out

    def survey(self, slack: float = 1.0, all_rows: bool = False) -> None:
        every = 1 if all_rows else -(-self.block.n_rows // _SURVEYED_ROWS)
        survey.survey(self._reader.table, every, slack, self.scaling, self._reader.panel())

    def with_own_scaling(self, method: Callable[[Summing], Moments], slack: float = 1.0) -> Moments:
        """Scale and shift by a few of the rows, or by all of them if those misled."""
        self.survey(slack)
        moments = method(self)
        if self.verdict != states.SOUND:
            before = self.scaling[: survey.SHIFT + 1].copy()
            self.survey(slack, all_rows=True)
            if (before != self.scaling[: survey.SHIFT + 1]).any():
                moments = method(self)
        if self.verdict == states.NOT_FINITE:
            raise NotFinite
        return moments

    def exact(self) -> Moments:
        sums, levels = self._blank()
        return self._finish(sums, levels, self._add(gram.add_exact, sums, levels), EXACT)

    def rounded(
        self, recipe: Recipe = NO_RECIPE, as_double: bool = False, targets_only: bool = False
    ) -> Moments:
        """`as_double` spares finding each column's precision, which may take reading it again.

        `targets_only` leaves the products of the features with each other 0.
        """
        (sums, levels), first = self._blank(), self.n_leading if targets_only else 0
        self.aside = np.zeros(self.block.n_rows, np.uint8) if len(recipe.columns) else _NO_ROWS
        tiny = self._add(gram.add_rounded, sums, levels, tuple(recipe), self.aside, first=first)
        return self._finish(sums, levels, tiny, UNCHECKED, as_double)

    def reflected(self) -> Moments:
        """Householder QR. R'R in double-double loses nothing, and merges like any other state."""
        (parts, levels), m = self._blank(), self.n_leading
        tiny = self._add(householder.add_rows, parts)
        triangle, sums = DoubleDouble.of(parts[0, :, :m]), DoubleDouble(parts)
        sums[m:, -1] += (triangle[m:] * triangle[m:]).sum()
        sums[:, :m] = triangle @ triangle[:m].T
        return self._finish(parts, levels, tiny, EXACT)

    def _blank(self) -> tuple[np.ndarray, Any]:
        levels = new_levels(self.block.codes, list(map(len, self.block.levels)), self.width)
        return gram.new_sums(self.width, self.n_leading), levels

    def _add(self, kernel: Callable[..., bool], *outputs: Any, first: int = 0) -> bool:
        """Run the kernel over all the rows. Return whether it met tiny values."""
        reader, n_rows, m = self._reader, self.block.n_rows, self.n_leading
        size, n_slots = gram.slot_size(reader, kernel is gram.add_exact), 1
        shares = m >= BY_COLUMNS_FROM and kernel is not householder.add_rows and not first
        if shares and (n_threads := allowed_threads()) > 1:
            n_slots = min(
                round_up(_SLAB_VALUES // size + 1, n_threads), -(-n_rows // reader.height)
            )
        slots = scratch("slots", n_slots * size).reshape(n_slots, size)

        if n_slots == 1 and n_rows * self.width * m <= _PRODUCTS_PER_CALL:
            return kernel(reader.table, (0, n_rows, 1, first, m), self.scaling, m, slots, *outputs)

        def run(*share: int) -> bool:
            return kernel(reader.table, share, self.scaling, m, slots, *outputs)

        def pack(top: int, start: int, stop: int) -> bool:
            return run(top + start, top + stop, 1, 0, 0)

        whole_rows = round_up(_PRODUCTS_PER_CALL // (self.width * m), reader.height)
        step, tiny = whole_rows if n_slots == 1 else n_slots * reader.height, False
        for top in range(0, n_rows, step):
            stop = min(top + step, n_rows)
            if n_slots == 1:
                tiny |= run(top, stop, 1, first, m)
            else:  # threads pack a panel each, and then take a band of columns each
                tiny |= any(run_parts(functools.partial(pack, top), stop - top, reader.height))
                run_parts(functools.partial(run, top, stop, 0), m, BAND_UNIT * (1 + m // 1536))
        return tiny

    def _finish(
        self, sums: np.ndarray, levels: Any, tiny: bool, rounding: int, as_double: bool = False
    ) -> Moments:
        block, parts = self.block, np.zeros((2, self.width, self.n_leading + 1))
        copy = functools.partial(states.finish, sums, parts)
        verdicts = run_parts(copy, self.width, rows_per_part(self.n_leading))
        self.verdict = max(*verdicts, states.OUT_OF_RANGE if tiny else states.SOUND)
        stored = (
            precision.as_double(block) if as_double else precision.of_terms(block, self._reader)
        )
        moments = Moments(
            n_rows=block.n_rows,
            scale=self.scaling[survey.SCALE].copy(),
            shift=self.scaling[survey.SHIFT].copy(),
            gram=DoubleDouble(parts),
            rounding=rounding,
            log_weight=block.log_weight,
            precision=stored,
        )
        if not block.codes:
            return moments
        _, by_level, entries = levels
        moments.levels, start = block.levels, 0
        moments.level_sums = DoubleDouble.normalised(by_level.swapaxes(0, 1)[:, :, : self.width])
        for later, own in enumerate(block.levels):
            for earlier, others in enumerate(block.levels[:later]):
                table = entries[start : (start := start + len(own) * len(others))]
                table = table.T.reshape(2, len(own), len(others))
                moments.pairs[later, earlier] = DoubleDouble.normalised(table)
        return moments
