"""Linear functions of a row's terms."""

from __future__ import annotations

import copy
from typing import Self

import numpy as np

from fastlin.design.layout import Layout
from fastlin.kernels import outputs, scores
from fastlin.kernels.panel import Reader
from fastlin.linalg.double_double import DoubleDouble
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.passes import RowRule


class Scores(RowRule):
    """A row's score for each target or class, or another of `kernels.outputs`.

    An offset of -inf rules a class out.
    """

    def __init__(self, offset: np.ndarray) -> None:
        self.offset, self.output = offset, outputs.SCORES
        self.n_scores = self.n_outputs = len(offset)
        self._bias = np.array([own if own == -np.inf else 0.0 for own in (*offset.tolist(), 0.0)])

    def giving(self, output: int) -> Self:
        rule = copy.copy(self)
        rule.output, rule.dtype = output, np.int64 if output == outputs.LABEL else np.float64
        if output != outputs.SCORES:
            rule.n_outputs = 1 if output == outputs.LABEL else max(self.n_scores, 2)
        return rule

    @property
    def finite_offset(self) -> np.ndarray:
        return np.where(self._bias[:-1] == 0, self.offset, 0.0)

    def cycles_per_row(self, width: int) -> float:
        return width * (2 + self.n_scores / 8) + 8 * self.n_scores

    def __call__(self, block: Block) -> np.ndarray:
        """The outputs for all of the block's arrays, with zeros where no row exists."""
        out: np.ndarray = np.zeros((block.length, self.n_outputs), self.dtype)
        self.apply(block, out)
        return out


class LinearMap(Scores):
    """offset + coef @ (terms - centre). A centre near the data keeps the digits of large values."""

    def __init__(
        self,
        layout: Layout,
        coef: np.ndarray,
        offset: np.ndarray,
        centre: np.ndarray,
        unit: np.ndarray | None = None,
    ) -> None:
        """If given, `unit` holds powers of two that multiply the centred terms."""
        super().__init__(offset)
        self.layout, self.coef, self.centre = layout, coef, centre
        self._unit = unit
        self._arrays: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None  # until first used

    def _kernel_arrays(self, unit: np.ndarray | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        layout, width = self.layout, 1 + len(self.layout.numeric)
        numeric = layout.numeric if layout.has_levels else slice(None)
        scaling, coef = np.ones((2, width)), np.empty((self.n_scores, width))
        scaling[1, 1:], coef[:, 1:], coef[:, 0] = (
            self.centre[numeric],
            self.coef[:, numeric],
            self.finite_offset,
        )
        if unit is not None:
            scaling[:, 1:] *= unit[numeric]
        if not layout.has_levels:
            return scaling, coef, np.zeros((self.n_scores, 0))
        in_units = self.coef if unit is None else self.coef * unit
        # Codes cannot be centred, so their centres go into the constant.
        coef[:, 0] -= (in_units * layout.levels_only(self.centre)).sum(axis=1)
        return scaling, coef, layout.effects(in_units)

    def giving(self, output: int) -> Self:
        self._arrays = self._arrays or self._kernel_arrays(self._unit)  # for all copies to share
        return super().giving(output)

    def with_rows(self, rows: np.ndarray) -> LinearMap:
        """With other coefficients, of which each row begins with its offset."""
        if self.layout.has_levels or self._arrays is None:
            return LinearMap(self.layout, rows[:, 1:], rows[:, 0], self.centre, self._unit)
        other = LinearMap.__new__(LinearMap)
        arrays = self._arrays[0], np.ascontiguousarray(rows), self._arrays[2]
        vars(other).update(vars(self), coef=rows[:, 1:], offset=rows[:, 0], _arrays=arrays)
        return other

    def for_target(self, k: int) -> LinearMap:
        return LinearMap(self.layout, self.coef[k, None], self.offset[k, None], self.centre)

    def intercept(self) -> np.ndarray:
        return self.offset - (self.coef * self.centre).sum(axis=1)

    def model(self, block: Block) -> scores.Model:
        scaling, coef, effects = self._arrays = self._arrays or self._kernel_arrays(self._unit)
        return scaling, coef, block.level_table(), effects

    def plain_model(self, block: Block) -> tuple[scores.Model, np.ndarray] | None:
        """For one score, the model of unscaled columns and their units, if those are moderate."""
        if self.n_scores > 1:
            return None
        scaling, coef, levels, effects = self.model(block)
        units = scaling[0].tolist()
        if not 1e-100 < min(units) <= max(units) < 1e100:
            return None
        return (scaling / scaling[0], coef * scaling[0], levels, effects), scaling[0]

    def apply(self, block: Block, out: np.ndarray) -> None:
        common, cells = (self.model(block), self.output, self._bias), out.view(np.float64)
        if self.n_scores == 1 and self._unit is None:
            reader = Reader(block.features, block.n_rows, block.rows, packer=scores.score_run)
            finite = scores.predict_one(reader.table, *common, cells)
        else:
            reader = block.feature_reader(self.n_scores)
            buffers = reader.panel(), reader.panel("scores", self.n_scores)
            finite = scores.predict(reader.table, *common, *buffers, cells)
        if not finite:
            raise NotFinite


class PreciseLinearMap(LinearMap):
    """A LinearMap with the coefficients coef + low, summed in double-double.

    Powers of a column far from 0 are nearly collinear, so their huge parts must cancel exactly.
    """

    def __init__(
        self,
        layout: Layout,
        coef: np.ndarray,
        offset: np.ndarray,
        centre: np.ndarray,
        low: np.ndarray,
    ) -> None:
        super().__init__(layout, coef, offset, centre)
        self.low = low
        categorical = coef - [layout.numeric_only(row) for row in coef]
        self._rest = LinearMap(layout, categorical, offset, centre)

    def cycles_per_row(self, width: int) -> float:
        return 30 * width * self.n_scores

    def apply(self, block: Block, out: np.ndarray) -> None:
        self._rest.apply(block, out)
        numeric, terms = self.layout.numeric, DoubleDouble.of(np.column_stack(block.features))
        for first, low in block.low:
            terms.parts[1, :, first : first + low.shape[1]] = low
        coef = DoubleDouble(np.array([self.coef[:, numeric], self.low[:, numeric]]))
        out += ((terms - self.centre[numeric]) @ coef.T).rounded

    def for_target(self, k: int) -> PreciseLinearMap:
        return PreciseLinearMap(
            self.layout, self.coef[k, None], self.offset[k, None], self.centre, self.low[k, None]
        )
