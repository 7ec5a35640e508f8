"""Every model, as data: nothing is imported until it is asked for."""

from __future__ import annotations

import importlib
from typing import Any, NamedTuple


class Entry(NamedTuple):
    home: str  # its module in `fastlin.models`
    command: str = ""  # its name after `fastlin fit --model`, if it has one
    flags: str = ""  # its parameters that are flags of that command
    has_summary: bool = False


# A model's public name is also its name in a model file.
MODELS = {
    "LinearRegression": Entry(
        "least_squares.estimators", "linear", "fit_intercept solver", has_summary=True
    ),
    "Ridge": Entry(
        "least_squares.estimators", "ridge", "alpha fit_intercept solver", has_summary=True
    ),
    "RidgeCV": Entry("least_squares.ridge_cv"),
    "LinearDiscriminantAnalysis": Entry(
        "discriminant.estimators", "lda", "priors shrinkage n_components"
    ),
    "QuadraticDiscriminantAnalysis": Entry("discriminant.estimators", "qda", "priors reg_param"),
    "LogisticRegression": Entry(
        "glm.logistic", "logistic", "C fit_intercept class_weight tol max_iter", has_summary=True
    ),
    "Perceptron": Entry(
        "perceptron.estimator",
        "perceptron",
        "fit_intercept max_iter tol eta0 shuffle random_state class_weight average n_shards",
    ),
}


def model_class(name: str) -> Any:
    return getattr(importlib.import_module(f"fastlin.models.{MODELS[name].home}"), name)
