"""The thread pool: running numbered tasks, and merging their results in a fixed order."""

from __future__ import annotations

import atexit
import contextvars
import functools
import itertools
import numbers
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from fastlin.system import limits

State = TypeVar("State")
Result = TypeVar("Result")

_WHOLE = (int, numbers.Integral)  # int first, since the abstract check is slow
_threads_in_use: dict[object, int] = {}  # by each call of run_tasks that has not yet returned
_allowed_jobs = contextvars.ContextVar[int | None]("allowed_jobs", default=1)


def require_jobs(n_jobs: int | None) -> None:
    if n_jobs is not None and (not isinstance(n_jobs, _WHOLE) or n_jobs == 0):
        raise ValueError(f"n_jobs must be None or a whole number other than 0, not {n_jobs!r}.")


def thread_count(n_jobs: int | None) -> int:
    """None means the process's idle share of the CPUs, -1 all that it may use, -2 all but one.

    Fits that run side by side, as on joblib's threads, so share the CPUs between them.
    """
    if n_jobs is None:
        return max(limits.own_cpus() - sum(_threads_in_use.copy().values()), 1)
    require_jobs(n_jobs)
    return n_jobs if n_jobs > 0 else max(limits.usable_cpus() + 1 + n_jobs, 1)


class using_threads:
    """Lets the solves and lone tasks in a `with` block share out their work. See `run_parts`."""

    def __init__(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs

    def __enter__(self) -> None:
        self._token = _allowed_jobs.set(self._n_jobs)

    def __exit__(self, *_: object) -> None:
        _allowed_jobs.reset(self._token)


def allowed_threads() -> int:
    """As `using_threads` says. A task that runs beside others has only its own."""
    return thread_count(_allowed_jobs.get())


def run_parts(task: Callable[[int, int], Result], length: int, step: int) -> list[Result]:
    """task(start, stop) for consecutive parts of range(length), on the allowed threads."""
    if length <= step:
        return [task(0, length)]
    results: list[Any] = list(range(0, length, step))

    def run(index: int) -> None:
        results[index] = task(index * step, min(index * step + step, length))

    run_tasks(run, len(results), allowed_threads())
    return results


_Call = tuple[Callable[[], Any], Future[Any]]


class _Pool:
    """Threads that start on demand, and are then kept.

    ThreadPoolExecutor would refuse work once the main thread has ended.
    """

    def __init__(self) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._threads: dict[queue.SimpleQueue[_Call | None], threading.Thread] = {}
        self._idle: list[queue.SimpleQueue[_Call | None]] = []

    def hand_over(self, call: _Call) -> bool:
        """Give the call a thread of its own, if one can be had."""
        with self._lock:
            if self._closed or not (self._idle or self._start_thread()):
                return False
            self._idle.pop().put(call)
        return True

    def _start_thread(self) -> bool:
        inbox: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        name = f"fastlin_{len(self._threads)}"
        thread = threading.Thread(target=self._serve, args=(inbox,), name=name, daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python is shutting down, or the system allows no more
            return False
        self._threads[inbox] = thread
        self._idle.append(inbox)
        return True

    def _serve(self, inbox: queue.SimpleQueue[_Call | None]) -> None:
        while call := inbox.get():
            publish = _run(*call)
            del call  # an idle thread must not keep the user's data alive
            self._idle.append(inbox)  # first, so that whoever is waiting finds this thread free
            publish()
            del publish

    def close(self) -> None:
        """Wait for running calls: a thread stopped inside native code can abort the process."""
        with self._lock:
            self._closed = True
        for inbox, thread in self._threads.items():
            inbox.put(None)
            thread.join()


def _run(function: Callable[[], Any], future: Future[Any]) -> Callable[[], None]:
    """Make the call, unless it was cancelled. Return what gives the future its outcome."""
    if not future.set_running_or_notify_cancel():
        return lambda: None
    try:
        return functools.partial(future.set_result, function())
    except BaseException as error:
        return functools.partial(future.set_exception, error)


_pool = _Pool()
atexit.register(lambda: _pool.close())


def submit(function: Callable[[], Result]) -> Future[Result]:
    """Start a call on another thread, never queueing it behind other work.

    Where no thread can be had, as late in Python's shutdown, the call is made here and now. So it
    may wait for calls that were submitted before it, but not for later ones or for its caller.
    """
    future: Future[Result] = Future()
    if not _pool.hand_over((function, future)):
        _run(function, future)()
        if isinstance(interrupt := future.exception(), KeyboardInterrupt):
            raise interrupt
    return future


def run_tasks(task: Callable[[int], None], n_tasks: int, n_threads: int) -> None:
    """Call task(0) ... task(n_tasks - 1), in this thread and n_threads - 1 others.

    If several fail, the error is the earliest task's, as it would be with one thread.
    """
    n_threads, call = max(min(n_tasks, n_threads), 1), object()
    try:
        _threads_in_use[call] = n_threads
        if n_threads > 1:
            with using_threads(1):
                _share_out(task, n_tasks, n_threads)
        else:
            for index in range(n_tasks):
                task(index)
    finally:
        _threads_in_use.pop(call, None)


def _share_out(task: Callable[[int], None], n_tasks: int, n_threads: int) -> None:
    tickets, failures = itertools.count(), dict[int, BaseException]()

    def work() -> None:
        while not failures and (index := next(tickets)) < n_tasks:
            try:
                task(index)
            except Exception as error:
                failures[index] = error

    helpers = [submit(work) for _ in range(n_threads - 1)]
    try:
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    except BaseException as interrupt:
        failures[-1] = interrupt  # stops the helpers without waiting for them
        raise
    if failures:
        raise failures[min(failures)]


def reduce_tasks(
    task: Callable[[int], State | None],
    merge: Callable[[State, State], State],
    n_tasks: int,
    n_threads: int,
) -> State | None:
    """The merged results of task(0) ... task(n_tasks - 1)."""
    tree = _MergeTree(merge, n_tasks)
    run_tasks(lambda index: tree.add(index, task(index)), n_tasks, n_threads)
    return tree.result


class _MergeTree(Generic[State]):
    """Merges numbered states in a fixed binary tree, on whichever thread completes a pair.

    The result so depends on neither the number of threads nor their timing.
    """

    def __init__(self, merge: Callable[[State, State], State], count: int) -> None:
        self._merge, self._count = merge, count
        self._waiting: dict[tuple[int, int], State | None] = {}
        self._lock = threading.Lock()
        self.result: State | None = None

    def add(self, index: int, state: State | None) -> None:
        count = self._count
        while count > 1:
            if index ^ 1 < count:
                with self._lock:
                    if (count, index ^ 1) not in self._waiting:
                        self._waiting[count, index] = state
                        return
                    sibling = self._waiting.pop((count, index ^ 1))
                pair = (sibling, state) if index & 1 else (state, sibling)
                state = merge_optional(self._merge, *pair)
            index, count = index // 2, (count + 1) // 2
        self.result = state


def merge_optional(
    merge: Callable[[State, State], State], a: State | None, b: State | None
) -> State | None:
    """None is the state of no rows."""
    return b if a is None else a if b is None else merge(a, b)


def _after_fork() -> None:
    global _pool
    _pool = _Pool()  # the pool's threads do not exist in the child
    _threads_in_use.clear()
    limits.forget()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
