"""Holding BLAS to one thread while a solve is running."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any


class _SerialBlas:
    """Holds BLAS to one thread while any solve is running.

    Its idle threads would spin and slow the next sweep, and its rounding depends on their number.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self._shared: dict[Any, int] = {}  # the counts that the last solve to end puts back

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        own: dict[Any, int] = {}
        with self._lock:
            self._users += 1
        try:
            with self._lock:
                for library in _blas_libraries():
                    if (count := library.num_threads) not in (None, 1):
                        (self._shared if _is_process_wide(library) else own)[library] = count
                        _set_threads(library, 1)
            yield
        finally:
            with self._lock:
                self._users -= 1
                _restore(own)
                if not self._users:
                    self.restore_shared()

    def restore_shared(self) -> None:
        _restore(self._shared)
        self._shared = {}


@functools.cache
def _blas_libraries() -> list[Any]:
    import scipy.linalg  # noqa: F401  # so that its BLAS is loaded, and found
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers


def _is_process_wide(library: Any) -> bool:
    """Other libraries may keep a count for each thread, which only that thread can put back."""
    return library.internal_api == "openblas" and library.threading_layer != "openmp"


def _set_threads(library: Any, count: int) -> None:
    # Since threadpoolctl 3.8, OpenBLAS's public setter obeys only the first thread to call it.
    # Solves end on any thread, and must not take that role from the user's own.
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)


def _restore(counts: dict[Any, int]) -> None:
    for library, count in counts.items():
        if library.num_threads == 1:  # or the user has chosen another count meanwhile
            _set_threads(library, count)


_blas = _SerialBlas()


def serial_blas(order: int) -> contextlib.AbstractContextManager[None]:
    """For work on matrices of this order. BLAS uses no threads on small ones anyway."""
    return _blas.hold() if order > 24 else contextlib.nullcontext()


def _after_fork() -> None:
    """The threads that were solving do not exist in the child."""
    global _blas
    _blas.restore_shared()
    _blas = _SerialBlas()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
