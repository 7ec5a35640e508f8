"""What every kind of file offers to the source that reads it, and what it is asked for."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import TYPE_CHECKING

from fastlin.sources.chunk import Chunk, Coded, Part, TimeKind
from fastlin.sources.files.location import Location
from fastlin.sources.header import Header
from fastlin.sources.memory.columns import Column, times_among
from fastlin.sources.selection import Selection

if TYPE_CHECKING:
    from fastlin.sources.files.folders import FolderColumns
    from fastlin.sources.text.cells import Reading

Task = Callable[[], Iterable[Chunk]]  # decodes some rows, on any thread


@dataclass(frozen=True)
class Plan:
    """The one schema by which a sweep reads every file."""

    selection: Selection
    first: Header  # of the file that gave the columns their names
    folders: FolderColumns
    keeps_empty_rows: bool  # rather than take a row of empty cells for padding
    drops: bool
    readings: Mapping[str, Reading] = field(default_factory=dict)  # for text files
    decimals: Mapping[str, str | None] = field(default_factory=dict)  # by their separator
    fitted_decimal: str | None = None  # that of the files that a fitted model was made from

    @property
    def wanted(self) -> tuple[str, ...]:
        """The names by which another file's header is known."""
        return self.selection.used if self.first.named else ()

    def stored(self, file: TableFile) -> list[str]:
        """The used columns that a file must hold, once it is known to hold them."""
        file.require_settled()
        header, first = file.header, self.first
        if not (first.named and header.named) and header.names != first.names:
            raise ValueError(
                f"The columns of {header.origin} cannot be matched with those of {first.origin}. "
                "Give every file a header; or give none one, and all the same number of columns."
            )
        in_path = self.folders.names_for(file.location)
        names = [name for name in self.selection.used if name not in in_path or header.has(name)]
        header.require(names)
        return names

    def chunk(
        self,
        columns: Mapping[str, Column],
        runs: Sequence[tuple[Location, int]],
        first_row: int = 0,
        times: Mapping[str, TimeKind] | None = None,
        parts: list[Part] | None = None,
        text: Iterable[str] = (),
    ) -> Chunk:
        """`runs` says how many rows come from each file. `text` names columns that Arrow coded."""
        values = {name: column[:] for name, column in columns.items()}
        for name in text:
            if isinstance(part := values[name], Coded):
                values[name] = replace(part, is_text=True)
        times = {**times_among(columns), **(times or {})}
        for name in self.selection.used:
            if name not in values:
                values[name] = self.folders.column(name, runs)
                times |= self.folders.time_of(name)
        starts = [0, *accumulate(n_rows for _, n_rows in runs)]
        origin = runs[0][0].origin
        chunk = self.selection.chunk(starts[-1], values, origin, first_row, parts, times)
        if len(runs) > 1:
            chunk.files = [
                (start, own.origin) for start, (own, _) in zip(starts, runs, strict=False)
            ]
        return chunk


class TableFile(ABC):
    header: Header  # without names if the file is blank

    def __init__(self, location: Location) -> None:
        self.location, self.origin = location, location.origin

    @abstractmethod
    def tasks(self, plan: Plan) -> Iterator[Task]:
        """Read the file, and cut it at places that depend only on it and on the plan."""

    def require_settled(self) -> None:  # noqa: B027 (most formats leave no doubt)
        """Refuse a file whose layout the user must settle."""

    def count_rows(self) -> int | None:
        return None
