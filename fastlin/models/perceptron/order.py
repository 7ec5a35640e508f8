"""Rows in a new random order for each epoch, from memory or from a temporary file."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from io import BufferedRandom
from typing import Protocol

import numpy as np

from fastlin.design.categories import LevelSet
from fastlin.kernels import perceptron
from fastlin.rows.block import Block, NotFinite

NO_ROWS = np.zeros(0, np.int64)


class Visit(Protocol):
    def __call__(self, block: Block, upcoming: np.ndarray = ..., /) -> None:
        """`upcoming` names, for each step, a row that is worth fetching meanwhile."""


Fold = Callable[[Visit], None]  # visits every row once

BUCKET_BYTES = 8 << 20
_SWAPS_PER_CALL = 1 << 22  # so that Ctrl-C gets through
_RUN, _WINDOW = 16, 2048  # rows
_BATCH = 1 << 17  # rows whose order is drawn at once; up to this many are shuffled fully


class Shuffler:
    """A stream of shuffles. Unlike NumPy's generators, it costs nothing to seed."""

    def __init__(self, seed: int) -> None:
        self._position = seed * 0x2545F4914F6CDD1D % (1 << 62)  # near seeds give distant streams

    def shuffle(self, order: np.ndarray, window: int | None = None) -> np.ndarray:
        """In place: all of it, or each window on its own."""
        n = len(order)
        for start in range(0, n, _SWAPS_PER_CALL):
            stop = min(start + _SWAPS_PER_CALL, n)
            perceptron.shuffle(order, start, stop, window or n, self._position)
        self._position += n
        return order


def shuffled(block: Block, shuffler: Shuffler) -> Fold:
    """Rows in random order.

    Memory yields short runs of rows faster than single ones. So if the rows are many and mixed
    already, runs are shuffled, and then the rows within each window of a hundred or so runs.
    """
    n_rows = block.n_rows
    if n_rows <= _BATCH or _is_grouped(block):
        order = np.arange(n_rows) if block.rows is None else block.rows.copy()
        block = block.select(order)

        def fully(visit: Visit) -> None:
            shuffler.shuffle(order)
            visit(block)

        return fully
    runs, n_runs = np.arange(0, n_rows, _RUN), _BATCH // _RUN

    def by_runs(visit: Visit) -> None:
        shuffler.shuffle(runs)
        for starts in np.array_split(runs, -(-len(runs) // n_runs)):
            rows = np.empty(len(starts) * _RUN, np.int64)
            rows = rows[: perceptron.expand_runs(starts, _RUN, n_rows, rows)]
            rows = rows if block.rows is None else block.rows[rows]
            visit(block.select(shuffler.shuffle(rows.copy(), _WINDOW)), rows[_WINDOW:])

    return by_runs


def _is_grouped(block: Block) -> bool:
    """Whether neighbours differ in class or level clearly less often than by chance."""
    assert block.labels is not None
    for column in map(block.existing, (block.labels, *block.codes)):
        shares = np.bincount(column) / len(column)
        if np.count_nonzero(column[1:] != column[:-1]) < 0.95 * (1 - shares @ shares) * len(column):
            return True
    return False


def require_finite(block: Block) -> None:
    for array in block.features:
        if array.dtype.kind == "f":
            finite = np.isfinite(array)
            if not (finite.all() or block.existing(finite).all()):
                raise NotFinite


class Buckets:
    """Rows dealt like cards into buckets that fit in memory, each a fair sample of them all.

    An epoch takes the buckets in random order, and shuffles each. A lone bucket stays in memory;
    several lie one after another in a file.
    """

    def __init__(
        self, n_rows: int, n_numeric: int, levels: tuple[LevelSet, ...], shuffler: Shuffler
    ) -> None:
        numbers = [("x", float, (n_numeric,)), ("weight", float)]
        record = np.dtype([*numbers, ("label", "i4"), ("codes", "i4", (len(levels),))], align=True)
        self._count = -(-n_rows // max(BUCKET_BYTES // record.itemsize, 1))
        self._records = np.empty(-(-n_rows // self._count), record)
        self._file = tempfile.TemporaryFile() if self._count > 1 else None  # noqa: SIM115
        self._n_rows, self._levels, self._shuffler = n_rows, levels, shuffler
        self._n_held = self._n_dealt = 0

    def close(self) -> None:
        if self._file:
            self._file.close()

    def fill(self, fold: Callable[[Callable[[Block], None]], None]) -> Fold:
        """Read the rows once, and return a fold that shuffles them."""
        fold(self._add)
        if self._n_held + self._n_dealt != self._n_rows:
            raise ValueError(
                "The source's incomplete or weightless rows changed between two sweeps. It must "
                "give the same rows each time."
            )
        if self._file is None:
            return shuffled(self._block(self._n_rows), self._shuffler)
        self._deal()
        return self._fold

    def _add(self, block: Block) -> None:
        assert block.labels is not None
        start = 0
        while start < block.n_rows:
            if self._n_held == len(self._records):
                self._deal()
            free = self._records[self._n_held :][: block.n_rows - start]
            span = slice(start, start := start + len(free))
            rows, column = span if block.rows is None else block.rows[span], 0
            for array in block.features:
                values = array[rows].reshape(len(free), -1)
                free["x"][:, column : (column := column + values.shape[1])] = values
            require_finite(Block(len(free), [free["x"]]))  # now, while the rows can be named
            free["label"] = block.labels[rows]
            free["weight"] = 1.0 if block.weights is None else block.weights[rows]
            for k, codes in enumerate(block.codes):
                free["codes"][:, k] = codes[rows]
            self._n_held += len(free)

    def _deal(self) -> None:
        """The i-th row ever dealt takes place i // count in bucket i % count."""
        order = self._shuffler.shuffle(np.arange(self._n_held))
        for first in range(min(self._count, self._n_held) if self._file else 0):
            place, bucket = divmod(self._n_dealt + first, self._count)
            hand = self._records.take(order[first :: self._count])
            try:
                self._seek(bucket, place).write(hand.view(np.uint8).data)
            except OSError as error:
                raise OSError(
                    f"Shuffling needs a temporary copy of the rows, which failed: {error}. Point "
                    "TMPDIR at a disk with room for it, or set shuffle=False."
                ) from error
        self._n_dealt, self._n_held = self._n_dealt + self._n_held, 0

    def _seek(self, bucket: int, place: int = 0) -> BufferedRandom:
        assert self._file is not None
        self._file.seek(bucket * self._records.nbytes + place * self._records.itemsize)
        return self._file

    def _block(self, n_rows: int) -> Block:
        records = self._records[:n_rows]
        return Block(
            n_rows,
            levels=self._levels,
            features=[records["x"]] if records["x"].size else [],
            weights=records["weight"],
            codes=tuple(records["codes"].T.copy()),
            labels=records["label"].copy(),
        )

    def _fold(self, visit: Visit) -> None:
        for bucket in self._shuffler.shuffle(np.arange(self._count)).tolist():
            n_rows = len(range(bucket, self._n_rows, self._count))
            self._seek(bucket).readinto(self._records[:n_rows].view(np.uint8).data)
            shuffled(self._block(n_rows), self._shuffler)(visit)
