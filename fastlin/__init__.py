"""Fast, accurate linear models for very many rows."""

import contextlib
import importlib
from typing import TYPE_CHECKING

from fastlin.registry import MODELS

# scikit-learn and SciPy need these, which cannot be imported once the main thread has ended.
with contextlib.suppress(RuntimeError):
    importlib.import_module("concurrent.futures.process")
    importlib.import_module("concurrent.futures.thread")

__version__ = "0.2.0"

# Names load on first use, so that lstsq imports neither scikit-learn nor a file reader.
_HOMES = {
    **{name: f"models.{entry.home}" for name, entry in MODELS.items()},
    "Categorical": "design.categories",
    "Gaussian": "design.basis",
    "Polynomial": "design.basis",
    "RankWarning": "system.errors",
    "SeparationWarning": "system.errors",
    "Spline": "design.basis",
    "Summary": "inference.summary",
    "chunks": "sources.stream",
    "cross_validate": "estimator.evaluation",
    "evaluate": "estimator.evaluation",
    "load": "estimator.saving",
    "lstsq": "models.least_squares.lstsq",
    "scan": "sources.scan",
}

if TYPE_CHECKING:  # editors and type checkers need the names spelled out
    from fastlin import plot as plot
    from fastlin.design.basis import (
        Gaussian as Gaussian,
        Polynomial as Polynomial,
        Spline as Spline,
    )
    from fastlin.design.categories import Categorical as Categorical
    from fastlin.estimator.evaluation import cross_validate as cross_validate, evaluate as evaluate
    from fastlin.estimator.saving import load as load
    from fastlin.inference.summary import Summary as Summary
    from fastlin.models.discriminant.estimators import (
        LinearDiscriminantAnalysis as LinearDiscriminantAnalysis,
        QuadraticDiscriminantAnalysis as QuadraticDiscriminantAnalysis,
    )
    from fastlin.models.glm.logistic import LogisticRegression as LogisticRegression
    from fastlin.models.least_squares.estimators import (
        LinearRegression as LinearRegression,
        Ridge as Ridge,
    )
    from fastlin.models.least_squares.lstsq import lstsq as lstsq
    from fastlin.models.least_squares.ridge_cv import RidgeCV as RidgeCV
    from fastlin.models.perceptron.estimator import Perceptron as Perceptron
    from fastlin.sources.scan import scan as scan
    from fastlin.sources.stream import chunks as chunks
    from fastlin.system.errors import (
        RankWarning as RankWarning,
        SeparationWarning as SeparationWarning,
    )
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name == "plot":  # not in __all__, since it needs an extra
            return importlib.import_module("fastlin.plot")
        if name not in _HOMES:
            raise AttributeError(f"module 'fastlin' has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(f"fastlin.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return __all__
