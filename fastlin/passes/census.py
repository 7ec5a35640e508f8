"""Which classes and levels occur. This sweep does not read the numeric columns."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from fastlin.block import Block, LevelSet, Pass
from fastlin.features.categories import all_levels, used_levels


@dataclass(slots=True)
class Census:
    n_rows: int
    class_weights: dict[Hashable, float]  # 0 for a class whose rows all have weight 0
    levels: tuple[LevelSet, ...]  # those that a used row has


class CensusPass(Pass[Census]):
    def summarise(self, block: Block) -> Census:
        totals = []
        if block.labels is not None:
            weights = None if block.weights is None else block.existing(block.weights)
            totals = np.bincount(block.existing(block.labels), weights, len(block.classes)).tolist()
        columns = zip(block.codes, block.levels, strict=True)
        levels = tuple(used_levels(block.existing(codes), own)[1] for codes, own in columns)
        return Census(block.n_rows, dict(zip(block.classes, totals, strict=True)), levels)

    without_rows = summarise

    def merge(self, a: Census, b: Census) -> Census:
        totals = dict(a.class_weights)
        for label, weight in b.class_weights.items():
            totals[label] = totals.get(label, 0.0) + weight
        return Census(a.n_rows + b.n_rows, totals, tuple(map(all_levels, a.levels, b.levels)))

    def levels(self, state: Census) -> tuple[LevelSet, ...]:
        return state.levels

    def cycles_per_row(self, width: int) -> float:
        return 15
