"""Least squares and ridge regression, solved from the moments of one sweep."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from fastlin.design.design import Design
from fastlin.kernels import regression
from fastlin.linalg.cholesky import LARGEST_EXACT_ORDER, RANK_TOLERANCE, Cholesky, noise_floor
from fastlin.linalg.double_double import DoubleDouble
from fastlin.linalg.minimum_norm import Dependencies, undetermined
from fastlin.linalg.svd import singular_values
from fastlin.moments.many_levels import as_terms
from fastlin.moments.noise import Suspects, Targets, lacks_clearance, may_hold_noise
from fastlin.moments.passes import MomentsPass
from fastlin.moments.state import CHECKED, UNCHECKED, Moments
from fastlin.rows.passes import State

# Unchecked float64 sums leave at most a digit or two of a column this nearly dependent.
_UNCHECKED_TOLERANCE = 2e-7
_NO_DIGIT = (
    "The columns are so nearly collinear that solver='cholesky' would give no correct digit. "
    "Use solver='auto'."
)
COEFFICIENT_OVERFLOWS = "A coefficient overflows float64. Scale the target down or the columns up."
Result = TypeVar("Result")
_NO_COLUMNS = np.zeros(0, np.int64)


@dataclass(slots=True)
class LeastSquaresFit:
    coef: np.ndarray  # (targets, terms)
    rank: int
    undetermined: np.ndarray  # the collinear terms
    # The rest is in the scaled units of `moments`.
    moments: Moments
    mean: DoubleDouble  # of [1, X, Y], or zeros if the columns were not centred
    factor: Cholesky
    scaled_coef: DoubleDouble
    report: np.ndarray  # as `kernels.regression` lays it out
    anchor: int | None  # a constant column of X that stood in for the intercept

    @property
    def scaled_rss(self) -> np.ndarray:
        return self.report[:, regression.SCALED_RSS]

    @property
    def rss(self) -> np.ndarray:
        return self.report[:, regression.RSS].copy()

    def for_target(self, target: int) -> LeastSquaresFit:
        if len(self.coef) == 1:
            return self
        one, m = slice(target, target + 1), 1 + self.moments.n_features
        return replace(
            self,
            coef=self.coef[one],
            moments=self.moments.for_target(target),
            mean=self.mean[np.append(np.arange(m), m + target)],
            scaled_coef=self.scaled_coef[one],
            report=self.report[one],
        )

    def coef_low(self) -> np.ndarray:
        """What rounding the coefficients to float64 lost."""
        scale, m = self.moments.scale, 1 + self.moments.n_features
        return self.scaled_coef.parts[1] * (scale[1:m] / scale[m:, None])

    def unrounded(self) -> DoubleDouble:
        """Each target's intercept and coefficients."""
        scale, m = self.moments.scale, 1 + self.moments.n_features
        rows = DoubleDouble.zeros(len(self.coef), m)
        rows[:, 0] = self._at_zero()
        rows[:, 1:] = self.scaled_coef
        return rows.scaled(np.append(1.0, scale[1:m]) / scale[m:, None])

    def cancels(self) -> bool:
        """Whether the parts of a prediction are so large that float64 would blur their sum."""
        m = 1 + self.moments.n_features
        spread = self.moments.gram.rounded[m:, -1] / self.moments.weight
        sizes = np.abs(self.scaled_coef.rounded * self.mean.rounded[1:m]).sum(axis=1)
        return bool((sizes > 1e5 * np.sqrt(spread)).any())

    def centre(self) -> np.ndarray:
        """The features' means, about which predictions lose the fewest digits."""
        m = 1 + self.moments.n_features
        return self.mean.rounded[1:m] / self.moments.scale[1:m]

    def intercept(self) -> np.ndarray:
        return self.report[:, regression.INTERCEPT].copy()

    def _at_zero(self) -> DoubleDouble:
        m = 1 + self.moments.n_features
        return self.mean[m:].minus_dots(self.scaled_coef, self.mean[1:m])

    def values_at(self, centre: np.ndarray | None = None) -> np.ndarray:
        """The predictions at a point, by default the centre, from the unrounded coefficients."""
        if centre is None:
            return self.report[:, regression.AT_CENTRE].copy()
        scale, m = self.moments.scale, 1 + self.moments.n_features
        point = DoubleDouble.of(-centre * scale[1:m])
        return self._at_zero().minus_dots(self.scaled_coef, point).rounded / scale[m:]

    def root(self) -> np.ndarray:
        """R with R'R = X'WX in the user's units. X is centred if there is an intercept."""
        scale, m = self.moments.scale, 1 + self.moments.n_features
        root = self.factor.root()
        if self.anchor is not None:
            root = np.concatenate([self.mean.parts[:1, 1:m] * self.moments.weight**0.5, root])
        return root / (scale[1:m] * scale[0] ** 0.5)

    def singular_values(self, root: np.ndarray | None = None) -> np.ndarray:
        """`root` stands in for the fit's own, to give those of other terms."""
        count = min(self.moments.n_rows, self.coef.shape[1])
        found = singular_values(self.root() if root is None else root)
        return found[:count] if len(found) >= count else np.pad(found, (0, count - len(found)))

    def needs_exact_sums(self) -> bool:
        """Whether the coefficients are so small beside the residual that float64 sums blur them."""
        return (
            self.moments.rounding == CHECKED and self.factor.rank > 0 and self.residual_exceeds(3e4)
        )

    def residual_exceeds(self, factor: float) -> bool:
        """Whether the residual magnifies the sums' errors in the coefficients by this factor."""
        return max(self.report[:, regression.FAINTNESS].tolist()) > factor**2


def fit_least_squares(
    moments: Moments, fit_intercept: bool, alpha: float = 0.0, tolerance: float | None = None
) -> LeastSquaresFit:
    """Minimise sum_i w_i (y_i - intercept - x_i @ coef)^2 + alpha |coef|^2 for each target.

    Among equally good coefficients, choose the shortest in the user's units. Columns of
    rounding noise do not count, unless a `tolerance` is given to decide the rank alone.
    """
    if alpha:
        moments = moments.with_room_for(alpha)
    # Centring removes the intercept from the system, so it is not penalised. A constant column is
    # an intercept by another name, and centring for it keeps the digits of columns far from 0.
    anchor = None if fit_intercept or alpha else _constant_column(moments)
    if anchor is None and (fit := _fit_if_ordinary(moments, fit_intercept, alpha, tolerance)):
        return fit

    m, scale, centred = 1 + moments.n_features, moments.scale, fit_intercept or anchor is not None
    mean, s_xx, s_xy, s_yy = moments.scatter(centred)
    penalty = alpha * scale[1:m] * scale[0] * scale[1:m]
    if alpha:
        s_xx.add_to_diagonal(penalty)
    least = _UNCHECKED_TOLERANCE if moments.rounding == UNCHECKED else tolerance or RANK_TOLERANCE
    floor = noise_floor(s_xx.diagonal(), moments.weight * mean.rounded[1:m] ** 2, least)
    factor, n_free = s_xx.factorise(floor), moments.n_rows - centred
    # With too few rows, it is the penalty that settles the coefficients, however small it is.
    judges_noise = tolerance is None and not (alpha and n_free < m)
    doubtful = factor is None or (judges_noise and may_hold_noise(moments, factor))
    if factor is None or (doubtful and moments.dense() is not moments):
        return fit_least_squares(moments.dense(), fit_intercept, alpha, tolerance)
    if moments.rounding == UNCHECKED and np.isfinite(floor[factor.dropped]).any():
        raise np.linalg.LinAlgError(_NO_DIGIT)
    suspects = Suspects.among(moments, s_xx.lower, factor, centred) if doubtful else None
    if suspects and (noise := suspects.noise(Targets(s_xy, s_yy, n_free))):
        factor = noise.factorise(s_xx.lower, floor)
    beta = factor.solve(s_xy)
    rss = s_yy.minus_dots(beta, s_xy + beta * penalty if alpha else s_xy).rounded

    rank, dropped, open_terms = factor.rank, factor.dropped, _NO_COLUMNS
    if anchor is not None:
        beta[:, anchor] = mean[m:].minus_dots(beta, mean[1:m]) / mean[1 + anchor]
        rank += 1
    coef, report = np.empty(beta.shape), np.empty((len(rss), regression.REPORT))
    least_pivot = factor.pivots().min(initial=1)

    def describe() -> None:
        report[:, regression.SCALED_RSS], squares = rss, factor.squares.copy()
        slopes = np.ascontiguousarray(beta.parts)
        if not regression.describe(mean.parts, slopes, scale, squares, least_pivot, coef, report):
            raise ValueError(COEFFICIENT_OVERFLOWS)

    describe()
    if rank < m - 1:
        combination, constant = factor.dependencies(), None
        if anchor is not None:
            blur = factor.blur_at_zero(combination, mean.rounded[1:m], moments.weight)
            combination, dropped = _through_anchor(combination, dropped, mean[1:m], anchor, blur)
            constant = anchor, mean[1:m] * np.sqrt(moments.weight)
        open_terms = undetermined(dropped, combination)
        beta, moved = Dependencies(
            dropped, combination, s_xx, factor, scale[1:m], moments.precision, constant
        ).shortest(beta, np.abs(rss), scale[m:])
        if moved:
            gradient = s_xy - s_xx.times(beta) + (beta * penalty if alpha else 0.0)
            rss = s_yy.minus_dots(beta, s_xy + gradient).rounded
        describe()
    fit = LeastSquaresFit(coef, rank, open_terms, moments, mean, factor, beta, report, anchor)
    if moments.rounding == UNCHECKED and least_pivot < 1e-4 and fit.residual_exceeds(1e11):
        raise np.linalg.LinAlgError(_NO_DIGIT)
    return fit


def _fit_if_ordinary(
    moments: Moments, centred: bool, alpha: float, tolerance: float | None
) -> LeastSquaresFit | None:
    """All the steps in one kernel, for few columns of which none is in doubt."""
    p, q = moments.n_features, len(moments.scale)
    if p > LARGEST_EXACT_ORDER or moments.rounding == UNCHECKED:
        return None
    found = regression.blank_solutions(1, p, q - 1 - p)
    state = moments.gram.parts[None], (moments.scale[None], moments.shift[None]), moments.precision
    settings = centred, float(alpha), tolerance or RANK_TOLERANCE
    regression.solve_ordinary(*state, *settings, np.empty((4, q)), tuple(found))
    clearance, least_size = found.margins[0].tolist()
    if not clearance or lacks_clearance(moments, p, clearance, least_size):
        return None
    return LeastSquaresFit(
        coef=found.coef[0],
        rank=p,
        undetermined=_NO_COLUMNS,
        moments=moments,
        mean=DoubleDouble(found.mean[0]),
        factor=Cholesky.found(found.lower[0], found.order[0], found.columns[0]),
        scaled_coef=DoubleDouble(found.beta[0]),
        report=found.report[0],
        anchor=None,
    )


def _constant_column(moments: Moments) -> int | None:
    squares = moments.gram.parts[0, 1 : 1 + moments.n_features, -1]
    if all(squares.tolist()):
        return None
    constant = np.flatnonzero((squares == 0) & (moments.shift[1 : 1 + len(squares)] != 0))
    return int(constant[0]) if len(constant) else None


def _through_anchor(
    combination: np.ndarray, dropped: np.ndarray, mean: DoubleDouble, anchor: int, blur: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Turn dependencies among centred columns into dependencies that use the constant column."""
    others = dropped != anchor
    combination, dropped = combination[others], dropped[others]
    left_over = (mean[dropped] - DoubleDouble.of(combination) @ mean).rounded
    noise = RANK_TOLERANCE * (np.abs(combination) * np.abs(mean.rounded)).sum(axis=1)
    noise += blur[others]
    combination[:, anchor] = (
        np.where(np.abs(left_over) > noise, left_over, 0.0) / mean.rounded[anchor]
    )
    return combination, dropped


def require_penalty_count(alphas: np.ndarray, n_targets: int) -> None:
    if len(alphas) not in (1, n_targets):
        raise ValueError(
            f"alpha has {len(alphas)} entries for {n_targets} target(s). "
            "Give one number, or one for each target."
        )


def in_terms(design: Design, moments: Moments) -> tuple[Design, Moments]:
    """Settle the levels that some row has, and make their indicators columns like any other."""
    if not moments.levels:
        return design, moments
    if design.levels is None:
        design = design.frozen(moments.used_levels())
    assert design.levels is not None
    return design, as_terms(moments.with_levels(design.levels), design.layout)


def fit_targets(moments: Moments, fit_intercept: bool, alphas: np.ndarray) -> list[LeastSquaresFit]:
    """One fit for all the targets, or one for each if each has a penalty of its own."""
    require_penalty_count(alphas, moments.n_targets)
    if len(alphas) == 1:
        return [fit_least_squares(moments, fit_intercept, alphas[0])]
    return [
        fit_least_squares(moments.for_target(k), fit_intercept, a) for k, a in enumerate(alphas)
    ]


def with_enough_digits(
    state: State,
    solve: Callable[[State], tuple[Result, Iterable[LeastSquaresFit]]],
    sum_again: Callable[[MomentsPass], State] | None,
) -> Result:
    """Solve from the state, or from exact sums if those can be had and some fit needs them."""
    result, fits = solve(state)
    if sum_again and any(fit.needs_exact_sums() for fit in fits):
        return solve(sum_again(MomentsPass("exact")))[0]
    return result
