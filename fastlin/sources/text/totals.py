"""Rows of totals, which a fit would take for its most important observations."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from fastlin.sources.text.lines import Lines, count


def _words(words: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{words})(?!\w)")


# A label alone is no proof: Total is also a firm, and "average" and "all" are ordinary levels.
_TOTAL = _words(
    r"(?:sub|grand)?tota(?:l[aes]?|al)|suma?|(?:zwischen)?summe|(?:ins)?gesamt\w*|итого|合計|合计|总计"
)
_MEAN = _words("average|avg|mean|mittelwert|all|overall")
_OTHER_SUMMARY = _words(r"count|n|min\w*|max\w*|median|std\w*|sd")
_END_ROWS = 8  # of a file, among which summaries are looked for
_NEARBY_ROWS = 100
_ROUNDING = 5e-3  # of a figure that is labelled
_EXACT = 1e-4


class Totals:
    """The search in one block. `whole_file` gives each column's sum, by reading the file again."""

    def __init__(
        self,
        lines: Lines,
        is_first: bool,
        row_lines: Sequence[int],
        columns: list[np.ndarray],
        whole_file: Callable[[], np.ndarray],
    ) -> None:
        self.lines, self.is_first, self.row_lines = lines, is_first, row_lines
        self.columns, self._whole_file = columns, whole_file
        self._text: dict[int, str] = {}

    def find(self) -> int | None:
        """A row that sums up others. A total is at an end of the file, or is a block's largest."""
        n_rows = len(self.row_lines)
        if n_rows < 4:
            return None
        ends = [0] * self.is_first + [
            *range(max(n_rows - _END_ROWS, 1), n_rows)
        ] * self.lines.is_last
        for row in ends:
            if self._is_summary_of_file(row):
                return row
        peaks = (self._peak(column) for column in self.columns[-2:])
        rows = dict.fromkeys(row for row in (*ends, *peaks) if row is not None)
        return next(filter(self._is_labelled_total, rows), None)

    def begins_footer(self, row: int) -> bool:
        """Whether no observation follows this row."""
        rest = range(row + 1, len(self.row_lines))
        return (
            self.lines.is_last
            and len(rest) < _END_ROWS
            and all(self._has_label(own) or np.isnan(self._values([own])).any() for own in rest)
        )

    def text(self, row: int) -> str:
        if row not in self._text:
            k, starts = self.row_lines[row] - self.lines.first, self._line_starts
            self._text[row] = self.lines.text[starts[k] : starts[k + 1]].decode(errors="replace")
        return self._text[row]

    @functools.cached_property
    def _line_starts(self) -> np.ndarray:
        ends = np.flatnonzero(np.frombuffer(self.lines.text, np.uint8) == ord("\n")) + 1
        # Rows that end in a bare carriage return have no line of their own here.
        n_more = max(self.row_lines[-1] - self.lines.first + 1 - count(self.lines.text, b"\n"), 0)
        return np.concatenate([[0], ends, np.repeat(ends[-1:], n_more)])

    def _says(self, row: int, label: re.Pattern[str]) -> bool:
        return label.search(self.text(row).lower()) is not None

    def _has_label(self, row: int) -> bool:
        return any(self._says(row, label) for label in (_TOTAL, _MEAN, _OTHER_SUMMARY))

    def _values(self, rows: Sequence[int]) -> np.ndarray:
        return np.array([column[list(rows)] for column in self.columns], float)

    def _nearby(self, row: int) -> list[int]:
        stop = min(row + _NEARBY_ROWS, len(self.row_lines))
        return [own for own in range(max(row - _NEARBY_ROWS, 0), stop) if own != row]

    def _peak(self, column: np.ndarray) -> int | None:
        """The row of the largest value, if that stands out enough to be worth reading."""
        sizes = np.nan_to_num(np.abs(column))
        row = int(sizes.argmax())
        nearby = np.sort(sizes[self._nearby(row)])
        usual = nearby[len(nearby) * 3 // 5]
        is_extreme = sizes[row] >= 8 * usual or (self.is_first and sizes[row] >= 1.5 * usual)
        return row if is_extreme else None

    @functools.cached_property
    def _sums(self) -> np.ndarray:
        is_whole = self.is_first and self.lines.is_last
        return sums_of(self.columns) if is_whole else self._whole_file()

    def _is_summary_of_file(self, row: int) -> bool:
        """Whether a row at an end of the file holds the sums or the means of the observations."""
        own, n_rows = self._values([row])[:, 0], len(self.row_lines)
        if np.isnan(own).any():  # it will be dropped or refused as incomplete
            return False
        is_total, is_mean = self._says(row, _TOTAL), self._says(row, _MEAN)
        if not (is_total or is_mean or row == 0 or self.begins_footer(row)):
            return False
        # The summaries next to it are no observations either.
        beside = [row]
        for step in 1, -1:
            other = row + step
            while abs(other - row) < _END_ROWS and 0 < other < n_rows and self._has_label(other):
                beside, other = [*beside, other], other + step
        others = self._values([own for own in self._nearby(row) if own not in beside])
        if others.shape[1] < 3:
            return False
        largest = np.nan_to_num(np.abs(others)).max(axis=1)
        towers, is_whole = np.abs(own) >= 3 * largest, self.is_first and self.lines.is_last
        if not (is_total or is_whole or (towers & (largest > 0)).any()):
            return False
        sums = self._sums - np.nansum(self._values(beside), axis=1)
        adds_up = np.isclose(own, sums, _ROUNDING if is_total else _EXACT, 0) & (own != 0)
        if is_total:
            return bool(adds_up.any())
        if is_mean and is_whole and len(own) > 1 and others.shape[1] > _END_ROWS:
            gaps = np.abs(own - sums / (n_rows - len(beside)))
            if (gaps < _ROUNDING * np.nanstd(others, axis=1)).all():
                return True
        # Small counts add up by chance.
        evidence = adds_up * (towers.astype(int) + (np.abs(own) >= 8 * largest) + (own % 1 != 0))
        return others.shape[1] > 3 and evidence.sum() > 1 and bool(towers.any() or adds_up.all())

    def _is_labelled_total(self, row: int) -> bool:
        """Whether the rows so labelled round here all dwarf the others, or add up a run of them."""
        if np.isnan(self._values([row])).any() or not self._says(row, _TOTAL):
            return False
        nearby = sorted([row, *self._nearby(row)])
        labelled = [own for own in nearby if self._says(own, _TOTAL)]
        if not (plain := [own for own in nearby if own not in labelled]):
            return False
        largest = np.nan_to_num(np.abs(self._values(plain))).max(axis=1, keepdims=True)
        if ((np.abs(self._values(labelled)) > 2 * largest).mean(axis=0) > 0.5).all():
            return True
        ends = [nearby[0] - 1, *labelled, nearby[-1] + 1]
        runs = [range(before + 1, after) for before, after in pairwise(ends)]
        for side in runs[:-1], runs[1:]:
            sums = np.array([np.nansum(self._values(run), axis=1) * (len(run) > 1) for run in side])
            adds_up = np.isclose(self._values(labelled).T, sums, _ROUNDING, 0) & (sums != 0)
            if np.count_nonzero(adds_up.mean(axis=1) >= 0.5) >= max(len(labelled) * 0.6, 2):
                return True
        return False


def sums_of(columns: list[np.ndarray]) -> np.ndarray:
    return np.array([np.nansum(column, dtype=float) for column in columns])
