"""`evaluate` and `cross_validate`: a model's losses on rows that it was not fitted to."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlin.estimator.base import Model
from fastlin.estimator.folds import reusable
from fastlin.estimator.reading import as_source


def evaluate(model: Model, X: Any, y: Any = None, sample_weight: Any = None) -> dict[str, Any]:
    """A fitted model's losses on arrays, frames or a source, by name, from one sweep.

    Losses are weighted means, and `log_likelihood` is a sum. A regression has `squared_error` and
    `absolute_error`. A classifier has `zero_one_loss`, `perceptron_loss`, `logistic_loss` if it
    gives probabilities, and `confusion_matrix`, with true classes in rows.
    """
    _require_model(model, "evaluate takes a fitted")
    sweep = model._sweep(as_source(X, y, sample_weight), model._solution().design, model._target)
    return model._losses(sweep) | {"n_dropped": sweep.n_dropped}


def cross_validate(
    model: Model, X: Any, y: Any = None, sample_weight: Any = None, *, cv: Any = 10
) -> dict[str, np.ndarray]:
    """The losses of each fold, by name. The model is neither fitted nor changed.

    Least squares and ridge take one sweep, for `squared_error`, `r2` and `train_squared_error`.
    LDA and QDA take one more, for the losses of `evaluate`. Folds are scikit-learn's: consecutive
    rows, and for a classifier consecutive rows of each class.
    """
    _require_model(model, "cross_validate takes a")
    folds = model._fold_losses(as_source(X, y, sample_weight), reusable(cv), X, y)
    return {name: np.array([losses[name] for losses in folds]) for name in folds[0]}


def _require_model(model: Any, wanted: str) -> None:
    if not isinstance(model, Model):
        raise TypeError(
            f"{wanted} fastlin estimator, not a {type(model).__name__}. Use scikit-learn's "
            "functions for that."
        )
