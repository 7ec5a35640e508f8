"""LinearRegression and Ridge."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin

from fastlin.design.design import Design
from fastlin.design.origins import PlainPowers
from fastlin.estimator.base import Fitted, warn_of_collinearity
from fastlin.estimator.exclusive import lock_of
from fastlin.estimator.folds import sweeps_twice
from fastlin.estimator.inference import Inference, require_level
from fastlin.estimator.learned import Learned, Solution
from fastlin.estimator.one_pass import OnePassModel
from fastlin.estimator.parameters import flag, require_choice, require_number
from fastlin.estimator.reading import as_source, reduce_or_refuse
from fastlin.inference.scores import Residuals
from fastlin.inference.summary import Summary, critical_value
from fastlin.inference.tables import SummaryRequest
from fastlin.models.least_squares.fit import (
    LeastSquaresFit,
    fit_targets,
    in_terms,
    require_penalty_count,
    with_enough_digits,
)
from fastlin.models.least_squares.table import GaussianNoise, inverse_cross_products, linear_summary
from fastlin.models.least_squares.validation import Validation
from fastlin.models.least_squares.wide_fit import fit_if_wide
from fastlin.moments.passes import MomentsPass, require_solver
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap, PreciseLinearMap
from fastlin.prediction.losses import Errors, ErrorsPass
from fastlin.prediction.quadratic import Interval
from fastlin.rows.passes import RowRule
from fastlin.rows.sweep import Sweep
from fastlin.sources.base import Source
from fastlin.system.threads import using_threads


class Regressor(MultiOutputMixin, RegressorMixin, Inference):
    coef_ = Fitted[np.ndarray]()
    intercept_ = Fitted[Any]()
    rank_ = Fitted[int]()
    rss_ = Fitted[Any]()  # the weighted residual sum of squares

    _flattens_one_target = True  # as scikit-learn's ridge models do, for y of shape (n, 1)

    def _prediction(self) -> tuple[RowRule, Callable[[np.ndarray], np.ndarray]]:
        solution = self._solution()
        flat = solution.attributes["coef_"].ndim == 1
        return solution.rule, _first_column if flat else np.asarray

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R² of the predictions, averaged over targets."""
        sweep = self._sweep(as_source(X, y, sample_weight), self._solution().design, "numbers")
        return float(self._errors(sweep).r2().mean())

    def _errors(self, sweep: Sweep, absolute: bool = False) -> Errors:
        rule = self._solution().rule
        assert isinstance(rule, LinearMap)
        return Errors(reduce_or_refuse(sweep, ErrorsPass(rule, absolute)))

    def _losses(self, sweep: Sweep) -> dict[str, Any]:
        errors = self._errors(sweep, absolute=True)
        return {
            "squared_error": float(errors.squared().mean()),
            "absolute_error": float(errors.absolute().mean()),
            "log_likelihood": float(errors.log_likelihood(self._most_likely_sigma()).sum()),
            "n_obs": errors.n_obs,
        }

    def _fits(self, learned: Learned) -> tuple[Design, list[LeastSquaresFit]]:
        design, moments = in_terms(learned.design, learned.state)
        with using_threads(self.n_jobs):
            return design, fit_targets(
                moments, learned.settings["fit_intercept"], _penalties(learned)
            )

    def _learn(
        self, sweep: Sweep, settings: dict[str, Any], solver: str, summed: Moments | None = None
    ) -> Learned:
        """The fit to the sweep's rows, whose moments may be in hand."""
        if summed is None and (wide := fit_if_wide(sweep, solver, settings)):
            learned = Learned.of(sweep, settings, wide.rows, wide.rows.block.n_rows)
            warn_of_collinearity(wide.design, wide.undetermined)
            fit = wide.fit
            rule = LinearMap(wide.design.layout, fit.coef, fit.at_centre, fit.centre)
            shown = self._shown(learned, fit.coef, fit.intercept, fit.rss, wide.rank)
            learned.solution = Solution(wide.design, rule, shown)
            return learned

        def solve(moments: Moments) -> tuple[Any, list[LeastSquaresFit]]:
            learned = Learned.of(sweep, settings, moments)
            design, fits = self._fits(learned)
            return (learned, design, fits), fits

        sweep.design.require_room(())
        total, replayable = functools.partial(reduce_or_refuse, sweep), sweep.source.replayable
        summed = summed or total(MomentsPass(solver, last_chance=not replayable))
        learned, design, fits = with_enough_digits(summed, solve, total if replayable else None)
        learned.solution = self._present(learned, design, fits)
        return learned

    def _most_likely_sigma(self) -> np.ndarray:
        """The maximum-likelihood standard deviation of each target's noise."""
        learned = self._require_fit()
        if learned.is_wide:
            return np.sqrt(np.ravel(self.rss_) / learned.n_obs)
        fit_intercept = learned.settings["fit_intercept"]
        noises = [GaussianNoise(fit, fit_intercept) for fit in self._fits(learned)[1]]
        return np.concatenate([noise.sigma(noise.n) for noise in noises])

    def _fit_for(self, target: int) -> tuple[Design, LeastSquaresFit, float]:
        """The fit to one target, and its penalty."""
        learned = self._require_fit()
        (design, fits), alphas = self._fits(learned), _penalties(learned)
        if len(fits) > 1:
            return design, fits[target], float(alphas[target])
        return design, fits[0].for_target(target), float(alphas[0])

    def _table(self, target: int, request: SummaryRequest) -> Summary:
        design, fit, alpha = self._fit_for(target)
        fit_intercept = self._require_fit().settings["fit_intercept"]
        return linear_summary(fit, design, fit_intercept, alpha, request)

    def _residuals(self, sweep: Sweep, target: int) -> tuple[Sweep, Residuals]:
        rule, moments = self._solution().rule, self._require_fit().state
        assert isinstance(rule, LinearMap)
        residuals = Residuals(
            rule.for_target(target),
            target,
            moments.n_targets,
            unit=moments.scale[1 + moments.n_features + target],
            weight_unit=moments.scale[0],
        )
        return sweep, residuals

    def predict_interval(
        self, X: Any, level: float = 0.95, kind: str = "prediction", *, weights: str = "precision"
    ) -> tuple[Any, Any]:
        """The lower and upper ends, for a new observation of weight 1 or for the mean."""
        require_level(level)
        require_choice("kind", kind, ("prediction", "mean"))
        require_choice("weights", weights, ("precision", "frequency"))
        learned = self._require_fit()
        if _penalties(learned).any():
            raise ValueError(
                "A penalty biases the predictions, so they have no intervals. Fit "
                "LinearRegression for those."
            )
        design, (fit,) = self._fits(learned.but(settings={**learned.settings, "alpha": 0.0}))
        noise = GaussianNoise(fit, learned.settings["fit_intercept"], weights == "frequency")
        if noise.df <= 0:
            raise ValueError(
                "No rows are left over to estimate the noise. Fit more rows or fewer terms."
            )
        leverage = inverse_cross_products(fit, design.layout, noise.centred).leverage()
        multiples = critical_value(level, noise.df) * noise.sigma(noise.df)
        rule = Interval(self._solution().rule, leverage, float(kind == "prediction"), multiples)
        return self._bounds(X, rule, np.asarray)

    def _solve(self, learned: Learned) -> Solution:
        return self._present(learned, *self._fits(learned))

    def _present(self, learned: Learned, design: Design, fits: list[LeastSquaresFit]) -> Solution:
        warn_of_collinearity(design, max((fit.undetermined for fit in fits), key=len), stacklevel=5)
        centre = fits[0].centre()
        point = centre if len(fits) > 1 else None
        rows = [(fit.coef, fit.rss, fit.intercept(), fit.values_at(point)) for fit in fits]
        coef, rss, intercept, offset = (
            rows[0] if len(fits) == 1 else map(np.concatenate, zip(*rows, strict=True))
        )
        rule = LinearMap(design.layout, coef, offset, centre)
        if design.n_expanded and any(fit.cancels() for fit in fits):
            low = np.concatenate([fit.coef_low() for fit in fits])
            rule = PreciseLinearMap(design.layout, coef, offset, centre, low)
        if design.has_origins:
            plain = np.vstack([PlainPowers(design).coefficients(fit.unrounded()) for fit in fits])
            coef, intercept = plain[:, 1:].copy(), plain[:, 0].copy()
        return Solution(design, rule, self._shown(learned, coef, intercept, rss, fits[0].rank))

    def _shown(
        self, learned: Learned, coef: np.ndarray, intercept: np.ndarray, rss: np.ndarray, rank: int
    ) -> dict[str, Any]:
        single = 0 if learned.target.ndim == 1 else slice(None)
        return {
            "coef_": coef[0 if len(rss) == 1 and self._flattens_one_target else single],
            "intercept_": intercept[single] if learned.settings["fit_intercept"] else 0.0,
            "rank_": rank,
            "rss_": rss[single],
        }


class LeastSquares(Regressor, OnePassModel):
    fit_intercept: bool
    solver: str
    positive: bool

    def _settings(self) -> dict[str, Any]:
        require_solver(self.solver)
        if self.positive:
            raise ValueError(
                "positive=True is not supported. Use scipy.optimize.nnls for that constraint."
            )
        return {
            **super()._settings(),
            "fit_intercept": flag("fit_intercept", self.fit_intercept),
            "alpha": 0.0,
        }

    def _ignores_origins(self, design: Design) -> bool:
        settings = self._settings()
        return design.spans_constant(settings["fit_intercept"]) and not np.any(settings["alpha"])

    def _pass(self) -> MomentsPass:
        return MomentsPass(self.solver, last_chance=True)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to arrays or frames, or to a source from `scan` or `chunks`."""
        settings, source = self._settings(), as_source(X, y, sample_weight)
        self._learned = self._learn(self._first_sweep(source, wide=True), settings, self.solver)
        return self

    def _fold_losses(self, source: Source, cv: Any, X: Any, y: Any) -> list[dict[str, Any]]:
        settings = self._settings()
        sweep = self._first_sweep(source, sweeps_twice(source, False), wide=True)
        alphas, fit_intercept = np.ravel(settings["alpha"])[None], settings["fit_intercept"]
        found = Validation(sweep, self.solver, fit_intercept).k_fold(alphas, cv, X, y, shown=True)
        warn_of_collinearity(
            found.design, found.undetermined, "the folds concerned got the shortest that fit"
        )
        return [
            {
                "squared_error": fold.squared_error.mean(),
                "r2": fold.r2.mean(),
                "train_squared_error": fold.train_squared_error.mean(),
                "n_obs": fold.n_obs,
            }
            for fold in found.folds
        ]

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add rows. The result is that of one fit to all the rows so far."""
        with lock_of(self):
            learned = self._add_rows(X, y, sample_weight)
            if learned:
                _penalties(learned)  # a wrong number of them is refused now, not at the solve
            self._learned = learned
        return self


class LinearRegression(LeastSquares):
    """Minimise sum(w * (y - intercept - X @ coef)**2), with the shortest coef among equals.

    `solver="auto"` keeps every digit that the data allow. "cholesky" sums in float64 only, and
    "qr" uses Householder reflections. `copy_X` has no effect: X is neither copied nor changed.
    """

    _flattens_one_target = False

    def __init__(
        self,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        basis: Mapping[Any, Any] | None = None,
        unseen: str = "raise",
        n_jobs: int | None = None,
        verbose: bool = False,
        copy_X: bool = True,
        tol: None = None,
        positive: bool = False,
    ) -> None:
        self.fit_intercept, self.solver = fit_intercept, solver
        self.basis, self.unseen, self.n_jobs, self.verbose = basis, unseen, n_jobs, verbose
        self.copy_X, self.tol, self.positive = copy_X, tol, positive

    def _settings(self) -> dict[str, Any]:
        if self.tol is not None:
            raise ValueError(
                "tol would drop columns by their units, so it is not supported. Leave it out, or "
                "call fastlin.lstsq(X, y, rcond=tol) for that cut-off."
            )
        return super()._settings()

    @property
    def singular_(self) -> np.ndarray:
        """The singular values of the weighted terms, centred if there is an intercept."""
        learned, solution = self._require_fit(), self._solution()
        if not (factored := learned.factored()):
            design, (fit, *_) = self._fits(learned)
            root = PlainPowers(design).values(fit.root(), 0.0) if design.has_origins else None
            return fit.singular_values(root)
        values = factored.singular_values(solution.design.layout, learned.settings["fit_intercept"])
        values[self.rank_ :] = 0.0
        return values


class Ridge(LeastSquares):
    """Least squares plus alpha * sum(coef**2). The intercept is not penalised.

    `alpha` may have an entry for each target. The solve is direct, so `copy_X`, `max_iter`, `tol`
    and `random_state` have no effect.
    """

    def __init__(
        self,
        alpha: Any = 1.0,
        *,
        fit_intercept: bool = True,
        solver: str = "auto",
        basis: Mapping[Any, Any] | None = None,
        unseen: str = "raise",
        n_jobs: int | None = None,
        verbose: bool = False,
        copy_X: bool = True,
        max_iter: int | None = None,
        tol: float = 1e-4,
        positive: bool = False,
        random_state: Any = None,
    ) -> None:
        self.alpha, self.fit_intercept, self.solver = alpha, fit_intercept, solver
        self.basis, self.unseen, self.n_jobs, self.verbose = basis, unseen, n_jobs, verbose
        self.copy_X, self.max_iter, self.tol = copy_X, max_iter, tol
        self.positive, self.random_state = positive, random_state

    def _settings(self) -> dict[str, Any]:
        for alpha in [self.alpha] if type(self.alpha) is float else np.ravel(self.alpha).tolist():
            require_number("alpha", alpha)
        return {**super()._settings(), "alpha": np.array(self.alpha, dtype=float)}

    @property
    def n_iter_(self) -> int:
        """One direct solve."""
        self._require_fit()
        return 1


def _penalties(learned: Learned) -> np.ndarray:
    alphas = np.asarray(learned.settings["alpha"]).ravel()
    require_penalty_count(alphas, learned.n_targets)
    return alphas


def _first_column(values: np.ndarray) -> np.ndarray:
    return values[:, 0]
