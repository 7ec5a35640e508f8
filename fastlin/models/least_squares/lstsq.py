"""`lstsq`: numpy.linalg.lstsq on the streaming kernels."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from fastlin.design.design import UNCHECKED_WIDTH
from fastlin.kernels import gram, regression, states
from fastlin.kernels.levels import NO_LEVELS
from fastlin.kernels.panel import Reader, scratch
from fastlin.linalg.cholesky import RANK_TOLERANCE
from fastlin.linalg.svd import singular_values
from fastlin.models.least_squares.among_rows import fit_among_rows
from fastlin.models.least_squares.fit import LeastSquaresFit, fit_least_squares, with_enough_digits
from fastlin.models.least_squares.svd import solve_by_svd, truncated_solution
from fastlin.moments import tiny
from fastlin.moments.noise import PIVOT_SLACK
from fastlin.moments.passes import MomentsPass, require_solver
from fastlin.moments.state import Moments
from fastlin.rows import precision
from fastlin.rows.block import Block, NotFinite
from fastlin.rows.sweep import Sweep
from fastlin.rows.tasks import Tasks
from fastlin.sources.chunk import Request, is_plain
from fastlin.sources.memory.arrays import ArraySource, as_array, is_frame
from fastlin.system.threads import require_jobs, using_threads

_REQUEST = Request()
_MOST_UNPLANNED_PRODUCTS = 1 << 21
_LEAST_PIVOT = 1e-6  # as a share of length: columns nearer to dependence may need centring


def lstsq(
    a: Any, b: Any, rcond: float | None = None, solver: str = "auto", n_jobs: int | None = None
) -> tuple[np.ndarray, np.ndarray, np.int32, np.ndarray]:
    """The x that minimises |a @ x - b|, the residual sums, the rank and the singular values.

    Shapes, dtypes and empty cases are those of numpy.linalg.lstsq, and so is an explicit `rcond`.
    With `rcond=None`, the rank is decided on columns of equal length, so that a change of units
    never drops a column. `solver` is "auto", "cholesky" or "qr".
    """
    require_solver(solver)
    require_jobs(n_jobs)
    column_types = _column_types(a) if type(a) is not np.ndarray and is_frame(a) else ()
    a, b = as_array(a, "a", allow_complex=True), as_array(b, "b", allow_complex=True)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(
            f"Incompatible dimensions: a has shape {a.shape} and b has shape {b.shape}. "
            "a must be (rows, columns), and b (rows,) or (rows, targets)."
        )
    if rcond is not None and not 0 <= rcond < 1:
        rcond = np.finfo(float).eps / 2  # as LAPACK reads it
    (n, p), targets = a.shape, b if b.ndim == 2 else b[:, None]
    is_complex = "c" in (a.dtype.kind, b.dtype.kind)
    stored = precision.of_converted(a, column_types) if len(column_types) else None
    in_place = _is_plain(a, b)
    among_rows = n < p and in_place and rcond is None and stored is None
    pool = Tasks(Block(n, [a]), n_jobs) if among_rows else None

    if pool and (dual := fit_among_rows(pool, a, targets, precision.of_type(a.dtype))):
        x, rss, rank, singular = dual.coef, dual.rss, n, singular_values(dual.root)
    elif is_complex or n < p or not a.size or not b.size:
        x, rss, rank, singular = solve_by_svd(a, targets, rcond, stored)
    elif in_place and solver == "auto" and rcond is stored is None and (found := _if_small(a, b)):
        x, rss, rank, singular = found
    else:
        fit = _fit(a, targets, rcond, solver, n_jobs, stored, in_place)
        x, rss, rank, singular = fit.coef, fit.rss, fit.rank, fit.singular_values()
        if rcond is not None and (above := np.count_nonzero(singular > rcond * singular[0])) < rank:
            x, rank = truncated_solution(fit.root(), fit.coef, int(above)), int(above)

    x, rss = x.T if b.ndim == 2 else x[0], rss if rank == p < n else np.zeros(0)
    if a.dtype.char in "fF" and b.dtype.char in "fF":
        x = x.astype(np.complex64 if is_complex else np.float32)
        rss, singular = rss.astype(np.float32), singular.astype(np.float32)
    return np.ascontiguousarray(x), rss, np.int32(rank), singular


def _column_types(frame: Any) -> Any:
    return frame.dtypes if hasattr(type(frame), "dtypes") else frame.schema.types


def _is_plain(a: np.ndarray, b: np.ndarray) -> bool:
    return type(a) is type(b) is np.ndarray and is_plain(a) and is_plain(b) and a.size * b.size > 0


def _if_small(
    a: np.ndarray, b: np.ndarray
) -> tuple[np.ndarray, np.ndarray, int, np.ndarray] | None:
    """Planning tasks and shifts would cost more than the sums. None if the columns need them."""
    (n, p), width = a.shape, 1 + a.shape[1] + b.size // len(b)
    if width > UNCHECKED_WIDTH or n * width**2 > _MOST_UNPLANNED_PRODUCTS:
        return None
    reader, scaling = Reader([a, b], n), gram.unit_scaling(width)
    slots = scratch("slots", gram.slot_size(reader, exact=True))[None]
    sums, parts = gram.new_sums(width, 1 + p), np.zeros((1, 2, width, p + 2))
    gram.add_exact(reader.table, (0, n, 1, 0, 1 + p), scaling, 1 + p, slots, sums, NO_LEVELS)
    if states.finish(sums, parts[0], 0, width) > states.OFF_CENTRE:
        return None
    found, stored = regression.blank_solutions(1, p, width - 1 - p), precision.of_type(a.dtype)
    state, moves = (parts, (scaling[:1], scaling[1:2]), np.array([stored])), np.empty((4, width))
    regression.solve_ordinary(*state, False, 0.0, _LEAST_PIVOT, moves, tuple(found))
    (clearance, least_size), squares = found.margins[0].tolist(), parts[0, 0, :, -1].tolist()
    ceiling = tiny.ceiling(stored, (max(squares[1 : 1 + p]) / n) ** 0.5, n)
    if clearance < PIVOT_SLACK * p or least_size < ceiling or min(squares) < 1e-100:
        return None
    rss = found.report[0, :, regression.RSS].copy()
    return found.coef[0], rss, p, singular_values(found.lower[0, 0].T)


def _fit(
    a: np.ndarray,
    b: np.ndarray,
    rcond: float | None,
    solver: str,
    n_jobs: int | None,
    stored: np.ndarray | None,
    in_place: bool,
) -> LeastSquaresFit:
    def total(reducer: MomentsPass) -> Any:
        if in_place and a.shape[1] <= UNCHECKED_WIDTH:
            with contextlib.suppress(NotFinite):  # a sweep will say where
                return Tasks(Block(len(a), [a], [b]), n_jobs).reduce(reducer)
        sweep = Sweep.discovering(ArraySource(a, b), _REQUEST, "lstsq", None, n_jobs)
        assert sweep is not None
        if sweep.design.categoricals:
            raise TypeError(
                "a holds text, but lstsq takes numbers. LinearRegression takes categories."
            )
        sweep.design.require_room(())
        return sweep.reduce(reducer)

    tolerance = None if rcond is None else min(RANK_TOLERANCE, max(rcond, 2e-15))

    def solve(moments: Moments) -> tuple[LeastSquaresFit, list[LeastSquaresFit]]:
        if stored is not None:
            moments.precision = stored
        fit = fit_least_squares(moments, fit_intercept=False, tolerance=tolerance)
        return fit, [fit]

    with using_threads(n_jobs):
        return with_enough_digits(total(MomentsPass(solver)), solve, total)
