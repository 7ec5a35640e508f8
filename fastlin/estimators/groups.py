"""Pairing the `groups` of a clustered summary with the rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlin.chunk import Part
from fastlin.estimators.reading import as_source, beside
from fastlin.sources.arrays import column_or_matrix
from fastlin.sources.base import Source, is_dask


def with_clusters(
    X: Any, y: Any, sample_weight: Any, groups: Any
) -> tuple[Source, str | Part | None]:
    """The rows, and either the name of their column of clusters or a cluster for each."""
    source = as_source(X, y, sample_weight)
    if groups is None or isinstance(groups, str):
        return source, groups
    table = getattr(X, "frame", None) if isinstance(X, Source) else X
    if isinstance(groups, list | tuple):  # NumPy would round large integers, and split tuples
        groups = np.fromiter(groups, object, len(groups))
    groups = beside(X, groups, "groups")
    for name, labelled in ("X", table), ("y", y), ("sample_weight", sample_weight):
        _require_same_order(labelled, name, groups)
    values = column_or_matrix(groups, "groups", labels=True)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.array(None), np.fromiter(values.data, object))
    if getattr(values, "ndim", 1) != 1 or source.count_rows() not in (None, len(values)):
        raise ValueError(
            "groups must be the name of a column, or a vector with one value for each row."
        )
    return source, values


def _require_same_order(data: Any, name: str, groups: Any) -> None:
    in_pandas = hasattr(data, "iloc") and hasattr(groups, "iloc") and not is_dask(data)
    if not in_pandas or data.index.equals(groups.index):
        return
    if len(data) == len(groups) and data.index.symmetric_difference(groups.index).empty:
        raise ValueError(
            f"{name} and groups have the same index labels in different orders. Align them with "
            f"groups.loc[{name}.index], or pass groups.to_numpy() to pair rows by position."
        )
