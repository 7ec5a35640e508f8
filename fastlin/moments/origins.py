"""Moving sums from one origin of a polynomial to another."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastlin.design.design import Design
from fastlin.design.origins import Rebasing
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments.state import Moments


def moved(moments: Moments, old: Design, new: Design) -> Moments:
    """The sums that the same rows would have given in the terms of the new design."""
    if not (blocks := Rebasing.between(old, new).blocks):
        return moments
    m, scale, shift = 1 + moments.n_features, moments.scale.copy(), moments.shift.copy()
    sizes = np.abs(shift) + np.sqrt(np.abs(moments.gram.rounded[:, -1]) / moments.weight)
    for terms, matrix in blocks:  # the same matrices for u = terms * scale - shift
        matrix = matrix.scaled(np.append(1.0, 1 / scale[terms]))
        size = np.abs(matrix.rounded) @ np.append(1.0, sizes[terms])
        scale[terms] = np.ldexp(1.0, -np.frexp(size)[1])
        matrix, rows = matrix.scaled(scale[terms, None]), DoubleDouble.zeros(len(terms), m)
        centre = matrix @ np.append(1.0, shift[terms])
        shift[terms], rows[:, 0], rows[:, terms] = centre.rounded, centre.parts[1], matrix[:, 1:]
        moments = moments.substituted(terms, rows)
    return replace(moments, scale=scale, shift=shift)
