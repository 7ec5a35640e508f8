"""A model's results for a source's rows, as tables with the columns that are carried along."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from fastlin.chunk import Coded, Request
from fastlin.kernels import links
from fastlin.sources.base import Source
from fastlin.sources.selection import as_coded


def predictions(model: Any, source: Source, proba: bool) -> Iterator[pl.DataFrame]:
    """A table for each chunk, or one empty table. A row without a result holds nulls."""
    rule, classes = model._prediction()[0], getattr(model, "classes_", None)
    names = ["prediction"]
    if proba:
        if classes is None or not hasattr(model, "predict_proba"):
            raise ValueError(
                f"A {type(model).__name__} gives no probabilities. Leave --proba out, or fit "
                "--model logistic, lda or qda."
            )
        rule = rule.linked(links.PROBABILITY)
        names = [f"probability_{label}" for label in classes.tolist()]
    elif rule.n_outputs > 1:
        targets = model._solution().design.targets or range(rule.n_outputs)
        names = [f"prediction_{target}" for target in targets]

    def table(values: np.ndarray) -> pl.DataFrame:
        if classes is not None and not proba:
            return pl.DataFrame({names[0]: _decoded(Coded(values[:, 0], classes))})
        return pl.DataFrame(dict(zip(names, values.T, strict=True)), nan_to_null=True)

    tables = map(table, model._sweep(source, model._solution().design, None).map(rule))
    yield next(tables, table(np.empty((0, rule.n_outputs), rule.dtype)))
    yield from tables


def with_kept(
    results: Iterator[pl.DataFrame], source: Source, names: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """These columns are read on their own: one that is also a feature would lose its spelling."""
    chunks = source.chunks(Request(None, (), extras=tuple(names)))
    waiting = pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    for result in results:
        if clashes := set(names) & set(result.columns):
            raise ValueError(
                f"The output has its own column {min(clashes)!r}. Leave it out of --keep, or "
                "rename it in the input."
            )
        while len(waiting) < len(result):
            extras = next(chunks).extras
            more = pl.DataFrame({name: _decoded(as_coded(part)) for name, part in extras.items()})
            waiting = pl.concat([waiting, more], how="vertical_relaxed") if len(waiting) else more
        yield waiting.head(len(result)).hstack(result)
        waiting = waiting.slice(len(result))


def _decoded(column: Coded) -> pl.Series:
    dtype = column.levels.dtype
    if dtype.kind in "biuf" or dtype.name.endswith(("[ms]", "[us]", "[ns]")):  # polars's units
        levels = pl.Series(column.levels)
    else:
        values = column.levels.tolist()
        levels = pl.Series(values, strict=False)
        if levels.dtype in (pl.Object, pl.Null, pl.Binary) or levels.has_nulls():
            levels = pl.Series(list(map(str, values)), dtype=pl.String)
    codes = pl.Series(column.codes)
    return levels.gather(codes.set(codes < 0, None))
