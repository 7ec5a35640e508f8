"""The moments of a few rows of very many columns, in no more room than the rows take."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastlin import precision
from fastlin.block import Block, LevelSet, NotFinite
from fastlin.features.categories import all_levels, look_up, recode
from fastlin.layout import Layout
from fastlin.linalg.cholesky import RANK_TOLERANCE
from fastlin.linalg.svd import singular_values
from fastlin.moments import Moments
from fastlin.passes.moments import MomentsPass
from fastlin.runtime import serial_blas
from fastlin.wide import Wide

_PRODUCTS_PER_CALL = 1 << 27  # returning to Python this often lets Ctrl-C through


@dataclass(slots=True)
class FactoredMoments:
    """The centred cross-products as root' root, which tells no more of the rows than they do."""

    margins: Moments  # the sums that need no square matrix: every column is a target there
    # The centred rows along their principal axes, in the margins' units. Its columns are the
    # features, the targets, and an indicator for each of the margins' levels.
    root: Wide
    n_features: int
    precision: np.ndarray

    def moments(self) -> Moments:
        margins, p = self.margins, self.n_features
        width = len(margins.scale) - 1
        # One more row moves the products from the means to the shift.
        rows = Wide.zeros(self.root.shape[0] + 1, width)
        rows[:-1] = self.root[:, :width]
        rows[-1] = margins.gram[1:, 0] / _square_root(margins.gram[:1, 0])
        high, low = rows.parts
        block = Block(len(high), [high[:, :p]], [high[:, p:]], low=((0, low),))
        gram = MomentsPass("exact").summarise(block).rescaled(np.ones(1 + width)).uncentred()[1]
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
        return FewRows(_with_levels(self.block, levels), self.precision)

    @functools.cached_property
    def factored(self) -> FactoredMoments:
        block, columns = self.block, self.block.features + self.block.targets
        margins = MomentsPass("exact").summarise(replace(block, features=[], targets=columns))
        width, indicators = len(margins.scale) - 1, self.indicators()
        means = Wide.zeros(width + indicators.shape[1])
        means[:width] = margins.gram[1:, 0] / margins.gram[0, 0]
        if block.codes:
            means[width:] = margins.level_sums[:, 0] / margins.gram[0, 0]
        rows = Wide.of(np.hstack([np.hstack(columns) * margins.scale[1:], indicators]))
        rows = rows - np.pad(margins.shift[1:], (0, indicators.shape[1])) - means
        weights = np.maximum(block.existing_weights() * margins.scale[0], 1e-300)
        root = _along_principal_axes(rows * _square_root(Wide.of(weights))[:, None])
        return FactoredMoments(margins, root, block.features[0].shape[1], self.precision)


def _square_root(values: Wide) -> Wide:
    """One step of Newton's method doubles float64's digits."""
    root = Wide.of(np.sqrt(values.rounded))
    return (root + values / root).scaled(0.5)


def _along_principal_axes(rows: Wide) -> Wide:
    """Q' rows for an orthogonal Q. The result depends only on rows' rows, so Q cannot be undone."""
    n, width = rows.shape
    unit = rows.rounded / np.abs(rows.rounded).max(axis=0, initial=1e-300)
    with serial_blas(width):
        axes = Wide.of(np.linalg.eigh(unit @ unit.T)[1].T)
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
            return FewRows(_joined(blocks), functools.reduce(np.maximum, precisions))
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


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    columns = zip(*(block.levels for block in blocks), strict=True)
    levels = tuple(functools.reduce(all_levels, sets) for sets in columns)
    codes = zip(*(_with_levels(block, levels).codes for block in blocks), strict=True)
    weighted = any(block.weights is not None for block in blocks)
    return Block(
        n_rows=sum(block.n_rows for block in blocks),
        features=[np.concatenate([block.features[0] for block in blocks])],
        targets=[np.concatenate([block.targets[0] for block in blocks])],
        weights=np.concatenate([b.existing_weights() for b in blocks]) if weighted else None,
        codes=tuple(map(np.concatenate, codes)),
        levels=levels,
        log_weight=sum(block.log_weight for block in blocks),
    )


def _with_levels(block: Block, levels: tuple[LevelSet, ...]) -> Block:
    columns = zip(block.codes, block.levels, levels, strict=True)
    codes = tuple(recode(codes, look_up(own, wanted)) for codes, own, wanted in columns)
    return replace(block, codes=codes, levels=levels)
