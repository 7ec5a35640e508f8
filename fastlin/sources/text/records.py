"""Which lines make a record. The parser does not say, so a stray quote could swallow rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from fastlin.sources.text.lines import Lines
from fastlin.spelling import is_mark, is_numeric

LONGEST_RECORD = 16 << 20  # bytes
_BREAK = b"\0"  # stands for a line break inside a cell
_SPACED_CELL = re.compile(rb'"(?:[^"]|"")*+"|\S+')


class Records:
    """A quotation mark opens a cell only at its start. Elsewhere it is text, as in 3" pipe."""

    def __init__(self, separator: str, comment: str | None, origin: str) -> None:
        self.separator, self.origin = separator.encode(), origin
        self._comment = comment.encode() if comment else None
        mark = re.escape(self.separator)
        quoted = rb'(?<![^\n%b]) *+(?P<cell>"[^"]*+(?:""[^"]*+)*+(?P<closed>")?)' % mark
        remark = b"|" + re.escape(self._comment) + rb"[^\n]*" if self._comment else b""
        self._quoted_or_comment = re.compile(quoted + remark)
        self._cannot_open = re.compile(rb'[^"\n %b]"(?!")' % mark)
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

    def split(self, lines: Lines, n_fields: int = 0) -> Iterator[tuple[int, bytes]]:
        """Each record's line, and its text as strict CSV. Given `n_fields`, quotes are checked."""
        text = re.sub(rb"\r++\n|\r", b"\n", lines.text) if b"\r" in lines.text else lines.text

        def tidy(match: re.Match[bytes]) -> bytes:
            if not (cell := match["cell"]):
                return self._comment or b""
            if n_fields and b"\n" in cell and not self._cell_end.match(text, match.end()):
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
                if n_fields and self._holds_rows(record.split(_BREAK), n_fields):
                    raise self._stray_quote(start, f"takes in the rows up to line {line - 1}")
                record = record.replace(_BREAK, b"\n")
            yield start, record

    def _holds_rows(self, lines: list[bytes], n_fields: int) -> bool:
        """Two stray quotation marks make a valid cell, but one whose lines all look like rows."""
        if lines[-1].count(self.separator) < n_fields - 1:
            return False
        separator = None if self.separator == b" " else self.separator.decode()
        rows = [line.decode(errors="replace").split(separator) for line in lines if line.strip()]
        if any(len(row) < n_fields for row in rows):
            return False
        # Other quoted cells may hold separators, so count the columns from both ends.
        for column in range(-n_fields, n_fields):
            cells = [row[column].strip(' "') for row in rows]
            values = [cell for cell in cells if not is_mark(cell)]
            if len(values) > 1 and all(map(is_numeric, values)):
                return True
        return False

    def _stray_quote(self, line: int, fault: str) -> ValueError:
        return ValueError(
            f"Line {line} of {self.origin} has a quotation mark that {fault}. Remove it, or close "
            "it. If the line is no part of the table, set skip_rows, skip_footer or comment."
        )
