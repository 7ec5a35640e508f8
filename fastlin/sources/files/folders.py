"""Columns that exist only in the names of folders, such as year=2024."""

from __future__ import annotations

import copy
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from fastlin.sources.chunk import Part, Request, TimeKind
from fastlin.sources.files.location import Location
from fastlin.sources.files.paths import Found
from fastlin.sources.selection import Selection


class FolderColumns:
    def __init__(self, files: Sequence[Found] = ()) -> None:
        self._cells = {file.path: own for file in files if (own := file.folder_values)}
        self._numbers = {path: k for k, path in enumerate(self._cells)}
        self.names = list(dict.fromkeys(name for own in self._cells.values() for name in own))
        # A folder that the user chose is a filter, and would only make a constant feature.
        self.optional = [
            name
            for name in self.names
            if all(name in file.typed_folders for file in files if name in file.folder_values)
            and len({own.get(name) for own in self._cells.values()}) == 1
        ]
        self._columns: dict[str, Part] = {}
        self._dates: set[str] = set()

    def read(self, selection: Selection, request: Request) -> FolderColumns:
        """These with the values of the used columns, which are read as a text file's would be."""
        if not (used := [name for name in self.names if name in selection.used]):
            return self
        import pyarrow as pa

        from fastlin.sources.text.cells import convert
        from fastlin.sources.text.kinds import find_readings

        table = pa.table(
            {name: [own.get(name, "") for own in self._cells.values()] for name in used}
        )
        readings = find_readings(
            used, lambda names, size: [table], selection, request, "the folders"
        )
        result, paths = copy.copy(self), list(self._cells)
        result._columns = {
            name: convert(table[name], name, readings[name], ".", paths.__getitem__)
            for name in used
        }
        result._dates = {name for name in used if readings[name].kind == "date"}
        return result

    def names_for(self, location: Location) -> Collection[str]:
        return self._cells.get(location.origin, ())

    def column(self, name: str, runs: Sequence[tuple[Location, int]]) -> Part:
        files = [self._numbers[location.origin] for location, _ in runs]
        return self._columns[name][np.repeat(files, [n_rows for _, n_rows in runs])]

    def time_of(self, name: str) -> Mapping[str, TimeKind]:
        return {name: "date"} if name in self._dates else {}
