"""polars's threads do not survive a fork, and a child that waits for them waits for ever."""

from __future__ import annotations

import functools
import os
import sys
import threading

PATIENCE_SECONDS = 2.0  # for work that takes a millisecond


def polars_can_run() -> bool:
    return _responds(os.getpid())


@functools.cache
def _responds(process: int) -> bool:
    """Only trying tells whether a parent had started the threads."""
    is_fresh = "polars" not in sys.modules
    import polars as pl

    if is_fresh:
        return True
    # Parsing and sorting use different pools.
    trial = threading.Thread(target=lambda: pl.read_csv(b"a\n2\n1\n")["a"].sort(), daemon=True)
    trial.start()
    trial.join(PATIENCE_SECONDS)
    return not trial.is_alive()


def require_polars(what: str) -> None:
    if not polars_can_run():
        raise RuntimeError(
            f"Only polars reads {what}, and it cannot run in a process forked from one that had "
            "used it. Start processes with multiprocessing.get_context('spawn') or 'forkserver'."
        )
