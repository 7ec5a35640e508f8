"""From the user's `basis` and the first rows of data to a design."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from fastlin.design.basis import Basis, Function, Polynomial
from fastlin.design.categories import Categorical, listing, with_plain_dates
from fastlin.design.design import Design, Input, as_matrix
from fastlin.sources.chunk import Chunk, Coded, Part, width_of

_PROBE_ROWS = 64
_BASIS_CHANGED = (
    "basis is not the one that the earlier rows were fitted with, so partial_fit cannot add to "
    "them. Set it back, or start again with fit or a new model."
)


def declared_categorical(basis: Mapping[Any, Any] | None) -> frozenset[Hashable]:
    if basis is None:
        return frozenset()
    if not isinstance(basis, Mapping):
        raise TypeError(
            f"basis must be a dict from columns to functions, not {basis!r}. "
            "Write, for example, basis={0: fastlin.Polynomial(3)}."
        )
    return frozenset(key for key, value in basis.items() if isinstance(value, Categorical))


def design_for(chunk: Chunk, basis: Mapping[Any, Any] | None) -> Design:
    n_columns = sum(map(width_of, chunk.parts))
    if n_columns == 0:
        raise ValueError(
            f"Found 0 feature(s) (shape=({chunk.n_rows}, 0)) while a minimum of 1 is required. "
            "Give at least one column besides the target."
        )
    coded: dict[int, Coded] = {}
    if any(isinstance(part, Coded) for part in chunk.parts):
        starts = itertools.accumulate(map(width_of, chunk.parts), initial=0)
        coded = {
            j: part for j, part in zip(starts, chunk.parts, strict=False) if isinstance(part, Coded)
        }
    given = [_input(chunk, n_columns, key, value, coded) for key, value in (basis or {}).items()]
    taken = {column for own in given for column in own.columns}
    given += [
        Input((j,), Categorical(), _declared(part), part.is_text)
        for j, part in coded.items()
        if j not in taken
    ]

    # Other columns enter as they are. Terms follow the order of the columns.
    for before, after in itertools.pairwise([-1, *sorted(taken | set(coded)), n_columns]):
        if after > before + 1:
            given.append(Input(range(before + 1, after)))
    given.sort(key=lambda own: own.columns[0])
    targets = chunk.target_names if len(chunk.target_names or ()) > 1 else None
    return Design(
        n_columns,
        chunk.names,
        tuple(given),
        None,
        targets,
        chunk.times,
        chunk.numbered,
        notation=chunk.notation,
        target_times=chunk.target_times,
    )


def require_same_basis(design: Design, basis: Mapping[Any, Any] | None) -> None:
    """Rows can be added to a fit only in the terms that it was made with."""
    if basis is None and design.is_plain:
        return
    declared_categorical(basis)
    unclaimed = [own for own in design.inputs if own.basis is not None]
    for key, value in (basis or {}).items():
        columns = _positions(key, design.names, design.n_columns)
        same = [own for own in unclaimed if own.columns == columns and _made(own.basis, value)]
        if not same:
            raise ValueError(_BASIS_CHANGED)
        unclaimed.remove(same[0])
    if any(own.basis != Categorical() for own in unclaimed):  # text needs no entry
        raise ValueError(_BASIS_CHANGED)


def _made(used: Basis | Categorical | None, given: Any) -> bool:
    """Whether this entry of `basis` leads to the basis that a design uses."""
    if isinstance(used, Function):
        return bool(used.function == given)
    if isinstance(given, Basis) and not given.is_ready and type(used) is type(given):
        return all(value in (None, vars(used)[name]) for name, value in vars(given).items())
    return bool(used == given)


def _declared(part: Part | None) -> tuple[Hashable, ...]:
    part = None if part is None else with_plain_dates(part)
    return tuple(part.levels.tolist()) if isinstance(part, Coded) and part.ordered else ()


def _input(chunk: Chunk, n_columns: int, key: Any, value: Any, coded: dict[int, Coded]) -> Input:
    columns, label = _positions(key, chunk.names, n_columns), f"basis[{key!r}]"
    if isinstance(value, type) or not columns:
        raise TypeError(
            f"{label} needs columns and an instance, such as fastlin.Polynomial(3), not {value!r}."
        )
    if isinstance(value, Categorical):
        if len(columns) > 1:
            raise ValueError(
                f"{label} gives Categorical several columns. Declare each on its own, or join "
                "them into one."
            )
        return Input(columns, value, _declared(coded.get(columns[0])))
    if isinstance(value, Polynomial):
        x = _some_rows(chunk, n_columns, Input(columns, value), label, used_only=True)
        return Input(columns, value, origin=value.origin_for(x))
    if isinstance(value, Basis):
        return Input(columns, value.checked(len(columns), label))
    if not callable(value):
        raise TypeError(
            f"{label} is {value!r}. Give a Polynomial, Spline, Gaussian, Categorical or function."
        )
    x = _some_rows(chunk, n_columns, Input(columns, Function(value)), label)
    return Input(columns, Function.probed(value, x, label))


def _some_rows(
    chunk: Chunk, n_columns: int, given: Input, label: str, used_only: bool = False
) -> np.ndarray:
    """An input's columns at even steps through the chunk, as (columns, rows)."""
    columns = Design(n_columns, chunk.names, (given,)).select(chunk, label)[0]
    used = np.arange(0, chunk.n_rows, -(-chunk.n_rows // _PROBE_ROWS))
    if used_only and chunk.weights is not None and not (chunk.weights[used] > 0).all():
        used = np.flatnonzero(chunk.weights > 0)
        used = used[:: len(used) // _PROBE_ROWS + 1]
    return as_matrix(columns, used)


def _positions(key: Any, names: tuple[str, ...] | None, n_columns: int) -> tuple[int, ...]:
    keys = key if isinstance(key, tuple) and str(key) not in (names or ()) else (key,)
    return tuple(_position(own, names, n_columns) for own in keys)


def _position(key: Any, names: tuple[str, ...] | None, n_columns: int) -> int:
    if isinstance(key, numbers.Integral) and -n_columns <= int(key) < n_columns:
        return int(key) % n_columns
    if names and str(key) in names:  # a label may be a year or a tuple too
        return names.index(str(key))
    alike = [j for j, name in enumerate(names or ()) if name.casefold() == str(key).casefold()]
    if len(alike) == 1:  # a text file's header may be in any letter case
        return alike[0]
    known = f"a name among {listing(names)} or " if names else ""
    raise ValueError(
        f"basis names {key!r}, which is not a feature. Use {known}a position from 0 to "
        f"{n_columns - 1}."
    )
