"""Which columns are so small that they may be what rounding left of 0.

A column in a small unit looks the same, so the larger a column is, the more must speak against it.
Spreads and sizes are root mean squares in the user's units, about the mean and about 0.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlin.linalg.double_double import DOUBLE
from fastlin.rows import precision

# Below this, both absolutely and beside the largest column, nothing more need speak against one.
TINY = 1e-11
# A column below this is too small even to be the square of a rounding error: its unit is odd.
_TOO_TINY = 1e-40
# Rounding leaves up to four epsilons of a value, and seldom less than this share of that.
_LEAST_RESIDUE = 1 / 64
_DOUBLE, _SINGLE = 4 * DOUBLE, precision.of_type(np.dtype("f4"))
_UNSEEN_SIZE = 500  # of what a lone column may be computed from, unless the rows count further
_PARTNER_CORRELATION = 0.15
_WAVE_SLACK = 0.02  # in the mean square of a wave, for a last period that is cut short


def ceiling(stored: float, largest: float = np.inf, n_rows: int = 0) -> float:
    """No column of this precision is tiny if its spread is greater."""
    error = _DOUBLE if stored <= _DOUBLE else _SINGLE
    return max(TINY, min(error ** (1 / 3), error * max(largest, n_rows, _UNSEEN_SIZE)))


def is_tiny(spreads: np.ndarray, sizes: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Those far below the largest column, and those of the size of another's rounding errors."""
    unit, error = min(sizes.max(), 1.0), _errors(stored)
    is_residue = _has_source(spreads, sizes, error) & _is_small(spreads, error)
    return ((spreads < TINY * unit) | is_residue) & (spreads > _TOO_TINY * unit)


def is_tiny_alone(spreads: np.ndarray, stored: np.ndarray, n_rows: int) -> np.ndarray:
    """For the only column beside an intercept, which has no other to be measured against."""
    error = _errors(stored)
    is_residue = (spreads > _LEAST_RESIDUE * error) & (spreads < error * max(n_rows, _UNSEEN_SIZE))
    return is_residue & _is_small(spreads, error)


def is_vanishing_wave(
    spreads: np.ndarray,
    sizes: np.ndarray,
    stored: np.ndarray,
    n_rows: int,
    correlations: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> np.ndarray:
    """Those like sin(pi t) at whole t, whose noise grows with t.

    Its partner cos(pi t) gives it away, being 1 or -1. One that is not very small must also be
    correlated with that partner, as the error of pi makes it, or have beside it both t and the
    other waves, whose mean square is a half.
    """
    error = _errors(stored)
    small = spreads < np.minimum(error ** (1 / 3), error * max(sizes.max(), n_rows))
    small &= spreads > _LEAST_RESIDUE * error
    slack = _SINGLE + spreads.max(where=small, initial=0) ** 2
    partners = np.flatnonzero((np.abs(sizes - 1) < slack) & (spreads > 0.5))
    correlated = np.abs(correlations(np.flatnonzero(small), partners)) > _PARTNER_CORRELATION
    among_waves = np.count_nonzero(np.abs(np.minimum(sizes, 2) ** 2 - 0.5) < _WAVE_SLACK) >= 2
    plausible = _is_small(spreads, error) | (among_waves & _has_source(spreads, sizes, error))
    small[small] = (correlated | plausible[small, None]).any(axis=1)
    return small


def _errors(stored: np.ndarray) -> np.ndarray:
    """float16 only stores what was computed in float32 or better."""
    return np.clip(stored, _DOUBLE, _SINGLE)


def _has_source(spreads: np.ndarray, sizes: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Whether some column's rounding errors would have about this spread."""
    ranked, least = np.sort(sizes), np.minimum(spreads, 1.0) / error
    return ranked.searchsorted(least / _LEAST_RESIDUE) > ranked.searchsorted(least)


def _is_small(spreads: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Below 3e-9 in float64 and 7e-5 in float32. Above that, small units are too common."""
    return spreads < 0.1 * np.sqrt(error)
