"""The stored forms of what all estimators hold. A model adds its own in `_stored_forms`.

Tags and field names are the file format. If a class changes, keep them and adapt its getters and
`build`; give a new field a default, so that older files still open.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fastlin.design.basis import Function, Gaussian, Polynomial, Spline
from fastlin.design.categories import Categorical
from fastlin.design.design import Design, Input
from fastlin.design.layout import Layout
from fastlin.estimator.learned import Learned, Solution
from fastlin.linalg.double_double import DoubleDouble
from fastlin.moments.factored import FactoredMoments
from fastlin.moments.state import Moments
from fastlin.prediction.linear import LinearMap, PreciseLinearMap, Scores
from fastlin.prediction.quadratic import QuadraticMap
from fastlin.rows.keyed import Grouped
from fastlin.sources.chunk import Notation
from fastlin.storage.codec import Form


def _require_shape(array: np.ndarray, *shape: int) -> None:
    """Kernels check no bounds."""
    if array.shape != shape:
        raise ValueError(f"an array has the shape {array.shape} in place of {shape}")


def _linear_rule(layout: Layout, coef: Any, offset: Any, centre: Any) -> LinearMap:
    _require_shape(coef, len(offset), layout.n_terms)
    _require_shape(centre, layout.n_terms)
    return LinearMap(layout, coef, offset, centre)


def _wide_rule(layout: Layout, coef: Any, offset: Any, centre: Any, low: Any) -> PreciseLinearMap:
    for values in coef, low:
        _require_shape(values, len(offset), layout.n_terms)
    _require_shape(centre, layout.n_terms)
    return PreciseLinearMap(layout, coef, offset, centre, low)


def _quadratic_rule(layout: Layout, triangles: Any, offset: Any, centre: Any) -> QuadraticMap:
    _require_shape(triangles, len(offset), layout.n_terms, layout.n_terms + 1)
    _require_shape(centre, layout.n_terms)
    return QuadraticMap(layout, triangles, offset, centre)


def _awaiting_layout(build: Callable[..., Scores]) -> Callable[..., Any]:
    """A rule's layout is not stored: it follows from the solution's design."""
    return lambda **fields: partial(build, **fields)


def _solution(design: Design, rule: Callable[[Layout], Scores], attributes: Any) -> Solution:
    return Solution(design, rule(design.layout), attributes)


def _moments(**fields: Any) -> Moments:
    moments = Moments(**fields)
    _require_shape(moments.gram.parts, 2, len(moments.scale), moments.n_features + 2)
    _require_shape(moments.shift, len(moments.scale))
    if moments.precision.shape != (1,):
        _require_shape(moments.precision, moments.n_features)
    return moments


def _factored(**fields: Any) -> FactoredMoments:
    factored = FactoredMoments(**fields)
    margins = factored.margins
    width = margins.n_targets + sum(map(len, margins.levels))
    _require_shape(factored.root.parts, 2, margins.n_rows, width)
    if not 0 < factored.n_features < margins.n_targets:
        raise ValueError(f"{factored.n_features} of {margins.n_targets} columns are features")
    if factored.precision.shape != (1,):
        _require_shape(factored.precision, factored.n_features)
    return factored


RECORD_FORMS = [
    Form(
        "fit",
        Learned,
        "design settings n_obs n_dropped target solution",
        state=lambda learned: learned.factored() or learned.state,
    ),
    Form("solution", Solution, "design rule attributes", _solution),
    Form("wide_rule", PreciseLinearMap, "coef offset centre low", _awaiting_layout(_wide_rule)),
    Form("linear_rule", LinearMap, "coef offset centre", _awaiting_layout(_linear_rule)),
    Form(
        "quadratic_rule", QuadraticMap, "triangles offset centre", _awaiting_layout(_quadratic_rule)
    ),
    Form(
        "design",
        Design,
        "n_columns names inputs levels targets times numbered full_first notation target_times",
    ),
    Form("notation", Notation, "decimal date_formats"),
    Form("input", Input, "columns basis declared is_text origin"),
    Form("categorical", Categorical, "reference coding"),
    Form("polynomial", Polynomial, "degree"),
    Form("spline", Spline, "n_columns degree knots"),
    Form("gaussian", Gaussian, "n_centres centres width"),
    Form("function", Function, "function n_outputs"),
    Form("wide", DoubleDouble, "parts"),
    Form(
        "moments",
        Moments,
        "n_rows scale shift gram rounding log_weight levels level_sums pairs precision",
        _moments,
    ),
    Form("factored_moments", FactoredMoments, "margins root n_features precision", _factored),
    Form("class_moments", Grouped, "classes groups"),
]
