"""What the solvers are given: checked first, and made only when its turn comes."""

import math
import numbers
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from fastlin.bench.problems import Problem
from fastlin.bench.reference import working_bytes
from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Request
from fastlin.system.limits import memory_limit

Arrays = tuple[np.ndarray, np.ndarray]
Input = tuple[dict[str, Any], Callable[[], Arrays]]  # a description, and the maker of X and y

BASE = Problem(20_000, 20)
_COPIES = 6  # X, and the hungriest peer's float64 copies and factors of it


def standard_problems(base: Problem = BASE) -> list[Problem]:
    """One problem, then its rows, columns and condition varied in turn."""
    return [
        base,
        *(replace(base, rows=rows) for rows in (1000, 200_000)),
        *(replace(base, columns=columns) for columns in (5, 100)),
        *(replace(base, condition=condition) for condition in (1e4, 1e8, 1e12)),
    ]


def prepare(problem: Problem | Arrays) -> Input:
    if isinstance(problem, Problem):
        _require_possible(problem)
        _require_room(problem.rows, problem.columns)
        return asdict(problem), lambda: problem.regression()[:2]
    if not isinstance(problem, tuple) or len(problem) != 2:
        raise TypeError(f"A problem is a Problem or a tuple (X, y), not {type(problem).__name__}.")
    X, y = map(np.asarray, problem)
    if X.ndim != 2 or y.shape != X.shape[:1] or not X.size:
        raise ValueError(
            f"X has shape {X.shape} and y has shape {y.shape}. Give X (rows, columns) and y "
            "(rows,), with at least one of each."
        )
    _require_room(*X.shape)
    if any(part.dtype.kind not in "biuf" or not np.isfinite(part).all() for part in (X, y)):
        raise ValueError("X and y must hold finite real numbers. Drop or encode the other values.")
    dtype = "float32" if X.dtype == y.dtype == np.float32 else "float64"
    order: Any = "F" if np.isfortran(X) else "C"
    description = {"rows": len(X), "columns": X.shape[1], "dtype": dtype, "order": order}
    return description, lambda: (np.asarray(X, dtype, order), np.ascontiguousarray(y, dtype))


def read_arrays(source: Source, intercept: bool) -> Arrays:
    """A source's complete rows as float64, after a column of ones if there is an intercept."""
    blocks, rows, known_rows = [], 0, source.count_rows() or 0
    for chunk in source.chunks(Request()):
        block = _numbers(chunk, drops=source.missing == "drop")
        rows += len(block)
        _require_room(max(rows, known_rows), block.shape[1])
        blocks.append(np.insert(block, 0, 1, axis=1) if intercept else block)
    if not rows:
        raise ValueError("The data have no complete rows. Give a file with at least one.")
    table = np.vstack(blocks)
    return np.ascontiguousarray(table[:, :-1]), table[:, -1].copy()


def _numbers(chunk: Chunk, drops: bool) -> np.ndarray:
    """The features and then the target."""

    def column(index: int) -> str:
        names = chunk.names or ()
        return f"column {names[index]!r}" if index < len(names) else "a used column"

    columns: list[np.ndarray] = []
    for part in [*chunk.parts, chunk.target]:
        if not isinstance(part, np.ndarray):
            raise ValueError(
                f"In {chunk.origin}, {column(len(columns))} holds text or categories, but the "
                "solvers take numbers. List only numeric columns in --features."
            )
        columns.extend(np.atleast_2d(part.T))
    block = np.array(columns, float).T
    if (refused := np.isinf(block) if drops else ~np.isfinite(block)).any():
        row, index = np.argwhere(refused)[0]
        fault = "infinite. Correct it"
        if np.isnan(block[row, index]):
            fault = "missing. Fill it in, or skip such rows with missing='drop'"
        raise ValueError(f"At {chunk.place(row)}, {column(index)} is {fault}.")
    return block[~np.isnan(block).any(axis=1)]


def _require_possible(problem: Problem) -> None:
    for name in "rows", "columns":
        if not isinstance(value := getattr(problem, name), numbers.Integral) or value < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}.")
    for name, least in ("condition", 1), ("noise", 0):
        if not least <= (value := getattr(problem, name)) < math.inf:
            raise ValueError(f"{name} must be a finite number of at least {least}, not {value!r}.")
    if problem.dtype not in ("float32", "float64") or problem.order not in ("C", "F"):
        raise ValueError("A problem's dtype is 'float32' or 'float64', and its order 'C' or 'F'.")
    if problem.weighted:
        raise ValueError("The compared solvers take no weights. Leave `weighted` out.")


def _require_room(rows: int, columns: int) -> None:
    needed = _COPIES * 8 * int(rows) * (int(columns) + 1) + working_bytes(int(columns))
    if needed > memory_limit():
        raise ValueError(
            f"Comparing solvers on {rows:,} × {columns:,} values takes about {needed // 10**9:,} "
            f"GB with their copies, and this machine has {memory_limit() // 10**9:,} GB. Use "
            "fewer rows or columns."
        )
