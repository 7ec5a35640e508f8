"""The sweep that sums leave-one-out errors."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastlin.design.layout import Layout
from fastlin.kernels import residuals as kernels
from fastlin.linalg.double_double import DoubleDouble
from fastlin.prediction.losses import target_columns
from fastlin.prediction.quadratic import Leverage, PanelTerms, root_for_panel
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import Pass

# Float64 keeps 11 digits of 1 - leverage down to this. Leverages add up to the rank at most, so
# no more rows than that lie beyond it.
_LEAST_ROOM = 1e-5
_LEAST_BATCH = 32  # targets


@dataclass(slots=True)
class LeverageRows:
    """Some rows whose leverage is too near 1 for float64."""

    numbers: np.ndarray
    terms: DoubleDouble
    targets: np.ndarray
    weights: np.ndarray


@dataclass(slots=True)
class LeftOutErrors:
    sums: np.ndarray  # of w (residual / (1 - leverage))^2, as (fits, targets)
    set_aside: list[LeverageRows]  # these are not in the sums


@dataclass(frozen=True)
class PenaltyGrid:
    """With z = [1, terms - centre], fit a has the leverages w * gains[a] @ (axes @ z)^2.

    It predicts coef[a] @ z. The first fit is the least penalised.
    """

    layout: Layout
    centre: np.ndarray
    axes: np.ndarray
    gains: np.ndarray
    coef: np.ndarray


class LeaveOneOutPass(Pass[LeftOutErrors]):
    def __init__(self, grid: PenaltyGrid, unit: float) -> None:
        """Residuals are multiplied by `unit`."""
        self._grid = grid
        self._n_targets, width = grid.coef.shape[1:]
        # A batch costs the square of its targets, and repeats the leverages, the square of width.
        size = max(width, _LEAST_BATCH)
        self._batches = [
            _Batch(grid, unit, slice(first, first + size))
            for first in range(0, self._n_targets, size)
        ]

    def summarise(self, block: Block) -> LeftOutErrors:
        y, set_aside = target_columns(block, self._n_targets), []
        sums, least_room = self._batches[0].sums(block, y)
        if least_room < _LEAST_ROOM:
            grid = self._grid
            leverage = Leverage(grid.layout, grid.axes, grid.centre).of(block)
            near_one = 1 - block.existing(leverage) * block.existing_weights() < 2 * _LEAST_ROOM
            rows = block.existing_rows()
            set_aside.append(self._set_aside(block.select(rows[near_one]), y))
            block = block.select(rows[~near_one])
            sums = self._batches[0].sums(block, y)[0]
        sums = np.hstack([sums, *(batch.sums(block, y)[0] for batch in self._batches[1:])])
        if not np.isfinite(sums).all():
            raise NotFinite
        return LeftOutErrors(sums, set_aside)

    def _set_aside(self, block: Block, y: np.ndarray) -> LeverageRows:
        layout, rows = self._grid.layout, block.existing_rows()
        terms = DoubleDouble.zeros(len(rows), layout.n_terms)
        if block.features:
            terms[:, layout.numeric] = np.column_stack([x[rows] for x in block.features])
        for first, low in block.low:
            terms.parts[1][:, layout.numeric[first : first + low.shape[1]]] = low[rows]
        first = 0
        for codes, levels in zip(block.codes, block.levels, strict=True):
            own = first + codes[rows].astype(np.int64)
            sets = np.flatnonzero(layout.level_values[own])
            terms.rounded[sets, layout.level_terms[own[sets]]] = layout.level_values[own[sets]]
            first += len(levels)
        return LeverageRows(
            numbers=block.first_row + rows,
            terms=terms,
            targets=y[rows].astype(float),
            weights=block.existing_weights().astype(float),
        )

    def merge(self, a: LeftOutErrors, b: LeftOutErrors) -> LeftOutErrors:
        return LeftOutErrors(a.sums + b.sums, a.set_aside + b.set_aside)

    def cycles_per_row(self, width: int) -> float:
        return 2 * width + sum(batch.n_products for batch in self._batches) / 6


class _Batch:
    """Some targets, which ride in the panel as further terms."""

    def __init__(self, grid: PenaltyGrid, unit: float, targets: slice) -> None:
        layout, gains, coef, self._targets = grid.layout, grid.gains, grid.coef[:, targets], targets
        n_fits, k, width = coef.shape
        wider = replace(
            layout,
            n_terms=layout.n_terms + k,
            numeric=np.append(layout.numeric, layout.n_terms + np.arange(k)),
        )
        centre = np.append(grid.centre, coef[0, :, 0])  # the first fit's constant
        errors = np.concatenate([-coef, np.broadcast_to(np.eye(k), (n_fits, k, k))], axis=2)
        errors[:, :, 0] += coef[0, :, 0]
        errors *= unit
        self._terms, self._gains, self._shape = PanelTerms(wider, centre), gains, (n_fits, k)
        self._axes, self._errors = (
            np.ascontiguousarray(root_for_panel(wider, rows, centre))
            for rows in (
                np.hstack([grid.axes, np.zeros((len(grid.axes), k))]),
                errors.reshape(-1, width + k),
            )
        )
        self.n_products = self._axes.size + gains.size + self._errors.size

    def sums(self, block: Block, y: np.ndarray) -> tuple[np.ndarray, float]:
        """The sums for these targets, and the least 1 - leverage."""
        width, sums = 1 + self._terms.n_terms, np.zeros(self._shape)
        if not block.n_rows:
            return sums, 1.0
        extra = len(self._axes) + len(self._gains) + len(self._errors)
        with_targets = replace(block, features=[*block.features, y[:, self._targets]])
        reader = with_targets.feature_reader(width + extra)
        model = self._terms.of(block), self._axes, self._gains, self._errors
        buffers = reader.panel(columns=width), reader.panel("scores", extra)
        return sums, kernels.add_left_out_errors(reader.table, *model, *buffers, sums)
