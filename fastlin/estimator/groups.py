"""Pairing the `groups` of a clustered summary with the rows."""

from __future__ import annotations

from copy import copy
from typing import Any

import numpy as np

from fastlin.estimator.reading import as_source, beside
from fastlin.sources.base import Source, is_dask
from fastlin.sources.chunk import Part
from fastlin.sources.memory.arrays import require_same_row_order
from fastlin.sources.memory.clustered import GROUPS, cluster_column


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
    if not is_dask(table):
        groups = beside(X if table is None else table, groups, GROUPS)
    for name, labelled in ("X", table), ("y", y), ("sample_weight", sample_weight):
        if not (is_dask(labelled) or is_dask(groups)):
            require_same_row_order({name: labelled, GROUPS: groups})
    if not is_dask(table):
        return source, cluster_column(groups, source.count_rows())
    # They travel with the partitions, as y does. The caller's own source stays as it was.
    clustered: Any = copy(source)
    clustered.groups = groups
    return clustered, GROUPS
