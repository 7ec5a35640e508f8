"""Rows as a source delivers them: the user's own columns, as views wherever possible."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

Missing = Literal["raise", "drop"]
# The features that are times, by position. They arrive as seconds, like any other number.
TimeKind = Literal["date", "duration"]
Times = Mapping[int, TimeKind]

# A source that must convert or decode its data does so in chunks of about this size.
CHUNK_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Coded:
    """A text or categorical column: row i holds levels[codes[i]], and a negative code is missing.

    Levels are distinct, may include some that no row uses, and may differ from chunk to chunk.
    Their order has a meaning only if `ordered`.
    """

    codes: np.ndarray
    levels: np.ndarray
    ordered: bool = False
    is_text: bool = False  # nobody asked for categories: the column merely holds text

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: slice | np.ndarray) -> Coded:
        return Coded(self.codes[rows], self.levels, self.ordered, self.is_text)


# One column (1-D) or several (2-D). Arrays are native bool, integer or float, with any strides,
# and NaN is missing. A feature stored as float16 or float32 keeps that type, which tells its
# precision. Only a column of class labels may be an array of another dtype.
Part = np.ndarray | Coded


@dataclass(frozen=True)
class Notation:
    """How a text file writes its features, which helps to read another that does not show it."""

    decimal: str | None
    date_formats: Mapping[int, str]  # by position


@dataclass(slots=True)
class Chunk:
    """Consecutive rows. Its arrays need only stay valid until the next chunk is asked for."""

    n_rows: int
    parts: list[Part]  # the features, side by side
    names: tuple[str, ...] | None = None  # one for each feature column, if they are named
    target: Part | None = None
    weights: np.ndarray | None = None
    extras: Mapping[str, Part] = field(default_factory=dict)  # see Request.extras
    target_names: tuple[str, ...] | None = None
    target_times: Times | None = None  # as `times`, by position among the targets
    origin: str = ""  # the file or chunk, for messages
    first_row: int = 0  # what messages call this chunk's first row
    row_word: str = "row"  # "line" where first_row counts the lines of a text file
    row_numbers: Sequence[int] | None = None  # replaces first_row + i, as blank lines may intervene
    times: Times | None = None  # None where columns have no types of their own, as in an array
    numbered: bool = False  # the features have no names, but the labels 0, 1, 2 and so on
    notation: Notation | None = None
    # If it joins small files: where each begins, and its name.
    files: Sequence[tuple[int, str]] = ()

    def has_blank_column(self) -> bool:
        """Whether a feature or target has only gaps, so that these rows do not show its kind."""
        columns = (*self.parts, self.target)
        floats = (p for p in columns if isinstance(p, np.ndarray) and p.dtype.kind == "f")
        return any(np.isnan(part[0]).any() and np.isnan(part).all(axis=0).any() for part in floats)

    def place(self, position: int) -> str:
        """Where one of the rows is, as the user counts."""
        if self.files:
            start, origin = self.files[bisect_right(self.files, position, key=lambda f: f[0]) - 1]
            return f"row {position - start} of {origin}"
        numbers = self.row_numbers
        number = self.first_row + position if numbers is None else numbers[position]
        return f"{self.row_word} {number}" + (f" of {self.origin}" if self.origin else "")


@dataclass(frozen=True, slots=True)
class Request:
    """What a model needs from a source, so that nothing else is decoded."""

    # Prediction needs no target or weights, and a file need not hold them then.
    target: Literal["numbers", "labels"] | None = "numbers"
    # The features that a fitted model uses; None for all that the source offers. A source may
    # deliver them in any order. It names any that it lacks in an error.
    features: tuple[str, ...] | None = None
    # Names or positions of features to deliver as Coded even if they look like numbers.
    categorical: frozenset[Hashable] = frozenset()
    # Other columns to deliver as Coded, such as clusters.
    extras: tuple[str, ...] = ()
    # More sweeps will follow, so text is worth parsing only once.
    repeated: bool = False
    # A fitted model's, so that text is read as it was for the fit. None leaves it to the source.
    times: Times | None = None
    # Its levels for each categorical feature, by name or position, and under None its classes.
    known: Mapping[Hashable, Sequence[Hashable]] = field(default_factory=dict)
    notation: Notation | None = None

    @property
    def is_first_fit(self) -> bool:
        """Whether the source chooses the features, so that every column named must be there."""
        return self.target is not None and self.features is None


def width_of(part: Part) -> int:
    return 1 if isinstance(part, Coded) or part.ndim == 1 else part.shape[1]


def numbering(n_columns: int) -> tuple[str, ...]:
    """What the columns of a table without names are called."""
    return tuple(map(str, range(n_columns)))


def is_plain(values: np.ndarray) -> bool:
    """Whether the kernels read this array in place."""
    dtype = values.dtype
    return dtype.isnative and values.flags.aligned and (dtype.kind in "biu" or dtype.char in "efd")


def is_missing(value: object) -> bool:
    equal = value == value  # False for NaN and NaT, and no truth value for NA
    return value is None or not (isinstance(equal, bool | np.bool_) and equal)
