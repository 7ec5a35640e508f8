"""A state for each key, such as a class or a fold."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from fastlin.design.categories import LevelSet, all_levels, union
from fastlin.rows.block import Block
from fastlin.rows.passes import Pass, State

Key = TypeVar("Key", bound=Hashable)


def merge_by_key(
    merge: Callable[[State, State], State], a: Mapping[Key, State], b: Mapping[Key, State]
) -> dict[Key, State]:
    return {**a, **{key: merge(a[key], own) if key in a else own for key, own in b.items()}}


@dataclass(slots=True)
class Grouped:
    """A state for each group of rows that has any. The properties are for states of moments."""

    classes: LevelSet  # including those whose rows all have weight 0
    groups: dict[Hashable, Any]

    @property
    def n_rows(self) -> int:
        return sum(moments.n_rows for moments in self.groups.values())

    @property
    def levels(self) -> tuple[LevelSet, ...]:
        columns = zip(*(moments.used_levels() for moments in self.groups.values()), strict=True)
        return tuple(functools.reduce(all_levels, sets) for sets in columns)

    def without_unused_levels(self) -> Grouped:
        groups = {key: moments.without_unused_levels() for key, moments in self.groups.items()}
        return Grouped(self.classes, groups)


class KeyedPass(Pass[Grouped]):
    """Splits each block into parts, and runs a pass on each: its key's own, or else `usual`."""

    def __init__(
        self, usual: Pass[Any] | None, own: Mapping[Hashable, Pass[Any]] | None = None
    ) -> None:
        self._usual, self._own = usual, own or {}

    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        raise NotImplementedError

    def with_passes(self, usual: Pass[Any] | None, own: Mapping[Hashable, Pass[Any]]) -> Self:
        other = copy.copy(self)
        other._usual, other._own = usual, own
        return other

    def summarise(self, block: Block) -> Grouped:
        groups = {}
        for key, part in self.parts(block):
            if reducer := self._own.get(key, self._usual):
                groups[key] = reducer.summarise(part)
        return Grouped(block.classes, groups)

    def without_rows(self, block: Block) -> Grouped:
        return Grouped(block.classes, {})

    def merge(self, a: Grouped, b: Grouped) -> Grouped:
        groups = dict(a.groups)
        for key, state in b.groups.items():
            reducer = self._own.get(key, self._usual)
            groups[key] = reducer.merge(groups[key], state) if reducer and key in groups else state
        return Grouped(union(a.classes, b.classes), groups)

    def review(self, state: Grouped) -> tuple[Grouped, Pass[Any] | None]:
        finished, again = Grouped(state.classes, {}), {}
        for key, own in state.groups.items():
            reducer = self._own.get(key, self._usual)
            assert reducer is not None
            done, retry = reducer.review(own)
            if done is not None:
                finished.groups[key] = done
            if retry:
                again[key] = retry
        return finished, self.with_passes(None, again) if again else None
