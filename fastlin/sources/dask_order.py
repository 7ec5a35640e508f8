"""Whether Dask collections that are computed apart give their rows in the same order.

Dask optimises each collection on its own, so X and y from one merge or sort are shuffled twice. A
shuffle on disk, which the local schedulers use, orders rows as its tasks happen to finish. Other
shuffles, and groupby, follow the input's partitions, which for Parquet depend on the columns read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.optimization import cull

from fastlin.sources.base import is_dask

# An array keeps only the graph of the frame that it was made from, so steps are known by name.
_SHUFFLED = ("diskshuffle", "taskshuffle", "simpleshuffle", "p2pshuffle")
_JOINED = ("hashjoinp2p", "broadcastjoin")
_REDUCED = "-tree-"
_ON_DISK = "zpartd"
_TRANSFERS = ("group-", "shuffle-transfer", "hash-join-transfer", "inter-broadcastjoin")
_PARQUET = ("read_parquet", "readparquet")
_FROM_PANDAS = "frompandas"


def is_dask_frame(data: Any) -> bool:
    return is_dask(data) and hasattr(type(data), "divisions")


def is_labelled(data: Any) -> bool:
    """Whether its rows have index labels."""
    return is_dask_frame(data) or hasattr(data, "iloc")


def loose_steps(pieces: list[Any]) -> frozenset[str]:
    """The steps behind a collection's pieces that may order its rows differently another time."""
    graph = pieces[0].dask
    names = {_name(key) for key, _ in _frame_tasks(graph)}
    if any(name.startswith(_ON_DISK) for name in names) or (
        any(name.startswith(_TRANSFERS) for name in names) and _reads_parquet(graph)
    ):
        return frozenset(name for name in names if name.startswith(_SHUFFLED + _JOINED))
    if (reduced := {name for name in names if _REDUCED in name}) and _reads_parquet(graph):
        # Rows that are also read directly keep their order: they only look up what was reduced.
        direct = {key: None if _name(key) in reduced else task for key, task in graph.items()}
        if not _reads_parquet(cull(direct, [piece.key for piece in pieces])[0]):
            return frozenset(reduced)
    return frozenset()


def reordered_apart(together: Any) -> bool:
    """Whether the optimiser gives the inputs of this operation loose steps of their own."""
    inputs = together.expr.optimize(fuse=False).dependencies()
    steps = {frozenset(filter(_reorders, (step._name for step in own.walk()))) for own in inputs}
    return len(steps) > 1


def _reorders(name: str) -> bool:
    return name.startswith(_SHUFFLED + _JOINED) or _REDUCED in name


def parquet_reads(frame: Any) -> frozenset[str]:
    """Separate reads of the same files may be cut into different partitions."""
    return frozenset(step._name for step in frame.expr.walk() if step._name.startswith(_PARQUET))


def has_fixed_order(data: Any) -> bool:
    """Of a collection with loose steps: whether a sort without ties comes after them."""
    if not is_dask_frame(data):
        return False
    from dask.dataframe.dask_expr import new_collection
    from dask.dataframe.dask_expr._shuffle import SetIndex, SortValues

    for step in _origins(data.expr):
        frame = new_collection(step)
        if isinstance(step, SetIndex | SortValues):
            keys = frame.index if isinstance(step, SetIndex) else frame[step.by]
            if any(keys.map_partitions(_ties, meta=(None, bool)).compute()):
                return False
        elif not _sorts_groups(step) and loose_steps(frame.to_delayed()):
            return False
    return True


def _sorts_groups(step: Any) -> bool:
    from dask.dataframe.dask_expr._groupby import GroupByBase

    return isinstance(step, GroupByBase) and bool(getattr(step, "sort", False))


def _ties(keys: Any) -> Any:
    import pandas as pd

    return pd.Series([keys.duplicated().any()])


def _origins(expr: Any) -> Iterator[Any]:
    """The last steps that set the order of a frame's rows. Those after them keep it."""
    from dask.dataframe.dask_expr._concat import Concat
    from dask.dataframe.dask_expr._cumulative import CumulativeAggregations
    from dask.dataframe.dask_expr._expr import Blockwise, Partitions
    from dask.dataframe.dask_expr._repartition import Repartition
    from dask.dataframe.dask_expr._rolling import RollingReduction

    keeping = Blockwise, Concat, CumulativeAggregations, Partitions, Repartition, RollingReduction
    waiting, met = [expr], set()
    while waiting:
        step = waiting.pop()
        if step.ndim and step._name not in met:
            met.add(step._name)
            inputs = [own for own in step.dependencies() if hasattr(own, "_meta")]
            if inputs and isinstance(step, keeping):
                waiting += inputs
            else:
                yield step


def sorted_unevenly(X: Any, values: Any, name: str) -> bool:
    """Whether from_pandas has moved the rows of only one, so that only equal labels can pair them.

    Refuses where there are no labels to compare.
    """
    a, b = _index_before_sorting(X), _index_before_sorting(values)
    uneven = a is not b if a is None or b is None else not a.equals(b)
    if is_labelled(X) and is_labelled(values):
        return uneven
    bare, other = (values, X) if is_labelled(X) else (X, values)
    entered = _pandas_partitions(bare) if is_dask(bare) else []
    if uneven and not entered:
        raise _sorted_apart(name)
    if not is_dask(other) and is_labelled(other) and not other.index.is_monotonic_increasing:
        for first, *rest in entered:
            index = first.index.append([part.index for part in rest])
            if len(index) == len(other) and label_gap(index, other.index) == 0:
                raise _sorted_apart(name)
    return False


def _index_before_sorting(data: Any) -> Any:
    """The index that from_pandas was given, if it then had to sort the rows."""
    if not is_dask_frame(data):
        return None
    from dask.dataframe.dask_expr._merge import Merge
    from dask.dataframe.dask_expr.io import FromPandas

    waiting = list(_origins(data.expr))
    while waiting:
        step = waiting.pop()
        if isinstance(step, Merge):  # unless it shuffles, it keeps the larger side's order
            waiting += _origins(max(step.left, step.right, key=lambda side: side.npartitions))
        elif isinstance(step, FromPandas) and step.sort:
            index = step.operand("frame")._data.index
            if not index.is_monotonic_increasing:
                return index
    return None


def _pandas_partitions(array: Any) -> list[list[Any]]:
    """The partitions of each pandas frame that an array was made from."""
    frames: dict[str, dict[int, Any]] = {}
    for key, task in _frame_tasks(array.dask):
        if _name(key).startswith(_FROM_PANDAS) and is_labelled(part := getattr(task, "value", 0)):
            frames.setdefault(key[0], {})[key[1]] = part
    return [[parts[number] for number in sorted(parts)] for parts in frames.values()]


def label_gap(a: Any, b: Any) -> int | None:
    """None for equal indexes, or else the difference of their labels' summed hashes.

    The gaps of all partitions add up to 0 if the same labels come in another order.
    """
    from pandas.util import hash_pandas_object

    if a.equals(b):
        return None
    hashes = hash_pandas_object(a.append(b)).to_numpy()
    return int(np.sum(hashes[: len(a)])) - int(np.sum(hashes[len(a) :]))


def require_paired_labels(gaps: Sequence[int | None], name: str, must_be_equal: bool) -> None:
    """Rows pair by position, as in memory, unless their labels show that to be a mistake."""
    unequal = [gap for gap in gaps if gap is not None]
    if unequal and must_be_equal:
        raise _sorted_apart(name)
    if unequal and sum(unequal) % 2**64 == 0:
        raise ValueError(
            f"X and {name} have the same index labels in different orders. Take both from one "
            f"Dask frame, or pass {name}.values to pair rows by position."
        )


def _sorted_apart(name: str) -> ValueError:
    return ValueError(
        f"dask.dataframe.from_pandas has sorted the rows of X or {name} by their index, so the two "
        "are no longer in the same order. Take both from one Dask frame, or call "
        "from_pandas(..., sort=False)."
    )


def _frame_tasks(graph: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Layers that are not yet spelled out are an array's own, and are left so."""
    if not isinstance(graph, HighLevelGraph):
        yield from graph.items()
        return
    for layer in graph.layers.values():
        if isinstance(layer, MaterializedLayer):
            yield from layer.items()


def _reads_parquet(graph: Mapping[Any, Any]) -> bool:
    for key, task in _frame_tasks(graph):
        fused = next(iter(getattr(task, "args", ())), None)  # a fused task holds a graph
        if _name(key).startswith(_PARQUET) or (isinstance(fused, dict) and _reads_parquet(fused)):
            return True
    return False


def _name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) and key else key)
