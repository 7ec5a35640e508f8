"""What the user said about text files."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastlin.sources.header import Header


@dataclass(frozen=True, slots=True)
class TextOptions:
    """None leaves a matter to the file."""

    separator: str | None = None
    decimal: str | None = None
    skip_rows: int | None = None
    encoding: str = "utf-8"
    header: bool | None = None
    skip_footer: int = 0
    comment: str | None = None
    date_format: str | Mapping[Any, str] | None = None

    def __post_init__(self) -> None:
        separator, comment = self.separator, self.comment
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError(f"separator must be one character, such as ';', not {separator!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        for name, count in ("skip_rows", self.skip_rows or 0), ("skip_footer", self.skip_footer):
            if not isinstance(count, numbers.Integral) or count < 0:
                raise ValueError(f"{name} counts lines, so it cannot be {count!r}.")
        if not isinstance(self.header, bool | None):  # to pandas, 0 means that there is one
            raise ValueError(
                f"header must be True, False or None, not {self.header!r}. To say which line it "
                "is on, set skip_rows."
            )
        if comment is not None and (
            not isinstance(comment, str)
            or not comment.strip()
            or set(comment) & {'"', "\r", "\n", separator}
        ):
            raise ValueError(f"comment must be what begins one, such as '#', not {comment!r}.")
        if not isinstance(self.date_format, str | Mapping | None):
            raise ValueError(
                "date_format must be text such as '%d/%m/%Y', or a dict of those by column, not "
                f"{self.date_format!r}."
            )
        try:
            " ".encode(self.encoding)
        except LookupError:
            raise ValueError(
                f"There is no encoding {self.encoding!r}. Try 'utf-8', 'utf-16' or 'cp1252'."
            ) from None

    def matched(self, header: Header, used: Sequence[str], strictly: bool) -> TextOptions:
        """These with any formats keyed as in `used`. If `strictly`, each key must be a column."""
        if not isinstance(self.date_format, Mapping):
            return self
        spelled = {header.key_of(name): name for name in used}
        formats = header.by_own_names(self.date_format, strictly).items()
        return replace(self, date_format={spelled[n]: own for n, own in formats if n in spelled})

    def refuse_without_text(self) -> None:
        """These would change the rows or their meaning, so they must not be ignored."""
        given = {
            "header": self.header is False,
            "skip_footer": self.skip_footer,
            "comment": self.comment,
            "date_format": self.date_format,
        }
        for name, value in given.items():
            if value:
                raise ValueError(f"{name} is for text files, and this table is none. Leave it out.")
