"""Predictions beside the rows: curves, residuals and decision regions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from fastlin.design.design import most_terms
from fastlin.estimator.classifier import Classifier
from fastlin.estimator.parameters import require_number
from fastlin.estimator.reading import as_source, no_rows
from fastlin.kernels import outputs
from fastlin.models.least_squares.estimators import Regressor
from fastlin.plot.bins import BinsPass
from fastlin.plot.canvas import add_legend, add_rows, dot_size, labelled_axes, name_ticks
from fastlin.plot.columns import Columns
from fastlin.prediction.linear import LinearMap

_STEPS = 400


def fit_curve(
    model: Regressor,
    X: Any,
    y: Any = None,
    *,
    column: int | str | None = None,
    at: Mapping[Any, Any] | None = None,
    level: float = 0.95,
    target: int | str | None = None,
    max_points: int = 2000,
    ax: Axes | None = None,
) -> Axes:
    """The fit along one column, by default the first numeric one, with its bands.

    Other columns are held at their median or commonest level, or as `at` says. Each row is drawn
    as the curve plus its residual, which is y itself if the model has no other column.
    """
    _require_kind(model, Regressor, "fit_curve", "decision_regions")
    k, learned = model._target_position(target), model._require_fit()
    data = Columns(model, X, y, max_points, at)
    j = (data.numeric or [0])[0] if column is None else data.position(column)
    x = data.steps(j, _STEPS)

    def own(values: np.ndarray) -> np.ndarray:
        return (values[:, k] if values.ndim == 2 else values).copy()

    def predict(varied: Mapping[int, np.ndarray]) -> np.ndarray:
        return own(model.predict(data.rows(varied)))

    has_bands = _has_intervals(model, level, k)
    bands = {
        kind: [own(end) for end in model.predict_interval(data.rows({j: x}), level, kind)]
        for kind in (("prediction", "mean") if has_bands else ())
    }
    name = learned.design.targets[k] if learned.design.targets else data.target_name
    held = ", other columns held fixed" * (data.design.n_columns > 1)
    ax, entries = labelled_axes(ax, data.design.name(j), name + held), []
    discrete = j in data.levels
    for (kind, (low, high)), alpha in zip(bands.items(), (0.13, 0.35), strict=False):
        style: dict[str, Any] = {"color": "C0", "alpha": alpha, "linewidth": 0, "gid": kind}
        band = (
            ax.bar(x, high - low, 0.6, low, **style)
            if discrete
            else ax.fill_between(x, low, high, **style)
        )
        entries.append((band, f"{100 * level:g}% {'confidence' if kind == 'mean' else kind}"))
    ax.use_sticky_edges = False
    if data.targets.size:
        along = data.values[j]
        moved = predict({j: along}) - predict(dict(enumerate(data.values)))
        spread = np.linspace(-0.25, 0.25, len(along)) * discrete  # the sample's order is random
        entries.append(add_rows(ax, along + spread, data.targets[k] + moved, data.n_rows))
    (curve,) = ax.plot(x, predict({j: x}), "D" if discrete else "-", color="C0", lw=2, gid="fit")
    if discrete:
        name_ticks(ax.xaxis, data.levels[j])
    add_legend(ax, [(curve, "fit"), *entries])
    return ax


def _has_intervals(model: Regressor, level: float, target: int) -> bool:
    """Not if it is penalised or edited, has no noise to go by, or is too wide for a covariance."""
    learned = model._require_fit()
    if np.any(learned.settings["alpha"]):
        return False
    if learned.is_wide:
        is_saturated = model.rank_ + learned.settings["fit_intercept"] >= learned.n_obs
        if is_saturated or model._solution().design.layout.n_terms > most_terms():
            return False
    return not model._is_edited() and model.summary(level=level, target=target).sigma > 0


def residuals(
    model: Regressor,
    X: Any,
    y: Any = None,
    sample_weight: Any = None,
    *,
    bins: int = 30,
    target: int | str | None = None,
    max_points: int = 2000,
    ax: Axes | None = None,
) -> Axes:
    """Residuals against fitted values, from one sweep.

    The mean, standard deviation and extremes cover every row, in bins of about equal weight.
    """
    _require_kind(model, Regressor, "residuals", "decision_regions")
    require_number("bins", bins, 1, 4096, whole=True)
    require_number("max_points", max_points, whole=True)
    solution = model._solution()
    assert isinstance(solution.rule, LinearMap)
    reducer = BinsPass(solution.rule, model._target_position(target), max_points)
    sweep = model._sweep(as_source(X, y, sample_weight), solution.design, "numbers")
    if (state := sweep.reduce(reducer)) is None:
        raise no_rows(sweep)
    sample, fine = state
    groups = fine.grouped(min(bins, max(sample.n_rows // 10, 1)))  # fewer rows would show noise
    fitted, mean, square = groups.sums[1:] / groups.sums[0]
    deviation = np.sqrt(np.maximum(square - mean**2, 0))

    ax = labelled_axes(ax, "fitted value", "residual")
    ax.axhline(0, color="0.5", linewidth=0.8)
    entries = [add_rows(ax, sample.drawn[0], sample.drawn[1], sample.n_rows)]
    bars = ax.errorbar(fitted, mean, deviation, fmt="o-", color="C3", markersize=4, elinewidth=1)
    bars.lines[0].set_gid("mean")
    entries.append((bars, "mean ± standard deviation"))
    if sample.n_rows > max_points:
        ends = np.tile(fitted, 2), np.append(groups.low, groups.high)
        entries.append((ax.plot(*ends, "_", color="C0", gid="extremes")[0], "extremes of each bin"))
    add_legend(ax, entries)
    return ax


def decision_regions(
    model: Classifier,
    X: Any,
    y: Any = None,
    *,
    columns: Sequence[int | str] | None = None,
    at: Mapping[Any, Any] | None = None,
    max_points: int = 2000,
    ax: Axes | None = None,
) -> Axes:
    """The predicted class over two numeric columns, by default the first two, under the rows.

    Other columns are held at their median or commonest level, or as `at` says.
    """
    _require_kind(model, Classifier, "decision_regions", "fit_curve or residuals")
    data = Columns(model, X, y, max_points, at)
    pair = data.numeric[:2] if columns is None else [data.position(key) for key in columns]
    if len(pair) != 2 or len(set(pair) & set(data.numeric)) != 2:
        raise ValueError(
            "decision_regions needs two different numeric columns, and the model's are "
            f"{[data.design.name(j) for j in data.numeric[:8]]}. Give two as columns=(a, b), or "
            "draw its coefficients."
        )
    # The grid keeps to the rows' range, outside which a basis such as log may be undefined.
    steps = [data.steps(j, _STEPS) for j in pair]
    grid = data.rows({j: own.ravel() for j, own in zip(pair, np.meshgrid(*steps), strict=True)})
    predicted = model._map(grid, model._solution().rule.giving(outputs.LABEL), np.ravel)

    count = len(model.classes_)
    colours = (
        colormaps["tab10"](np.arange(count))
        if count <= 10
        else colormaps["turbo"](np.linspace(0, 1, count))
    )
    ax = labelled_axes(ax, data.design.name(pair[0]), data.design.name(pair[1]))
    ax.imshow(
        predicted.reshape(_STEPS, _STEPS),
        ListedColormap(0.75 + 0.25 * colours),
        vmin=-0.5,
        vmax=count - 0.5,
        extent=(steps[0][0], steps[0][-1], steps[1][0], steps[1][-1]),
        origin="lower",
        aspect="auto",
        interpolation_stage="rgba",  # blending the positions would invent classes at borders
    )
    if data.targets.size:
        labels = data.targets[0].astype(int)
        ax.scatter(
            data.values[pair[0]],
            data.values[pair[1]],
            dot_size(len(labels)),
            np.where(labels[:, None] < 0, (0, 0, 0, 1), colours[labels]),  # black if unknown
            linewidths=0,
            clip_on=False,
            gid="rows",
        )
    add_legend(
        ax, [(Patch(color=own), label) for own, label in zip(colours, model.classes_, strict=True)]
    )
    return ax


def _require_kind(model: Any, kind: type, plot: str, instead: str) -> None:
    if not isinstance(model, kind):
        raise TypeError(
            f"{plot} takes a fitted fastlin {kind.__name__.lower()}, not a {type(model).__name__}. "
            f"Give it one, or use {instead}."
        )
