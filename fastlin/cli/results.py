"""A model's results for a source's rows, as tables with the columns that are carried along."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastlin.kernels import outputs
from fastlin.sources.base import Source
from fastlin.sources.chunk import Coded, Request
from fastlin.sources.memory.conversions import as_coded


def predictions(model: Any, source: Source, proba: bool) -> Iterator[pa.Table]:
    """A table for each chunk, or one empty table. A row without a result holds nulls."""
    rule, classes = model._prediction()[0], getattr(model, "classes_", None)
    names = ["prediction"]
    if proba:
        if classes is None or not hasattr(model, "predict_proba"):
            raise ValueError(
                f"A {type(model).__name__} gives no probabilities. Leave --proba out, or fit "
                "--model logistic, lda or qda."
            )
        rule = rule.giving(outputs.PROBABILITY)
        names = [f"probability_{label}" for label in classes.tolist()]
    elif rule.n_outputs > 1:
        targets = model._solution().design.targets or range(rule.n_outputs)
        names = [f"prediction_{target}" for target in targets]

    def table(values: np.ndarray) -> pa.Table:
        if classes is not None and not proba:
            return pa.table({names[0]: _decoded(Coded(values[:, 0], classes))})
        return pa.table([pa.array(column, mask=np.isnan(column)) for column in values.T], names)

    tables = map(table, model._sweep(source, model._solution().design, None).map(rule))
    yield next(tables, table(np.empty((0, rule.n_outputs), rule.dtype)))
    yield from tables


def with_kept(
    results: Iterator[pa.Table], source: Source, names: Sequence[str]
) -> Iterator[pa.Table]:
    """These columns are read on their own: one that is also a feature would lose its spelling."""
    chunks = source.chunks(Request(None, (), extras=tuple(names)))
    waiting = pa.schema(dict.fromkeys(names, pa.string())).empty_table()
    for result in results:
        if clashes := set(names) & set(result.column_names):
            raise ValueError(
                f"The output has its own column {min(clashes)!r}. Leave it out of --keep, or "
                "rename it in the input."
            )
        if not len(result):
            yield _side_by_side(waiting[:0], result)
        while len(result):  # a piece for each chunk of either, since files may differ in type
            while not len(waiting):
                extras = next(chunks).extras
                waiting = pa.table(
                    {name: _decoded(as_coded(part)) for name, part in extras.items()}
                )
            n_rows = min(len(waiting), len(result))
            yield _side_by_side(waiting[:n_rows], result[:n_rows])
            waiting, result = waiting[n_rows:], result[n_rows:]


def _side_by_side(left: pa.Table, right: pa.Table) -> pa.Table:
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])


def _decoded(column: Coded) -> pa.Array:
    dtype = column.levels.dtype
    is_native = dtype.kind in "biuf" or dtype.name.endswith(("[ms]", "[us]", "[ns]"))
    values = column.levels if is_native else column.levels.tolist()
    try:
        levels = pa.array(values)
    except (pa.ArrowException, OverflowError):
        levels = pa.nulls(0)
    if levels.type in (pa.null(), pa.binary()) or isinstance(levels.type, pa.BaseExtensionType):
        levels = pa.array(map(str, values), pa.string())
    return levels.take(pa.array(column.codes, mask=column.codes < 0))
