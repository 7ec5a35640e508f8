"""Regressions on far fewer rows than columns, whose rows take less room than their moments."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin.design.categories import used_levels
from fastlin.design.design import Design, most_terms
from fastlin.design.layout import Layout
from fastlin.models.least_squares.among_rows import DualFit, fit_among_rows, fit_by_svd
from fastlin.models.least_squares.fit import require_penalty_count
from fastlin.moments.factored import FewRows, gather_rows
from fastlin.rows.sweep import Sweep

_WIDE = 128  # numeric columns, from which solving among the rows is quicker
# Up to here a square matrix is cheap, and keeps more digits than a float64 SVD of the rows.
_VERY_WIDE = 1000
_MOST_VALUES = 1 << 27  # a gigabyte, of which the solve holds several copies


def _is_very_wide(n_columns: int) -> bool:
    return n_columns > min(_VERY_WIDE, most_terms())


def few_rows(sweep: Sweep, solver: str) -> tuple[Design, FewRows] | None:
    """The rows, if they are at most half as many as the numeric columns. No more are read."""
    design, source = sweep.design, sweep.source
    p = design.n_numeric
    if p < _WIDE or design.n_expanded:
        return None
    most = min(p // 2, min(_MOST_VALUES, most_terms() ** 2) // p)
    if p <= most_terms():  # the general method is open, so a wasted attempt must cost little
        ordinary = sweep.in_memory and design.is_plain and solver == "auto"
        rereads = source.replayable and not source.partitioned
        if not (ordinary or (rereads and _is_very_wide(p))) or (source.count_rows() or 0) > most:
            return None
    if not (rows := gather_rows(sweep.but(needs_room=False).fold, most)):
        return None
    columns = zip(rows.block.codes, rows.block.levels, strict=True)
    design = sweep.design.frozen([used_levels(codes, levels)[1] for codes, levels in columns])
    return design, rows.with_levels(design.levels or ())


def fit_wide(
    sweep: Sweep, rows: FewRows, layout: Layout, alphas: np.ndarray, fit_intercept: bool
) -> DualFit | None:
    """None leaves the problem to the general method, which reads the rows again."""
    (x,), (y,), weights = rows.block.features, rows.block.targets, rows.block.weights
    stored = np.zeros(layout.n_terms)
    stored[layout.numeric] = rows.precision
    if layout.has_levels:
        x = layout.gather(x, rows.indicators())
    fit = fit_among_rows(sweep, x, y, stored.max(), weights, alphas, fit_intercept)
    if fit is None and _is_very_wide(len(layout.numeric)):
        return fit_by_svd(x, y, stored, weights, alphas, fit_intercept)
    return fit


@dataclass(frozen=True)
class WideFit:
    design: Design
    rows: FewRows
    fit: DualFit
    rank: int
    undetermined: np.ndarray


def fit_if_wide(sweep: Sweep, solver: str, settings: dict[str, Any]) -> WideFit | None:
    if not (found := few_rows(sweep, solver)):
        return None
    (design, rows), alphas = found, np.ravel(settings["alpha"])
    require_penalty_count(alphas, rows.block.targets[0].shape[1])
    if not (fit := fit_wide(sweep, rows, design.layout, alphas, settings["fit_intercept"])):
        return None
    rank = design.layout.n_terms if alphas[0] else fit.rank
    return WideFit(design, rows, fit, rank, left_open(design, alphas))


def left_open(design: Design, alphas: np.ndarray) -> np.ndarray:
    """Without a penalty, so few rows determine no coefficient."""
    return np.arange(0 if alphas.all() else design.layout.n_terms)
