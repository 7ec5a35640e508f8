"""Matching a chunk's columns with those that a model was fitted to, by label and by kind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from fastlin.design.categories import listing
from fastlin.sources.chunk import Chunk, Coded, Part, Times, numbering, width_of


class Schema(Protocol):
    """What a fit has settled about the user's columns."""

    @property
    def n_columns(self) -> int: ...

    @property
    def names(self) -> tuple[str, ...] | None: ...

    @property
    def numbered(self) -> bool: ...

    @property
    def times(self) -> Times | None: ...

    def describe(self, column: int) -> str: ...


def column_order(schema: Schema, chunk: Chunk, model: str) -> Sequence[int]:
    """Where each of the schema's columns is in the chunk: a range if they go by position."""
    n_columns = sum(map(width_of, chunk.parts))
    wanted, offered = schema.names, chunk.names
    if schema.numbered and any(name.isdecimal() for name in offered or ()):
        wanted = numbering(schema.n_columns)
    elif chunk.numbered and wanted and not set(wanted).isdisjoint(numbering(n_columns)):
        offered = numbering(n_columns)
    elif not wanted and offered and set(offered) == set(numbering(n_columns)):
        raise ValueError(
            f"The frame's columns are numbered out of order ({listing(offered)}), but {model} was "
            "fitted to columns without labels. Put them in order with X.sort_index(axis=1), or "
            "pass X.to_numpy() to go by position."
        )
    if wanted and offered and wanted != offered:
        position = {name: j for j, name in enumerate(offered)}
        if lacking := [name for name in wanted if name not in position]:
            cure = (
                " Pass X.to_numpy() to go by position."
                if n_columns == len(wanted) and (chunk.numbered or schema.numbered)
                else ""
            )
            raise ValueError(
                f"The data lack the column(s) {listing(lacking)}, which {model} uses.{cure}"
            )
        return [position[name] for name in wanted]
    if n_columns != schema.n_columns:
        raise ValueError(
            f"X has {n_columns} features, but {model} is expecting {schema.n_columns} features "
            "as input. Give it the same columns each time."
        )
    return range(n_columns)


def have_same_labels(a: Schema, b: Schema) -> bool:
    """Whether nothing shows two schemas' columns to differ, or to be in another order."""
    if a.names and b.names:
        return a.names == b.names
    return not ((a.numbered or b.numbered) and any(map(str.isdecimal, a.names or b.names or ())))


def require_same_kinds(schema: Schema, chunk: Chunk, order: Sequence[int]) -> None:
    """Dates count as seconds, so a day number or a count of nanoseconds must not pass for one."""
    if schema.times is None or chunk.times is None or not (schema.times or chunk.times):
        return
    parts = [(part, k) for part in chunk.parts for k in range(width_of(part))]
    for column, position in enumerate(order):
        fitted, given = schema.times.get(column, "number"), chunk.times.get(position, "number")
        if fitted != given and _holds_a_number(*parts[position]):
            where = f" in {chunk.origin}" if chunk.origin else " here"
            raise ValueError(
                f"{schema.describe(column)} holds {given}s{where}, but {fitted}s in the rows that "
                f"were fitted. Convert it to {fitted}s."
            )


def require_same_times(schema: Schema, other: Schema) -> None:
    if schema.times is None or other.times is None:
        return
    for column, _ in schema.times.items() ^ other.times.items():
        kinds = [times.get(column, "number") for times in (schema.times, other.times)]
        raise ValueError(
            f"{schema.describe(column)} holds {kinds[0]}s in one model and {kinds[1]}s in the "
            "other. To merge them, give it the same type in both."
        )


def require_same_target_times(fitted: Times | None, given: Times | None, where: str) -> None:
    if fitted is not None and given is not None and fitted != given:
        target, _ = min(fitted.items() ^ given.items())
        raise ValueError(
            f"The target holds {given.get(target, 'number')}s {where}, but "
            f"{fitted.get(target, 'number')}s elsewhere. Give it the same type throughout."
        )


def _holds_a_number(part: Part, k: int) -> bool:
    """A column of nothing but gaps has no kind, and levels are compared by value."""
    return (
        not isinstance(part, Coded) and not np.isnan(part if part.ndim == 1 else part[:, k]).all()
    )
