"""Where numeric columns and category levels go among a model's terms."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(slots=True)
class Layout:
    """Kernels see numeric columns and codes; models see terms, in the user's order."""

    n_terms: int
    numeric: np.ndarray  # the term of each numeric column
    # For the levels of all categorical columns in turn, the term that each sets and the value that
    # it sets it to: 1, or for a reference level 0 (indicators) or -1 (sign coding).
    level_terms: np.ndarray
    level_values: np.ndarray

    @staticmethod
    def plain(n_terms: int) -> Layout:
        return Layout(n_terms, np.arange(n_terms), np.zeros(0, np.int64), np.zeros(0))

    @property
    def has_levels(self) -> bool:
        return len(self.level_terms) > 0

    @property
    def numeric_first(self) -> np.ndarray:
        """The numeric terms, then the others."""
        return np.append(self.numeric, self.level_terms[self.level_values > 0])

    def numeric_only(self, values: np.ndarray) -> np.ndarray:
        """A value for each term, with 0 for the categorical ones."""
        kept = np.zeros(self.n_terms)
        kept[self.numeric] = values[self.numeric]
        return kept

    def levels_only(self, values: np.ndarray) -> np.ndarray:
        """A value for each term, with 0 for the numeric ones."""
        return values - self.numeric_only(values)

    def with_indicators(self, count: int) -> Layout:
        """With one more categorical column, which has a term for every level."""
        terms = np.append(self.level_terms, self.n_terms + np.arange(count))
        return Layout(
            self.n_terms + count, self.numeric, terms, np.append(self.level_values, np.ones(count))
        )

    def effects(self, coef: np.ndarray) -> np.ndarray:
        """What each level adds to each output, (outputs, levels), given coef (outputs, terms)."""
        effects = np.zeros((len(coef), len(self.level_terms)))
        used = self.level_values != 0
        effects[:, used] = coef[:, self.level_terms[used]] * self.level_values[used]
        return effects

    def gather(self, numeric: np.ndarray, by_level: np.ndarray) -> np.ndarray:
        """Sums over rows of r * terms, from those of r * numeric columns and of r by level."""
        sums = np.zeros((len(numeric), self.n_terms))
        sums[:, self.numeric] = numeric
        for value in (1, -1):
            chosen = self.level_values == value
            sums[:, self.level_terms[chosen]] += value * by_level[:, chosen]
        return sums
