"""What a model may ask of its rows: a pass that reduces them, or a rule that maps them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from fastlin.design.categories import LevelSet
from fastlin.rows.block import Block
from fastlin.system.threads import merge_optional

State = TypeVar("State")


class Preview(Protocol):
    """What a pass may know of a chunk before it is cut into tasks."""

    n_rows: int
    width: int  # the numeric terms, a constant and a target
    has_codes: bool  # categories or classes

    def sample(self, n_rows: int) -> Block:
        """About that many rows, evenly spaced. It is empty if one of them is at fault."""


class Excerpt:
    """A preview from a block, which may stand for more rows than it has."""

    def __init__(self, block: Block, n_rows: int = 0) -> None:
        self._block, self.n_rows = block, n_rows or block.n_rows
        self.width, self.has_codes = block.n_numeric + 2, bool(block.codes)

    def sample(self, n_rows: int) -> Block:
        block = self._block
        rows = np.arange(0, block.n_rows, sampling_step(block.n_rows, n_rows))
        return block.select(rows if block.rows is None else block.rows[rows])


def sampling_step(n_rows: int, wanted: int) -> int:
    """One without small factors, so that it does not fall in with hours, days or months."""
    steps = range(max(n_rows // wanted, 1), 0, -1)
    return next(step for step in steps if step < 11 or math.gcd(step, 2 * 3 * 5 * 7) == 1)


class Pass(Generic[State]):
    """One sweep over the rows, in any order. States are small, and merging changes neither."""

    uses_positions: ClassVar[bool] = True  # reads Block.first_row, so Dask must count rows first
    deals_rows: ClassVar[bool] = False  # into folds, so their order must not change between sweeps
    holds_rows: ClassVar[bool] = True  # makes arrays as long as a block, so blocks must be short
    holds_products: ClassVar[bool] = True  # its states may be square, so memory limits the threads

    def summarise(self, block: Block) -> State:
        raise NotImplementedError

    def merge(self, a: State, b: State) -> State:
        raise NotImplementedError

    def without_rows(self, block: Block) -> State | None:
        """The state of a block in which no row exists."""
        return None

    def levels(self, state: State) -> tuple[LevelSet, ...]:
        """The levels that a state has met, if it keeps them."""
        return ()

    def cycles_per_row(self, width: int) -> float:
        """A rough cost, for sizing tasks. This default is that of cross-products."""
        return width * (2 + width / 16)

    def min_rows(self, chunk: Preview) -> int:
        """The fewest rows that repay making and merging a state."""
        return 0

    def planned(self, chunk: Preview) -> Pass[Any]:
        """The pass to run on this chunk's blocks. Its `review` must give this pass's state."""
        return self

    def review(self, state: Any) -> tuple[Any, Pass[Any] | None]:
        """From a whole chunk's state: what is finished, and a pass to run for what is not."""
        return state, None


def run_reviewed(
    reducer: Pass[State], chunk: Preview, attempt: Callable[[Pass[Any]], Any]
) -> State | None:
    """Plan the pass, and `attempt` it on the chunk until its review is content."""
    total: State | None = None
    current: Pass[Any] | None = reducer.planned(chunk)
    while current and (state := attempt(current)) is not None:
        finished, current = current.review(state)
        total = merge_optional(reducer.merge, total, finished)
    return total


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

    def reduce(self, reducer: Pass[State]) -> State | None: ...

    def holding(self, block: Block) -> Rows:
        """Other rows, such as a sample, to be swept by the same threads."""
        ...
