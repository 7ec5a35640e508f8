"""Each class's weight and mean, with one scatter for all classes or one for each."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

from fastlin.design.categories import LevelSet
from fastlin.moments.passes import MomentsPass, may_round, sample_size
from fastlin.rows.block import Block
from fastlin.rows.keyed import Grouped, KeyedPass
from fastlin.rows.passes import Excerpt, Pass, Preview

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

    def _excerpts(self, chunk: Preview, n_rows: int) -> dict[Hashable, Excerpt]:
        """Of each part, from a sample of this size."""
        sample = chunk.sample(n_rows)
        parts = self.parts(sample) if sample.n_rows else ()
        return {
            key: Excerpt(part, chunk.n_rows * part.n_rows // sample.length) for key, part in parts
        }

    def min_rows(self, chunk: Preview) -> int:
        parts = self._excerpts(chunk, 2048).values()
        return sum(max(_MOMENTS.min_rows(own), 1000) for own in parts)

    def planned(self, chunk: Preview) -> Pass[Any]:
        if not may_round(chunk):
            return self.with_passes(MomentsPass("exact"), {})
        parts = [own for own in self._excerpts(chunk, 2048).values() if may_round(own)]
        size = max((sample_size(own) * chunk.n_rows // own.n_rows for own in parts), default=0)
        excerpts = self._excerpts(chunk, max(min(size, chunk.n_rows // 16), 2048))
        return self.with_passes(_MOMENTS, {k: _MOMENTS.planned(own) for k, own in excerpts.items()})


class PerClassPass(PooledPass):
    def parts(self, block: Block) -> Iterator[tuple[Hashable, Block]]:
        assert block.labels is not None
        for k, part in block.split(block.labels, len(block.classes)):
            yield block.classes[k], part
