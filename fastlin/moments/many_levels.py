"""A category of very many levels. Its indicators never overlap, so its block is diagonal.

Eliminating that block first leaves a dense problem only as large as the other terms are many.
"""

from __future__ import annotations

import functools
from dataclasses import fields

import numpy as np

from fastlin.design.layout import Layout
from fastlin.linalg.bordered import Bordered
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments.state import Moments, Scatter, level_ranges
from fastlin.moments.summing import exact_products

_MANY_LEVELS = 150


def as_terms(moments: Moments, layout: Layout) -> Moments:
    """`Moments.expanded`, or a form of it that is far smaller."""
    n_levels = max(map(len, moments.levels), default=0)
    many = n_levels >= max(_MANY_LEVELS, layout.n_terms // 3)
    return _ManyLevels(moments, layout) if many else moments.expanded(layout)


class _ManyLevels(Moments):
    """`gram` has only its first and last columns. What needs the rest goes through `dense`."""

    def __init__(self, coded: Moments, layout: Layout) -> None:
        margins = coded.margins(layout)
        super().__init__(*(getattr(margins, own.name) for own in fields(Moments)))
        self._coded, self._layout = coded, layout

    @property
    def n_features(self) -> int:
        return self._layout.n_terms

    @functools.cached_property
    def _dense(self) -> Moments:
        return self._coded.expanded(self._layout)

    def dense(self) -> Moments:
        return self._dense

    def _moved(self, moves: np.ndarray) -> DoubleDouble:
        return self._dense._moved(moves)

    def scatter(self, centred: bool) -> Scatter:
        coded, layout = self._coded, self._layout
        span, m = level_ranges(coded.levels)[coded.largest_category], 1 + layout.n_terms
        own = np.flatnonzero(layout.level_values[span] > 0) + span.start
        terms, values = layout.level_terms[own], layout.level_values.copy()
        others, values[span] = np.delete(np.arange(layout.n_terms), terms), 0.0
        numeric, level_terms = map(others.searchsorted, (layout.numeric, layout.level_terms))
        reduced = Layout(len(others), numeric, level_terms, values)

        rest, border = coded.expanded(reduced), coded.by_level(reduced)[own]
        scatter, weights = rest.scatter(centred), border[:, 0].copy()
        border = (border + border[:, :1] * (-scatter.mean + rest.shift))[:, 1:]
        shares = (weights / rest.gram[:1, 0]).scaled(float(centred))
        mean, xy = DoubleDouble.zeros(len(self.scale)), DoubleDouble.zeros(self.n_targets, m - 1)
        mean[np.r_[0, 1 + others, m : len(self.scale)]], mean[1 + terms] = scatter.mean, shares
        xy[:, others], xy[:, terms] = scatter.xy, border[:, len(others) :].T
        xx = Bordered(
            own=weights,
            outer=shares * rest.gram[:1, 0].sqrt(),
            border=border[:, : len(others)].copy(),
            rest=scatter.xx,
            first=terms,
            others=others,
            products=lambda rows: exact_products(rows)[1:, 1:-1],
        )
        return Scatter(mean, xx, xy, scatter.yy)
