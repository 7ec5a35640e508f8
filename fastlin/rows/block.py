"""Rows as a pass receives them."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fastlin.design.categories import LevelSet, all_levels, look_up, recode
from fastlin.kernels.codes import group_rows
from fastlin.kernels.levels import describe
from fastlin.kernels.panel import Reader
from fastlin.sources.chunk import Part, width_of

_ROW_VECTORS = ("weights", "labels", "dropped")  # the fields with one value for each row


class NotFinite(Exception):
    """A kernel met NaN or infinity. The sweep, which knows the user's names, finds where."""


@dataclass(slots=True)
class Block:
    """Groups of columns, and row vectors. All have one length, and `rows` says which rows exist."""

    n_rows: int  # of those that exist
    features: list[np.ndarray]  # numeric terms, side by side
    targets: list[np.ndarray] = field(default_factory=list)
    weights: np.ndarray | None = None  # positive and finite
    rows: np.ndarray | None = None  # int64; None for all
    codes: tuple[np.ndarray, ...] = ()  # contiguous int32, for each categorical column
    levels: tuple[LevelSet, ...] = ()  # what those codes stand for
    low: tuple[tuple[int, np.ndarray], ...] = ()  # (term, what rounding it to float64 lost)
    labels: np.ndarray | None = None  # contiguous int32
    classes: LevelSet = ()  # what those labels stand for
    log_weight: float = 0.0  # the sum of the weights' logarithms
    dropped: np.ndarray | None = None  # which rows are left out as incomplete, if any
    extras: dict[str, Part] = field(default_factory=dict)  # other columns that were asked for
    first_row: int = 0  # the position of the arrays' first row in the whole source

    @property
    def length(self) -> int:
        return len((self.features or self.codes or self.targets)[0])

    @property
    def n_numeric(self) -> int:
        return sum(map(width_of, self.features))

    def select(self, rows: np.ndarray) -> Block:
        """The same arrays, in which only these rows exist."""
        return replace(self, n_rows=len(rows), rows=rows)

    def take(self, rows: slice | np.ndarray) -> Block:
        """Views of a slice of the arrays, or copies of listed rows, which must exist."""
        block = Block(
            n_rows=len(range(self.length)[rows] if isinstance(rows, slice) else rows),
            features=[array[rows] for array in self.features],
            targets=[array[rows] for array in self.targets],
            codes=tuple(np.ascontiguousarray(codes[rows]) for codes in self.codes),
            levels=self.levels,
            low=tuple((term, parts[rows]) for term, parts in self.low),
            classes=self.classes,
            extras={name: part[rows] for name, part in self.extras.items()},
        )
        for name in _ROW_VECTORS:
            if (vector := getattr(self, name)) is not None:
                setattr(block, name, np.ascontiguousarray(vector[rows]))
        if isinstance(rows, slice):
            block.first_row = self.first_row + rows.start
            if self.rows is not None:
                first, last = self.rows.searchsorted([rows.start, rows.stop])
                kept, skipped = np.divmod(self.rows[first:last] - rows.start, rows.step or 1)
                return block.select(kept[skipped == 0])
        return block

    @staticmethod
    def joined(blocks: Sequence[Block]) -> Block:
        """One after another. All their rows must exist, and their arrays must correspond."""
        if len(blocks) == 1:
            return blocks[0]
        columns = zip(*(block.levels for block in blocks), strict=True)
        levels = tuple(functools.reduce(all_levels, sets) for sets in columns)
        blocks = [block.with_levels(levels) for block in blocks]

        def each(name: str) -> list[np.ndarray]:
            groups = zip(*(getattr(block, name) for block in blocks), strict=True)
            return list(map(np.concatenate, groups))

        weighted = any(block.weights is not None for block in blocks)
        labels = [block.labels for block in blocks if block.labels is not None]
        return Block(
            n_rows=sum(block.n_rows for block in blocks),
            features=each("features"),
            targets=each("targets"),
            weights=np.concatenate([b.existing_weights() for b in blocks]) if weighted else None,
            codes=tuple(each("codes")),
            levels=levels,
            labels=np.concatenate(labels) if labels else None,
            classes=blocks[0].classes,
            log_weight=sum(block.log_weight for block in blocks),
        )

    def split(self, keys: np.ndarray, n_keys: int) -> Iterator[tuple[int, Block]]:
        """The rows with each key. They are gathered as they are packed, so nothing is copied."""
        ends, rows = np.zeros(n_keys, np.int64), np.empty(self.n_rows, np.int64)
        group_rows(self.existing(keys), ends, rows)
        if self.rows is not None:
            rows = self.rows[rows]
        start = 0
        for key, end in enumerate(ends.tolist()):
            if end > start:
                yield key, self if end - start == self.n_rows else self.select(rows[start:end])
            start = end

    def with_levels(self, levels: tuple[LevelSet, ...]) -> Block:
        if levels == self.levels:
            return self
        columns = zip(self.codes, self.levels, levels, strict=True)
        codes = tuple(recode(codes, look_up(own, wanted)) for codes, own, wanted in columns)
        return replace(self, codes=codes, levels=levels)

    def weigh_classes(self, factors: np.ndarray | None) -> Block:
        """With each row's weight multiplied by its class's factor."""
        if factors is None:
            return self
        assert self.labels is not None
        weights = factors.take(self.labels, mode="clip")
        if self.weights is not None:
            weights *= self.weights
        return replace(self, weights=weights)

    def existing(self, values: np.ndarray) -> np.ndarray:
        return values if self.rows is None else values[self.rows]

    def existing_weights(self) -> np.ndarray:
        return np.ones(self.n_rows) if self.weights is None else self.existing(self.weights)

    def existing_rows(self) -> np.ndarray:
        return np.arange(self.n_rows) if self.rows is None else self.rows

    def level_table(self) -> np.ndarray:
        return describe(self.codes, [len(own) for own in self.levels])

    def reader(self) -> Reader:
        return Reader(
            self.features + self.targets, self.n_rows, self.rows, self.weights, self.low, tall=True
        )

    def feature_reader(self, extra_columns: int) -> Reader:
        """For kernels that keep this many columns of their own beside the features."""
        return Reader(self.features, self.n_rows, self.rows, self.weights, (), extra_columns)
