"""Fast, accurate linear models for very many rows."""

import contextlib
import importlib
from typing import TYPE_CHECKING

# scikit-learn and SciPy need these, which cannot be imported once the main thread has ended.
with contextlib.suppress(RuntimeError):
    importlib.import_module("concurrent.futures.process")
    importlib.import_module("concurrent.futures.thread")

__version__ = "0.2.0"

# Names load on first use, so that lstsq imports neither scikit-learn nor a file reader.
_HOMES = {
    "Categorical": "features.categories",
    "Gaussian": "features.basis",
    "LinearDiscriminantAnalysis": "estimators.discriminant",
    "LinearRegression": "estimators.regression",
    "LogisticRegression": "estimators.logistic",
    "Perceptron": "estimators.perceptron",
    "Polynomial": "features.basis",
    "QuadraticDiscriminantAnalysis": "estimators.discriminant",
    "RankWarning": "errors",
    "Ridge": "estimators.regression",
    "RidgeCV": "estimators.ridge_cv",
    "SeparationWarning": "errors",
    "Spline": "features.basis",
    "Summary": "summary",
    "chunks": "sources.stream",
    "cross_validate": "estimators.evaluation",
    "evaluate": "estimators.evaluation",
    "load": "storage.model_file",
    "lstsq": "least_squares",
    "scan": "sources.scan",
}

__all__ = [
    "Categorical",
    "Gaussian",
    "LinearDiscriminantAnalysis",
    "LinearRegression",
    "LogisticRegression",
    "Perceptron",
    "Polynomial",
    "QuadraticDiscriminantAnalysis",
    "RankWarning",
    "Ridge",
    "RidgeCV",
    "SeparationWarning",
    "Spline",
    "Summary",
    "chunks",
    "cross_validate",
    "evaluate",
    "load",
    "lstsq",
    "scan",
]

if TYPE_CHECKING:
    from fastlin import plot as plot
    from fastlin.errors import RankWarning, SeparationWarning
    from fastlin.estimators.discriminant import (
        LinearDiscriminantAnalysis,
        QuadraticDiscriminantAnalysis,
    )
    from fastlin.estimators.evaluation import cross_validate, evaluate
    from fastlin.estimators.logistic import LogisticRegression
    from fastlin.estimators.perceptron import Perceptron
    from fastlin.estimators.regression import LinearRegression, Ridge
    from fastlin.estimators.ridge_cv import RidgeCV
    from fastlin.features.basis import Gaussian, Polynomial, Spline
    from fastlin.features.categories import Categorical
    from fastlin.least_squares import lstsq
    from fastlin.sources.scan import scan
    from fastlin.sources.stream import chunks
    from fastlin.storage.model_file import load
    from fastlin.summary import Summary
else:

    def __getattr__(name: str) -> object:
        if name == "plot":  # not in __all__, since it needs an extra
            return importlib.import_module("fastlin.plot")
        if name not in _HOMES:
            raise AttributeError(f"module 'fastlin' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"fastlin.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return __all__
