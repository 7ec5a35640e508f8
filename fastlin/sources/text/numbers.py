"""Numbers with either decimal mark."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastlin.sources.spelling import NUMBER, SPACERS
from fastlin.sources.text.doubt import UnclearCell

_OTHER = {".": ",", ",": "."}


def find_decimal(
    columns: Mapping[str, pa.Array], separator: str, usual: str | None = None
) -> str | None:
    """The decimal mark that these cells show, or None if they hold neither mark.

    `usual` is that of related files. It can settle 1,200 as decimals, but never as thousands.
    """
    telling = dict.fromkeys(".,", 0)
    unclear: dict[str, tuple[str, str]] = {}  # by mark: a column with no other hint, and its cell
    has_bare_numbers = False
    for name, cells in columns.items():
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        point, comma = (_spells_number(marked, mark) for mark in ".,")
        telling["."] += int((point & ~comma).sum())
        telling[","] += int((comma & ~point).sum())
        if (point & comma).any() and (point == comma).all():
            cell = marked[(point & comma).argmax()].as_py()
            unclear.setdefault("." if "." in cell else ",", (name, cell))
            # Among thousands, 950 is larger than 1.200 read as decimals; among decimals, 0 is not.
            bare = cells.filter(pc.match_substring_regex(cells, "^-?[0-9]{1,3}$"))
            if len(bare) and "." in cell:
                sizes = (pc.max(pc.abs(to_floats(own, "."))).as_py() or 0 for own in (bare, marked))
                has_bare_numbers |= next(sizes) > next(sizes)
    mark = max(telling, key=lambda own: telling[own]) if any(telling.values()) else None
    if usual and mark is None:
        mark, doubt = usual, unclear.get(_OTHER[usual])
    elif mark is None and "," in unclear:
        doubt = unclear.get(",")
    elif separator == ",":  # there a point is the rule, whatever a quoted "1,2" suggests
        doubt = unclear.get(".") if mark == "," else None
    else:  # 950 beside 1.200 speaks for thousands, and so do semicolons
        doubt = (
            unclear.get(".") if mark is None and (separator == ";" or has_bare_numbers) else None
        )
    if doubt:
        raise UnclearCell(
            *doubt,
            "whose mark may be for decimals or for thousands. Set decimal='.' or decimal=',' to "
            "say what marks the decimals.",
        )
    return mark or ("." if unclear else None)


def are_floats(cells: pa.ChunkedArray) -> bool:
    """Whether every cell is a finite number in its plainest spelling."""
    try:
        cells[:8].cast(pa.float64())  # failing on all would be slow
        return bool(np.isfinite(cells.cast(pa.float64()).to_numpy()).all())
    except pa.ArrowInvalid:
        return False


def to_floats(cells: pa.Array, decimal: str) -> pa.Array:
    """Null where a cell is no number."""
    if decimal == ".":
        with contextlib.suppress(pa.ArrowInvalid):
            cells[:64].cast(pa.float64())  # failing on all would be slow
            return cells.cast(pa.float64())
    valid = pc.match_substring_regex(cells, f"^(?:{NUMBER[decimal]}|[-+]?(?i:inf|infinity|nan))$")
    plain = pc.if_else(valid, cells, None)
    text = bytes(plain.buffers()[2] or b"")
    for written, meant in [(own, "") for own in SPACERS + _OTHER[decimal]] + [
        ("−", "-"),
        (",", "."),
    ]:
        if written.encode() in text:
            plain = pc.replace_substring(plain, written, meant)
    return plain.cast(pa.float64())


def _spells_number(cells: pa.Array, decimal: str) -> np.ndarray:
    matches = pc.match_substring_regex(cells, f"^{NUMBER[decimal]}$")
    return matches.to_numpy(zero_copy_only=False)
