"""Each class's weight and mean, with one scatter for all classes or one for each."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastlin.block import Block, LevelSet, Pass, union
from fastlin.features.categories import all_levels
from fastlin.kernels import quadratic
from fastlin.kernels.codes import group_rows
from fastlin.layout import Layout
from fastlin.moments import Moments
from fastlin.passes.moments import MomentsPass
from fastlin.passes.quadratic import PanelTerms

POOLED = ()  # the key of the only group when classes share their moments


@dataclass(slots=True)
class Grouped:
    """Moments for each group of rows that has any."""

    classes: LevelSet  # including those whose rows all have weight 0
    groups: dict[Hashable, Moments]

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


class GroupedPass(Pass[Grouped]):
    def without_rows(self, block: Block) -> Grouped:
        return Grouped(block.classes, {})

    def merge(self, a: Grouped, b: Grouped) -> Grouped:
        groups = dict(a.groups)
        for key, moments in b.groups.items():
            groups[key] = groups[key].merge(moments) if key in groups else moments
        return Grouped(union(a.classes, b.classes), groups)

    def levels(self, state: Grouped) -> tuple[LevelSet, ...]:
        return state.levels


class PooledPass(GroupedPass):
    """The class is one more categorical column, so its sums come with the cross-products."""

    def summarise(self, block: Block) -> Grouped:
        return Grouped(block.classes, {POOLED: MomentsPass().summarise(_class_as_column(block))})

    def min_rows(self, sample: Callable[[], Block]) -> int:
        return MomentsPass().min_rows(lambda: _class_as_column(sample()))


def _class_as_column(block: Block) -> Block:
    if block.labels is None:
        return block
    return replace(block, codes=(*block.codes, block.labels), levels=(*block.levels, block.classes))


class PerClassPass(GroupedPass):
    def summarise(self, block: Block) -> Grouped:
        assert block.labels is not None
        parts = split(block, block.labels, len(block.classes))
        return Grouped(
            block.classes, {block.classes[k]: MomentsPass().summarise(part) for k, part in parts}
        )

    def min_rows(self, sample: Callable[[], Block]) -> int:
        block = sample()
        return len(block.classes) * max(4000, MomentsPass().min_rows(lambda: block))


def split(block: Block, codes: np.ndarray, n_groups: int) -> Iterator[tuple[int, Block]]:
    """The rows with each code. They are gathered as they are packed, so nothing is copied."""
    ends, rows = np.zeros(n_groups, np.int64), np.empty(block.n_rows, np.int64)
    group_rows(block.existing(codes), ends, rows)
    if block.rows is not None:
        rows = block.rows[rows]
    start = 0
    for k, end in enumerate(ends.tolist()):
        if end > start:
            yield k, block if end - start == block.n_rows else block.select(rows[start:end])
        start = end


class FourthPowersPass(Pass[float]):
    """The weighted sum of |(terms - mean of the row's class) * gains|^4."""

    def __init__(
        self, layout: Layout, centre: np.ndarray, means: np.ndarray, gains: np.ndarray
    ) -> None:
        """`means` is (classes, terms), about a centre that is 0 for indicators."""
        order = layout.numeric_first
        self._terms = PanelTerms(layout, centre)
        self._means, self._gains = np.ascontiguousarray(means[:, order].T), gains[order]

    def summarise(self, block: Block) -> float:
        assert block.labels is not None
        reader, squares = block.feature_reader(len(self._gains)), np.zeros(block.length)
        panel = reader.panel(columns=1 + len(self._gains))
        quadratic.distances_to_own_mean(
            reader.table,
            self._terms.of(block),
            block.labels,
            self._means,
            self._gains,
            panel,
            squares,
        )
        return float((block.existing(squares) ** 2 * block.existing_weights()).sum())

    def merge(self, a: float, b: float) -> float:
        return a + b
