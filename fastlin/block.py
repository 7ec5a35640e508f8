"""Rows as a pass receives them, and what a pass is."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Generic, Protocol, TypeVar

import numpy as np

from fastlin.chunk import Part
from fastlin.kernels.levels import describe
from fastlin.kernels.panel import Reader

State = TypeVar("State")

LevelSet = tuple[Hashable, ...]


def union(a: LevelSet, b: LevelSet) -> LevelSet:
    return a if a == b else tuple(dict.fromkeys(a + b))


class NotFinite(Exception):
    """A kernel met NaN or infinity. The sweep, which knows the user's names, finds where."""


@dataclass(slots=True)
class Block:
    """One task's rows. All arrays have the same length, and `rows` says which of them exist."""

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

    def select(self, rows: np.ndarray) -> Block:
        return replace(self, n_rows=len(rows), rows=rows)

    def part(self, rows: slice) -> Block:
        """Some consecutive rows of a block in which all rows exist."""
        return replace(
            self,
            n_rows=rows.stop - rows.start,
            features=[array[rows] for array in self.features],
            weights=None if self.weights is None else self.weights[rows],
            codes=tuple(codes[rows] for codes in self.codes),
            labels=None if self.labels is None else self.labels[rows],
        )

    def existing(self, values: np.ndarray) -> np.ndarray:
        return values if self.rows is None else values[self.rows]

    def existing_weights(self) -> np.ndarray:
        return np.ones(self.n_rows) if self.weights is None else self.existing(self.weights)

    def level_table(self) -> np.ndarray:
        return describe(self.codes, [len(own) for own in self.levels])

    def existing_rows(self) -> np.ndarray:
        return np.arange(self.n_rows) if self.rows is None else self.rows

    @property
    def length(self) -> int:
        return len((self.features or self.codes or self.targets)[0])

    def reader(self) -> Reader:
        return Reader(
            self.features + self.targets, self.n_rows, self.rows, self.weights, self.low, tall=True
        )

    def feature_reader(self, extra_columns: int) -> Reader:
        """For kernels that keep this many columns of their own beside the features."""
        return Reader(self.features, self.n_rows, self.rows, self.weights, (), extra_columns)


class Pass(Generic[State]):
    """One sweep over the rows, in any order. States are small, and merging changes neither."""

    def summarise(self, block: Block) -> State:
        raise NotImplementedError

    def merge(self, a: State, b: State) -> State:
        raise NotImplementedError

    def min_rows(self, sample: Callable[[], Block]) -> int:
        """The fewest rows that repay making and merging a state. `sample` gives a few rows."""
        return 0

    def levels(self, state: State) -> tuple[LevelSet, ...]:
        """The levels that a state has met, if it keeps them."""
        return ()

    def without_rows(self, block: Block) -> State | None:
        """The state of a block in which no row exists."""
        return None

    def cycles_per_row(self, width: int) -> float:
        """A rough cost, for sizing tasks. This default is that of cross-products."""
        return width * (2 + width / 16)


class RowRule:
    """Something computed for each row on its own, such as a prediction."""

    n_outputs: int
    dtype: type = np.float64

    def apply(self, block: Block, out: np.ndarray) -> None:
        """Fill the existing rows of `out`, which is as long as the block's arrays."""
        raise NotImplementedError

    def cycles_per_row(self, width: int) -> float:
        raise NotImplementedError


class Rows(Protocol):
    """What a model needs of its data."""

    @property
    def in_memory(self) -> bool: ...

    def reduce(self, task: Pass[State]) -> State | None: ...

    def holding(self, block: Block) -> Rows:
        """Other rows, such as a sample, to be swept by the same threads."""
        ...
