"""Rows of totals, which a fit would take for its most important observations."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from fastlin.sources.text.lines import Lines, count

_WORDS = "total|totaal|sum|gesamt|итого|合計|合计|总计|average|mean|overall|all"
_LABEL = re.compile(rf"(?<!\w)(?:sub|ins|zwischen)?(?:{_WORDS})(?:[aes]|me|summe|ergebnis)?(?!\w)")
_SEARCHED_BYTES = 32 << 10  # at each end of the file
_NEARBY_ROWS = 1000
_ROUNDING = 5e-3  # of a total that is labelled as one
_EXACT = 1e-4


def find_totals(
    lines: Lines,
    is_first: bool,
    row_lines: Sequence[int],
    columns: list[np.ndarray],
    whole_file: Callable[[], tuple[np.ndarray, np.ndarray]],
) -> int | None:
    """The line of a row that adds up others. A label alone is no proof: Total is also a firm.

    `whole_file` gives each column's sum and number of values, at the cost of reading it again.
    """
    values = np.array(columns, float)
    complete = np.flatnonzero(np.isfinite(values).all(axis=0))
    if len(complete) < 3:
        return None
    places = ((bisect_left(row_lines, line), line) for line in _labelled_lines(lines, is_first))
    labelled = np.array([row for row, line in places if line in row_lines[row : row + 1]], int)
    if len(labelled) > 1 and _are_subtotals(values, labelled):
        return int(row_lines[labelled[0]])
    is_whole = is_first and lines.is_last
    for row in [complete[0]] * is_first + [complete[-1]] * lines.is_last:
        nearby = complete[np.abs(complete - row) < _NEARBY_ROWS]
        own, others = values[:, row], values[:, nearby[nearby != row]]
        if not others.size:
            continue
        largest = np.abs(others).max(axis=1)
        has_label, towers = row in labelled and len(labelled) == 1, np.abs(own) >= 3 * largest
        if not (has_label or is_whole or (towers & (largest > 0)).any()):
            continue
        sums, counts = sums_and_counts(values) if is_whole else whole_file()
        adds_up = np.isclose(own, sums - own, _ROUNDING if has_label else _EXACT, 0) & (own != 0)
        if has_label:
            mean = (sums - own) / (counts - 1)
            is_total = adds_up.any() or (np.abs(own - mean) < _ROUNDING * others.std(axis=1)).all()
        else:  # small counts add up by chance
            evidence = adds_up * (
                towers.astype(int) + (np.abs(own) >= 8 * largest) + (own % 1 != 0)
            )
            is_total = len(complete) > 4 and evidence.sum() > 1 and (towers.any() or adds_up.all())
        if is_total:
            return int(row_lines[row])
    return None


def sums_and_counts(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present = np.isfinite(values)
    return values.sum(axis=1, where=present), present.sum(axis=1)


def _labelled_lines(lines: Lines, is_first: bool) -> list[int]:
    found, tail = set[int](), max(len(lines.text) - _SEARCHED_BYTES, 0)
    for start in {0} if not lines.is_last else {tail, 0} if is_first else {tail}:
        text = lines.text[start : start + _SEARCHED_BYTES].decode(errors="replace").lower()
        if any(word in text for word in _WORDS.split("|")):
            first = lines.first + count(lines.text[:start], b"\n")
            found.update(n for n, line in enumerate(text.split("\n"), first) if _LABEL.search(line))
    return sorted(found)


def _are_subtotals(values: np.ndarray, labelled: np.ndarray) -> bool:
    """Whether most of these rows add up those just above them, or those just below."""
    ends = [-1, *labelled.tolist(), values.shape[1]]
    groups = [values[:, before + 1 : after] for before, after in pairwise(ends)]
    for side in groups[:-1], groups[1:]:
        sums = np.array([sums_and_counts(group)[0] for group in side])
        several = np.array([[group.shape[1] > 1] for group in side])
        adds_up = np.isclose(values[:, labelled].T, sums, _ROUNDING, 0) & (sums != 0) & several
        if adds_up.sum(axis=0).max() >= max(len(labelled) / 2, 2):
            return True
    return False
