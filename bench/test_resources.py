"""Start-up time and peak memory, each in a new interpreter."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from fastlin.bench.problems import Problem

# getrusage would count the parent's memory, which a child inherits as its high-water mark.
linux = pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="reads /proc")
PEAK = """
def peak_mb():
    with open("/proc/self/status") as status:
        return int(status.read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
"""


def run(script, **environment):
    """The numbers that a script prints."""
    command = [sys.executable, "-c", PEAK + script]
    return list(map(float, subprocess.check_output(command, env=os.environ | environment).split()))


def test_start_up(record, tmp_path):
    script = """
import numpy as np, fastlin
X = np.random.default_rng(0).normal(size=(1000, 10))
print(fastlin.lstsq(X, 2 * X[:, 0] + 1e-3)[0][0])
"""

    def seconds():
        start = time.perf_counter()
        assert run(script, NUMBA_CACHE_DIR=str(tmp_path)) == pytest.approx([2], abs=0.01)
        return time.perf_counter() - start

    record("first lstsq ever, with compilation", seconds(), 10, "s")
    record("import and a small lstsq", min(seconds() for _ in range(3)), 1, "s")


@pytest.mark.parametrize("name", ["Ridge", "LinearDiscriminantAnalysis", "LogisticRegression"])
def test_first_compilation(record, tmp_path, name):
    script = f"""
import time, numpy as np, fastlin
X = np.random.default_rng(0).normal(size=(200_000, 21))
model, start = fastlin.{name}(), time.perf_counter()
print(model.fit(X[:, 1:], X[:, 0] > X[:, 1]).n_obs_, time.perf_counter() - start)
"""
    rows, seconds = run(script, NUMBA_CACHE_DIR=str(tmp_path))
    assert rows == 200_000
    record(f"first {name} ever, with compilation", seconds, 10, "s")


def test_without_fused_multiply_add(record, tmp_path):
    script = """
import numpy as np, fastlin
from fastlin.bench.measure import time_calls
from fastlin.bench.problems import Problem
X, y, *_ = Problem(300_000, 50, condition=1e8).regression()
solvers = fastlin.lstsq, np.linalg.lstsq
print(np.abs(X @ np.subtract(*(solve(X, y)[0] for solve in solvers))).max())
print(*(min(time_calls(lambda: solve(X, y), 1.0)) for solve in solvers))
"""
    gap, ours, numpys = run(script, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
    assert gap < 1e-6
    case = "condition 1e8 without FMA, 300,000 × 50, against numpy.linalg.lstsq"
    record(case, ours / numpys, 3, "times")


@linux
def test_memory_beyond_the_input(record):
    script = """
import numpy as np, fastlin
X = np.random.default_rng(0).random((500_000, 100))
y = np.random.default_rng(1).random(len(X))
model = fastlin.LinearRegression().fit(X[:20_000], y[:20_000])  # loads the kernels
with open("/proc/self/clear_refs", "w") as counters:
    counters.write("5")  # forgets the peak so far
before = peak_mb()
print(model.fit(X, y).n_obs_, peak_mb() - before)
"""
    rows, megabytes = run(script)
    assert rows == 500_000
    record("memory beyond the input, 500,000 × 100", megabytes, 50, "MB")


@linux
@pytest.mark.parametrize("suffix", ["csv", "parquet", "npy"])
def test_memory_from_a_file(record, suffix, tmp_path):
    X, y, *_ = Problem(200_000, 20).regression()
    table, path = np.tile(np.column_stack([y, X]), (20, 1)), tmp_path / f"table.{suffix}"
    if suffix == "npy":
        np.save(path, table)
    elif suffix == "csv":
        header, body = pl.DataFrame(table[: len(y)]).write_csv(float_precision=4).split("\n", 1)
        with path.open("w") as file:  # repeating the text is quicker than formatting every row
            file.writelines([header, "\n", *[body] * (len(table) // len(y))])
    else:
        pl.DataFrame(table).write_parquet(path, compression="lz4")
    target = 0 if suffix == "npy" else "column_0"
    script = f"""
import fastlin
model = fastlin.LinearRegression().fit(fastlin.scan({str(path)!r}, target={target!r}))
print(model.n_obs_, peak_mb())
"""
    try:
        rows, megabytes = run(script)
        assert rows == len(table)
        record(f"memory, {path.stat().st_size / 1e6:.0f} MB of {suffix}", megabytes, 500, "MB")
    finally:
        path.unlink()  # pytest keeps its temporary folders
