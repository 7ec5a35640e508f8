"""Which columns of a table play which part in a model, and their assembly into a chunk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fastlin.sources.chunk import Chunk, Coded, Part, Request, TimeKind, numbering
from fastlin.sources.header import Header, Key
from fastlin.sources.marks import NO_MARKS, Marks
from fastlin.sources.memory.conversions import as_coded


@dataclass(frozen=True, slots=True)
class Roles:
    """The columns that the user named."""

    target: Key | tuple[Key, ...] | None = None
    features: tuple[Key, ...] | None = None
    weights: Key | None = None
    marks: Marks = NO_MARKS
    set_aside: tuple[str, ...] = ()  # not features by default, such as clusters

    @property
    def targets(self) -> tuple[Key, ...]:
        if self.target is None:
            return ()
        return self.target if isinstance(self.target, tuple) else (self.target,)

    def names(self, request: Request) -> list[str]:
        """Every name by which the user or the model asks for a column."""
        keys = (*self.targets, *(self.features or ()), self.weights, *(request.features or ()))
        return [key for key in (*keys, *request.extras) if isinstance(key, str)]

    def select(self, header: Header, request: Request) -> Selection:
        """Find the columns that `request` needs in a table."""
        fitting = request.target is not None
        targets = tuple(map(header.find, self.targets)) if fitting else ()
        weights = header.find(self.weights) if fitting and self.weights is not None else None
        extras = tuple(map(header.find, request.extras))
        features = self._features(header, request, extras)
        numbers = (*features, *targets, *([] if weights is None else [weights]))
        if len(set(map(header.key_of, features + targets))) < len(features + targets):
            header.require(numbers)
            [(twice, _)] = Counter(map(header.key_of, features + targets)).most_common(1)
            raise ValueError(f"Column {twice!r} is listed twice in target and features. Drop one.")
        # A frame's labels 0, 1, 2 are no names, but any other choice of them must be kept track of.
        numbered = header.labelled and features == numbering(len(features))
        declared = {header.key_of(k) if isinstance(k, str) else k for k in request.categorical}
        categorical = frozenset(
            name
            for position, name in enumerate(features)
            if declared and declared & {header.key_of(name), position, position - len(features)}
        )
        selection = Selection(
            used=tuple(dict.fromkeys(numbers + extras)),
            features=features,
            targets=targets,
            weights=weights,
            extras=extras,
            verbatim=categorical.union(set(extras).difference(numbers)),
            labels=targets if request.target == "labels" else (),
            named=(header.named or header.labelled) and not numbered,
            numbered=numbered,
            marks=self.marks.matched(header, numbers + extras, strictly=request.is_first_fit),
            flat_target=not isinstance(self.target, tuple),
        )
        header.require(selection.used)
        return selection

    def _features(
        self, header: Header, request: Request, extras: tuple[str, ...]
    ) -> tuple[str, ...]:
        wanted = request.features
        if wanted is not None and (
            header.named or (header.labelled and any(map(header.has, wanted)))
        ):
            return wanted
        if self.features is not None:
            return tuple(map(header.find, self.features))
        taken = {*header.optional, *extras, *map(header.find, self.set_aside)}
        for key in (*self.targets, self.weights):
            if key is not None:  # a named column may be absent at prediction
                taken.add(key if header.named and isinstance(key, str) else header.find(key))
        taken = set(map(header.key_of, taken))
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
    numbered: bool
    marks: Marks
    flat_target: bool

    def spool_key(self) -> Selection:
        """Equal for sweeps that can replay each other's chunks."""
        return replace(self, verbatim=frozenset())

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
        times: Mapping[str, TimeKind] | None = None,
    ) -> Chunk:
        """Give the columns their parts. `parts` holds the features if they are already grouped."""
        times = times or {}
        if self.marks:
            columns = {name: self._unmarked(name, part, times) for name, part in columns.items()}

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
            times={j: times[name] for j, name in enumerate(self.features) if name in times}
            if times
            else {},
            numbered=self.numbered,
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
                chunk.target_times = {
                    k: times[own] for k, own in enumerate(self.targets) if own in times
                }
                chunk.target = values[0] if self.flat_target else np.array(values, float).T
        return chunk

    def is_carried(self, name: str) -> bool:
        """Whether a column is only copied to the output of a prediction."""
        return not self.targets and name in self.extras and name not in self.features

    def _unmarked(self, name: str, part: Part, times: Mapping[str, TimeKind]) -> Part:
        if name in times or self.is_carried(name):
            return part
        keeps_values = self.keeps_values(name)
        return self.marks.removed(name, as_coded(part) if keeps_values else part, keeps_values)
