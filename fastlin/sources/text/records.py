"""Which lines make a record. The parser does not say, so a stray quote could swallow rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from fastlin.sources.spelling import is_amount, is_boolean, is_mark
from fastlin.sources.text.dates import is_date
from fastlin.sources.text.lines import Lines

LONGEST_RECORD = 16 << 20  # bytes
_BREAK = b"\0"  # stands for a line break inside a cell
_SPACED_CELL = re.compile(rb'"(?:[^"]|"")*+"|\S+')


class Records:
    """A quotation mark opens a cell only at its start. Elsewhere it is text, as in 3" pipe."""

    def __init__(
        self,
        separator: str,
        comment: str | None,
        origin: str,
        n_fields: int = 0,
        typed: Sequence[int] = (),
    ) -> None:
        """Quotes are checked once the table's width, and its `typed` columns, are known."""
        self.n_fields, self.typed = n_fields, typed
        self.separator, self.origin = separator.encode(), origin
        self._comment = comment.encode() if comment else None
        mark = re.escape(self.separator)
        quoted = rb'(?<![^\n%b]) *+(?P<cell>"[^"]*+(?:""[^"]*+)*+(?P<closed>")?)' % mark
        remark = b"|" + re.escape(self._comment) + rb"[^\n]*" if self._comment else b""
        self._quoted_or_comment = re.compile(quoted + remark)
        self._cannot_open = re.compile(rb'[^"\n %b]"(?!")' % mark)
        self._simple_cell = re.compile(rb'(?<![^%b])"[^"]*"(?![^%b])' % (mark, mark))
        self._cell_end = re.compile(rb"[ \t]*[\n%b]" % mark + remark)

    def whole(self, blocks: Iterable[Lines]) -> Iterator[Lines]:
        """The same lines in blocks that end where a record does."""
        rest = b""
        for text, first, is_last in blocks:
            text, first = rest + text, first - rest.count(b"\n")
            end = self._closed_length(text)
            rest = text[end:]
            if end:
                yield Lines(text[:end], first, is_last and not rest)
            if rest and (is_last or len(rest) > LONGEST_RECORD):
                raise self._stray_quote(first + text.count(b"\n", 0, end), "is never closed")

    def check(self, lines: Lines, stop: int) -> None:
        """Refuse a stray quotation mark above this line, where the parser will not look."""
        above = b"\n".join([*lines.text.split(b"\n", stop - lines.first)[:-1], b""])
        for block in self.whole([Lines(above, lines.first, True)]) if b'"' in above else ():
            list(self.split(block))

    def _closed_length(self, text: bytes) -> int:
        if (last := text.rfind(b'"')) < 0:
            return len(text)
        # Whatever came before, no cell is open after a quotation mark that cannot open one.
        anchor = None if self._has_comment(text) else self._cannot_open.search(text, last - 4096)
        if anchor and all(
            m["closed"] for m in self._quoted_or_comment.finditer(text, anchor.end())
        ):
            return len(text)
        record = searched = 0
        for match in self._quoted_or_comment.finditer(text):
            record = max(record, text.rfind(b"\n", searched, match.start()) + 1)
            if match["cell"] and not match["closed"]:
                return record
            searched = match.end()
        return len(text)

    def _has_comment(self, text: bytes) -> bool:
        return self._comment is not None and self._comment in text

    def are_plain(self, text: bytes) -> bool:
        """Whether the parser reads these lines as they are meant, if each is one record."""
        if self.separator == b" " or self._has_comment(text):
            return False
        return not (b'"' in text and b" " in text and b' "' in text)

    def split(self, lines: Lines) -> Iterator[tuple[int, bytes]]:
        """Each record's line, and its text as strict CSV."""
        text = re.sub(rb"\r++\n|\r", b"\n", lines.text) if b"\r" in lines.text else lines.text

        def tidy(match: re.Match[bytes]) -> bytes:
            if not (cell := match["cell"]):
                return self._comment or b""
            if self.n_fields and b"\n" in cell and not self._cell_end.match(text, match.end()):
                line = lines.first + text.count(b"\n", 0, match.start())
                raise self._stray_quote(line, "is not closed at the end of a cell")
            return cell.replace(b"\n", _BREAK)

        if b'"' in text or self._has_comment(text):
            text = self._quoted_or_comment.sub(tidy, text)
        line = lines.first
        for record in text.split(b"\n")[:-1]:
            start, line = line, line + 1
            if self._comment and record.endswith(self._comment):
                record = record.removesuffix(self._comment)
                if not record.strip():
                    continue
            if self.separator == b" ":
                record = b" ".join(_SPACED_CELL.findall(record))
            if _BREAK in record:
                line += record.count(_BREAK)
                if self.n_fields and self._holds_rows(record.split(_BREAK)):
                    raise self._stray_quote(start, f"takes in the rows up to line {line - 1}")
                record = record.replace(_BREAK, b"\n")
            yield start, record

    def _holds_rows(self, lines: list[bytes]) -> bool:
        """Two stray quotation marks make a valid cell, but its lines are rows of the table."""
        if lines[-1].count(self.separator) < self.n_fields - 1:
            return False
        lines = [line for line in lines if line.strip()]
        rows = [filled for line in lines if (filled := self._filled_as_row(line)) is not None]
        if self.typed:
            # Lines that fill no column twice are the halves of one row.
            fills_twice = sum(map(len, rows)) > len(set().union(*rows))
            return fills_twice and len(rows) >= len(lines) / 2
        # Only the number of separators speaks for it, and prose has a comma in many a line.
        return len(rows) >= max(0.9 * len(lines), 2 if self.n_fields > 2 else 5)

    def _filled_as_row(self, line: bytes) -> set[int] | None:
        """The typed columns in which the line has a value. None if it cannot be a row."""
        separator = None if self.separator == b" " else self.separator.decode()
        cells = self._simple_cell.sub(b"0", line).decode(errors="replace").split(separator)
        if len(cells) != self.n_fields:
            return None
        typed = {j: cells[j].strip(' "') for j in self.typed if j < len(cells)}
        values = {j: own for j, own in typed.items() if not is_mark(own)}
        fits = bool(values or not self.typed) and all(
            is_amount(own) or is_date(own) or is_boolean(own) for own in values.values()
        )
        return set(values) if fits else None

    def _stray_quote(self, line: int, fault: str) -> ValueError:
        return ValueError(
            f"Line {line} of {self.origin} has a quotation mark that {fault}. Remove it, or close "
            "it. If the line is no part of the table, set skip_rows, skip_footer or comment='#'."
        )
