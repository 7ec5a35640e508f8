"""The thread pool, the limits on threads and memory, and BLAS's threads."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_info, threadpool_limits

from fastlin import LinearRegression, LogisticRegression
from fastlin.system import limits, threads
from fastlin.system.blas import serial_blas


def test_submitted_calls_never_wait_for_a_thread():
    everyone = threading.Barrier(12, timeout=60)
    futures = [threads.submit(everyone.wait) for _ in range(12)]
    assert sorted(future.result() for future in futures) == list(range(12))


def test_the_pool_reuses_its_threads_and_passes_on_errors():
    threads.submit(int).result()
    before = set(threading.enumerate())
    for _ in range(100):
        with pytest.raises(ZeroDivisionError):
            threads.submit(lambda: 1 / 0).result()
    assert set(threading.enumerate()) <= before


def test_an_idle_thread_keeps_no_data_alive():
    values = np.ones(3)
    alive = weakref.ref(values)
    assert threads.submit(values.sum).result() == 3
    del values
    gc.collect()
    assert alive() is None


def test_calls_are_made_in_place_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert threads.submit(threading.get_ident).result() == threading.get_ident()
    assert threads.reduce_tasks(lambda k: [k], list.__add__, 5, 3) == [0, 1, 2, 3, 4]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sixteen CPUs, and control groups made of the given files."""

    def install(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(16), raising=False)
    for name in limits.THREAD_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("MALLOC_TRIM_THRESHOLD_", raising=False)  # left by any Dask cluster
    limits.forget()
    yield install
    limits.forget()


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"cpu.max": "250000 100000", "memory.max": 1 << 27}),
        (
            "0::/jobs/7",
            {
                "jobs/cpu.max": "300000 100000",
                "jobs/7/cpu.max": "max 100000",
                "jobs/memory.max": 1 << 30,
                "jobs/7/memory.max": "max",
                "jobs/7/memory.high": 1 << 27,
            },
        ),
        (
            "4:memory:/job\n2:cpu,cpuacct:/docker/not-mounted",
            {
                "cpu/cpu.cfs_quota_us": 150_000,
                "cpu/cpu.cfs_period_us": 50_000,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/memory.limit_in_bytes": 1 << 27,
            },
        ),
    ],
    ids=["container", "nested", "version 1"],
)
def test_a_control_group_limits_threads_and_memory(machine, membership, files):
    machine(membership, files)
    assert [threads.thread_count(n_jobs) for n_jobs in (None, -1, -2, 8)] == [3, 3, 2, 8]
    assert limits.memory_limit() == 1 << 27
    with pytest.raises(ValueError, match="fit in memory"):
        LinearRegression().fit(np.zeros((3000, 3000), bool), np.zeros(3000))


def test_a_control_group_without_limits_changes_nothing(machine):
    machine("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100_000})
    assert threads.thread_count(None) == 16


@pytest.mark.parametrize("name", limits.THREAD_VARIABLES)
@pytest.mark.parametrize(
    ("value", "count"), [("1", 1), ("4,2", 4), ("64", 16), ("0", 16), ("", 16), ("many", 16)]
)
def test_the_environment_limits_the_default_threads(machine, monkeypatch, name, value, count):
    monkeypatch.setenv(name, value)
    assert [threads.thread_count(n_jobs) for n_jobs in (None, -1, 6)] == [count, 16, 6]


def blas_threads():
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    with serial_blas(100):  # loads every BLAS that a solve uses
        pass
    with threadpool_limits(2, "blas"):
        yield


def test_blas_stays_serial_until_the_last_solve_ends_on_any_thread(two_blas_threads):
    first, last = serial_blas(100), serial_blas(100)
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(last.__enter__).result()
        first.__exit__(None, None, None)
        assert other.submit(blas_threads).result() == {1}
        other.submit(last.__exit__, None, None, None).result()
        assert blas_threads() == {2}
        with threadpool_limits(1, "blas"):  # this thread is still obeyed
            assert blas_threads() == {1}


def test_blas_is_restored_after_concurrent_fits_and_errors(two_blas_threads):
    X = np.random.default_rng(0).normal(size=(2000, 100))
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda j: LogisticRegression().fit(X, X[:, j] > 0), range(12)))
    with pytest.raises(ZeroDivisionError), serial_blas(100):
        raise ZeroDivisionError
    assert blas_threads() == {2}


def test_a_limit_that_the_user_lifts_during_a_solve_stays_lifted(two_blas_threads):
    solve = serial_blas(100)
    with ThreadPoolExecutor(1) as other:
        with threadpool_limits(1, "blas"):
            other.submit(solve.__enter__).result()
        other.submit(solve.__exit__, None, None, None).result()
    assert blas_threads() == {2}


def test_a_blas_with_a_count_for_each_thread_is_restored_on_each(monkeypatch):
    class Library(threading.local):
        internal_api, num_threads = "mkl", 4

        def set_num_threads(self, count):
            self.num_threads = count

    library, together = Library(), threading.Barrier(3, timeout=60)
    monkeypatch.setattr("fastlin.system.blas._blas_libraries", lambda: [library])

    def solve(_):
        with serial_blas(100):
            together.wait()
            inside = library.num_threads
        return inside, library.num_threads

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(solve, range(3))) == [(1, 4)] * 3


def test_fits_on_joblibs_threads_share_the_cpus(monkeypatch):
    monkeypatch.setattr(limits, "own_cpus", lambda: 8)
    first_is_running, second_has_asked = threading.Event(), threading.Event()

    def wait(_):
        first_is_running.set()
        assert second_has_asked.wait(60)

    def first():
        threads.run_tasks(wait, 5, threads.thread_count(None))

    def second():
        assert first_is_running.wait(60)
        counts = threads.thread_count(None), threads.thread_count(6)
        second_has_asked.set()
        return counts

    _, counts = Parallel(2, backend="threading")([delayed(first)(), delayed(second)()])
    assert counts == (3, 6)
    assert threads.thread_count(None) == 8
