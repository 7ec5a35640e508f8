"""A CPU without fused multiply-add gets the same digits, from split products."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from oracles import conditioned_problem, digits, exact_least_squares

SCRIPT = """
import numpy as np, fastlin
from fastlin.kernels import cpu
assert not cpu.HAS_FMA
rows = np.tile(np.load("rows.npy"), (1000, 1))
np.save("coef.npy", fastlin.lstsq(rows[:, :-1], rows[:, -1])[0])
"""


@pytest.mark.compiles
@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="only x86 can lack it")
def test_ill_conditioned_data_keep_ten_digits(tmp_path):
    X, y = conditioned_problem(1e9, 1)
    np.save(tmp_path / "rows.npy", np.column_stack([X, y]))
    env = {**os.environ, "NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=env, check=True)
    expected = exact_least_squares(X, y, intercept=False).coef
    assert digits(np.load(tmp_path / "coef.npy"), expected) >= 10
