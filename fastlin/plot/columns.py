"""The user's own columns, before any basis: a sample of them, and made-up rows to predict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastlin.design.categories import listing, look_up
from fastlin.design.design import Input
from fastlin.estimator.base import Model
from fastlin.estimator.parameters import require_number
from fastlin.estimator.reading import as_source, no_rows
from fastlin.plot.bins import PointsPass
from fastlin.sources.base import Source
from fastlin.sources.chunk import Chunk, Coded, Part, Request
from fastlin.sources.memory.arrays import is_tabular

_FEWEST_FOR_TYPICAL = 2000


@dataclass
class _MadeUp(Source):
    chunk: Chunk

    def chunks(self, request: Request) -> Iterator[Chunk]:
        yield self.chunk


class Columns:
    """One sweep's sample. A categorical column holds positions in its `levels`."""

    def __init__(
        self, model: Model, X: Any, y: Any, max_points: int, at: Mapping[Any, Any] | None
    ) -> None:
        require_number("max_points", max_points, whole=True)
        self.design = design = model._solution().design
        coded = [given.columns[0] for given in design.categoricals]
        self.levels = dict(zip(coded, design.levels or (), strict=True))
        self.numeric = [j for j in range(design.n_columns) if j not in self.levels]
        held = {self.position(key): value for key, value in (at or {}).items()}
        held = {j: self._encoded(j, value) for j, value in held.items()}

        raw = replace(design, inputs=(*(Input((j,)) for j in self.numeric), *design.categoricals))
        roles = getattr(X, "roles", None)  # a source from scan knows its target, if it has one
        has_target = y is not None or (isinstance(X, Source) and (not roles or roles.targets))
        name = roles.target if roles else getattr(y, "name", None) if is_tabular(y) else None
        self.target_name = name if name and isinstance(name, str) else "target"
        target = model._target if has_target else None
        sweep = model._sweep(as_source(X, y), raw, target)
        classes = tuple(np.ravel(getattr(model, "classes_", ())).tolist())
        size, n_targets = max(max_points, _FEWEST_FOR_TYPICAL), model._solution().rule.n_outputs
        sample = sweep.reduce(PointsPass(size, n_targets, classes))
        if sample is None:
            raise no_rows(sweep)
        order = np.argsort(self.numeric + coded)
        self.n_rows, self.low, self.high = sample.n_rows, sample.low[order], sample.high[order]
        self.values = sample.values[order, :max_points]
        self.targets = sample.values[len(order) :, :max_points]  # none, without y
        self.typical = [
            held.get(j, np.bincount(own.astype(int)).argmax() if j in coded else np.median(own))
            for j, own in enumerate(sample.drawn[order])
        ]

    def position(self, key: Any) -> int:
        names, count = self.design.names or (), self.design.n_columns
        if key in names:
            return names.index(key)
        if key in range(-count, count):
            return int(key) % count
        known = f"a name among {listing(names)} or " if names else ""
        raise ValueError(
            f"The model has no column {key!r}. Use {known}a position from 0 to {count - 1}."
        )

    def _encoded(self, column: int, value: Any) -> float:
        name = self.design.name(column)
        if column not in self.levels:
            require_number(f"at[{name!r}]", value, -np.inf)
            return value
        (code,) = look_up((value,), self.levels[column])
        if code < 0:
            raise ValueError(
                f"at[{name!r}] is {value!r}, which the fit never saw. Choose one of "
                f"{listing(self.levels[column])}."
            )
        return code

    def rows(self, varied: Mapping[int, np.ndarray]) -> Source:
        """Rows with these values in some columns, and typical ones in the others."""
        n_rows, parts = len(next(iter(varied.values()))), list[Part]()
        for j, typical in enumerate(self.typical):
            values = varied[j] if j in varied else np.broadcast_to(float(typical), n_rows)
            if j in self.levels:
                levels = np.array(self.levels[j])
                if tuple(levels.tolist()) != self.levels[j]:  # numbers mixed with text
                    levels = np.array(self.levels[j], object)
                parts.append(Coded(values.astype(np.int32), levels))
            else:
                parts.append(values)
        return _MadeUp(Chunk(n_rows, parts, self.design.names))

    def steps(self, column: int, count: int) -> np.ndarray:
        """Each level, or `count` values over the range of all the rows."""
        if column in self.levels:
            return np.arange(len(self.levels[column]))
        low, high = self.low[column], self.high[column]
        if low == high:
            raise ValueError(
                f"{self.design.describe(column)} is {low:g} in every row, so there is nothing to "
                "draw along it. Choose another column, or give more rows."
            )
        return np.linspace(low, high, count)
