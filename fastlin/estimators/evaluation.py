"""`evaluate` and `cross_validate`: a model's losses on rows that it was not fitted to."""

from __future__ import annotations

import warnings
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fastlin.block import Pass
from fastlin.estimators.base import Model, warn_of_collinearity
from fastlin.estimators.classifier import Classifier, ProbabilisticClassifier
from fastlin.estimators.discriminant import DiscriminantAnalysis, design_and_classes
from fastlin.estimators.folds import Split, reusable, split_rows, sum_folds, sweeps_twice
from fastlin.estimators.learned import Learned
from fastlin.estimators.reading import as_source, no_rows, reduce_or_refuse
from fastlin.estimators.regression import LeastSquares, Regressor, in_terms
from fastlin.estimators.wide_validation import WideValidation
from fastlin.models.tables import gaussian_log_likelihood
from fastlin.models.validation import HeldOut
from fastlin.passes.folds import FoldsPass
from fastlin.passes.linear import LinearMap
from fastlin.passes.losses import ErrorsPass, Losses, MistakesPass
from fastlin.passes.moments import MomentsPass
from fastlin.sweep import Sweep

_SHORTEST = "the folds concerned got the shortest that fit"


def evaluate(model: Model, X: Any, y: Any = None, sample_weight: Any = None) -> dict[str, Any]:
    """A fitted model's losses on arrays, frames or a source, by name, from one sweep.

    Losses are weighted means, and `log_likelihood` is a sum. A regression has `squared_error` and
    `absolute_error`. A classifier has `zero_one_loss`, `perceptron_loss`, `logistic_loss` if it
    gives probabilities, and `confusion_matrix`, with true classes in rows.
    """
    if not isinstance(model, Regressor | Classifier):
        raise TypeError(f"evaluate takes a fitted fastlin estimator, not a {type(model).__name__}.")
    solution = model._solution()
    sweep = model._sweep(as_source(X, y, sample_weight), solution.design, model._target)
    if isinstance(model, Classifier):
        logistic = isinstance(model, ProbabilisticClassifier)
        sums = reduce_or_refuse(
            sweep, MistakesPass(solution.rule, tuple(model.classes_.tolist()), logistic)
        )
        losses = _class_losses(sums)
    else:
        assert isinstance(solution.rule, LinearMap)
        sigma = model._most_likely_sigma()
        sums = reduce_or_refuse(sweep, ErrorsPass(solution.rule, sigma))
        losses = _regression_losses(sums, sigma)
    return losses | {"n_obs": sums["n_obs"], "n_dropped": sweep.n_dropped}


def _regression_losses(sums: Losses, sigma: np.ndarray) -> dict[str, Any]:
    likelihood = gaussian_log_likelihood(
        sigma, sums["squares_over_variance"], sums["n_obs"], sums["log_weight"]
    )
    means = {
        name: float(sums[name].mean() / sums["weight"])
        for name in ("squared_error", "absolute_error")
    }
    return means | {"log_likelihood": float(likelihood.sum())}


def _class_losses(sums: Losses) -> dict[str, Any]:
    confusion = sums["confusion_matrix"]
    weight = confusion.sum()
    losses = {
        "zero_one_loss": float(confusion[~np.eye(len(confusion), dtype=bool)].sum() / weight),
        "perceptron_loss": float(sums["perceptron_loss"] / weight),
    }
    if "log_likelihood" in sums:
        losses["logistic_loss"] = float(-sums["log_likelihood"] / weight)
        losses["log_likelihood"] = float(sums["log_likelihood"])
    counts = weight == sums["n_obs"] and (confusion == confusion.round()).all()
    return losses | {"confusion_matrix": confusion.astype(np.int64) if counts else confusion}


def cross_validate(
    model: Model, X: Any, y: Any = None, sample_weight: Any = None, *, cv: Any = 10
) -> dict[str, np.ndarray]:
    """The losses of each fold, by name. The model is neither fitted nor changed.

    Least squares and ridge take one sweep, for `squared_error`, `r2` and `train_squared_error`.
    LDA and QDA take one more, for the losses of `evaluate`. Folds are scikit-learn's: consecutive
    rows, and for a classifier consecutive rows of each class.
    """
    if not isinstance(model, LeastSquares | DiscriminantAnalysis):
        raise TypeError(
            "cross_validate takes LinearRegression, Ridge, LDA or QDA, whose folds share one "
            f"sweep, not a {type(model).__name__}. Use sklearn.model_selection.cross_validate for "
            "that."
        )
    if isinstance(model, DiscriminantAnalysis):
        model._require_one_pass()
    settings, source = model._settings(), as_source(X, y, sample_weight)
    labelled = isinstance(model, Classifier)
    sweep = model._first_sweep(source, sweeps_twice(source, labelled), wide=not labelled)
    if sweep is None:
        raise no_rows(sweep)
    if isinstance(model, LeastSquares):
        given = model, settings, sweep, reusable(cv), X, y
        folds = _wide_folds(*given) or _regression_folds(*given)
    else:
        split = split_rows(sweep, model._pass(), cv, X, y)
        folds = _class_folds(model, _learned(sweep, settings, split), split, sweep)
    return {name: np.array([losses[name] for losses in folds]) for name in folds[0]}


def _learned(sweep: Sweep, settings: dict[str, Any], split: Split[Any]) -> Learned:
    """A fit to all the rows."""
    return Learned(
        sweep.encoding.design, settings, split.whole.n_rows, 0, sweep.target, split.whole
    )


def _wide_folds(
    model: LeastSquares, settings: dict[str, Any], sweep: Sweep, cv: Any, X: Any, y: Any
) -> list[dict[str, Any]] | None:
    alphas = np.ravel(settings["alpha"])
    wide = WideValidation.of(sweep, model.solver, settings["fit_intercept"])
    if not (wide and len(alphas) in (1, wide.target_moments().n_targets)):
        return None
    if not (folds := wide.folds(alphas[None], cv, X, y)):
        return None
    undetermined = np.arange(0 if alphas.all() else wide.design.layout.n_terms)
    warn_of_collinearity(wide.design, undetermined, _SHORTEST)
    return [
        {
            "squared_error": fold.squared_error.mean(),
            "r2": fold.r2.mean(),
            "train_squared_error": fold.train_squared_error.mean(),
            "n_obs": fold.n_obs,
        }
        for fold in folds
    ]


def _regression_folds(
    model: LeastSquares, settings: dict[str, Any], sweep: Sweep, cv: Any, X: Any, y: Any
) -> list[dict[str, Any]]:
    """With the retry and the warning of `fit`, for any fold that needs them."""
    sweep.encoding.design.require_room(())
    replayable = sweep.source.replayable
    split = split_rows(sweep, MomentsPass(model.solver, not replayable), cv, X, y)
    design = in_terms(sweep.encoding.design, split.whole)[0]
    whole = replace(_learned(sweep, settings, split), design=design)
    scored = _score_folds(model, whole, split)
    if replayable and any(fold.needs_exact_sums for fold in scored):
        split = sum_folds(sweep, MomentsPass("exact"), split.folds)
        scored = _score_folds(model, whole, split)
    undetermined = np.unique(np.concatenate([fold.undetermined for fold in scored]))
    warn_of_collinearity(design, undetermined, _SHORTEST)
    return [fold.losses for fold in scored]


class _Fold(NamedTuple):
    losses: dict[str, Any]
    undetermined: np.ndarray
    needs_exact_sums: bool


def _score_folds(model: LeastSquares, whole: Learned, split: Split[Any]) -> list[_Fold]:
    folds = []
    for train, test in zip(split.train, split.test, strict=True):
        fits = model._fits(replace(whole, state=train))[1]
        moments = in_terms(whole.design, test)[1]
        held_out = [moments] if len(fits) == 1 else map(moments.for_target, range(len(fits)))
        errors = [HeldOut(own).errors(fit) for own, fit in zip(held_out, fits, strict=True)]
        squared, r2 = np.mean(errors, axis=(0, 2))
        trained = np.mean([fit.rss for fit in fits]) / train.weight * train.scale[0]
        folds.append(
            _Fold(
                losses={
                    "squared_error": squared,
                    "r2": r2,
                    "train_squared_error": trained,
                    "n_obs": test.n_rows,
                },
                undetermined=max((fit.undetermined for fit in fits), key=len),
                needs_exact_sums=any(fit.needs_exact_sums() for fit in fits),
            )
        )
    return folds


def _class_folds(
    model: DiscriminantAnalysis, whole: Learned, split: Split[Any], sweep: Sweep
) -> list[dict[str, Any]]:
    design, classes = design_and_classes(whole)
    passes: dict[Hashable, Pass[Losses]] = {}
    with warnings.catch_warnings(record=True, action="always") as caught:
        for k, train in enumerate(split.train):
            learned = replace(whole, design=design, state=replace(train, classes=classes))
            passes[k] = MistakesPass(model._solve(learned).rule, classes, logistic=True)
    for message, category in dict.fromkeys((str(own.message), own.category) for own in caught):
        warnings.warn(message, category, stacklevel=3)  # once for all the folds
    sweep.encoding = replace(sweep.encoding, design=design, unseen="reference")
    sums = sweep.reduce(FoldsPass(model._pass(), split.folds, passes))
    assert sums is not None
    return [_class_losses(sums[k]) | {"n_obs": test.n_rows} for k, test in enumerate(split.test)]
