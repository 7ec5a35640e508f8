"""Decoding a little ahead of the sweep that reads the chunks."""

from __future__ import annotations

import itertools
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future

from fastlin.sources.chunk import Chunk
from fastlin.sources.files.table_file import Task
from fastlin.system.threads import submit


def run_ahead(tasks: Iterator[Task], n_ahead: int = 1) -> Iterator[Chunk]:
    """The tasks' chunks in order, with the first of `n_ahead` tasks decoded before it is asked for.

    Making a task reads the file, which happens in turn, while the tasks run side by side.
    """
    turn = threading.Event()
    turn.set()

    def begin() -> Future[Iterator[Chunk] | None]:
        nonlocal turn
        own_turn, next_turn = turn, (turn := threading.Event())

        def work() -> Iterator[Chunk] | None:
            own_turn.wait()
            try:
                task = next(tasks, None)
            finally:
                next_turn.set()
            if task is None:
                return None
            chunks = iter(task())
            return itertools.chain(list(itertools.islice(chunks, 1)), chunks)

        return submit(work)

    pending = deque(begin() for _ in range(n_ahead))
    while (chunks := pending.popleft().result()) is not None:
        pending.append(begin())
        yield from chunks
