"""Imports, threads, forks, interrupts and the compilation cache."""

import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracles import easy_problem
from threadpoolctl import threadpool_info

from fastlin import LinearRegression, chunks
from fastlin.system.limits import THREAD_VARIABLES, usable_cpus

posix = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")

PREAMBLE = """
import os, signal, sys, threading
import numpy as np
import fastlin
X = np.random.default_rng(0).normal(size=(300_000, 8))
y = X @ np.arange(8.0) + 1
"""
SMALL_FIT = "print(fastlin.lstsq([[1.0, 0], [1, 1], [1, 2]], [1.0, 3, 5])[0].round(9).tolist())"


def run(script, **environment):
    """What the script prints in a new interpreter. The timeout turns a hang into a failure."""
    command = [sys.executable, "-c", PREAMBLE + textwrap.dedent(script)]
    inherited = {name: value for name, value in os.environ.items() if name not in THREAD_VARIABLES}
    done = subprocess.run(
        command, env=inherited | environment, capture_output=True, text=True, timeout=180
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_lstsq_imports_neither_scikit_learn_nor_a_file_reader():
    loaded = set(
        run("fastlin.lstsq(X, y); fastlin.lstsq(X[:9], y[:9]); print(*sys.modules)").split()
    )
    assert not loaded & {"sklearn", "polars", "pandas", "pyarrow", "duckdb", "narwhals"}


def test_fits_from_several_threads_agree_and_leave_blas_as_it_was():
    problems = [easy_problem(n, 9, seed=n) for n in (50, 3000, 100_000, 150_000)] * 4

    def bits(problem):
        return LinearRegression().fit(*problem).predict(problem[0]).tobytes()

    expected, blas = list(map(bits, problems)), threadpool_info()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(bits, problems)) == expected
    assert threadpool_info() == blas


@pytest.mark.parametrize(
    "schedule",
    [
        "threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()",
        "atexit.register(fit)",
        "pass",
    ],
    ids=["after the main thread", "at exit", "after the pool has closed"],
)
def test_a_fit_works_while_python_shuts_down(schedule):
    script = f"""
        import atexit
        def fit():
            print(np.array_equal(model.fit(X, y).coef_, expected))
        atexit.register(fit)  # before fastlin registers its own, and so called after it
        model = fastlin.LinearRegression(n_jobs=3)
        expected = model.fit(X, y).coef_
        {schedule}
    """
    assert run(script).split() == ["True"] * (1 if schedule == "pass" else 2)


def test_the_first_fit_may_come_at_exit():
    script = """
        import atexit
        atexit.register(lambda: print(fastlin.Ridge(n_jobs=2).fit(X, y).n_obs_))
    """
    assert run(script) == "300000"


def test_python_waits_at_exit_for_a_submitted_call():
    script = """
        import time, fastlin.system.threads
        fastlin.system.threads.submit(lambda: (time.sleep(0.5), print("finished")))
    """
    assert run(script) == "finished"


def test_a_limit_in_the_environment_binds_only_the_default():
    script = """
        for n_jobs in None, 2:
            fastlin.lstsq(X, y, n_jobs=n_jobs)
            fastlin.LogisticRegression(n_jobs=n_jobs).fit(X, y > 1).predict(X)
            print(threading.active_count() > 1)
    """
    assert run(script, OMP_NUM_THREADS="1").split() == ["False", "True"]


def test_joblibs_workers_share_the_cpus():
    script = """
        from joblib import Parallel, delayed
        from fastlin.system.threads import thread_count
        print(*Parallel(2)(delayed(thread_count)(n_jobs) for n_jobs in (None, -1, 5)))
    """
    assert run(script) == f"{max(usable_cpus() // 2, 1)} {usable_cpus()} 5"


@posix
def test_a_child_forked_during_a_solve_has_blas_as_the_user_set_it():
    script = """
        import scipy.linalg, threadpoolctl
        from fastlin.system.blas import serial_blas
        threadpoolctl.threadpool_limits(2)
        inside = threading.Barrier(2)
        def solve():
            with serial_blas(100):
                inside.wait(), inside.wait()
        threading.Thread(target=solve).start()
        inside.wait()
        if os.fork() == 0:
            os._exit(min(own["num_threads"] for own in threadpoolctl.threadpool_info()))
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        inside.wait()
    """
    assert run(script) == "2"


@posix
def test_a_forked_child_fits_after_its_parent():
    script = """
        expected = fastlin.lstsq(X, y, n_jobs=2)[0]
        if os.fork() == 0:
            signal.alarm(60)  # a hung child must not outlive the test
            os._exit(int(not np.array_equal(fastlin.lstsq(X, y, n_jobs=2)[0], expected)))
        print(os.wait()[1])
    """
    assert run(script) == "0"


@posix
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_ctrl_c_stops_a_long_fit_and_leaves_the_model(n_jobs):
    script = f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
        model = fastlin.LinearRegression(n_jobs={n_jobs}).fit(X, y)
        before = model.coef_.copy()
        # Overlapping rows: minutes of arithmetic from little memory.
        values = np.random.default_rng(1).normal(size=10_001_000)
        long = np.lib.stride_tricks.sliding_window_view(values, 1000)
        threading.Timer(0.7, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            model.fit(long, values[: len(long)][::-1])
        except KeyboardInterrupt:
            print(np.array_equal(model.coef_, before), model.n_features_in_)
            print(np.array_equal(model.fit(X, y).coef_, before))
    """
    assert run(script).split() == ["True", "8", "True"]


def test_an_interrupt_from_a_source_leaves_the_model():
    X, y = easy_problem(100_000, 3)

    def interrupted():
        yield X, -y
        raise KeyboardInterrupt

    model = LinearRegression().fit(X, y)
    before = model.predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.fit(chunks(interrupted))
    assert np.array_equal(model.predict(X), before)


@pytest.mark.compiles
def test_two_processes_fill_one_cache_and_a_third_survives_its_damage(tmp_path):
    def small_fit(_=None):
        return run(SMALL_FIT, NUMBA_CACHE_DIR=str(tmp_path))

    def stamps():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.kernel")}

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(small_fit, range(2))) == ["[1.0, 2.0]"] * 2
    compiled = stamps()
    assert small_fit() == "[1.0, 2.0]"
    assert stamps() == compiled  # nothing was compiled again

    blocked, *truncated = sorted(compiled)
    for path in truncated:
        os.truncate(path, path.stat().st_size // 2)
    blocked.unlink()
    blocked.mkdir()  # unreadable and unwritable, even for root
    assert small_fit() == "[1.0, 2.0]"
    assert all(stamps()[path] != compiled[path] for path in truncated)


@pytest.mark.compiles
def test_a_fit_needs_no_writable_folder(tmp_path):
    (tmp_path / "file").touch()
    environment = {
        "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache"),
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator",  # no falling back elsewhere
    }
    assert run(SMALL_FIT, **environment) == "[1.0, 2.0]"
