"""Clusters that are given as values, one for each row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Part, Request
from fastlin.sources.memory.arrays import column_or_matrix

GROUPS = "groups"


def cluster_column(groups: Any, n_rows: int | None) -> Part:
    values = column_or_matrix(groups, GROUPS, labels=True)
    if isinstance(values, np.ma.MaskedArray):
        values = np.where(values.mask, np.array(None), np.fromiter(values.data, object))
    if getattr(values, "ndim", 1) != 1 or n_rows not in (None, len(values)):
        raise ValueError(
            "groups must be the name of a column, or a vector with one value for each row."
        )
    return values


class Clustered(Source):
    """Rows in memory, with their clusters as the extra column GROUPS."""

    def __init__(self, rows: Source, groups: Any, n_rows: int) -> None:
        self._rows, self._groups = rows, cluster_column(groups, n_rows)

    def chunks(self, request: Request) -> Iterator[Chunk]:
        start = 0
        for chunk in self._rows.chunks(replace(request, extras=())):
            chunk.extras = {GROUPS: self._groups[start : start + chunk.n_rows]}
            start += chunk.n_rows
            yield chunk
