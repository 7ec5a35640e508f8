"""What a fit estimates: its coefficients, and its error at each complexity."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from sklearn.base import clone

from fastlin.estimator.base import Model
from fastlin.estimator.classifier import Classifier
from fastlin.estimator.evaluation import cross_validate, evaluate
from fastlin.estimator.inference import Inference
from fastlin.estimator.reading import as_source
from fastlin.inference.summary import Summary
from fastlin.models.least_squares.fit import fit_least_squares, in_terms
from fastlin.models.least_squares.ridge_cv import RidgeCV
from fastlin.models.least_squares.validation import HeldOut
from fastlin.plot.canvas import add_legend, labelled_axes, name_ticks
from fastlin.prediction.losses import explained_share

_MOST_TERMS = 60


def coefficients(
    model_or_summary: Model | Summary, ax: Axes | None = None, *, intercept: bool = False
) -> Axes:
    """Each term's coefficient, with its confidence interval where it has one.

    The intercept, which often dwarfs the rest, is drawn on request. Of more than 60 terms, those
    with the largest statistics, or without those the largest coefficients, are drawn.
    """
    terms, coef, reach, series, level = _estimates(model_or_summary)
    shown = np.arange(len(terms) > 1 and terms[0] == "intercept" and not intercept, len(terms))
    has_intervals, n_terms = np.isfinite(reach).any(), len(shown)
    with np.errstate(divide="ignore", invalid="ignore"):
        size = np.nan_to_num(np.abs(coef / reach if has_intervals else coef)).max(axis=0)
    shown = np.sort(shown[np.argsort(-size[shown], kind="stable")[:_MOST_TERMS]])

    ax = labelled_axes(
        ax,
        "coefficient" + f", with its {100 * level:g}% confidence interval" * bool(has_intervals),
        f"the {len(shown)} strongest of {n_terms:,} terms" * (len(shown) < n_terms),
        1.6 + len(shown) * min(0.15 + 0.08 * len(coef), 0.6),
    )
    ax.axvline(0, color="0.5", linewidth=0.8)
    offsets = np.linspace(-0.4, 0.4, len(coef) + 2)[1:-1]
    bars = [
        ax.errorbar(own[shown], np.arange(len(shown)) + offset, xerr=half[shown], fmt="o", ms=4)
        for own, half, offset in zip(coef, reach, offsets, strict=True)
    ]
    name_ticks(ax.yaxis, [terms[j] for j in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.grid(axis="y", color="0.92")
    if series:
        add_legend(ax, list(zip(bars, series, strict=True)))
    return ax


def _estimates(given: Any) -> tuple[list[str], np.ndarray, np.ndarray, list[Any], float]:
    """Terms, coefficients and half-widths with a row for each series, its names, and the level."""
    if isinstance(given, Model):
        learned = given._require_fit()
        is_single = learned.n_targets == 1 and not learned.is_wide
        if isinstance(given, Inference) and is_single and not given._is_edited():
            given = given.summary()
    if isinstance(given, Summary):
        reach = np.atleast_2d(given.conf_int[..., 1] - given.coef)
        series = [f"{label} vs {given.reference}" for label in given.classes]
        return given.terms, np.atleast_2d(given.coef), reach, series, given.level
    if not (isinstance(given, Model) and hasattr(given, "coef_")):
        raise TypeError(
            f"A {type(given).__name__} has no coefficients to draw. Give a fitted linear model or "
            "its summary, or use decision_regions."
        )
    slopes = np.atleast_2d(given.coef_)
    coef = np.column_stack([np.broadcast_to(getattr(given, "intercept_", 0), len(slopes)), slopes])
    names: Any = getattr(given, "classes_", learned.design.targets or range(len(coef)))
    series = list(names) if len(coef) > 1 else []
    return ["intercept", *given.terms_], coef, np.full(coef.shape, np.nan), series, np.nan


def complexity(
    models: Mapping[Any, Model] | RidgeCV,
    X: Any = None,
    y: Any = None,
    sample_weight: Any = None,
    *,
    cv: Any = 10,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Training and validation error, for a mapping from complexity to model.

    The models go through `cross_validate`, and stay as they are. A fitted RidgeCV shows the errors
    of its own fit, and reads no data. `label` names the horizontal axis.
    """
    if isinstance(models, RidgeCV):
        keys, loss, (training, validation) = _ridge_errors(models)
        label = label or "penalty alpha (larger is simpler)"
    else:
        keys, loss, (training, validation) = _fold_errors(models, (X, y, sample_weight), cv)
    ax = labelled_axes(ax, label or "complexity", loss)
    numeric = all(isinstance(key, numbers.Real) for key in keys)
    x = np.array(keys, float) if numeric else np.arange(len(keys))
    order, best = x.argsort(), np.nanargmin(validation)
    entries = [
        (ax.plot(x[order], errors[order], "o-", markersize=4, gid=name)[0], name)
        for name, errors in (("training", training), ("validation", validation))
    ]
    mark = ax.axvline(x[best], color="0.5", linestyle=":", gid="best")
    add_legend(ax, [*entries, (mark, f"best: {keys[best]:{'.4g' if numeric else ''}}")])
    if not numeric:
        name_ticks(ax.xaxis, keys)
    elif _spans_decades(x):
        ax.set_xscale("log")
    elif (x == x.round()).all():
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if _spans_decades(np.append(training, validation)):
        ax.set_yscale("log")
    return ax


def _spans_decades(values: np.ndarray) -> bool:
    return bool(0 < 50 * values.min() < values.max())


def _fold_errors(models: Any, data: tuple[Any, Any, Any], cv: Any) -> tuple[list, str, np.ndarray]:
    if not (isinstance(models, Mapping) and models) or data[0] is None:
        raise TypeError(
            "complexity takes a fitted RidgeCV, or a dict from complexity to model and the data, "
            "as in complexity({1: line, 2: parabola}, X, y)."
        )
    if not as_source(*data).replayable:
        raise ValueError(
            "complexity reads the rows for each model, but an iterator can be read only once. "
            "Pass chunks(function), with a function that returns a new iterator."
        )
    kinds = {isinstance(model, Classifier) for model in models.values()}
    if len(kinds) > 1:
        raise TypeError("Classifiers and regressions have different errors. Draw them separately.")
    classifies, errors = kinds.pop(), []
    for model in models.values():
        folds = cross_validate(model, *data, cv=cv)
        if classifies:  # their folds have no training loss
            training = evaluate(clone(model).fit(*data), *data)["zero_one_loss"]
            errors.append((training, folds["zero_one_loss"].mean()))
        else:
            errors.append((folds["train_squared_error"].mean(), folds["squared_error"].mean()))
    return list(models), "error rate" if classifies else "mean squared error", np.array(errors).T


def _ridge_errors(model: RidgeCV) -> tuple[list, str, np.ndarray]:
    learned, alphas = model._require_fit(), np.ravel(model.alphas).tolist()
    fit_intercept = learned.settings["fit_intercept"]
    if factored := learned.factored():
        moments, layout = factored.margins, model._solution().design.layout
        rss, total = factored.ridge_errors(layout, fit_intercept, np.array(alphas, float))
        squared = rss.mean(axis=1) / moments.weight * moments.scale[0]
        r2 = explained_share(rss, total).mean(axis=1)
    else:
        moments = in_terms(learned.design, learned.state)[1]
        fits = (fit_least_squares(moments, fit_intercept, a) for a in alphas)
        squared, r2, _ = np.mean(list(map(HeldOut(moments).errors, fits)), axis=2).T
    scores = model.cv_scores_.reshape(len(alphas), -1).mean(axis=1)
    if model.scoring == "r2" or (model.scoring is None and model.cv is not None):
        return alphas, "1 − R²", 1 - np.array([r2, scores])
    if model.cv is None:  # leave-one-out divides by the rows, and the training error by the weight
        scores = scores * moments.n_rows * moments.scale[0] / moments.weight
    return alphas, "mean squared error", np.array([squared, -scores])
