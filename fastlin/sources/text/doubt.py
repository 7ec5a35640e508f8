"""A cell that can be read in two ways."""

from __future__ import annotations


class UnclearCell(ValueError):
    """Raised where only a column's distinct cells are at hand. Its file can add the line."""

    def __init__(self, column: str, cell: str, doubt: str) -> None:
        super().__init__(column, cell, doubt)
        self.column, self.cell, self.doubt = column, cell, doubt

    def __str__(self) -> str:
        return f"Column {self.column!r} holds {self.cell!r}, {self.doubt}"

    def at(self, place: str) -> ValueError:
        return ValueError(f"Column {self.column!r} holds {self.cell!r} at {place}, {self.doubt}")
