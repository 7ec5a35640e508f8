"""From a chunk of the user's columns to blocks of terms, with every check that needs the rows."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import NoReturn

import numpy as np

from fastlin.design.basis import Polynomial
from fastlin.design.categories import (
    MISSING,
    UNSEEN,
    Categorical,
    LevelSet,
    encode,
    listing,
    look_up,
    recode,
    used_levels,
    with_plain_dates,
)
from fastlin.design.design import Design, as_matrix
from fastlin.design.schema import require_same_target_times
from fastlin.kernels.panel import Reader
from fastlin.kernels.survey import summarise_weights
from fastlin.rows.block import Block
from fastlin.rows.faults import first_fault, named_columns, named_targets, place
from fastlin.sources.chunk import Chunk, Coded, Missing
from fastlin.sources.spelling import FEW_LABELS, canonical, is_numeric

UNSEEN_POLICIES = ("raise", "reference", "missing")
MAX_CLASSES = 5_000


@dataclass(frozen=True)
class Encoding:
    """How a model reads rows."""

    design: Design
    model: str = "the model"  # for messages
    target: str | None = "numbers"  # "labels" for a classifier, None for prediction
    classes: LevelSet | None = None  # None while they are being found
    unseen: str = "raise"
    skip_other_classes: bool = False  # rather than refuse them
    needs_room: bool = True  # for the terms' cross-products, while levels are being found


class Encoder:
    """Cuts blocks from one chunk. Several threads may use it at once."""

    def __init__(self, encoding: Encoding, chunk: Chunk, missing: Missing, offset: int = 0) -> None:
        """`offset` is the number of rows in the chunks before this one."""
        self.encoding, self.design, self.chunk = encoding, encoding.design, chunk
        self.drops, self.offset = missing == "drop", offset
        self.columns = self.design.select(chunk, encoding.model)
        self.target = chunk.target if encoding.target else None
        self.design.require_targets(chunk.target_names if encoding.target else None)
        if isinstance(self.target, np.ndarray) and chunk.target_times != self.design.target_times:
            self._require_same_target_kind(self.target)
        self.weights = chunk.weights if encoding.target else None
        if self.weights is not None:
            self.weights = _widened(self.weights)
        if isinstance(self.target, Coded) and encoding.target == "numbers":
            raise ValueError(
                "The target holds text or categories, such as "
                f"{listing(self.target.levels[:3].tolist())}, but {encoding.model} predicts "
                "numbers. Use a classifier, or mend the values."
            )

    def _require_same_target_kind(self, target: np.ndarray) -> None:
        fitted, chunk = self.design.target_times, self.chunk
        # A column of nothing but gaps has no kind.
        if fitted is not None and chunk.target_times is not None and not np.isnan(target).all():
            where = f"in {chunk.origin}" if chunk.origin else "here"
            require_same_target_times(fitted, chunk.target_times, where)

    def views(self, rows: slice) -> Block:
        """The numeric columns and row vectors, unchecked and without any codes."""
        block = Block(len(range(self.chunk.n_rows)[rows]), [], first_row=self.offset + rows.start)
        if self.weights is not None:
            block.weights = self.weights[rows]
        if self.target is not None and self.encoding.target != "labels":
            block.targets = [_widened(np.asarray(self.target[rows]))]
        block.extras = {name: part[rows] for name, part in self.chunk.extras.items()}
        if not self.design.n_expanded:
            self._add_features(block, rows)
        return block

    def block(self, rows: slice) -> Block:
        block = self.views(rows)
        numbers: list[np.ndarray] = []  # NaN in these would not reach a kernel's sums
        coded: list[tuple[np.ndarray, LevelSet]] = []
        for given, parts in zip(self.design.inputs, self.columns, strict=True):
            if isinstance(given.basis, Categorical):
                coded.append(encode(with_plain_dates(parts[0][rows])))
            elif self.drops or given.basis is not None:
                numbers += [np.asarray(part[rows]) for part in parts]
        if self.encoding.target == "labels":
            assert self.target is not None
            block.labels, block.classes = encode(self.target[rows])
        if self.drops:
            numbers += block.targets + ([] if block.weights is None else [block.weights])

        codes = [own for own, _ in coded] + ([] if block.labels is None else [block.labels])
        absent = _incomplete(numbers, codes)
        weightless = None if block.weights is None else self._weigh(block, absent, rows)
        if absent is not None and weightless is not None:
            absent &= ~weightless
        if absent is not None and not self.drops and absent.any():
            self.explain(rows)
        if coded:
            absent = self._add_codes(block, coded, absent, _either(absent, weightless), rows)
        if (left_out := _either(absent, weightless)) is not None:
            block.rows = np.flatnonzero(~left_out)
            block.n_rows = len(block.rows)
        if block.labels is not None:
            self._check_labels(block, absent, rows)
        if self.design.n_expanded:
            # A bump or a spline would turn infinity into an ordinary number.
            if any(np.isinf(block.existing(x)).any() for x in numbers):
                self.explain(rows)
            self._add_features(block, rows)
        block.dropped = absent
        return block

    def _add_features(self, block: Block, rows: slice) -> None:
        for given, parts in zip(self.design.inputs, self.columns, strict=True):
            if isinstance(given.basis, Categorical):
                continue
            if given.basis is None:
                block.features += [np.asarray(part[rows]) for part in parts]
                continue
            basis, x = given.basis, as_matrix(parts, rows)
            terms, low = (
                basis.expand(x, given.origin) if isinstance(basis, Polynomial) else basis.expand(x)
            )
            if low is not None:
                block.low += ((block.n_numeric, low.T),)
            block.features.append(terms.T)

    def _weigh(self, block: Block, absent: np.ndarray | None, rows: slice) -> np.ndarray | None:
        """Check the weights, and return which of them are 0, if any."""
        weights = block.weights
        assert weights is not None
        if absent is None:
            least, block.log_weight = summarise_weights(
                Reader([], len(weights), None, weights).table
            )
            if least > 0:
                return None
        sound = (weights >= 0) & (weights < np.inf)
        if self.drops:
            sound |= np.isnan(weights)
        if not sound.all():
            row = int(sound.argmin())
            raise ValueError(
                f"sample_weight is {weights[row]} at {place(self.chunk, rows, row)}. Weights must "
                "be finite and not negative; a weight of 0 leaves a row out."
            )
        weightless = weights == 0
        used = np.flatnonzero(~(weightless if absent is None else weightless | absent))
        block.log_weight = summarise_weights(Reader([], len(used), used, weights).table)[1]
        return weightless

    def _add_codes(
        self,
        block: Block,
        coded: list[tuple[np.ndarray, LevelSet]],
        absent: np.ndarray | None,
        left_out: np.ndarray | None,
        rows: slice,
    ) -> np.ndarray | None:
        """Return `absent`, with the rows that an unseen level makes missing."""
        design, known = self.design, self.design.levels
        for k, (given, (codes, levels)) in enumerate(zip(design.categoricals, coded, strict=True)):
            column = design.describe(given.columns[0])
            if known is not None and levels != known[k]:
                table = look_up(levels, known[k])
                if UNSEEN in table:  # a text file's levels were fitted in their usual spelling
                    usual = tuple(map(_in_usual_spelling, levels))
                    table = np.where(table == UNSEEN, look_up(usual, known[k]), table)
                own, codes = codes, recode(codes, table)
                if UNSEEN in table:
                    unseen = codes == UNSEEN if left_out is None else (codes == UNSEEN) & ~left_out
                    if self.encoding.unseen == "raise" and unseen.any():
                        row = int(unseen.argmax())
                        raise ValueError(
                            f"{column} has the level {levels[own[row]]!r} at "
                            f"{place(self.chunk, rows, row)}, which the fit never saw. Set "
                            f"unseen='reference' to treat it as {known[k][0]!r}, or "
                            "unseen='missing' to get a missing result."
                        )
                    if self.encoding.unseen == "missing":
                        absent = _either(absent, unseen)
                    codes[unseen] = 0
                levels = known[k]
            block.codes += (codes,)
            block.levels += (levels,)
        if known is None and self.encoding.needs_room:
            design.require_room(block.levels)
        return absent

    def _check_labels(self, block: Block, absent: np.ndarray | None, rows: slice) -> None:
        assert block.labels is not None
        known = self.encoding.classes
        if known is None:
            if absent is not None or isinstance(self.target, Coded):  # keep only classes with rows
                labels = block.labels if absent is None else np.where(absent, MISSING, block.labels)
                block.labels, block.classes = used_levels(labels, block.classes)
            require_classes(block.classes)
            if isinstance(self.target, Coded) and self.target.is_text:
                _refuse_fractions(block.classes)
        elif block.classes != known:
            own, block.labels = block.labels, recode(block.labels, look_up(block.classes, known))
            used = block.existing_rows()
            if block.labels.min() == UNSEEN and len(bad := used[block.labels[used] == UNSEEN]):
                if self.encoding.skip_other_classes:
                    block.rows, block.classes = np.setdiff1d(used, bad), known
                    block.n_rows = len(block.rows)
                    return
                raise ValueError(
                    f"The label {block.classes[own[bad[0]]]!r} at "
                    f"{place(self.chunk, rows, bad[0])} is not among the classes "
                    f"{listing(known)}. Mend it, or fit with every class present."
                )
            block.classes = known

    def explain(self, rows: slice) -> NoReturn:
        """Raise an error that points at the first value that is not a finite number."""
        given, made = named_columns(self.design, self.columns, rows)
        if self.target is not None:
            given += named_targets(self.target[rows], self.chunk.target_names)
        used = np.ones(len(given[0][1]), bool) if self.weights is None else self.weights[rows] > 0
        raise first_fault(given, made, used, self.drops, partial(place, self.chunk, rows))


def require_classes(classes: LevelSet) -> None:
    for label in classes:
        if isinstance(label, float | Decimal) and not float(label).is_integer():
            raise ValueError(
                f"Unknown label type: continuous. The target holds {label}, but a classifier needs "
                "whole numbers, booleans or text. Use a regression model, or bin the target."
            )
    if len(classes) > MAX_CLASSES:
        raise ValueError(
            f"The target has more than {MAX_CLASSES:,} classes. Check that it is the right column, "
            "or use a regression model."
        )


def _refuse_fractions(classes: LevelSet) -> None:
    if len(classes) <= FEW_LABELS:
        return
    numbers = [own for own in classes if isinstance(own, str) and is_numeric(own)]
    fractions = [own for own in numbers if "." in own or "," in own]
    if len(fractions) > max(FEW_LABELS, len(classes) / 2):
        raise ValueError(
            f"The target holds numbers such as {fractions[0]!r} as text. Convert them and use a "
            "regression model, or if they are classes, give the column a categorical type."
        )


def _in_usual_spelling(level: Hashable) -> Hashable:
    return canonical(level) if isinstance(level, str) and not level.isascii() else level


def _widened(values: np.ndarray) -> np.ndarray:
    """NumPy's arithmetic on float16 would overflow."""
    return values.astype(np.float32) if values.dtype.char == "e" else values


def _either(a: np.ndarray | None, b: np.ndarray | None) -> np.ndarray | None:
    return b if a is None else a if b is None else a | b


def _incomplete(numbers: list[np.ndarray], codes: list[np.ndarray]) -> np.ndarray | None:
    """Which rows have a missing value, or None if none does."""
    absent = None
    for array in numbers:
        if array.dtype.kind == "f" and np.isnan(array.min()):
            gaps = np.isnan(array)
            absent = _either(absent, gaps if gaps.ndim == 1 else gaps.any(axis=1))
    for column in codes:
        if column.min() < 0:
            absent = _either(absent, column < 0)
    return absent
