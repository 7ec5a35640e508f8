"""What the machine is, and how fast it can read and multiply."""

import contextlib
import platform
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info

from fastlin.bench.measure import time_calls
from fastlin.kernels import cpu, peak
from fastlin.system.limits import memory_limit
from fastlin.system.threads import run_tasks, thread_count

_PACKAGES = "fastlin numba numpy scipy scikit-learn scikit-learn-intelex statsmodels glum".split()  # noqa: SIM905
_TURNS = 1 << 20  # long beside waking a thread, short beside a time slice


def describe() -> dict[str, Any]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(PackageNotFoundError):
            versions[package] = version(package)
    return {
        "cpu": _cpu_name(),
        "cpus": thread_count(-1),
        "memory_limit": memory_limit(),
        "tile": cpu.NAME,
        "blas": blas_kernels(),
        "versions": versions,
    }


def blas_kernels() -> list[str]:
    """Each loaded BLAS, with the kernel that it chose and the threads that it has now."""
    return sorted(
        f"{pool['internal_api']} {pool['version']} {pool.get('architecture') or ''}".strip()
        + f", threads: {pool['num_threads']}"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    )


def _cpu_name() -> str:
    with contextlib.suppress(OSError, IndexError):
        line = Path("/proc/cpuinfo").read_text().split("model name")[1].splitlines()[0]
        return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def read_rate(X: np.ndarray, threads: int, budget: float) -> float:
    """Bytes a second in reading X itself, so that data which fit a cache meet the cache's limit."""
    raw = X.ravel("K").view(np.uint8)
    words = raw[: len(raw) // 8 * 8].view(np.int64)

    def seconds(count: int) -> float:
        shares = np.array_split(words, count)
        times = time_calls(lambda: run_tasks(lambda i: _read(shares[i]), count, count), budget, 3)
        return min(times)

    _read(words)  # compiles
    return X.nbytes / min(map(seconds, {1, threads}))  # small data are quicker without the pool


def flop_rate(threads: int, budget: float) -> float:
    """Float64 operations a second, with every operand in a register."""

    def multiply(_: int) -> None:
        peak.multiply(_TURNS, 0.5)

    multiply(0)  # compiles
    times = time_calls(lambda: run_tasks(multiply, threads, threads), budget, 3)
    return threads * _TURNS * peak.FLOPS_PER_TURN / min(times)


def _read(words: np.ndarray) -> None:
    peak.read(words)
