"""Pairing the `groups` of a clustered summary with the rows."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastlin.chunk import Part
from fastlin.estimators.reading import as_source, beside
from fastlin.sources.arrays import column_or_matrix, require_same_row_order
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
        if not is_dask(labelled):
            require_same_row_order({name: labelled, "groups": groups})
    values = column_or_matrix(groups, "groups", labels=True)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.array(None), np.fromiter(values.data, object))
    if getattr(values, "ndim", 1) != 1 or source.count_rows() not in (None, len(values)):
        raise ValueError(
            "groups must be the name of a column, or a vector with one value for each row."
        )
    return source, values
