"""Rank allows for the type that a column was stored in, and for columns of rounding noise."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastlin.block import Block, NotFinite
from fastlin.layout import Layout
from fastlin.passes.linear import LinearMap


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("n_outputs", [1, 16])
def test_kernels_read_every_float16_in_place(order, n_outputs):
    every = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    X = np.array(every[np.isfinite(every)].reshape(-1, 16), order=order)
    rule = LinearMap(Layout.plain(16), np.eye(16)[:n_outputs], np.zeros(n_outputs), np.zeros(16))
    assert_array_equal(rule(Block(len(X), [X])), X[:, :n_outputs].astype(float))
    for value in np.inf, -np.inf, np.nan:
        X[7, 0] = value
        with pytest.raises(NotFinite):
            rule(Block(len(X), [X]))
