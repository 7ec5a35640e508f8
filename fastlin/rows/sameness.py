"""What must not change from chunk to chunk, or from one sweep to the next."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from fastlin.design.categories import LevelSet
from fastlin.rows.block import Block
from fastlin.sources.chunk import Chunk, Coded

_SAMPLED_ROWS = 256
_FEW_CLASSES = 8  # comparing with each is quicker than np.bincount
_CURE = (
    "It must give the same rows each time: pass chunks(function) a function that starts a new "
    "iterator, seed any sampling, and leave files unchanged during a fit."
)


@dataclass(slots=True)
class Seen:
    """What a sweep has read."""

    n_rows: int = 0
    n_weighted: int = 0
    class_counts: list[dict[Hashable, int]] = field(default_factory=list)  # of each block

    def __add__(self, other: Seen) -> Seen:
        counts = [dict(_totals(self.class_counts + other.class_counts))]
        return Seen(self.n_rows + other.n_rows, self.n_weighted + other.n_weighted, counts)

    def count_classes(self, block: Block) -> None:
        """Several threads may call this at once."""
        assert block.labels is not None
        labels, n_classes = block.existing(block.labels), len(block.classes)
        if n_classes <= _FEW_CLASSES:
            counts = [int(np.count_nonzero(labels == k)) for k in range(n_classes)]
        else:
            counts = np.bincount(labels, minlength=n_classes).tolist()
        self.class_counts.append(dict(zip(block.classes, counts, strict=True)))

    def require_same(self, later: Seen, classes: LevelSet | None) -> None:
        """`classes` are those that the later sweep read, if not all."""
        if self.n_rows != later.n_rows:
            raise ValueError(
                f"The source gave {self.n_rows:,} rows on one sweep and {later.n_rows:,} on the "
                f"next. {_CURE}"
            )
        if self.n_weighted != later.n_weighted:
            raise ValueError(
                f"The source gave weights for {self.n_weighted:,} rows on one sweep and for "
                f"{later.n_weighted:,} on the next. {_CURE}"
            )
        if self.class_counts and later.class_counts:
            before, now = _totals(self.class_counts), _totals(later.class_counts)
            for label in classes or before | now:
                if before[label] != now[label]:
                    raise ValueError(
                        f"The source gave {before[label]:,} rows of class {label!r} on one sweep "
                        f"and {now[label]:,} on the next. {_CURE}"
                    )


def _totals(counts: list[dict[Hashable, int]]) -> Counter[Hashable]:
    totals = Counter[Hashable]()
    for own in counts:
        totals.update(own)
    return totals


def require_same_width(target: np.ndarray, later: np.ndarray, origin: str) -> None:
    """Kernels are sized for the first target, and check no bounds."""
    before, now = (y.shape[1] if y.ndim == 2 else 1 for y in (target, later))
    if before != now:
        raise ValueError(
            f"y has {now} column(s) in {origin or 'later rows'}, but had {before} before. Give the "
            "same targets in every chunk and on every sweep."
        )


def require_same_order(checksums: dict[int, int], first_row: int, chunk: Chunk) -> None:
    """`checksums` holds one for each chunk, by its first row, and fills up on the first sweep."""
    checksum = _checksum(chunk)
    if checksums.setdefault(first_row, checksum) != checksum:
        raise ValueError(
            "The rows or the chunks changed between two sweeps, which would mix up the folds. Give "
            "the same rows in the same order and chunks each time: seed any shuffling, and call "
            "persist() on a Dask collection."
        )


def _checksum(chunk: Chunk) -> int:
    """Of evenly spaced rows, which a shuffle moves."""
    rows, checksum = slice(0, None, -(-chunk.n_rows // _SAMPLED_ROWS)), 0
    for part in *chunk.parts, *([] if chunk.target is None else [chunk.target]):
        sample = part[rows]
        if isinstance(sample, Coded):  # a level's code may differ from sweep to sweep
            sample = sample.levels[sample.codes[sample.codes >= 0]]
        data = repr(sample.tolist()).encode() if sample.dtype.kind in "OT" else sample.tobytes()
        checksum = zlib.crc32(data, checksum)
    return checksum
