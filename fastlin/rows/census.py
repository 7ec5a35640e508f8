"""Which classes and levels occur. This sweep does not read the numeric columns."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastlin.design.categories import LevelSet, all_levels, used_levels
from fastlin.rows.block import Block
from fastlin.rows.keyed import merge_by_key
from fastlin.rows.passes import Pass


@dataclass(slots=True)
class Census:
    n_rows: int
    class_weights: dict[Hashable, float]  # 0 for a class whose rows all have weight 0
    levels: tuple[LevelSet, ...]  # those that a used row has


class CensusPass(Pass[Census]):
    uses_positions = holds_products = False

    def summarise(self, block: Block) -> Census:
        totals: Any = []
        if block.labels is not None:
            weights = None if block.weights is None else block.existing(block.weights)
            totals = np.bincount(block.existing(block.labels), weights, len(block.classes))
            totals = totals.astype(float).tolist()
        columns = zip(block.codes, block.levels, strict=True)
        levels = tuple(used_levels(block.existing(codes), own)[1] for codes, own in columns)
        return Census(block.n_rows, dict(zip(block.classes, totals, strict=True)), levels)

    without_rows = summarise

    def merge(self, a: Census, b: Census) -> Census:
        totals = merge_by_key(float.__add__, a.class_weights, b.class_weights)
        return Census(a.n_rows + b.n_rows, totals, tuple(map(all_levels, a.levels, b.levels)))

    def levels(self, state: Census) -> tuple[LevelSet, ...]:
        return state.levels

    def cycles_per_row(self, width: int) -> float:
        return 15
