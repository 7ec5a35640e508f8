"""What a family is: from a row's score and response to its loss and that loss's derivatives."""

from __future__ import annotations

import functools
import hashlib
import inspect
from pathlib import Path
from typing import Any, cast

from numba import types

from fastlin.kernels.cpu import LANES
from fastlin.kernels.jit import callback
from fastlin.kernels.outputs import DEPTH
from fastlin.kernels.panel import FILLED, STRIDE
from fastlin.kernels.simd import Pointer, Value, across, inlined, loop, splat, zeros


class Family:
    """Methods take vectors of `kernels.simd`, and run once, while the family compiles."""

    @staticmethod
    def terms(score: Value, y: Value) -> tuple[Value, Value, Value]:
        """Half the deviance, and its first and second derivatives in the score."""
        raise NotImplementedError

    @classmethod
    def panel(
        cls, scores: Pointer, n_scores: Value, y: Pointer, weights: Pointer, place: Pointer
    ) -> Value:
        """Return the weighted loss of a panel's rows. Only several scores need this overridden.

        Column 0 of `scores` is spare, and the scores follow it. They become factors f, such that
        the curvature is the sum over l < k of w f[k] f[l] (e_k - e_l)(e_k - e_l)', with e_0 = 0.
        The next n_scores columns get the weighted first derivatives.
        """
        (total,), stride = zeros(1), place[STRIDE]
        for first in loop(0, place[FILLED], DEPTH * LANES):
            for r in (first + v * LANES for v in range(DEPTH)):
                loss, slope, curvature = cls.terms(scores.load(stride + r), y.load(r))
                scores[r], scores[stride + r] = splat(1.0), curvature
                scores[2 * stride + r] = slope * weights.load(r)
                total.add_product(loss, weights.load(r))
        return across(total.value)


def address_of_panel(family: type[Family]) -> int:
    """For `kernels.glm` to call."""
    return _compiled(cast(Any, family)).address


@functools.cache
def _compiled(family: Any) -> Any:
    @inlined
    def traced(
        scores: Pointer, shape: Pointer, y: Pointer, weights: Pointer, place: Pointer, loss: Pointer
    ) -> None:
        loss[0] = family.panel(scores, shape[0], y, weights, place)

    def panel(scores: Any, shape: Any, y: Any, weights: Any, place: Any, loss: Any) -> None:
        traced(scores, shape, y, weights, place, loss)

    files = sorted({*Path(__file__).parent.glob("*.py"), Path(inspect.getfile(family))})
    source = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    floats, integers = types.CPointer(types.float64), types.CPointer(types.int64)
    arguments = floats, integers, floats, floats, integers, floats
    return callback(panel, *arguments, variant=family.__qualname__ + source)
