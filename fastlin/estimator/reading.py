"""From what the user passed to a sweep over its rows."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from fastlin.design.basis import Basis, Unchanged
from fastlin.rows.passes import Pass, State
from fastlin.rows.sample import ValuesPass
from fastlin.rows.sweep import Sweep
from fastlin.sources.base import Source, is_dask
from fastlin.sources.memory.arrays import ArraySource

_QUERY_MODULES = ("duckdb", "_duckdb", "pyarrow._dataset")


def must_learn_bases(bases: Mapping[Any, Any] | None, source: Source, partial: bool) -> bool:
    """Whether knots or centres take a sweep of their own. Refuses where there can be none."""
    for key, basis in (bases or {}).items():
        if isinstance(basis, Basis) and not basis.is_ready:
            if source.repeatable and not partial:
                return True
            raise ValueError(
                f"The {basis.learns} of basis[{key!r}] must be learned from all the rows, which "
                f"{'partial_fit' if partial else 'a bare iterator'} cannot go back to. Give "
                f"{type(basis).__name__}({basis.learns}=...), or give fit a source from "
                "chunks(function)."
            )
    return False


def with_learned_bases(sweep: Sweep) -> Sweep:
    """Place knots and centres by one sweep over the rows that the fit will use."""
    design = sweep.design
    bases = {k: own.basis for k, own in enumerate(design.inputs) if isinstance(own.basis, Basis)}
    raw = design.with_bases(dict.fromkeys(bases, Unchanged()))
    unready = [k for k, basis in bases.items() if not basis.is_ready]
    reducer = ValuesPass([raw.numeric_span(k) for k in unready])
    for k, sample in zip(unready, reduce_or_refuse(sweep.but(design=raw), reducer), strict=True):
        column = design.describe(design.inputs[k].columns[0])
        bases[k] = bases[k].learned(sample.values.T, column)
    return sweep.but(design=design.with_bases(bases))


def sweep_type(source: Source) -> type[Sweep]:
    if not source.partitioned:
        return Sweep
    from fastlin.rows.dask_sweep import DaskSweep

    return DaskSweep


def as_source(X: Any, y: Any = None, sample_weight: Any = None) -> Source:
    if type(X) is type(y) is np.ndarray and sample_weight is None:
        return ArraySource(X, y)
    if is_dask(X):
        from fastlin.sources.dask.collections import DaskArraySource

        return DaskArraySource(X, y, sample_weight)
    if not isinstance(X, Source):
        is_query = type(X).__module__.startswith(_QUERY_MODULES)
        if is_query or isinstance(X, Iterator | str | os.PathLike) or callable(X):
            raise TypeError(
                f"X is a {type(X).__name__}, not data. Wrap a path or a query in fastlin.scan(X, "
                "target=...), and a generator in fastlin.chunks(...)."
            )
        if is_dask(y) or is_dask(sample_weight):
            y, sample_weight = beside(X, y, "y"), beside(X, sample_weight, "sample_weight")
        return ArraySource(X, y, sample_weight)
    if y is not None or sample_weight is not None:
        raise ValueError(
            "A source brings its own y and sample_weight. Leave them out here, and give them as "
            "scan(..., target=, weights=) or in each chunk."
        )
    return X


def beside(X: Any, values: Any, name: str) -> Any:
    """A value for each row of X, in memory. Refuses if Dask may put the two in different orders."""
    if not is_dask(values):
        return values
    from fastlin.sources.dask.pairing import computed_in_order

    return computed_in_order(X, values, name)


def reduce_or_refuse(sweep: Sweep, reducer: Pass[State]) -> State:
    """The pass's state, or an error that says why no row was used."""
    state = sweep.reduce(reducer)
    if state is None or not getattr(state, "n_rows", 1):
        raise no_rows(sweep)
    return state


def no_rows(sweep: Sweep | None) -> ValueError:
    if sweep is None:
        return ValueError(
            "The data have no rows (0 samples). Give at least one. A generator is empty once it "
            "has been read: pass chunks(function) to read it again."
        )
    if sweep.n_dropped:
        return ValueError(
            f"No rows are left after dropping {sweep.n_dropped:,} incomplete ones. Look for a "
            "column that is always missing, and leave it out of the features."
        )
    return ValueError("sample_weight is zero for all rows. Give at least one a positive weight.")
