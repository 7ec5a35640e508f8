"""Whether X and the values beside it have had their rows moved by the same steps.

A frame's expression shows its steps. An array keeps only the names of its tasks, and a persisted
frame only its index labels, so their histories may be uncertain.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

import numpy as np

from fastlin.sources.base import is_dask
from fastlin.sources.dask.order import (
    frame_inputs,
    frame_tasks,
    fused_graph,
    is_dask_frame,
    is_labelled,
    shuffles,
    task_name,
)

_READ = ("read", "fromarray")
_FROM_PANDAS = "frompandas"
_TO_ARRAY = "values"
_MOVING_TASKS = ("sample-", "sort_index-", "nlargest-", "nsmallest-")


class Order(Flag):
    """The orders that rows may be in."""

    GIVEN = auto()  # as they lie in memory or in files
    SORTED = auto()  # by their labels, as from_pandas leaves them
    MOVED = auto()  # by a merge, shuffle, sort, sample or groupby
    ANY = GIVEN | SORTED | MOVED


@dataclass(frozen=True)
class Doubt:
    """Two inputs may be in different orders."""

    order: Order  # of either
    slight: bool = False  # nothing shows that they are, so any equal labels settle it


def doubt_about(a: Any, b: Any) -> Doubt | None:
    """None if the rows of the two can be trusted to pair by position."""
    origins = [_origins(data.expr) if is_dask_frame(data) else {} for data in (a, b)]
    if origins[0] and origins[0].keys() == origins[1].keys():
        return None
    first, second = _order(a), _order(b)
    if not first & second or all(any(map(_moves_rows, own.values())) for own in origins):
        return Doubt(first | second)
    if is_labelled(a) and is_labelled(b):
        return None if first | second == Order.GIVEN else Doubt(first | second, slight=True)
    return Doubt(Order.SORTED) if _sorted_from(a, b) or _sorted_from(b, a) else None


def _order(data: Any) -> Order:
    if is_dask_frame(data):
        orders = set(map(_order_after, _origins(data.expr).values()))
        return next(
            own for own in (Order.MOVED, Order.SORTED, Order.ANY, Order.GIVEN) if own in orders
        )
    if not is_from_frame(data):
        return Order.GIVEN
    if _graph_moves_rows(data.dask):
        return Order.MOVED
    names = _task_names(data.dask)
    if indexes := _pandas_indexes(data):
        return _order_of_labels(max(indexes, key=len))
    return Order.GIVEN if any(name.startswith(_READ) for name in names) else Order.ANY


def is_from_frame(data: Any) -> bool:
    """Whether this is a Dask frame, or an array that was made from one."""
    if is_dask_frame(data) or not is_dask(data):
        return is_dask_frame(data)
    return any(_TO_ARRAY in name for name in _task_names(data.dask))


def _order_after(origin: Any) -> Order:
    from dask.dataframe.dask_expr.io import FromGraph, FromPandas

    if isinstance(origin, FromPandas) and origin.sort:
        given = origin.operand("frame")._data.index
        return Order.GIVEN if given.is_monotonic_increasing else Order.SORTED
    if isinstance(origin, FromGraph):
        return _order_of_persisted(origin)
    return Order.MOVED if _moves_rows(origin) else Order.GIVEN


def _order_of_persisted(origin: Any) -> Order:
    """Or of a frame made from an array, which keeps the array's tasks."""
    from dask.dataframe.dask_expr import new_collection

    names, frame = _task_names(origin.operand("layer")), new_collection(origin)
    if _graph_moves_rows(origin.operand("layer")):
        return Order.MOVED
    if any(name.startswith(_READ) for name in names):
        return Order.GIVEN
    if any(name.startswith("from-dask-array") for name in names):
        return Order.ANY if any(_TO_ARRAY in name for name in names) else Order.GIVEN
    index = frame._meta.index
    if index.name is not None or index.dtype.kind != "i":
        return Order.ANY
    parts = frame.map_partitions(_numbering, meta={"rows": int, "zeros": int, "counted": bool})
    rows, zeros, counted = parts.compute().sum()
    if (frame.divisions[0], frame.divisions[-1]) == (0, rows - 1) and not counted:
        return Order.SORTED
    # A merge numbers the rows of each partition from 0.
    merged = zeros > 1 and not any(name.startswith(_FROM_PANDAS) for name in names)
    return Order.MOVED if merged else Order.ANY


def _numbering(rows: Any) -> Any:
    import pandas as pd

    counted = len(rows) > 1 and only_counts_rows(rows.index)
    return pd.DataFrame({"rows": [len(rows)], "zeros": 0 in rows.index, "counted": counted})


def only_counts_rows(index: Any) -> bool:
    """Whether the labels are those that pandas gives any new frame, and so identify no row."""
    import pandas as pd

    return isinstance(index, pd.RangeIndex) and index.name is None


def _order_of_labels(index: Any) -> Order:
    """Of the rows that from_pandas has cut into partitions."""
    if only_counts_rows(index) or not index.is_monotonic_increasing:
        return Order.GIVEN
    # Every row number, but no longer as a range: they were shuffled, and then sorted.
    if index.name is None and np.array_equal(index, np.arange(len(index))):
        return Order.SORTED
    return Order.GIVEN | Order.SORTED


def _sorted_from(array: Any, rows: Any) -> bool:
    """Whether an array was made from a frame with the labels of `rows`, once they were sorted."""
    if is_dask(rows) or not is_labelled(rows) or rows.index.is_monotonic_increasing:
        return False
    return any(
        own.is_monotonic_increasing and len(own) == len(rows) and own.isin(rows.index).all()
        for own in _pandas_indexes(array)
    )


def labels_of_array(array: Any) -> Any:
    """The index of the one pandas frame that it came from in the same order, or None."""
    indexes = _pandas_indexes(array)
    return indexes[0] if len(indexes) == 1 and Order.MOVED not in _order(array) else None


def _pandas_indexes(array: Any) -> list[Any]:
    """The index of each pandas frame that a Dask array was made from."""
    if is_dask_frame(array) or not is_dask(array):
        return []
    frames: dict[str, dict[int, Any]] = {}
    for key, task in frame_tasks(array.dask):
        part: Any = task if is_labelled(task) else getattr(task, "value", None)
        if task_name(key).startswith(_FROM_PANDAS) and is_labelled(part):
            frames.setdefault(key[0], {})[key[1]] = part.index
    in_order = ([parts[number] for number in sorted(parts)] for parts in frames.values())
    return [first.append(rest) for first, *rest in in_order]


def _task_names(graph: Any) -> set[str]:
    return {task_name(key) for key, _ in frame_tasks(graph)}


def _graph_moves_rows(graph: Any) -> bool:
    """Within one partition, a sort or a merge needs no shuffle."""
    for key, task in frame_tasks(graph):
        name, options = task_name(key), getattr(task, "kwargs", None) or {}
        if shuffles(name) or name.startswith(_MOVING_TASKS) or "sort_function" in options:
            return True
        if name.startswith("blockwisemerge") and options.get("how") in ("outer", "right"):
            return True
        if _graph_moves_rows(fused_graph(task)):
            return True
    return False


def _origins(expr: Any) -> dict[str, Any]:
    """By name, the last steps that moved a frame's rows, or else those that read them."""
    from dask.dataframe.dask_expr._concat import Concat

    while isinstance(expr, Concat) or not _moves_rows(expr):
        if isinstance(expr, Concat):
            origins = {
                name: step for own in expr.dependencies() for name, step in _origins(own).items()
            }
            # X and y may each be joined from the same parts, so the name is not the step's own.
            return {f"parts of {sorted(origins)}": expr} if _moves_rows(expr) else origins
        if (main := _main_input(expr)) is None:
            break
        expr = main
    return {expr._name: expr}


def _rejoins_parts(concat: Any) -> bool:
    """Whether it stacks selections from one frame, other than its partitions in their order."""
    from dask.dataframe.dask_expr._expr import Filter, Partitions, SplitTake
    from dask.dataframe.dask_expr._indexing import Loc

    parts = concat.dependencies()
    origins = [name for part in parts for name in _origins(part)]
    if concat.axis or len(set(origins)) == len(origins):
        return False
    partitions: list[int] = []
    for step in parts:
        while step is not None and not _moves_rows(step):
            if isinstance(step, Filter | SplitTake | Loc):
                return True
            partitions += step.partitions if isinstance(step, Partitions) else []
            step = _main_input(step)
    return not _is_sorted(partitions)


def _is_sorted(labels: Any) -> bool:
    import pandas as pd

    return bool(pd.Index(labels).is_monotonic_increasing)


def _main_input(step: Any) -> Any:
    """The input whose rows a step passes on. It only looks up, or aligns, any others."""
    from dask.dataframe.dask_expr._merge import Merge

    if isinstance(step, Merge):
        return step.left
    return max(frame_inputs(step), key=lambda own: own.npartitions, default=None)


def _moves_rows(step: Any) -> bool:
    from dask.dataframe.dask_expr import (
        _concat,
        _expr,
        _groupby,
        _indexing,
        _merge,
        _reductions,
        _shuffle,
    )

    if isinstance(step, _concat.Concat):
        return _rejoins_parts(step)
    if isinstance(step, _expr.Partitions):
        return not _is_sorted(step.partitions)
    if isinstance(step, _indexing.LocList):
        return not _is_sorted(step.iindexer)
    if isinstance(step, _merge.Merge):
        looks_up = step.right.npartitions == 1 and step.how in ("left", "inner", "leftsemi")
        return not (looks_up or (step.merge_indexed_left and step.merge_indexed_right))
    if isinstance(step, _expr.MaybeAlignPartitions):  # which shuffles for want of divisions
        return step.npartitions > 1 and not step.known_divisions
    if isinstance(step, _expr.Split):
        return bool(step.operand("shuffle"))
    sorting = _shuffle.BaseSetIndexSortValues, _shuffle.SortValuesBlockwise, _reductions.NLargest
    grouping = _shuffle.ShuffleBase, _groupby.GroupByBase, _reductions.DropDuplicates
    return isinstance(step, (*sorting, *grouping, _expr.Sample))


def wider_frames(data: Any) -> Iterator[Any]:
    """The frames that a Dask frame's columns were taken from, row for row."""
    if not is_dask_frame(data):
        return
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._expr import Drop, Elemwise, Projection
    from dask.dataframe.dask_expr._repartition import Repartition

    step = data.expr
    if step.ndim == 2:
        yield data
    while isinstance(step, Elemwise | Repartition) and (main := _main_input(step)) is not None:
        if isinstance(step, Projection | Drop):
            yield new_collection(main)
        step = main
