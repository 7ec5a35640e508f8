"""Which columns of a table play which part in a model, and their assembly into a chunk."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fastlin.chunk import Chunk, Coded, Part, Request

Key = str | int  # a column's name or position


@dataclass(frozen=True, slots=True)
class Header:
    """The columns of a table. Those of a table that is not `named` are "0", "1" and so on."""

    names: tuple[str, ...]
    origin: str
    named: bool = True
    row_labels: frozenset[str] = frozenset()  # a saved index: a feature only if asked for

    def find(self, key: Key) -> str:
        """The name of the column that the user calls `key`."""
        if str(key) in self.names and not (self.named and isinstance(key, int)):
            return str(key)
        position = isinstance(key, int) or (not self.named and key.removeprefix("-").isdecimal())
        if position and -len(self.names) <= int(key) < len(self.names):
            return self.names[int(key)]
        folded = {name.casefold(): name for name in self.names}
        close = difflib.get_close_matches(str(key).casefold(), folded, n=1)
        listed = ", ".join(map(repr, self.names[:20])) + (", ..." if self.names[20:] else "")
        raise ValueError(
            f"There is no column {key!r} in {self.origin}. "
            + (f"Did you mean {folded[close[0]]!r}? " if close and self.named else "")
            + (f"Its columns are {listed}." if self.named else f"Its unnamed columns are {listed}.")
        )

    def require(self, names: Sequence[str]) -> None:
        """Refuse a table in which one of `names` is absent or ambiguous."""
        counts = Counter(self.names)
        for name in names:
            if counts[name] != 1:
                raise ValueError(
                    f"{counts[name]} columns of {self.origin} are called {self.find(name)!r}. "
                    "Give each column its own name."
                )


@dataclass(frozen=True, slots=True)
class Roles:
    """The columns that the user named."""

    target: Key | tuple[Key, ...] | None = None
    features: tuple[Key, ...] | None = None
    weights: Key | None = None

    @property
    def targets(self) -> tuple[Key, ...]:
        if self.target is None:
            return ()
        return self.target if isinstance(self.target, tuple) else (self.target,)

    def select(self, header: Header, request: Request) -> Selection:
        """Find the columns that `request` needs in a table."""
        fitting = request.target is not None
        targets = tuple(map(header.find, self.targets)) if fitting else ()
        weights = header.find(self.weights) if fitting and self.weights is not None else None
        extras = tuple(map(header.find, request.extras))
        features = self._features(header, request, extras)
        numbers = (*features, *targets, *([] if weights is None else [weights]))
        if len(set(features + targets)) < len(features + targets):
            header.require(numbers)
            [(twice, _)] = Counter(features + targets).most_common(1)
            raise ValueError(f"Column {twice!r} is listed twice in target and features. Drop one.")
        categorical = frozenset(
            name
            for position, name in enumerate(features)
            if request.categorical
            and request.categorical & {name, position, position - len(features)}
        )
        selection = Selection(
            used=tuple(dict.fromkeys(numbers + extras)),
            features=features,
            targets=targets,
            weights=weights,
            extras=extras,
            verbatim=categorical.union(set(extras).difference(numbers)),
            labels=targets if request.target == "labels" else (),
            named=header.named,
            flat_target=not isinstance(self.target, tuple),
        )
        header.require(selection.used)
        return selection

    def _features(
        self, header: Header, request: Request, extras: tuple[str, ...]
    ) -> tuple[str, ...]:
        if request.features is not None and header.named:
            return request.features
        if self.features is not None:
            return tuple(map(header.find, self.features))
        taken = {*header.row_labels, *extras}
        for key in (*self.targets, self.weights):
            if key is not None:  # a named column may be absent at prediction
                taken.add(key if header.named and isinstance(key, str) else header.find(key))
        return tuple(name for name in header.names if name not in taken)


@dataclass(frozen=True, slots=True)
class Selection:
    """The columns that one sweep reads, by name."""

    used: tuple[str, ...]
    features: tuple[str, ...]
    targets: tuple[str, ...]
    weights: str | None
    extras: tuple[str, ...]
    verbatim: frozenset[str]  # categories, even if they look like numbers
    labels: tuple[str, ...]  # targets that hold classes
    named: bool
    flat_target: bool

    def keeps_values(self, name: str) -> bool:
        """Whether a column's values identify something, and so must not be rounded to floats."""
        return name in self.verbatim or name in self.labels

    def chunk(
        self,
        n_rows: int,
        columns: Mapping[str, Part],
        origin: str = "",
        first_row: int = 0,
        parts: list[Part] | None = None,
    ) -> Chunk:
        """Give the columns their parts. `parts` holds the features if they are already grouped."""

        def numbers(name: str, role: str) -> np.ndarray:
            if isinstance(column := columns[name], Coded):
                raise ValueError(
                    f"Column {name!r} of {origin or 'the frame'} holds text or categories, but "
                    f"{role} must be numbers. Convert it, or choose another column."
                )
            return column

        chunk = Chunk(
            n_rows,
            [columns[name] for name in self.features] if parts is None else parts,
            self.features if self.named else None,
            extras={name: as_coded(columns[name]) for name in self.extras},
            origin=origin,
            first_row=first_row,
        )
        if self.weights is not None:
            chunk.weights = numbers(self.weights, "weights")
        if self.targets:
            chunk.target_names = self.targets
            if len(self.labels) > 1:
                raise ValueError("A classifier has one target. Name a single column of classes.")
            if self.labels:
                chunk.target = columns[self.labels[0]]
            else:
                values = [numbers(name, "a regression's target") for name in self.targets]
                chunk.target = values[0] if self.flat_target else np.array(values, float).T
        return chunk


def as_coded(column: Part) -> Coded:
    if isinstance(column, Coded):
        return column
    levels, codes = np.unique(column, return_inverse=True)
    present = levels == levels  # NaN sorts last
    return Coded(np.where(present[codes], codes, -1), levels[present])
