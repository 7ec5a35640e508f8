"""Pairing the rows of X with y, weights and clusters, where any of them is a Dask collection.

Rows pair by position if the same steps have moved them. If not, the data must show that the order
is the same, or the call is refused.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import dask
import numpy as np

from fastlin.sources.base import Source, is_dask
from fastlin.sources.dask.history import (
    Doubt,
    Order,
    doubt_about,
    is_from_frame,
    labels_of_array,
    only_counts_rows,
    wider_frames,
)
from fastlin.sources.dask.order import is_dask_frame, is_labelled, parquet_reads, reordered_apart
from fastlin.sources.dask.partitions import Partitions, defer
from fastlin.sources.dask.pieces import Pieces

_FIRST_ROWS = 16  # enough to tell most columns apart


def paired(X: Any, given: dict[str, Any], make: Callable[..., Source]) -> Partitions:
    """Partitions that are read by `make(X, *given.values())`, of the same rows of each."""
    columns = {name: values for name, values in given.items() if _has_rows(values)}
    weights = columns.get("sample_weight")
    if weights is not None and _is_constant(weights, X):
        del columns["sample_weight"]
        given = given | {"sample_weight": np.asarray(weights) if is_labelled(weights) else weights}
    doubts = {name: doubt for name, own in columns.items() if (doubt := doubt_about(X, own))}
    if not doubts and _share_partitions(X, *given.values()):
        return _from_one_expression(X, given, make)

    lazy = _in_one_order({"X": X} | columns, trusted=not doubts)
    for name, doubt in doubts.items():
        _settle(doubt, X, columns[name], name)
    rows, cut, checks = lazy["X"], [], []
    for name, values in given.items():
        if not _has_rows(values):
            cut.append([values] * len(rows.pieces))
            continue
        cut.append(rows.beside(lazy.get(name, values), name))
        if is_labelled(X) and is_labelled(values):
            gaps = [defer(_label_gap, *pair) for pair in zip(rows.pieces, cut[-1], strict=True)]
            checks.append(defer(_require_paired_labels, gaps, name=name))
    return replace(rows.partitions(make, *cut), checks=checks)


def computed_in_order(X: Any, values: Any, name: str) -> Any:
    """Dask's values in memory, once they are known to be in the order of X, which is not Dask's."""
    _in_one_order({"X": X, name: values}, trusted=False)
    if doubt := doubt_about(X, values):
        _settle(doubt, X, values, name)
    computed = values.compute()
    if is_labelled(X) and is_labelled(computed):
        _require_paired_labels([_label_gap(X, computed)], name)
    return computed


def _has_rows(values: Any) -> bool:
    return hasattr(values, "__len__") and getattr(values, "ndim", 1) > 0


def _is_constant(weights: Any, X: Any) -> bool:
    """Equal weights suit any order. Those that Dask would have to read from a frame go unseen."""
    if is_from_frame(weights) or not is_from_frame(X):
        return False
    values = weights if is_dask(weights) else np.asarray(weights)
    return values.dtype.kind in "biuf" and values.size != 0 and bool(values.min() == values.max())


def _share_partitions(*data: Any) -> bool:
    given = [own for own in data if own is not None]
    if not all(map(is_dask_frame, given)):
        return False
    from dask.dataframe.dask_expr._expr import are_co_aligned

    same_cuts = len({(own.divisions, parquet_reads(own)) for own in given}) == 1
    return same_cuts and are_co_aligned(*(own.expr for own in given))


def _from_one_expression(X: Any, given: dict[str, Any], make: Callable[..., Source]) -> Partitions:
    """Their common input is then read once, and needs no counting."""
    rows = X.map_partitions(_together, *given.values(), meta=X._meta, enforce_metadata=False)
    pieces = Pieces(rows)
    if pieces.loose_steps and reordered_apart(rows):
        pieces = Pieces(rows, optimise=False)
    return pieces.partitions(partial(_from_tuple, make))


def _together(*data: Any) -> tuple[Any, ...]:
    return data


def _from_tuple(make: Callable[..., Source], data: tuple[Any, ...]) -> Source:
    return make(*data)


def _in_one_order(inputs: dict[str, Any], trusted: bool) -> dict[str, Pieces]:
    """The pieces of the Dask collections, which share one shuffle or repeat their order."""
    lazy = {name: Pieces(data) for name, data in inputs.items() if is_dask(data)}
    if len(inputs) == 1 or not any(own.loose_steps for own in lazy.values()):
        return lazy
    if trusted and len(lazy) == len(inputs):
        # Unoptimised, parts of one frame have the same tasks, and so share one shuffle.
        plain = {name: Pieces(own.data, optimise=False) for name, own in lazy.items()}
        if plain["X"].loose_steps and len({own.loose_steps for own in plain.values()}) == 1:
            return plain
    others = " and ".join(name for name in inputs if name != "X")
    for name, own in lazy.items():
        own.require_fixed_order(name, others if name == "X" else "X", _one_frame(others))
    return lazy


def _one_frame(name: str) -> str:
    return (
        f"Put {name} in the same frame as X before that step, and pass the columns of the result "
        "without computing them or converting them to arrays."
    )


def _settle(doubt: Doubt, X: Any, values: Any, name: str) -> None:
    """Refuse, unless the labels or the values themselves show that the rows are in one order."""
    if not isinstance(X, Source) and (
        _same_labels(X, values, name, doubt.slight)
        or _are_columns_beside(values, X)
        or _are_columns_beside(X, values)
    ):
        return
    if Order.MOVED not in doubt.order:
        raise ValueError(
            f"X and {name} may not be in the same order: dask.dataframe.from_pandas seems to have "
            "sorted the rows of one by their index. Take both from one Dask frame, or give "
            "from_pandas sort=False or a frame after reset_index(drop=True)."
        )
    step = "a merge, shuffle, sort or groupby"
    cause = (
        f"their index labels differ, and persist() hides whether {step} has moved the rows of one"
        if doubt.slight
        else f"the rows of one seem to have been through {step} that the other's have not"
    )
    raise ValueError(f"X and {name} may not be in the same order: {cause}. {_one_frame(name)}")


def _same_labels(X: Any, values: Any, name: str, any_labels: bool) -> bool:
    lazy, other = (X, values) if is_dask(X) else (values, X)
    if is_labelled(lazy) and is_labelled(other):
        rows = Pieces(lazy)
        if not is_dask(X) and len(X) != rows.bounds()[-1]:
            return False
        pairs = zip(rows.pieces, rows.beside(other, name), strict=True)
        return all(dask.compute(*(defer(_agree, *own, any_labels=any_labels) for own in pairs)))
    index = labels_of_array(lazy)
    if index is None or is_dask(other) or not is_labelled(other):
        return False
    return bool(index.equals(other.index)) and _identifies_rows(other.index)


def _agree(a: Any, b: Any, any_labels: bool) -> bool:
    if not a.index.equals(b.index) or a.index.names != b.index.names:
        return False
    return any_labels or len(a) < 2 or all(map(_identifies_rows, (a.index, b.index)))


def _identifies_rows(index: Any) -> bool:
    return index.is_unique and not only_counts_rows(index)


def _are_columns_beside(values: Any, data: Any) -> bool:
    """Whether each column of `values` equals one of the frame that `data` was taken from."""
    for frame in wider_frames(data):
        rows, own = Pieces(frame), Pieces(values) if is_dask(values) else None
        if rows.bounds()[-1] != (own.bounds()[-1] if own else len(values)):
            return False
        pairs = zip(rows.beside(own or values, "y"), rows.pieces, strict=True)
        equal = np.all(dask.compute(*(defer(_equal_columns, *pair) for pair in pairs)), axis=0)
        if equal.any(axis=1).all():
            return True
    return False


def _equal_columns(values: Any, frame: Any) -> np.ndarray:
    """(columns of values, columns of frame)."""
    theirs = _columns(frame)
    return np.array(
        [
            [_equal(a[:_FIRST_ROWS], b[:_FIRST_ROWS]) and _equal(a, b) for b in theirs]
            for a in _columns(values)
        ]
    )


def _columns(data: Any) -> list[np.ndarray]:
    if is_labelled(data) and data.ndim == 2:
        return [np.asarray(column) for _, column in data.items()]
    return list(np.atleast_2d(np.asarray(data).T))


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    import pandas as pd

    present = pd.notna(a)
    return np.array_equal(present, pd.notna(b)) and np.array_equal(a[present], b[present])


def _label_gap(a: Any, b: Any) -> int | None:
    """None for equal indexes, or else the difference of their labels' summed hashes.

    The gaps of all partitions add up to 0 if the same labels come in another order.
    """
    from pandas.util import hash_pandas_object

    a, b = a.index, b.index
    if a.equals(b):
        return None
    hashes = hash_pandas_object(a.append(b)).to_numpy()
    return int(np.sum(hashes[: len(a)])) - int(np.sum(hashes[len(a) :]))


def _require_paired_labels(gaps: Sequence[int | None], name: str) -> None:
    """Rows pair by position, as in memory, unless their labels show that to be a mistake."""
    unequal = [gap for gap in gaps if gap is not None]
    if unequal and sum(unequal) % 2**64 == 0:
        raise ValueError(
            f"X and {name} have the same index labels in different orders. Take both from one "
            f"Dask frame, or pass {name}.values to pair rows by position."
        )
