"""Fast, accurate linear models for very many rows."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastlin.errors import RankWarning as RankWarning
    from fastlin.errors import SeparationWarning as SeparationWarning
    from fastlin.estimators.discriminant import (
        LinearDiscriminantAnalysis as LinearDiscriminantAnalysis,
    )
    from fastlin.estimators.discriminant import (
        QuadraticDiscriminantAnalysis as QuadraticDiscriminantAnalysis,
    )
    from fastlin.estimators.evaluation import cross_validate as cross_validate
    from fastlin.estimators.evaluation import evaluate as evaluate
    from fastlin.estimators.logistic import LogisticRegression as LogisticRegression
    from fastlin.estimators.perceptron import Perceptron as Perceptron
    from fastlin.estimators.regression import LinearRegression as LinearRegression
    from fastlin.estimators.regression import Ridge as Ridge
    from fastlin.estimators.ridge_cv import RidgeCV as RidgeCV
    from fastlin.features.basis import Gaussian as Gaussian
    from fastlin.features.basis import Polynomial as Polynomial
    from fastlin.features.basis import Spline as Spline
    from fastlin.features.categories import Categorical as Categorical
    from fastlin.least_squares import lstsq as lstsq
    from fastlin.sources.scan import scan as scan
    from fastlin.sources.stream import chunks as chunks
    from fastlin.storage.model_file import load as load
    from fastlin.summary import Summary as Summary

# Names load on first use, so that lstsq imports neither scikit-learn nor a file reader.
_HOMES = {
    "LinearRegression": "estimators.regression",
    "RidgeCV": "estimators.ridge_cv",
    "Summary": "summary",
    "cross_validate": "estimators.evaluation",
    "evaluate": "estimators.evaluation",
    "Categorical": "features.categories",
    "Gaussian": "features.basis",
    "Polynomial": "features.basis",
    "Spline": "features.basis",
    "LinearDiscriminantAnalysis": "estimators.discriminant",
    "LogisticRegression": "estimators.logistic",
    "Perceptron": "estimators.perceptron",
    "QuadraticDiscriminantAnalysis": "estimators.discriminant",
    "RankWarning": "errors",
    "SeparationWarning": "errors",
    "Ridge": "estimators.regression",
    "chunks": "sources.stream",
    "load": "storage.model_file",
    "lstsq": "least_squares",
    "scan": "sources.scan",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name == "plot":  # not in __all__, since it needs an extra
        return importlib.import_module("fastlin.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'fastlin' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fastlin.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
