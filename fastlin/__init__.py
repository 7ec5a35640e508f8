"""Fast, accurate linear models for very many rows."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastlin.errors import RankWarning as RankWarning
    from fastlin.estimators.regression import LinearRegression as LinearRegression
    from fastlin.estimators.regression import Ridge as Ridge
    from fastlin.least_squares import lstsq as lstsq
    from fastlin.sources.scan import scan as scan
    from fastlin.sources.stream import chunks as chunks

# Names load on first use, so that lstsq imports neither scikit-learn nor a file reader.
_HOMES = {
    "LinearRegression": "estimators.regression",
    "RankWarning": "errors",
    "Ridge": "estimators.regression",
    "chunks": "sources.stream",
    "lstsq": "least_squares",
    "scan": "sources.scan",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastlin' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fastlin.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
