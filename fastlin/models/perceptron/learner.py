"""The perceptron's epochs: blocks in order, shared among shards whose weights are then mixed."""

from __future__ import annotations

import numpy as np

from fastlin.design.layout import Layout
from fastlin.kernels import perceptron
from fastlin.kernels.cpu import LANES, LINE
from fastlin.kernels.panel import Reader, address_of, round_up, scratch
from fastlin.kernels.perceptron import GROUP, LABEL, LEDGER, LOSS, MISTAKES, OTHER_STEP, OWN_STEP
from fastlin.models.perceptron.order import NO_ROWS
from fastlin.rows.block import Block, NotFinite
from fastlin.system.threads import run_tasks

_WORK_PER_CALL = 1 << 25  # in products, so that Ctrl-C gets through
_WORK_PER_THREAD = 1 << 18


class Shard:
    """One copy of the weights, and the rows that it has seen in this epoch."""

    is_alone = False
    _kept: tuple[Block, Reader, perceptron.Staging, np.ndarray] | None = None

    def __init__(
        self,
        weights: np.ndarray,
        ledger: np.ndarray,
        level_map: tuple[np.ndarray, np.ndarray],
        bias: float,
    ) -> None:
        self.weights, self.ledger = _aligned(weights), _aligned(ledger)
        self.lagged, self.n_rows = _aligned(np.zeros(weights.shape)), 0
        self._learner = (self.weights, self.lagged, self.ledger, *level_map)
        self._bias, self.wait = bias, np.inf  # the epoch's first `wait` rows are not averaged

    def learn(self, block: Block, upcoming: np.ndarray, start: int, stop: int) -> None:
        assert block.labels is not None
        # Scratch belongs to a thread, so only a lone shard may keep it for the next epoch.
        if not (self._kept and self._kept[0] is block and self._kept[1].n_rows == stop):
            reader = Reader(block.features, stop, block.rows, block.weights)
            staging = perceptron.IN_PLACE if _by_rows(block.features) else _staging(reader)
            self._kept = block, reader, staging, block.level_table()
        _, reader, staging, table = self._kept
        self._kept = self._kept if self.is_alone else None
        lag = int(max(self.n_rows - self.wait, start - stop))
        rows = reader.table, start, staging, upcoming, block.labels, table
        if not perceptron.learn(*rows, self._learner, self._bias, lag):
            raise NotFinite
        self.n_rows += stop - start


class Learner:
    """A weight vector for each class against the rest, or just one for two classes.

    Outside this class, a vector holds the terms' weights and then the intercept.
    """

    def __init__(
        self,
        layout: Layout,
        weights: np.ndarray,
        steps: tuple[np.ndarray, np.ndarray | float],
        fit_intercept: bool,
        n_shards: int,
        n_threads: int,
    ) -> None:
        """`steps` gives each vector's step for a row of its own class, and for any other row."""
        numeric, intercept = perceptron.numeric_slots(len(layout.numeric))
        self._slots = np.full(layout.n_terms + 1, intercept)
        self._slots[layout.numeric] = numeric
        used = layout.level_values != 0
        coded = np.unique(layout.level_terms[used]) if layout.has_levels else layout.level_terms
        self._slots[coded] += 1 + np.arange(len(coded))

        self.n_vectors = n = len(weights)
        shape = n if n == 1 else round_up(n, GROUP), round_up(intercept + 1 + len(coded), LANES)
        self._mixed, ledger = np.zeros(shape), np.zeros((n, LEDGER))
        self._mixed[:n, self._slots] = weights
        ledger[:, LABEL] = 1 if n == 1 else range(n)
        ledger[:, OWN_STEP], ledger[:, OTHER_STEP] = steps
        level_map = self._slots[layout.level_terms], layout.level_values
        bias = float(fit_intercept)
        self._shards = [Shard(self._mixed, ledger, level_map, bias) for _ in range(n_shards)]
        self._shards[0].is_alone = n_shards == 1
        self._row_work, self._n_threads = (intercept + 16) * shape[0], n_threads

    @property
    def weights(self) -> np.ndarray:
        return self._in_terms(self._shards[0].weights)

    def _in_terms(self, by_slot: np.ndarray) -> np.ndarray:
        return by_slot[: self.n_vectors].take(self._slots, axis=1)

    def begin(self, wait: float) -> None:
        """Start an epoch whose first `wait` rows are not averaged."""
        for shard in self._shards:
            shard.wait = wait if wait == np.inf else wait // len(self._shards)
            shard.ledger[:, LOSS:], shard.n_rows = 0.0, 0

    def visit(self, block: Block, upcoming: np.ndarray = NO_ROWS) -> None:
        """Each shard learns from a consecutive share of the block."""
        n_rows, n_shards = block.n_rows, len(self._shards)
        step = _WORK_PER_CALL // self._row_work + 1
        if n_shards == 1 and n_rows <= step:
            return self._shards[0].learn(block, upcoming, 0, n_rows)

        def learn(k: int) -> None:
            start, end = k * n_rows // n_shards + done, (k + 1) * n_rows // n_shards
            if start < end:
                self._shards[k].learn(block, upcoming, start, min(start + step, end))

        n_threads = min(self._n_threads, n_rows * self._row_work // _WORK_PER_THREAD)
        for done in range(0, -(-n_rows // n_shards), step):  # noqa: B007 (`learn` reads it)
            run_tasks(learn, n_shards, n_threads)

    def averaged(self) -> tuple[np.ndarray, int]:
        """The sum of the weights after each averaged row of this epoch, and those rows' number."""
        total, count = np.zeros(self._mixed.shape), 0
        for shard in self._shards:
            n_rows = int(max(shard.n_rows - shard.wait, 0))
            total += n_rows * shard.weights - shard.lagged
            count += n_rows
            shard.lagged[:] = 0.0
        return self._in_terms(total), count

    def finish(self) -> tuple[list[float], int]:
        """Mix the shards. Return each vector's summed loss, and the epoch's mistakes."""
        first, *others = shards = self._shards
        if others:
            # A mean of changes, so that an epoch without a mistake leaves the same bits.
            change = sum(shard.n_rows * (shard.weights - self._mixed) for shard in shards)
            self._mixed += change / sum(shard.n_rows for shard in shards)
            for shard in shards:
                shard.weights[:] = self._mixed
        entries = sum((shard.ledger for shard in others), first.ledger).tolist()
        return [entry[LOSS] for entry in entries], int(sum(entry[MISTAKES] for entry in entries))

    def freeze(self, vector: int) -> None:
        for shard in self._shards:
            shard.ledger[vector, OWN_STEP : OTHER_STEP + 1] = 0.0


def _aligned(values: np.ndarray) -> np.ndarray:
    """A copy on cache lines of its own, for which threads need not compete."""
    raw = np.empty(values.size + 2 * LINE // 8)
    start = -address_of(raw) % LINE // 8
    copy = raw[start : start + values.size].reshape(values.shape)
    copy[:] = values
    return copy


def _by_rows(features: list[np.ndarray]) -> bool:
    if len(features) != 1 or (X := features[0]).ndim != 2:
        return False
    return X.dtype == np.float64 and X.strides[1] == 8 and X.shape[1] >= LANES


def _staging(reader: Reader) -> perceptron.Staging:
    scaling = np.zeros((2, reader.width))
    scaling[0] = 1.0
    return scaling, reader.panel(), scratch("by rows", reader.height * max(reader.width, LANES))
