"""The moments of a few rows of very many columns, in no more room than the rows take."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastlin.design.categories import LevelSet
from fastlin.design.layout import Layout
from fastlin.linalg.cholesky import RANK_TOLERANCE
from fastlin.linalg.double_double import DoubleDouble
from fastlin.linalg.svd import singular_values
from fastlin.moments.passes import MomentsPass
from fastlin.moments.state import Moments
from fastlin.moments.summing import exact_products
from fastlin.rows import precision
from fastlin.rows.block import Block, NotFinite
from fastlin.system.blas import serial_blas

_PRODUCTS_PER_CALL = 1 << 27  # returning to Python this often lets Ctrl-C through


@dataclass(slots=True)
class FactoredMoments:
    """The centred cross-products as root' root, which tells no more of the rows than they do."""

    margins: Moments  # the sums that need no square matrix: every column is a target there
    # The centred rows along their principal axes, in the margins' units. Its columns are the
    # features, the targets, and an indicator for each of the margins' levels.
    root: DoubleDouble
    n_features: int
    precision: np.ndarray

    def moments(self) -> Moments:
        margins, p = self.margins, self.n_features
        width = len(margins.scale) - 1
        # One more row moves the products from the means to the shift.
        rows = DoubleDouble.zeros(self.root.shape[0] + 1, width)
        rows[:-1] = self.root[:, :width]
        rows[-1] = margins.gram[1:, 0] / margins.gram[:1, 0].sqrt()
        gram = exact_products(rows, width - p)
        gram[:, 0], gram[0, -1] = margins.gram[:, 0], margins.gram[0, -1]
        return replace(margins, gram=gram, precision=self.precision)

    def singular_values(self, layout: Layout, centred: bool) -> np.ndarray:
        """Those of the weighted terms. The layout's levels are the margins'."""
        return singular_values(self._weighted(layout, centred)[0])[: self.root.shape[0]]

    def ridge_errors(
        self, layout: Layout, centred: bool, alphas: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The residual sums of ridge fits, (alphas, targets), and the targets' centred squares."""
        terms, targets = self._weighted(layout, centred)
        with serial_blas(terms.shape[1]):
            axes, singular, _ = np.linalg.svd(terms, full_matrices=False)
        squares = np.where(singular > RANK_TOLERANCE * singular[0], singular, 0.0) ** 2
        totals = alphas[:, None] + squares
        left = np.divide(alphas[:, None], totals, out=np.ones(totals.shape), where=totals > 0)
        return left**2 @ (axes.T @ targets) ** 2, (targets[: self.root.shape[0]] ** 2).sum(axis=0)

    def _weighted(self, layout: Layout, centred: bool) -> tuple[np.ndarray, np.ndarray]:
        """Rows with the cross-products of the terms and the targets, in the user's units."""
        margins, p, root = self.margins, self.n_features, self.root.rounded
        numeric, indicators = np.hsplit(root, [len(margins.scale) - 1])
        if not centred:
            length = margins.weight**0.5
            numeric = np.vstack([numeric, margins.centred()[0].rounded[1:] * length])
            indicators = np.vstack([indicators, margins.level_sums.rounded[:, :1].ravel() / length])
        numeric, unit = numeric / margins.scale[1:], margins.scale[0] ** 0.5
        return layout.gather(numeric[:, :p], indicators) / unit, numeric[:, p:] / unit


@dataclass
class FewRows:
    """A copy of the rows, to factor only if more than the coefficients is ever asked for."""

    block: Block  # with one float64 matrix of features and one of targets, and every row existing
    precision: np.ndarray

    def indicators(self) -> np.ndarray:
        """A column for each level of each categorical column."""
        pairs = zip(self.block.codes, self.block.levels, strict=True)
        columns = [codes[:, None] == np.arange(len(levels)) for codes, levels in pairs]
        return np.hstack([np.zeros((self.block.n_rows, 0)), *columns])

    def with_levels(self, levels: tuple[LevelSet, ...]) -> FewRows:
        return FewRows(self.block.with_levels(levels), self.precision)

    @functools.cached_property
    def factored(self) -> FactoredMoments:
        block, columns = self.block, self.block.features + self.block.targets
        margins = MomentsPass("exact").summarise(replace(block, features=[], targets=columns))
        width, indicators = len(margins.scale) - 1, self.indicators()
        means = DoubleDouble.zeros(width + indicators.shape[1])
        means[:width] = margins.gram[1:, 0] / margins.gram[0, 0]
        if block.codes:
            means[width:] = margins.level_sums[:, 0] / margins.gram[0, 0]
        rows = DoubleDouble.of(np.hstack([np.hstack(columns) * margins.scale[1:], indicators]))
        rows = rows - np.pad(margins.shift[1:], (0, indicators.shape[1])) - means
        weights = np.maximum(block.existing_weights() * margins.scale[0], 1e-300)
        root = _along_principal_axes(rows * DoubleDouble.of(weights).sqrt()[:, None])
        return FactoredMoments(margins, root, block.features[0].shape[1], self.precision)


def _along_principal_axes(rows: DoubleDouble) -> DoubleDouble:
    """Q' rows for an orthogonal Q. The result depends only on rows' rows, so Q cannot be undone."""
    n, width = rows.shape
    unit = rows.rounded / np.abs(rows.rounded).max(axis=0, initial=1e-300)
    with serial_blas(width):
        axes = DoubleDouble.of(np.linalg.eigh(unit @ unit.T)[1].T)
    # A Newton-Schulz step makes the axes orthogonal in double-double, so that no digit is lost.
    axes = (axes @ axes.T - 3 * np.eye(n)).scaled(-0.5) @ axes
    step = _PRODUCTS_PER_CALL // n**2 + 1
    for start in range(0, width, step):
        rows[:, start : start + step] = axes @ rows[:, start : start + step]
    return rows


class _TooManyRows(Exception):
    pass


def gather_rows(fold: Callable[[Callable[[Block], None]], None], most: int) -> FewRows | None:
    """All the rows that `fold` visits, or None if there are none or more than `most`."""
    blocks: list[Block] = []
    precisions = []

    def keep(block: Block) -> None:
        if sum(kept.n_rows for kept in blocks) + block.n_rows > most:
            raise _TooManyRows
        blocks.append(_copied(block))
        precisions.append(precision.of_terms(block))

    with contextlib.suppress(_TooManyRows):
        fold(keep)
        if len({block.targets[0].shape[1] for block in blocks}) == 1:
            return FewRows(Block.joined(blocks), functools.reduce(np.maximum, precisions))
    return None


def _copied(block: Block) -> Block:
    x, y = (
        block.existing(np.column_stack(arrays)).astype(float, copy=False)
        for arrays in (block.features, block.targets)
    )
    if not (np.isfinite(x).all() and np.isfinite(y).all()):
        raise NotFinite
    return Block(
        n_rows=len(x),
        features=[x],
        targets=[y],
        weights=None if block.weights is None else block.existing_weights().astype(float),
        codes=tuple(block.existing(codes).copy() for codes in block.codes),
        levels=block.levels,
        log_weight=block.log_weight,
    )
