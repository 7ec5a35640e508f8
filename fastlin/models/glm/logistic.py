"""LogisticRegression."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.exceptions import ConvergenceWarning

from fastlin.design.categories import LevelSet, listing
from fastlin.design.design import Design
from fastlin.estimator.base import Fitted, shown_coefficients, warn_of_collinearity
from fastlin.estimator.classifier import (
    ProbabilisticClassifier,
    class_array,
    class_factors,
    require_two_classes,
)
from fastlin.estimator.inference import Inference, require_level
from fastlin.estimator.learned import Learned, Solution
from fastlin.estimator.parameters import flag, require_choice, require_number
from fastlin.estimator.reading import as_source
from fastlin.inference.scores import Residuals
from fastlin.inference.summary import Summary, critical_value
from fastlin.inference.tables import SummaryRequest
from fastlin.models.glm.coordinates import Specification
from fastlin.models.glm.fit import LogisticFit, fit_logistic
from fastlin.models.glm.recession import OutsideSeparation
from fastlin.models.glm.table import (
    ClassResiduals,
    common_factor,
    flat_direction,
    logistic_covariance,
    logistic_summary,
    weight_unit,
    why_no_logistic_errors,
)
from fastlin.prediction.linear import LinearMap
from fastlin.prediction.quadratic import Interval
from fastlin.rows.census import CensusPass
from fastlin.rows.passes import RowRule
from fastlin.rows.sweep import Sweep
from fastlin.storage.codec import Form
from fastlin.system.errors import SeparationWarning
from fastlin.system.threads import using_threads

_SOLVERS = ("auto", "lbfgs", "newton-cg", "newton-cholesky", "sag", "saga")


class LogisticRegression(ProbabilisticClassifier, Inference):
    """Minimise C * sum(w * loss) + sum(coef**2) / 2. C=np.inf is maximum likelihood.

    `tol` bounds the coefficients' relative error. The solvers of scikit-learn that minimise this
    objective are accepted by name, and like `random_state` have no effect.
    """

    coef_ = Fitted[np.ndarray]()
    intercept_ = Fitted[np.ndarray]()
    n_iter_ = Fitted[np.ndarray]()
    converged_ = Fitted[bool]()

    _stored_forms = (
        Form(
            "logistic_state",
            LogisticFit,
            "coef offset centre outcome n_iter log_likelihood undetermined separating "
            "covariance_root condition class_weights factors",
        ),
    )

    def __init__(
        self,
        penalty: str | None = "l2",
        *,
        C: float = 1.0,
        fit_intercept: bool = True,
        class_weight: Mapping[Any, float] | str | None = None,
        tol: float = 1e-8,
        max_iter: int = 100,
        warm_start: bool = False,
        basis: Mapping[Any, Any] | None = None,
        unseen: str = "raise",
        n_jobs: int | None = None,
        verbose: bool = False,
        solver: str = "auto",
        l1_ratio: float = 0.0,
        random_state: Any = None,
    ) -> None:
        self.C, self.fit_intercept, self.class_weight = C, fit_intercept, class_weight
        self.tol, self.max_iter, self.warm_start = tol, max_iter, warm_start
        self.basis, self.unseen, self.n_jobs, self.verbose = basis, unseen, n_jobs, verbose
        self.penalty, self.l1_ratio = penalty, l1_ratio
        self.solver, self.random_state = solver, random_state

    def _settings(self) -> dict[str, Any]:
        require_choice("penalty", self.penalty, ("l2", None))
        require_choice("l1_ratio", self.l1_ratio, (0.0, None))
        require_choice("solver", self.solver, _SOLVERS)
        if math.inf != self.C:
            require_number("C", self.C, 1e-300)
        require_number("tol", self.tol)
        require_number("max_iter", self.max_iter, whole=True)
        C = math.inf if self.penalty is None else float(self.C)
        return {
            **super()._settings(),
            "C": C,
            "tol": float(self.tol),
            "fit_intercept": flag("fit_intercept", self.fit_intercept),
        }

    def _ignores_origins(self, design: Design) -> bool:
        settings = self._settings()
        return design.spans_constant(settings["fit_intercept"]) and settings["C"] == math.inf

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to arrays or frames, or to a source that can be read more than once."""
        settings = self._settings()
        sweep, census = self._census(
            self._first_sweep(as_source(X, y, sample_weight), repeated=True)
        )
        design, classes = sweep.design, sweep.encoding.classes or ()
        totals = np.array([census.class_weights[label] for label in classes])
        _require_ordinary_total(totals, "sample_weight")
        factors = class_factors(self.class_weight, classes, totals)
        with np.errstate(over="ignore"):
            weights = totals * factors
        require_two_classes(classes, weights)
        _require_ordinary_total(weights, "sample_weight times class_weight")

        # The model sees only the classes that have weight.
        present = weights > 0
        if not present.all():
            sweep = sweep.settled(
                design,
                tuple(c for c, kept in zip(classes, present, strict=True) if kept),
                skip_other_classes=True,
            )
        n_rows = census.n_rows if factors.all() else (sweep.reduce(CensusPass()) or census).n_rows
        problem = Specification(
            design.layout,
            n_rows,
            weights[present],
            None if (factors[present] == 1).all() else factors[present],
            settings["C"],
            settings["fit_intercept"],
            len(classes) > 2,
        )
        start = self._warm_start(design, classes) if present.all() else None
        with using_threads(self.n_jobs):
            fit = fit_logistic(sweep.direct(), problem, max(self.tol, 1e-14), self.max_iter, start)
        self._report(design, fit)

        rule = _rule(design, fit, present)
        attributes = {
            "classes_": class_array(classes, sweep.target),
            **shown_coefficients(design, rule),
            "n_iter_": np.array([fit.n_iter], dtype=np.int32),
            "converged_": fit.outcome == "converged",
        }
        learned = Learned.of(sweep, settings, fit, n_rows)
        learned.solution = Solution(design, rule, attributes)
        self._learned = learned
        return self

    def _has_weight(self) -> np.ndarray:
        """For each of the classes."""
        possible = np.isfinite(self._solution().rule.offset) | (len(self.classes_) == 2)
        return np.broadcast_to(possible, len(self.classes_))

    def _weighted_classes(self) -> LevelSet:
        return tuple(self.classes_[self._has_weight()].tolist())

    def _fitted_rule(self) -> LinearMap:
        return _rule(self._solution().design, self._require_fit().state, self._has_weight())

    def _table(self, target: int, request: SummaryRequest) -> Summary:
        learned, classes = self._require_fit(), list(self._weighted_classes())
        settings = learned.settings["fit_intercept"], learned.settings["C"]
        tol = learned.settings.get("tol", self.tol)
        return logistic_summary(
            learned.state, learned.design, classes, learned.n_obs, *settings, tol, request
        )

    def _residuals(self, sweep: Sweep, target: int) -> tuple[Sweep, Residuals]:
        fit, design = self._require_fit().state, sweep.design
        coef, offset = np.pad(fit.coef, ((1, 0), (0, 0))), np.pad(fit.offset, (1, 0))
        residuals = ClassResiduals(
            LinearMap(design.layout, coef, offset, fit.centre),
            factors=fit.factors,
            weight_unit=weight_unit(fit),
            flat=flat_direction(fit, design),
        )
        rows = sweep.settled(design, self._weighted_classes(), skip_other_classes=True)
        return rows, residuals

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "mean") -> tuple[Any, Any]:
        """The ends of a confidence interval for the second class's probability in each row."""
        require_level(level)
        require_choice("kind", kind, ("mean",))
        learned, solution = self._require_fit(), self._solution()
        if len(self.classes_) > 2:
            raise ValueError("predict_interval is for two classes. See summary().cov for more.")
        fit, design = learned.state, learned.design
        covariance, factor = logistic_covariance(fit, design), common_factor(fit)
        if covariance is None or math.isnan(factor):
            raise ValueError(why_no_logistic_errors(fit, design, learned.settings["C"]))
        multiple = np.array([critical_value(level, math.inf) * math.sqrt(factor)])
        rule: RowRule = Interval(solution.rule, covariance.leverage(), 0.0, multiple)
        if flat := flat_direction(fit, design):
            warnings.warn(
                f"The column(s) {listing(design.term_names(fit.separating), 20)} separate the "
                "classes in some rows. Rows whose probability depends on that have the interval "
                "NaN. To have one for all, drop those columns.",
                SeparationWarning,
                stacklevel=2,
            )
            rule = OutsideSeparation(rule, flat)
        return self._bounds(X, rule, expit)

    def _warm_start(self, design: Design, classes: LevelSet) -> LinearMap | None:
        if not (self.warm_start and self._learned):
            return None
        solution = self._solution()
        rule = solution.rule
        same = solution.design.terms == design.terms and tuple(self.classes_.tolist()) == classes
        same &= [own.origin for own in solution.design.inputs] == [i.origin for i in design.inputs]
        if not (same and isinstance(rule, LinearMap) and np.isfinite(rule.offset).all()):
            return None
        if len(classes) == 2:
            return rule
        return LinearMap(
            design.layout,
            rule.coef[1:] - rule.coef[0],
            rule.offset[1:] - rule.offset[0],
            rule.centre,
        )

    def _report(self, design: Design, fit: LogisticFit) -> None:
        open_terms = fit.undetermined[fit.undetermined >= 0]
        warn_of_collinearity(design, open_terms)
        if fit.outcome == "diverged":
            warnings.warn(
                f"The column(s) {listing(design.term_names(fit.separating), 20)} separate the "
                "classes in some or all rows, so the likelihood has no maximum and their "
                "coefficients grow without limit. Give C a finite value, or drop those columns.",
                SeparationWarning,
                stacklevel=3,
            )
        elif fit.outcome != "converged":
            cure = (
                "Raise max_iter" if fit.outcome == "exhausted" else "Rounding stopped it: raise tol"
            )
            message = (
                f"tol={self.tol} was not reached in {fit.n_iter} iterations. {cure}, or lower C."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=3)


def _require_ordinary_total(weights: np.ndarray, name: str) -> None:
    """The objective is divided by the total weight."""
    total = sum(weights.tolist())
    if not sys.float_info.min <= total < math.inf:
        raise ValueError(
            f"The sum of {name} {'overflows' if total > 1 else 'underflows'} float64. Divide the "
            "weights by their largest, and multiply C by it."
        )


def _rule(design: Design, fit: LogisticFit, present: np.ndarray) -> LinearMap:
    """With more than two classes, coefficients and intercepts sum to 0 over those present."""
    if len(present) == 2:
        return LinearMap(design.layout, fit.coef, fit.offset, fit.centre)
    coef, offset = np.zeros((len(present), len(fit.centre))), np.full(len(present), -np.inf)
    for target, relative in (coef, fit.coef), (offset, fit.offset):
        target[present] = np.insert(relative, 0, 0.0, axis=0) - relative.sum(axis=0) / present.sum()
    return LinearMap(design.layout, coef, offset, fit.centre)
