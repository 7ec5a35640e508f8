"""Whether Dask collections that are computed apart give their rows in the same order.

Dask optimises each collection on its own, so X and y from one merge or sort are shuffled twice. A
shuffle on disk, which the local schedulers use, orders rows as its tasks happen to finish. Other
shuffles, and groupby, follow the input's partitions, which for Parquet depend on the columns read.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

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


def is_dask_frame(data: Any) -> bool:
    return is_dask(data) and hasattr(type(data), "divisions")


def is_labelled(data: Any) -> bool:
    """Whether its rows have index labels."""
    return is_dask_frame(data) or hasattr(data, "iloc")


def loose_steps(pieces: list[Any]) -> frozenset[str]:
    """The steps behind a collection's pieces that may order its rows differently another time."""
    graph = pieces[0].dask
    names = {task_name(key) for key, _ in frame_tasks(graph)}
    if any(name.startswith(_ON_DISK) for name in names) or (
        any(name.startswith(_TRANSFERS) for name in names) and _reads_parquet(graph)
    ):
        return frozenset(name for name in names if shuffles(name))
    if (reduced := {name for name in names if _REDUCED in name}) and _reads_parquet(graph):
        # Rows that are also read directly keep their order: they only look up what was reduced.
        direct = {key: None if task_name(key) in reduced else task for key, task in graph.items()}
        if not _reads_parquet(cull(direct, [piece.key for piece in pieces])[0]):
            return frozenset(reduced)
    return frozenset()


def reordered_apart(together: Any) -> bool:
    """Whether the optimiser gives the inputs of this operation loose steps of their own."""
    inputs = together.expr.optimize(fuse=False).dependencies()
    steps = {frozenset(filter(_reorders, (step._name for step in own.walk()))) for own in inputs}
    return len(steps) > 1


def shuffles(name: str) -> bool:
    return name.startswith(_SHUFFLED + _JOINED)


def _reorders(name: str) -> bool:
    return shuffles(name) or _REDUCED in name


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
            inputs = frame_inputs(step)
            if inputs and isinstance(step, keeping):
                waiting += inputs
            else:
                yield step


def frame_inputs(step: Any) -> list[Any]:
    """The frames and series that a step takes, without its scalars and delayed objects."""
    inputs = []
    for own in step.dependencies():
        with suppress(AttributeError, NotImplementedError):
            if own._meta.ndim:
                inputs.append(own)
    return inputs


def frame_tasks(graph: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
    """Layers that are not yet spelled out are an array's own, and are left so."""
    if not isinstance(graph, HighLevelGraph):
        yield from graph.items()
        return
    for layer in graph.layers.values():
        if isinstance(layer, MaterializedLayer):
            yield from layer.items()


def _reads_parquet(graph: Mapping[Any, Any]) -> bool:
    return any(
        task_name(key).startswith(_PARQUET) or _reads_parquet(fused_graph(task))
        for key, task in frame_tasks(graph)
    )


def fused_graph(task: Any) -> Mapping[Any, Any]:
    """The tasks that were fused into this one, if any."""
    first = next(iter(getattr(task, "args", ())), None)
    return first if isinstance(first, dict) else {}


def task_name(key: Any) -> str:
    return str(key[0] if isinstance(key, tuple) and key else key)
