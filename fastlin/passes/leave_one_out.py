"""Exact leave-one-out errors for a grid of ridge penalties, from one more sweep."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastlin.block import Block, NotFinite, Pass
from fastlin.kernels import residuals as kernels
from fastlin.layout import Layout
from fastlin.passes.quadratic import (
    Leverage,
    PanelTerms,
    require_leverage_below_one,
    root_for_panel,
)


class LeaveOneOutPass(Pass[np.ndarray]):
    """The sums of w (residual / (1 - leverage))^2, as (fits, targets).

    With z = [1, terms - centre], fit a has the leverages w * gains[a] @ (axes @ z)^2 and predicts
    coef[a] @ z. The first fit is the least penalised. Residuals are multiplied by `unit`.
    """

    def __init__(
        self,
        layout: Layout,
        centre: np.ndarray,
        axes: np.ndarray,
        gains: np.ndarray,
        coef: np.ndarray,
        unit: float,
    ) -> None:
        n_fits, k, width = coef.shape
        self._closest = layout, axes, centre
        # The targets ride in the panel as further terms, centred on the first fit's constant.
        wider = replace(
            layout,
            n_terms=layout.n_terms + k,
            numeric=np.append(layout.numeric, layout.n_terms + np.arange(k)),
        )
        centre = np.append(centre, coef[0, :, 0])
        errors = np.concatenate([-coef, np.broadcast_to(np.eye(k), (n_fits, k, k))], axis=2)
        errors[:, :, 0] += coef[0, :, 0]
        errors *= unit
        self._terms, self._gains, self._shape = PanelTerms(wider, centre), gains, (n_fits, k)
        self._axes, self._errors = (
            np.ascontiguousarray(root_for_panel(wider, rows, centre))
            for rows in (np.pad(axes, ((0, 0), (0, k))), errors.reshape(-1, width + k))
        )

    def summarise(self, block: Block) -> np.ndarray:
        width = 1 + self._terms.n_terms
        extra = len(self._axes) + len(self._gains) + len(self._errors)
        with_targets = replace(block, features=block.features + block.targets)
        reader, sums = with_targets.feature_reader(width + extra), np.zeros(self._shape)
        model = self._terms.of(block), self._axes, self._gains, self._errors
        buffers = reader.panel(columns=width), reader.panel("scores", extra)
        least = kernels.add_left_out_errors(reader.table, *model, *buffers, sums)
        if least < 1e-10:
            weights = 1 if block.weights is None else block.weights
            room = 1 - Leverage(*self._closest).of(block) * weights
            require_leverage_below_one(
                block, room, "its leave-one-out error", "raise the least alpha"
            )
        if not np.isfinite(sums).all():
            raise NotFinite
        return sums

    def merge(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b

    def cycles_per_row(self, width: int) -> float:
        return 2 * width + (self._axes.size + self._gains.size + self._errors.size) / 6
