"""X, y and weights in memory: arrays, memory maps, lists and frames."""

from __future__ import annotations

import contextlib
import itertools
import sys
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastlin.sources.base import Source
from fastlin.sources.chunk import CHUNK_BYTES, Chunk, Coded, Part, Request, Times, is_plain
from fastlin.sources.memory.conversions import in_native_type, object_column, seconds

_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "modin", "geopandas")


def is_tabular(data: Any) -> bool:
    """Whether this is a frame or a series, decided without importing its library."""
    if type(data) is np.ndarray:
        return False
    return any(kind.__module__.partition(".")[0] in _FRAME_LIBRARIES for kind in type(data).__mro__)


def is_frame(data: Any) -> bool:
    return is_tabular(data) and hasattr(type(data), "columns")


def as_array(data: Any, name: str, allow_complex: bool = False) -> np.ndarray:
    """An array or masked array of numbers, text or objects. Arrays are never copied."""
    if type(data) is not np.ndarray:
        sparse = sys.modules.get("scipy.sparse")
        if sparse and sparse.issparse(data):
            raise TypeError(
                f"{name} is sparse, but fastlin needs dense data. Pass {name}.toarray(), or for "
                "one-hot columns pass the original categories, which are never expanded."
            )
        data = data if isinstance(data, np.ma.MaskedArray) else np.asarray(data)
    if data.dtype.kind == "c" and not allow_complex:
        raise ValueError(f"Complex data not supported in {name}. Only fastlin.lstsq takes it.")
    if data.dtype.kind == "V":
        raise TypeError(f"{name} is a structured array. Pass a plain array or a data frame.")
    return data


def _numbers(values: np.ndarray) -> np.ndarray:
    """As the kernels read them: in place if possible, with NaN for what is masked."""
    if isinstance(values, np.ma.MaskedArray):
        plain = _numbers(np.asarray(values.data))
        return np.where(values.mask, np.nan, plain) if values.mask.any() else plain
    if values.dtype.kind in "mM":
        return seconds(values)
    if is_plain(values):
        return values
    return in_native_type(values) if values.dtype.kind == "f" else values.astype(np.float64)


def _feature_parts(values: np.ndarray) -> list[Part]:
    """Numbers, except for columns of text in an array of objects or strings."""
    with contextlib.suppress(ValueError, TypeError):
        return [_numbers(values)]
    cells = np.ma.filled(values.astype(object, copy=False), np.nan)
    return [object_column(column, f"x{j}") for j, column in enumerate(cells.T)]


def _labels(values: np.ndarray) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return (
            np.where(values.mask, np.array(None), values.data)
            if values.mask.any()
            else np.asarray(values.data)
        )
    return values


def column_or_matrix(data: Any, name: str, labels: bool = False) -> Part:
    """y, weights or groups, whole. `labels` keeps values as they are rather than as numbers."""
    if is_tabular(data):
        from fastlin.sources.memory.columns import series_part

        if _is_series(data):
            return series_part(data, labels, name)
        if is_frame(data) and not labels:
            columns = [series_part(own, False, name) for own in _series_of(data)]
            if columns and all(isinstance(column, np.ndarray) for column in columns):
                return np.array(columns).T
    if labels and isinstance(data, list | tuple) and any(isinstance(item, str) for item in data):
        text = all(isinstance(item, str) for item in data)
        data = np.array(data, dtype=str if text else object)  # or NaN would become "nan"
    return as_array(data, name)


def _timed(y: Any) -> tuple[Part, Times | None]:
    """A regression's target, and which of its columns hold dates or durations, if that shows."""
    if type(y) is np.ndarray and y.dtype.kind == "f":
        return y, None
    if not is_tabular(y) or not (_is_series(y) or is_frame(y)):
        values = column_or_matrix(y, "y")
        if not isinstance(values, np.ndarray) or (kind := values.dtype.kind) not in "mM":
            return values, None
        n_targets = values.shape[1] if values.ndim > 1 else 1
        return values, dict.fromkeys(range(n_targets), "date" if kind == "M" else "duration")
    from fastlin.sources.memory.columns import series_column

    columns = [series_column(own, False, "y") for own in _series_of(y)]
    times = {k: time for k, own in enumerate(columns) if (time := getattr(own, "time", None))}
    return columns[0][:] if _is_series(y) else column_or_matrix(y, "y"), times


def _series_of(data: Any) -> list[Any]:
    if _is_series(data):
        return [data]
    return [data[own] for own in getattr(data, "column_names", data.columns)]


def _column_names(data: Any) -> tuple[str, ...] | None:
    if not is_frame(data):
        return None
    return tuple(map(str, data.column_names if hasattr(data, "column_names") else data.columns))


def _is_series(data: Any) -> bool:
    return type(data).__name__ in ("Series", "ChunkedArray")


class ArraySource(Source):
    in_memory = True

    def __init__(self, X: Any, y: Any = None, weights: Any = None) -> None:
        if type(X) is not np.ndarray or weights is not None:
            require_same_row_order({"X": X, "y": y, "sample_weight": weights})
        self.y, self.weights = y, weights
        self.frame: Source | None = None
        if is_frame(X):
            from fastlin.sources.memory.frames import FrameSource

            self.frame, self.n_rows = FrameSource(X, as_given=True), len(X)
            return
        self.X = as_array(X, "X")
        if self.X.ndim != 2:
            raise ValueError(
                f"X must have rows and columns, but its shape is {self.X.shape}. Reshape your "
                "data: X.reshape(-1, 1) for a single feature, or X.reshape(1, -1) for a single "
                "row."
            )
        self.n_rows = len(self.X)

    def count_rows(self) -> int:
        return self.n_rows

    def chunks(self, request: Request) -> Iterator[Chunk]:
        target = weights = times = None
        labels = request.target == "labels"
        if request.target:
            (target, times), weights = self._target(labels), self._weights()
        start, names = 0, _column_names(self.y) if request.target else None
        for chunk in self._features(request):
            rows = slice(start, start := start + chunk.n_rows)
            if isinstance(target, np.ndarray):
                chunk.target = _labels(target[rows]) if labels else _converted(target[rows], "y")
            elif target is not None:
                chunk.target = target[rows]
            chunk.target_names, chunk.target_times = names, times
            if weights is not None:
                chunk.weights = _converted(weights[rows], "sample_weight")
            yield chunk

    def _features(self, request: Request) -> Iterator[Chunk]:
        if self.frame is not None:
            yield from self.frame.chunks(replace(request, target=None))
            return
        X = self.X
        in_place = type(X) is np.ndarray and is_plain(X)
        step = max(self.n_rows if in_place else CHUNK_BYTES // (8 * X.shape[1] or 1), 1)
        for start in range(0, self.n_rows or 1, step):
            rows = X[start : start + step]
            yield Chunk(len(rows), [rows] if in_place else _feature_parts(rows), first_row=start)

    def _target(self, labels: bool) -> tuple[Part, Times | None]:
        if self.y is None:
            raise ValueError(
                "This model requires y to be passed, but the target y is None. Give y, or a source "
                "that has a target, such as fastlin.scan(frame, target=...)."
            )
        y, times = (column_or_matrix(self.y, "y", True), None) if labels else _timed(self.y)
        if isinstance(y, np.ndarray):
            if labels and y.ndim == 2 and y.shape[1] == 1:
                from sklearn.exceptions import DataConversionWarning

                message = (
                    "A column-vector y was passed when a 1d array was expected. Pass y.ravel()."
                )
                warnings.warn(message, DataConversionWarning, stacklevel=2)
                self.y = y = y[:, 0]
            if y.ndim not in ((1,) if labels else (1, 2)) or 0 in y.shape[1:]:
                wanted = (
                    "a 1d array of labels" if labels else "a vector, or a column for each target"
                )
                raise ValueError(f"y should be {wanted}, but its shape is {y.shape}.")
        self._require_length(y, "y")
        return y, times

    def _weights(self) -> np.ndarray | None:
        if self.weights is None:
            return None
        weights = column_or_matrix(self.weights, "sample_weight")
        if isinstance(weights, Coded) or weights.ndim > 1:
            raise ValueError(
                "sample_weight must be a number, or a vector with a number for each row."
            )
        if weights.ndim == 0:
            return np.broadcast_to(weights, self.n_rows)
        self._require_length(weights, "sample_weight")
        return weights

    def _require_length(self, values: Part, name: str) -> None:
        if len(values) != self.n_rows:
            raise ValueError(
                f"X has {self.n_rows:,} rows but {name} has {len(values):,}: inconsistent numbers "
                f"of samples. Give {name} one entry for each row of X."
            )


def _converted(values: np.ndarray, name: str) -> np.ndarray:
    try:
        return _numbers(values)
    except ValueError as error:
        raise ValueError(
            f"{name} must hold numbers, but {error}. Mend it, or use a classifier for text."
        ) from None


def require_same_row_order(given: dict[str, Any]) -> None:
    """Rows pair up by position, which is a mistake if pandas labels them in another order."""
    labelled = [(name, data.index) for name, data in given.items() if hasattr(data, "iloc")]
    for (first, index), (name, other) in itertools.combinations(labelled, 2):
        if len(other) != len(index) or index.equals(other):
            continue
        if index.isin(other).all() and other.isin(index).all():
            raise ValueError(
                f"{first} and {name} have the same index labels in different orders. Align them "
                f"with {name}.loc[{first}.index], or pass {name}.to_numpy() to pair rows by "
                "position."
            )
