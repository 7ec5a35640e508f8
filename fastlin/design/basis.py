"""Basis functions: f(x) = w_0 + sum_j w_j phi_j(x), expanded a block of rows at a time."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from fastlin.kernels import basis as kernels
from fastlin.kernels.cpu import LANES
from fastlin.linalg.double_double import DoubleDouble

Expansion = tuple[np.ndarray, np.ndarray | None]
Origin = tuple[float, ...]  # one for each column; () is 0 for all

_FAR = 2  # a column's distance from 0, in its own ranges, from which it gets an origin
_LARGEST_POWER = 2.0**400  # of an origin, so that plain coefficients and their sums stay in range


class Basis(ABC):
    """Turns one or several numeric columns into terms."""

    # The parameters that are learned from the data unless they are given.
    learns: ClassVar[str] = ""

    @property
    def is_ready(self) -> bool:
        return True

    def learned(self, values: np.ndarray, label: str) -> Basis:
        """This basis, made ready from distinct rows, (rows, columns), that span the data."""
        return self

    def checked(self, n_columns: int, label: str) -> Basis:
        """This basis, once it is known to suit so many columns."""
        return self

    @abstractmethod
    def n_terms(self, n_columns: int) -> int: ...

    @abstractmethod
    def term_names(self, columns: Sequence[str]) -> list[str]: ...

    @abstractmethod
    def expand(self, x: np.ndarray) -> Expansion:
        """From float64 (columns, rows): (terms, rows), and what rounding lost, if that is known."""


def _require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, numbers.Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def _as_rows(name: str, values: Any) -> tuple[tuple[float, ...], ...]:
    """Nested tuples of floats, which compare and hash. A flat sequence becomes one row."""
    rows = [values] if all(np.ndim(value) == 0 for value in values) else values
    result = tuple(tuple(float(value) for value in row) for row in rows)
    if not all(map(math.isfinite, itertools.chain(*result))):
        raise ValueError(f"{name} must be finite numbers.")
    return result


@dataclass(frozen=True)
class Polynomial(Basis):
    """Every product of the columns up to this total degree. Powers are kept to 32 digits."""

    degree: int

    def __post_init__(self) -> None:
        _require_count("Polynomial's degree", self.degree, 1)

    def n_terms(self, n_columns: int) -> int:
        return math.comb(n_columns + self.degree, self.degree) - 1

    def term_names(self, columns: Sequence[str]) -> list[str]:
        return [
            "*".join(
                columns[j] + f"^{power}" * (power > 1) for j, power in Counter(factors).items()
            )
            for factors in monomials(len(columns), self.degree)[0]
        ]

    def origin_for(self, x: np.ndarray) -> Origin:
        """Where to take the powers from, given some rows as (columns, rows)."""
        x = x[:, np.isfinite(x).all(axis=0)]
        if self.degree < 2 or not x.size:
            return ()
        origin = []
        for low, middle, high in np.quantile(x, [0.05, 0.5, 0.95], axis=1, method="nearest").T:
            is_far = max(low, -high) > _FAR * (high - low) and not 0 < high - low <= math.ulp(
                middle
            )
            in_range = middle != 0 and self.degree * abs(math.log2(abs(middle))) < math.log2(
                _LARGEST_POWER
            )
            # A round number near the middle, rather than the value of a row.
            step = 2.0 ** (math.frexp(high - low)[1] - 3) if high > low else math.ulp(middle)
            origin.append(round(middle / step) * step if is_far and in_range else 0.0)
        return tuple(origin) if any(origin) else ()

    def expand(self, x: np.ndarray, origin: Origin = ()) -> Expansion:
        terms = np.empty((2, self.n_terms(len(x)), x.shape[1]))
        terms[0, : len(x)], terms[1, : len(x)] = x, 0.0
        if origin:
            terms[:, : len(x)] = (
                DoubleDouble(terms[:, : len(x)]) - np.array(origin)[:, None]
            ).parts
        kernels.monomials(monomials(len(x), self.degree)[1], terms)
        return terms[0], terms[1]


@functools.lru_cache(maxsize=64)
def monomials(n_columns: int, degree: int) -> tuple[list[tuple[int, ...]], np.ndarray]:
    """The factors of each term, and the kernel's recipe for those above the first degree."""
    terms = [
        factors
        for power in range(1, degree + 1)
        for factors in itertools.combinations_with_replacement(range(n_columns), power)
    ]
    position = {factors: k for k, factors in enumerate(terms)}
    recipe = [(position[factors[:-1]], factors[-1]) for factors in terms[n_columns:]]
    return terms, np.array(recipe, dtype=np.int64).reshape(-1, 2)


@dataclass(frozen=True)
class Spline(Basis):
    """B-splines with `n_columns` columns, which leave the constant to the intercept.

    `knots` run from the lowest boundary to the highest, n_columns - degree + 2 in all. By default
    they lie at even quantiles of the distinct values. Beyond them the curve goes on as a straight
    line. Several columns, each with its own knots, give the tensor product.
    """

    n_columns: int | None = None
    degree: int = 3
    knots: Any = None

    learns = "knots"

    def __post_init__(self) -> None:
        _require_count("Spline's degree", self.degree, 1)
        if self.knots is not None:
            object.__setattr__(self, "knots", knots := _as_rows("knots", self.knots))
            if any(
                len(own) < 2 or (np.diff(own) <= 0).any() or len(own) != len(knots[0])
                for own in knots
            ):
                raise ValueError(
                    "knots must increase, include both boundaries, and be as many for each column."
                )
            implied = len(knots[0]) + self.degree - 2
            if self.n_columns not in (None, implied):
                raise ValueError(
                    f"{len(knots[0])} knots, boundaries included, make {implied} columns, not "
                    f"{self.n_columns}. Leave n_columns out, or change the knots."
                )
            object.__setattr__(self, "n_columns", implied)
        _require_count("Spline's n_columns", self.n_columns, self.degree)

    @property
    def is_ready(self) -> bool:
        return self.knots is not None

    def learned(self, values: np.ndarray, label: str) -> Spline:
        shares = np.linspace(0, 1, self.n_terms(1) - self.degree + 2)
        distinct = [_distinct(column, label) for column in values.T]
        return replace(self, knots=[np.quantile(column, shares) for column in distinct])

    def checked(self, n_columns: int, label: str) -> Spline:
        if self.knots is not None and len(self.knots) != n_columns:
            raise ValueError(
                f"The Spline of {label} needs a list of knots for each of its {n_columns} "
                "column(s)."
            )
        return self

    def n_terms(self, n_columns: int) -> int:
        return ((self.n_columns or 0) + 1) ** n_columns - 1

    def term_names(self, columns: Sequence[str]) -> list[str]:
        return [f"spline({', '.join(columns)})[{k + 1}]" for k in range(self.n_terms(len(columns)))]

    def expand(self, x: np.ndarray) -> Expansion:
        terms, *others = (
            self._all_splines(own, knots) for own, knots in zip(x, self.knots, strict=True)
        )
        for other in others:
            terms = (terms[:, None] * other).reshape(-1, x.shape[1])
        return terms[1:], None

    def _all_splines(self, x: np.ndarray, given: Sequence[float]) -> np.ndarray:
        degree, knots = self.degree, np.pad(given, self.degree, mode="edge")
        gains = np.zeros((degree, len(knots) - 1))
        for d, row in enumerate(gains):
            spans = knots[d + 1 :] - knots[: -d - 1]
            np.divide(1, spans, out=row[: len(spans)], where=spans > 0)
        inside, out = np.clip(x, given[0], given[-1]), np.empty((self.n_terms(1) + 1, len(x)))
        kernels.splines(inside, knots, gains, np.empty(len(knots) * LANES), out)
        # At a boundary only the two outermost splines have a slope.
        for end, beside in (0, 1), (-1, -2):
            beyond = np.flatnonzero(x < inside if end == 0 else x > inside)
            rise = (x[beyond] - given[end]) * (degree / (given[end] - given[beside]))
            out[end, beyond] += rise
            out[beside, beyond] -= rise
        return out


def _distinct(column: np.ndarray, label: str) -> np.ndarray:
    distinct = np.unique(column)
    if len(distinct) < 2:
        raise ValueError(
            f"{label}, or one that shares its basis, has only one value. Leave it out of the basis."
        )
    return distinct


@dataclass(frozen=True)
class Gaussian(Basis):
    """Radial bumps, exp(-|(x - centre) / width|^2 / 2).

    By default the centres spread over the data: at even quantiles of one column's distinct values,
    or by k-means on several standardised columns. `width` is a number, or one for each column; by
    default it is the mean distance from a centre to its nearest neighbour.
    """

    n_centres: int | None = None
    centres: Any = None
    width: Any = None

    learns = "centres"

    def __post_init__(self) -> None:
        if self.centres is not None:
            points = np.array(self.centres, dtype=float)
            object.__setattr__(
                self, "centres", _as_rows("centres", points.reshape(len(points), -1))
            )
            if self.n_centres not in (None, len(points)):
                raise ValueError(
                    f"{len(points)} centres were given, not {self.n_centres}. Leave n_centres out."
                )
            object.__setattr__(self, "n_centres", len(points))
        _require_count("Gaussian's n_centres", self.n_centres, 1)
        if self.width is None and self.centres is not None:
            spread = np.array([_deviation(column) for column in np.transpose(self.centres)])
            spread = np.where(spread > 0, spread, spread.max() or 1.0)
            object.__setattr__(self, "width", _spacing(np.array(self.centres) / spread) * spread)
        if self.width is not None:
            object.__setattr__(self, "width", _as_rows("width", np.ravel(self.width))[0])
            if not min(self.width) > 0:
                raise ValueError(
                    "A Gaussian needs a positive width, or two or more distinct centres to take "
                    "it from."
                )

    @property
    def is_ready(self) -> bool:
        return self.centres is not None

    def learned(self, values: np.ndarray, label: str) -> Gaussian:
        count = self.n_terms(1)
        spread = np.array([_deviation(_distinct(column, label)) for column in values.T])
        if len(values) < count:
            raise ValueError(
                f"{label} has only {len(values)} distinct values for {count} centres. Ask for "
                "fewer."
            )
        if values.shape[1] == 1:
            centres = np.quantile(values, np.linspace(0, 1, count) if count > 1 else [0.5], axis=0)
        else:
            middle = values.mean(axis=0)
            centres = _k_means((values - middle) / spread, count) * spread + middle
        return replace(
            self, centres=centres, width=self.width or (_spacing(centres / spread) or 1.0) * spread
        )

    def checked(self, n_columns: int, label: str) -> Gaussian:
        centres_fit = not self.centres or len(self.centres[0]) == n_columns
        if not centres_fit or len(self.width or (1,)) not in (1, n_columns):
            raise ValueError(
                f"The Gaussian of {label} needs centres and widths with {n_columns} coordinate(s)."
            )
        return self

    def n_terms(self, n_columns: int) -> int:
        return self.n_centres or 0

    def term_names(self, columns: Sequence[str]) -> list[str]:
        return [f"gaussian({', '.join(columns)})[{k + 1}]" for k in range(self.n_terms(1))]

    def expand(self, x: np.ndarray) -> Expansion:
        out = np.empty((self.n_terms(1), x.shape[1]))
        kernels.bumps(x, np.array(self.centres), np.ones(len(x)) / self.width, out)
        return out, None


def _deviation(values: np.ndarray) -> float:
    largest = np.abs(values).max() or 1.0  # squares of the values themselves could overflow
    return float((values / largest).std() * largest)


def _spacing(points: np.ndarray) -> float:
    from scipy.spatial import KDTree

    return float(KDTree(points).query(points, k=2)[0][:, 1].mean()) if len(points) > 1 else 0.0


def _k_means(points: np.ndarray, count: int) -> np.ndarray:
    from scipy.cluster.vq import kmeans

    # A start at even steps through the sorted rows depends on neither chance nor units.
    start = points[np.lexsort(points.T)[(2 * np.arange(count) + 1) * len(points) // (2 * count)]]
    centres = kmeans(points, start)[0]
    return np.vstack([centres, start[: count - len(centres)]])


@dataclass(frozen=True)
class Function(Basis):
    """The user's own function. It takes one array for each column, and works row by row."""

    function: Callable[..., Any]
    n_outputs: int = 1

    @staticmethod
    def probed(function: Callable[..., Any], x: np.ndarray, label: str) -> Function:
        """Find the number of outputs from a few rows, and check that rows do not interact."""
        terms = Function(function)._call(x)
        if x.shape[1] > 1:
            halves = [Function(function)._call(half) for half in np.array_split(x, 2, axis=1)]
            if not np.allclose(np.hstack(halves), terms, rtol=1e-6, atol=0, equal_nan=True):
                raise ValueError(
                    f"The function of {label} gives a row different results in different company, "
                    "but it sees only a block of rows at a time. Compute any mean or scale "
                    "beforehand."
                )
        return Function(function, len(terms))

    def _call(self, x: np.ndarray) -> np.ndarray:
        complete = ~np.isnan(x).any(axis=0)
        given = (
            x
            if complete.all()
            else np.where(complete, x, np.nan_to_num(x[:, complete.argmax(), None]))
        )
        try:
            with np.errstate(all="ignore"):  # a result that is not finite is reported with its row
                values = np.asarray(self.function(*given)).astype(
                    float, casting="same_kind", copy=False
                )
        except TypeError as error:
            raise TypeError(
                f"The basis function {self._name} must take a NumPy array for each of its columns "
                f"and return real numbers, as np.log does. It failed with: {error}"
            ) from error
        if values.ndim not in (1, 2) or len(values) != x.shape[1]:
            raise ValueError(
                f"The basis function {self._name} returned the shape {values.shape} for "
                f"{x.shape[1]} rows. It must return one value, or one row of values, for each row."
            )
        return values.reshape(len(values), -1).T

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", "f").replace("<lambda>", "f")

    def n_terms(self, n_columns: int) -> int:
        return self.n_outputs

    def term_names(self, columns: Sequence[str]) -> list[str]:
        name = f"{self._name}({', '.join(columns)})"
        return (
            [name] if self.n_outputs == 1 else [f"{name}[{k + 1}]" for k in range(self.n_outputs)]
        )

    def expand(self, x: np.ndarray) -> Expansion:
        terms = self._call(x)
        if len(terms) != self.n_outputs:
            raise ValueError(
                f"The basis function {self._name} must always return {self.n_outputs} column(s)."
            )
        return terms, None


@dataclass(frozen=True)
class Unchanged(Basis):
    """Stands in for a basis that is not ready, and hands its columns to the pass."""

    def n_terms(self, n_columns: int) -> int:
        return n_columns

    def term_names(self, columns: Sequence[str]) -> list[str]:
        return list(columns)

    def expand(self, x: np.ndarray) -> Expansion:
        return x, None
