"""The CPUs and memory that a container, a scheduler or a pool of workers leaves this process.

joblib and Dask know some of these limits, but `lstsq` would wait for their import.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_HAS_AFFINITY = hasattr(os, "sched_getaffinity")
# joblib sets the first four to each worker's share of the CPUs, and obeys the last.
THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
)


def usable_cpus() -> int:
    allowed = len(os.sched_getaffinity(0)) if _HAS_AFFINITY else os.cpu_count() or 1
    return min(allowed, cpu_quota() or allowed)


def own_cpus() -> int:
    """The usable CPUs, or this process's share of them if it is one of several workers."""
    usable = usable_cpus()
    return min(usable, thread_limit() or usable, dask_worker_threads() or usable)


@functools.cache
def thread_limit() -> int | None:
    """What the environment allows. It is read once, as OpenMP and BLAS read it."""
    counts = []
    for name in THREAD_VARIABLES:
        value = os.environ.get(name, "").partition(",")[0].strip()  # OpenMP lists nested levels
        if value.isdecimal() and int(value) and not _set_by_dask(name):
            counts.append(int(value))
    return min(counts, default=None)


def _set_by_dask(name: str) -> bool:
    """Dask sets some variables to 1, whatever a worker's size, in the client's process as well."""
    if "distributed" not in sys.modules:
        return False
    defaults = sys.modules["dask"].config.get("distributed.nanny.pre-spawn-environ", {})
    applied = all(key in os.environ for key, value in defaults.items() if value is not None)
    return applied and os.environ[name] == str(defaults.get(name))


def dask_worker_threads() -> int | None:
    """None outside a task on a cluster."""
    if get_worker := getattr(sys.modules.get("distributed"), "get_worker", None):
        with contextlib.suppress(ValueError):
            return get_worker().state.nthreads
    return None


@functools.cache
def cpu_quota() -> int | None:
    """The whole CPUs that cover the tightest quota, if there is one."""
    quotas = [
        _numbers(folder / "cpu.max")
        or _numbers(folder / "cpu.cfs_quota_us") + _numbers(folder / "cpu.cfs_period_us")
        for folder in _cgroup_folders("cpu")
    ]
    return min((math.ceil(pair[0] / pair[1]) for pair in quotas if len(pair) == 2), default=None)


@functools.cache
def memory_limit() -> int:
    if not hasattr(os, "sysconf"):
        return 16 << 30  # Windows does not say; assume a typical machine
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_RSS)]
    for folder in _cgroup_folders("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            limits += _numbers(folder / name)
    return min(limit for limit in limits if limit > 0)


def forget() -> None:
    """For a forked child, which may be given limits of its own."""
    for limit in thread_limit, cpu_quota, memory_limit:
        limit.cache_clear()


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """The process's control group and those above it, in version 1 or 2. All their limits apply.

    A container may see its own group at the root, under whatever name the process is listed.
    """
    yield from (_CGROUPS, _CGROUPS / controller)
    for line in _text(_MEMBERSHIP).splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers or controller in controllers.split(","):
            folder = _CGROUPS / controller if controllers else _CGROUPS
            for name in filter(None, group.split("/")):
                yield (folder := folder / name)


def _numbers(path: Path) -> list[int]:
    """The positive numbers in a file. "max" and -1 stand for no limit."""
    return [int(word) for word in _text(path).split() if word.isdecimal() and int(word)]


def _text(path: Path) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read()
    except OSError:
        return ""
