"""Each class's weight and mean, with one scatter for all classes or one for each."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from fastlin.design.categories import LevelSet
from fastlin.moments.summing import MomentsPass
from fastlin.rows.block import Block
from fastlin.rows.keyed import Grouped, KeyedPass, KeyedPreview
from fastlin.rows.passes import Pass, Preview

POOLED = ()  # the key of the only group when classes share their moments
_MOMENTS = MomentsPass()


class PooledPass(KeyedPass):
    """The class is one more categorical column, so its sums come with the cross-products."""

    uses_positions = False

    def __init__(self) -> None:
        super().__init__(_MOMENTS)

    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        assert block.labels is not None
        codes, levels = (*block.codes, block.labels), (*block.levels, block.classes)
        yield POOLED, replace(block, codes=codes, levels=levels)

    def levels(self, state: Grouped) -> tuple[LevelSet, ...]:
        return state.levels

    def min_rows(self, chunk: Preview) -> int:
        return _MOMENTS.min_rows(KeyedPreview(chunk, self, POOLED, 1.0))

    def planned(self, chunk: Preview) -> Pass[Any]:
        return self.with_passes(_MOMENTS.planned(KeyedPreview(chunk, self, POOLED, 1.0)), {})


class PerClassPass(PooledPass):
    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        assert block.labels is not None
        for k, part in block.split(block.labels, len(block.classes)):
            yield block.classes[k], part

    def min_rows(self, chunk: Preview) -> int:
        return len(chunk.sample(2048).classes) * max(4000, _MOMENTS.min_rows(chunk))

    def planned(self, chunk: Preview) -> Pass[Any]:
        return self
