"""Polynomials about an origin among the data.

Far from 0, plain powers are collinear even in double-double. Those of x - origin span the same
functions once the terms span a constant, so they are fitted instead, and shown as plain powers.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from fastlin.design.basis import Origin, Polynomial, monomials
from fastlin.design.design import Design
from fastlin.linalg.double_double import DoubleDouble


@dataclass(frozen=True)
class Rebasing:
    """New terms as linear functions of [1, old terms]. Only the polynomials' change."""

    # Positions in [1, terms], and the matrix that gives those terms from [1, their old values].
    blocks: list[tuple[np.ndarray, DoubleDouble]]

    @staticmethod
    def between(old: Design, new: Design, places: np.ndarray | None = None) -> Rebasing:
        """`places` holds the position of each numeric term, if levels' terms lie among them."""
        blocks = []
        for k, (before, after) in enumerate(zip(old.inputs, new.inputs, strict=True)):
            if before.origin != after.origin:
                assert isinstance(before.basis, Polynomial)
                zeros, span = (0.0,) * len(before.columns), old.numeric_span(k)
                terms = np.arange(span.start, span.stop) if places is None else places[span]
                matrix = _binomials(
                    before.basis.degree, before.origin or zeros, after.origin or zeros
                )
                blocks.append((1 + terms, matrix))
        return Rebasing(blocks)

    def of_values(self, rows: DoubleDouble) -> DoubleDouble:
        """From rows of [1, old terms] to rows of [1, new terms]."""
        rows = rows.copy()
        for terms, matrix in self.blocks:
            rows[:, terms] = rows[:, np.append(0, terms)] @ matrix.T
        return rows

    def of_coefficients(self, rows: DoubleDouble) -> DoubleDouble:
        """From rows of coefficients of [1, new terms] to those of [1, old terms]."""
        rows, constants = rows.copy(), rows.rounded[:, 0]
        for terms, matrix in self.blocks:
            own = rows[:, terms] @ matrix
            rows[:, terms], rows[:, 0] = own[:, 1:], rows[:, 0] + own[:, 0]
        ruled_out = np.isinf(constants)
        rows[ruled_out, 0] = constants[ruled_out]
        return rows

    def depending_on(self, mask: np.ndarray) -> np.ndarray:
        """The old terms' coefficients that the marked ones of the new terms enter."""
        mask = mask.copy()
        for terms, matrix in self.blocks:
            mask[:, np.append(0, terms)] |= mask[:, terms] @ (matrix.rounded != 0)
        return mask


class PlainPowers:
    """Turns what was fitted in a design's own terms into what it is for plain powers."""

    def __init__(self, design: Design) -> None:
        plain, places = design.about_zero(), design.layout.numeric
        self._to_own = Rebasing.between(plain, design, places)
        self._to_plain = Rebasing.between(design, plain, places)
        self._constant = 1 + design.constant_terms()

    def coefficients(self, rows: DoubleDouble | np.ndarray) -> np.ndarray:
        """Of rows that begin with an intercept."""
        return self._through(self._to_own, DoubleDouble.of(rows)).rounded

    def edited(self, own: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """The design's own coefficients, once the plain ones went from `before` to `after`.

        Those left alone keep their unrounded values, which are all that holds the curve in place.
        """
        change = DoubleDouble.of(after) - self._through(self._to_own, DoubleDouble.of(own))
        change[before == after] = 0.0
        return (self._through(self._to_plain, change) + own).rounded

    def _through(self, change: Rebasing, rows: DoubleDouble) -> DoubleDouble:
        if not len(self._constant):
            return change.of_coefficients(rows)
        # Indicators stand in for the intercept, so they take what the powers leave over.
        changed = rows.copy()
        changed[:, 0] = 0.0
        changed = change.of_coefficients(changed)
        changed[:, self._constant] = changed[:, self._constant] + changed[:, :1]
        changed[:, 0] = rows[:, 0]
        return changed

    def affected(self, mask: np.ndarray) -> np.ndarray:
        if not len(self._constant):
            return self._to_own.depending_on(mask)
        reached = self._to_own.depending_on(mask & (np.arange(mask.shape[1]) > 0))
        reached[:, self._constant] |= reached[:, :1]
        reached[:, 0] = mask[:, 0]
        return reached

    def values(self, rows: np.ndarray, constant: float = 1.0) -> np.ndarray:
        """Of rows of terms, such as means. With `constant` 0, of differences between such rows."""
        with_constant = np.insert(rows, 0, constant, axis=1)
        return self._to_plain.of_values(DoubleDouble.of(with_constant)).rounded[:, 1:]

    def covariance(self, matrix: np.ndarray) -> np.ndarray:
        return self.values(self.values(matrix, 0.0).T, 0.0)


@functools.lru_cache(maxsize=16)
def _binomials(degree: int, old: Origin, new: Origin) -> DoubleDouble:
    """Each monomial of x - new, expanded exactly in 1 and the monomials of x - old."""
    terms = monomials(len(old), degree)[0]
    position = {factors: k for k, factors in enumerate([(), *terms])}
    gaps = [Fraction(before) - Fraction(after) for before, after in zip(old, new, strict=True)]
    expansions: dict[tuple[int, ...], dict[tuple[int, ...], Fraction]] = {(): {(): Fraction(1)}}
    matrix = DoubleDouble.zeros(len(terms), 1 + len(terms))
    for row, factors in enumerate(terms):
        expansion = expansions[factors] = defaultdict(Fraction)
        for own, weight in expansions[factors[:-1]].items():
            expansion[tuple(sorted((*own, factors[-1])))] += weight
            expansion[own] += weight * gaps[factors[-1]]
        for own, weight in expansion.items():
            matrix.parts[:, row, position[own]] = weight, weight - Fraction(float(weight))
    return matrix
