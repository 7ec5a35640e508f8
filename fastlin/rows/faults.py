"""Finding the value that spoiled a sum, and naming its row and column."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastlin.design.basis import Basis
from fastlin.design.categories import (
    MISSING,
    encode,
)
from fastlin.design.design import Design, as_matrix
from fastlin.sources.chunk import Chunk, Coded, Part

Named = tuple[str, Part]  # a column, and how a message begins to speak of it


def _split(part: Part) -> list[Part]:
    return [part] if isinstance(part, Coded) or part.ndim == 1 else list(part.T)


def _is_missing(column: Part) -> np.ndarray:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return np.isnan(column)
    return encode(column)[0] == MISSING


def place(chunk: Chunk, rows: slice, row: int) -> str:
    """Where one of these rows is, as the user counts."""
    return chunk.place((rows.start or 0) + row * (rows.step or 1))


def named_columns(
    design: Design, inputs: list[list[Part]], rows: slice
) -> tuple[list[Named], list[Named]]:
    """The user's columns, and the terms that basis functions make of them."""
    columns: list[Named] = []
    made: list[Named] = []
    for given, parts in zip(design.inputs, inputs, strict=True):
        values = [column for part in parts for column in _split(part[rows])]
        columns += zip(map(design.describe, given.columns), values, strict=True)
        if isinstance(given.basis, Basis):
            names = given.basis.term_names([design.name(j) for j in given.columns])
            terms = given.basis.expand(as_matrix(parts, rows))[0]
            made += [(f"The term {name!r}", term) for name, term in zip(names, terms, strict=True)]
    return columns, made


def named_targets(target: Part, names: tuple[str, ...] | None) -> list[Named]:
    columns = _split(target)
    default = ["y"] if len(columns) == 1 else [f"y[:, {k}]" for k in range(len(columns))]
    labels = list(map(repr, names or ())) or default
    return [(f"The target {label}", y) for label, y in zip(labels, columns, strict=True)]


def first_fault(
    given: list[Named],
    made: list[Named],
    used: np.ndarray,
    drops: bool,
    where: Callable[[int], str],
) -> ValueError:
    """The error for the earliest used row. With `drops`, incomplete rows are not used."""
    if drops:
        for _, column in given:
            used = used & ~_is_missing(column)
    columns, faults = given + made, []
    for position, (_, column) in enumerate(columns):
        bad = _is_missing(column)
        if isinstance(column, np.ndarray) and column.dtype.kind == "f":
            bad |= np.isinf(column)
        if (bad := bad & used).any():
            faults.append((int(bad.argmax()), position))
    if not faults:
        return ValueError(
            "The result overflows float64. Rescale the columns that hold huge values."
        )
    row, position = min(faults)
    label, column = columns[position]
    if position >= len(given):
        return ValueError(
            f"{label} is {np.asarray(column)[row]} at {where(row)}. Choose a basis function that "
            "is finite for every row, or leave such rows out."
        )
    if _is_missing(column)[row]:
        in_text = " If NA is a level, set na_values=''; if the line is a footer, skip_footer."
        return ValueError(
            f"{label} has a missing value (NaN) at {where(row)}. Fill it in, or skip incomplete "
            "rows by giving an estimator a source with missing='drop'."
            + in_text
            * where(row).startswith("line")
        )
    return ValueError(
        f"{label} is infinite (inf) at {where(row)}. Replace the value or remove the row."
    )
