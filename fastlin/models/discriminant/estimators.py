"""LinearDiscriminantAnalysis and QuadraticDiscriminantAnalysis."""

from __future__ import annotations

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from fastlin.design.categories import LevelSet, listing, union
from fastlin.design.design import Design
from fastlin.design.origins import PlainPowers
from fastlin.estimator.base import Fitted, shown_coefficients, warn_of_collinearity
from fastlin.estimator.classifier import (
    ProbabilisticClassifier,
    class_array,
    require_two_classes,
    sorted_classes,
)
from fastlin.estimator.exclusive import lock_of
from fastlin.estimator.folds import split_rows
from fastlin.estimator.learned import Learned, Solution
from fastlin.estimator.one_pass import OnePassModel
from fastlin.estimator.parameters import require_choice, require_number
from fastlin.estimator.reading import as_source, reduce_or_refuse
from fastlin.models.discriminant.lda import (
    FourthPowersPass,
    PooledScatter,
    fisher_coordinates,
    fit_lda,
    ledoit_wolf,
)
from fastlin.models.discriminant.qda import fit_qda
from fastlin.moments.classes import POOLED, PerClassPass, PooledPass
from fastlin.prediction.linear import LinearMap
from fastlin.prediction.losses import MistakesPass, class_losses
from fastlin.rows.folds import FoldsPass
from fastlin.rows.passes import Pass
from fastlin.rows.sweep import Sweep
from fastlin.sources.base import Source
from fastlin.system.errors import SeparationWarning


class DiscriminantAnalysis(ProbabilisticClassifier, OnePassModel):
    priors_ = Fitted[np.ndarray]()
    means_ = Fitted[np.ndarray]()
    covariance_ = Fitted[Any]()

    priors: Any
    solver: str
    covariance_estimator: None

    def _settings(self) -> dict[str, Any]:
        require_choice("covariance_estimator", self.covariance_estimator, (None,))
        require_choice("solver", self.solver, ("svd", "lsqr", "eigen"))
        priors = None if self.priors is None else np.array(self.priors, dtype=float)
        if priors is not None and not (
            priors.ndim == 1 and (priors >= 0).all() and 0 < priors.sum() < np.inf
        ):
            raise ValueError("priors must be non-negative and sum to 1, with one for each class.")
        return {**super()._settings(), "priors": priors}

    def _ignores_origins(self, design: Design) -> bool:
        settings = self._settings()
        return not (settings.get("shrinkage") or settings.get("reg_param"))

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit to arrays or frames, or to a source from `scan` or `chunks`."""
        settings = self._settings()
        twice = settings.get("shrinkage") == "auto"
        sweep = self._first_sweep(as_source(X, y, sample_weight), repeated=twice)
        learned = Learned.of(sweep, settings, reduce_or_refuse(sweep, self._pass()))
        if twice:
            learned.settings = {**settings, "chosen_shrinkage": _choose_shrinkage(sweep, learned)}
        learned.solution = self._solve(learned)
        self._learned = learned
        return self

    def partial_fit(
        self, X: Any, y: Any = None, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """Add rows. The result is that of one fit to all so far. `classes` is never needed."""
        self._require_one_pass()
        with lock_of(self):
            if learned := self._add_rows(X, y, sample_weight):
                declared = () if classes is None else tuple(np.asarray(classes).tolist())
                known = sorted_classes(union(learned.state.classes, declared))
                state = replace(learned.state, classes=known)
                self._learned = replace(learned, state=state, solution=None)
        return self

    def merge(self, other: Self) -> Self:
        """A new estimator, fitted to the rows of both. Neither of the two changes."""
        self._require_one_pass()
        return super().merge(other)

    def _fold_losses(self, source: Source, cv: Any, X: Any, y: Any) -> list[dict[str, Any]]:
        self._require_one_pass()
        settings, sweep = self._settings(), self._first_sweep(source, repeated=True)
        split = split_rows(sweep, self._pass(), cv, X, y)
        whole = Learned.of(sweep, settings, split.whole)
        design, classes = design_and_classes(whole)
        passes: dict[Hashable, Pass[Any]] = {}
        with warnings.catch_warnings(record=True, action="always") as caught:
            for k, train in enumerate(split.train):
                learned = replace(whole, design=design, state=replace(train, classes=classes))
                passes[k] = MistakesPass(self._solve(learned).rule, classes, self._loss_output)
        for message, category in dict.fromkeys((str(own.message), own.category) for own in caught):
            warnings.warn(message, category, stacklevel=3)  # once for all the folds
        reducer = FoldsPass(self._pass(), split.folds).with_passes(None, passes)
        sums = sweep.but(design=design, unseen="reference").reduce(reducer)
        assert sums is not None
        return [class_losses(sums.groups[k]) for k in passes]

    def _require_one_pass(self) -> None:
        if self._settings().get("shrinkage") == "auto":
            raise ValueError(
                "shrinkage='auto' needs a second sweep over all the rows, so it cannot go with "
                "partial_fit or merge. Give shrinkage a number, or give fit a source."
            )


def design_and_classes(learned: Learned) -> tuple[Design, LevelSet]:
    """With the levels and classes that the state holds, in their final order."""
    levels = learned.state.levels[: len(learned.design.categoricals)]
    design = learned.design if learned.design.levels else learned.design.frozen(levels)
    return design, sorted_classes(learned.state.classes)


def _priors(given: np.ndarray | None, classes: LevelSet, shares: np.ndarray) -> np.ndarray:
    require_two_classes(classes, shares)
    if given is None:
        return shares
    if len(given) != len(classes):
        raise ValueError(
            f"priors has {len(given)} entries for {len(classes)} classes. Give one for each."
        )
    if abs(given.sum() - 1) > 1e-5:
        warnings.warn("The priors do not sum to 1, so they were rescaled.", stacklevel=4)
    usable = given * (shares > 0)
    if np.count_nonzero(usable) < 2:
        raise ValueError(
            "priors leave fewer than two classes possible. Make at least two positive."
        )
    return usable / usable.sum()


def _warn_of_no_spread(design: Design, terms: np.ndarray) -> None:
    if len(terms):
        warnings.warn(
            f"The column(s) {listing(design.term_names(terms), 20)} have no spread within a class, "
            "though they vary between classes, so they decide the predictions outright. Drop them "
            "if they repeat the label, or regularise with shrinkage (LDA) or reg_param (QDA).",
            SeparationWarning,
            stacklevel=4,
        )


def _pool(learned: Learned) -> tuple[Design, LevelSet, PooledScatter]:
    design, classes = design_and_classes(learned)
    if POOLED not in learned.state.groups:
        require_two_classes(classes, np.zeros(len(classes)))
    moments = learned.state.groups[POOLED].with_levels((*(design.levels or ()), classes))
    return design, classes, PooledScatter.of(moments, design.layout)


def _choose_shrinkage(sweep: Sweep, learned: Learned) -> float:
    design, classes, scatter = _pool(learned)
    scale, moments = scatter.scale, learned.state.groups[POOLED]
    centre = design.layout.numeric_only(scatter.mean.rounded)
    means = (scatter.mean - centre + scatter.gaps).rounded / scale
    reducer = FourthPowersPass(design.layout, centre / scale, means, scatter.gains() * scale)
    n = moments.weight / moments.scale[0]  # weights count as frequencies
    return ledoit_wolf(scatter, (sweep.settled(design, classes).reduce(reducer) or 0.0) / n, n)


class LinearDiscriminantAnalysis(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, DiscriminantAnalysis
):
    """Gaussian classes that share one covariance, pooled by their weights.

    `shrinkage` is None, a number from 0 to 1, or "auto" for Ledoit and Wolf's choice. There is one
    method, so `solver` and `store_covariance` have no effect.
    """

    coef_ = Fitted[np.ndarray]()
    intercept_ = Fitted[np.ndarray]()
    xbar_ = Fitted[np.ndarray]()
    shrinkage_ = Fitted[float]()

    def __init__(
        self,
        solver: str = "svd",
        shrinkage: float | str | None = None,
        priors: Any = None,
        n_components: int | None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: None = None,
        *,
        basis: Mapping[Any, Any] | None = None,
        unseen: str = "raise",
        n_jobs: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.shrinkage, self.priors, self.n_components = shrinkage, priors, n_components
        self.solver, self.store_covariance, self.tol = solver, store_covariance, tol
        self.covariance_estimator = covariance_estimator
        self.basis, self.unseen, self.n_jobs, self.verbose = basis, unseen, n_jobs, verbose

    def _settings(self) -> dict[str, Any]:
        if self.tol != 1e-4:
            raise ValueError(
                "tol cannot be changed: the rank is decided to full precision. Leave it out, or "
                "set shrinkage."
            )
        if isinstance(self.shrinkage, str):
            require_choice("shrinkage", self.shrinkage, ("auto",))
        elif self.shrinkage is not None:
            require_number("shrinkage", self.shrinkage, 0, 1)
        if self.n_components is not None:
            require_number("n_components", self.n_components, 1, whole=True)
        return {
            **super()._settings(),
            "shrinkage": self.shrinkage,
            "n_components": self.n_components,
        }

    def _pass(self) -> PooledPass:
        return PooledPass()

    def _solve(self, learned: Learned) -> Solution:
        design, classes, scatter = _pool(learned)
        settings = learned.settings
        priors = _priors(settings["priors"], classes, scatter.shares)
        most = min(len(classes) - 1, design.layout.n_terms)
        if (settings["n_components"] or most) > most:
            raise ValueError(
                "n_components cannot be larger than min(n_features, n_classes - 1), "
                f"which is {most}. Lower it."
            )
        automatic = settings["shrinkage"] == "auto"
        shrinkage = settings["chosen_shrinkage"] if automatic else settings["shrinkage"] or 0.0
        fit = fit_lda(scatter, design.layout, priors, shrinkage, automatic)
        warn_of_collinearity(design, fit.undetermined, "only the directions that vary were used")
        _warn_of_no_spread(design, fit.spreadless)
        attributes = {
            "classes_": class_array(classes, learned.target),
            "priors_": priors,
            "means_": fit.means,
            "xbar_": fit.xbar,
            "covariance_": fit.covariance,
            **shown_coefficients(design, fit.rule),
            "_whitener": fit.whitener,
            "_gaps": fit.gaps,
            "shrinkage_": shrinkage,
        }
        if design.has_origins:
            plain = PlainPowers(design)
            attributes.update(
                means_=plain.values(fit.means),
                xbar_=plain.values(fit.xbar[None])[0],
                covariance_=plain.covariance(fit.covariance),
                _centre=fit.xbar,
            )
        return Solution(design, fit.rule, attributes)

    def _coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        found = self._solution().attributes
        if "_scalings" not in found:
            axes, shares = fisher_coordinates(found["_whitener"], found["_gaps"], found["priors_"])
            found.update(_shares=shares, _scalings=axes)
        return found["_scalings"], found["_shares"]

    def _complete(self) -> None:
        self._coordinates()

    @property
    def scalings_(self) -> np.ndarray:
        axes, design = self._coordinates()[0], self._solution().design
        return PlainPowers(design).coefficients(np.insert(axes.T, 0, 0, axis=1))[:, 1:].T

    @property
    def explained_variance_ratio_(self) -> np.ndarray:
        return self._coordinates()[1][: self._require_fit().settings["n_components"]].copy()

    @property
    def _n_features_out(self) -> int:
        return len(self.explained_variance_ratio_)

    def transform(self, X: Any) -> np.ndarray:
        """The rows in discriminant coordinates, where each class has the identity as covariance."""
        solution, axes = self._solution(), self._coordinates()[0][:, : self._n_features_out].T
        centre = solution.attributes.get("_centre", self.xbar_)
        rule = LinearMap(solution.design.layout, axes, np.zeros(len(axes)), centre)
        return self._map(X, rule, np.asarray)


class QuadraticDiscriminantAnalysis(DiscriminantAnalysis):
    """Gaussian classes, each with its own covariance S, taken as (1 - reg_param) S + reg_param I.

    There is one method, so `solver`, `store_covariance` and `tol` have no effect.
    """

    def __init__(
        self,
        *,
        priors: Any = None,
        reg_param: float = 0.0,
        basis: Mapping[Any, Any] | None = None,
        unseen: str = "raise",
        n_jobs: int | None = None,
        verbose: bool = False,
        solver: str = "svd",
        shrinkage: None = None,
        store_covariance: bool = False,
        tol: float = 1e-4,
        covariance_estimator: None = None,
    ) -> None:
        self.priors, self.reg_param, self.shrinkage = priors, reg_param, shrinkage
        self.basis, self.unseen, self.n_jobs, self.verbose = basis, unseen, n_jobs, verbose
        self.covariance_estimator, self.tol = covariance_estimator, tol
        self.solver, self.store_covariance = solver, store_covariance

    def _settings(self) -> dict[str, Any]:
        if self.shrinkage is not None:
            raise ValueError("QDA does not support shrinkage. Write reg_param instead.")
        require_number("reg_param", self.reg_param, 0, 1)
        return {**super()._settings(), "reg_param": float(self.reg_param)}

    def _pass(self) -> PerClassPass:
        return PerClassPass()

    def _solve(self, learned: Learned) -> Solution:
        design, classes = design_and_classes(learned)
        groups = {
            label: moments.with_levels(design.levels or ()).expanded(design.layout)
            for label, moments in learned.state.groups.items()
        }
        unit = min((moments.scale[0] for moments in groups.values()), default=1.0)
        weights = np.array(
            [
                groups[c].weight * (unit / groups[c].scale[0]) if c in groups else 0.0
                for c in classes
            ]
        )
        priors = _priors(learned.settings["priors"], classes, weights / (weights.sum() or 1.0))
        pairs = [(label, groups.get(label)) for label in classes]
        fit = fit_qda(pairs, design.layout, priors, learned.settings["reg_param"])
        warn_of_collinearity(design, fit.undetermined, "the later ones were left out")
        _warn_of_no_spread(design, fit.spreadless)
        attributes = {
            "classes_": class_array(classes, learned.target),
            "priors_": priors,
            "means_": fit.means,
            "covariance_": fit.covariances,
        }
        if design.has_origins:
            plain = PlainPowers(design)
            covariances = np.array(list(map(plain.covariance, fit.covariances)))
            attributes.update(means_=plain.values(fit.means), covariance_=covariances)
        return Solution(design, fit.rule, attributes)

    @property
    def scalings_(self) -> list[np.ndarray]:
        """Each class's variances along its principal axes, largest first."""
        return list(np.linalg.eigvalsh(self._finite_covariances())[:, ::-1])

    @property
    def rotations_(self) -> list[np.ndarray]:
        """Each class's principal axes, as columns."""
        return list(np.linalg.eigh(self._finite_covariances())[1][:, :, ::-1])

    def _finite_covariances(self) -> np.ndarray:
        if not np.isfinite(self.covariance_).all():
            raise AttributeError(
                "covariance_ overflows float64, so it has no axes. Scale the columns down."
            )
        return self.covariance_
