"""The columns that a table offers, and finding the one that the user means."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from fastlin.sources.spelling import canonical

Key = str | int  # a column's name or position
Value = TypeVar("Value")

_SAVED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?")


@dataclass(slots=True)
class Header:
    """The columns of a table. Those of a table that is not `named` are "0", "1" and so on."""

    names: tuple[str, ...]
    origin: str
    named: bool = True
    optional: Collection[str] = ()  # features only if asked for, such as a saved index
    labelled: bool = False  # a frame's labels are not all text, so a number may be one
    is_text: bool = False  # a text file's, which people type in any letter case
    _counts: Counter[str] | None = None
    _by_folded: dict[str, str] | None = None

    def key_of(self, name: str) -> str:
        """The header's own spelling of a name."""
        if not self.is_text or name in self._count():
            return name
        if self._by_folded is None:
            counts = Counter(map(folded, self._count()))
            self._by_folded = {folded(own): own for own in self.names if counts[folded(own)] == 1}
        return self._by_folded.get(folded(name), name)

    def has(self, name: str) -> bool:
        return self.key_of(name) in self._count()

    def positions(self, names: Sequence[str]) -> list[int]:
        self.require(names)
        position = {name: j for j, name in enumerate(self.names)}
        return [position[self.key_of(name)] for name in names]

    def find(self, key: Key) -> str:
        """The name of the column that the user calls `key`."""
        name, n_columns = str(key), len(self.names)
        counts_places = isinstance(key, int) or (not self.named and name.lstrip("-").isdecimal())
        is_position = counts_places and -n_columns <= int(key) < n_columns
        if self.has(name) and (self.labelled or not is_position):
            return name
        if is_position:
            return self.names[int(key)]
        raise ValueError(f"There is no column {key!r} in {self.origin}. {self._advice(name)}")

    def by_own_names(self, by_key: Mapping[Key, Value], strictly: bool) -> dict[str, Value]:
        """An option given by column. Unless `strictly`, columns that are absent are left out."""
        found = {}
        for key, value in by_key.items():
            with contextlib.nullcontext() if strictly else contextlib.suppress(ValueError):
                found[self.key_of(self.find(key))] = value
        return found

    def require(self, names: Sequence[str]) -> None:
        """Refuse a table in which one of `names` is absent or ambiguous."""
        counts = self._count()
        for name in names:
            if counts[name] != 1 and (count := counts[self.key_of(name)]) != 1:
                raise ValueError(
                    f"{count} columns of {self.origin} are called {name!r}. Give each its own name."
                    if count
                    else f"There is no column {name!r} in {self.origin}. {self._advice(name)}"
                )

    def _count(self) -> Counter[str]:
        if self._counts is None:
            self._counts = Counter(self.names)
        return self._counts

    def _advice(self, name: str) -> str:
        listed = ", ".join(map(repr, self.names[:20])) + (", ..." if self.names[20:] else "")
        by_folded = {folded(own): own for own in self.names}
        if self.named and (close := difflib.get_close_matches(folded(name), by_folded, n=1)):
            return f"Did you mean {by_folded[close[0]]!r}? Its columns are {listed}."
        layout = " If the file was misread, set header, skip_rows, comment or separator."
        return (
            f"Its {'' if self.named else 'unnamed '}columns are {listed}." + layout * self.is_text
        )


def folded(name: str) -> str:
    return canonical(name).casefold()


def label_name(label: Hashable) -> str:
    """What a frame's column is called, if its label is a number, a tuple or the like."""
    if isinstance(label, tuple):
        return str(tuple(own.item() if hasattr(own, "item") else own for own in label))
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)


def saved_indexes(names: Sequence[str]) -> list[str]:
    """The columns that pandas or Dask made of an index without a name."""
    return [name for name in names if name[:1] in "_U" and _SAVED_INDEX.fullmatch(name)]
