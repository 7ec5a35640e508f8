"""The thread pool, the limits on threads and memory, and BLAS's threads."""

import gc
import threading
import weakref

import numpy as np
import pytest

from fastlin import runtime


def test_submitted_calls_never_wait_for_a_thread():
    everyone = threading.Barrier(12, timeout=60)
    futures = [runtime.submit(everyone.wait) for _ in range(12)]
    assert sorted(future.result() for future in futures) == list(range(12))


def test_the_pool_reuses_its_threads_and_passes_on_errors():
    runtime.submit(int).result()
    before = set(threading.enumerate())
    for _ in range(100):
        with pytest.raises(ZeroDivisionError):
            runtime.submit(lambda: 1 / 0).result()
    assert set(threading.enumerate()) <= before


def test_an_idle_thread_keeps_no_data_alive():
    values = np.ones(3)
    alive = weakref.ref(values)
    assert runtime.submit(values.sum).result() == 3
    del values
    gc.collect()
    assert alive() is None


def test_calls_are_made_in_place_where_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(runtime, "_pool", runtime._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert runtime.submit(threading.get_ident).result() == threading.get_ident()
    assert runtime.reduce_tasks(lambda k: [k], list.__add__, 5, 3) == [0, 1, 2, 3, 4]
