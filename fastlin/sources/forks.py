"""polars's threads do not survive a fork, and a child that waits for them waits for ever."""

from __future__ import annotations

import os
import threading

import polars as pl

PATIENCE_SECONDS = 5.0  # for work that takes a millisecond

_polars_process: int | None = None


def claim_polars() -> None:
    """Call before giving polars work."""
    global _polars_process
    if _polars_process == os.getpid():
        return
    if _polars_process is not None or not _responds():
        raise RuntimeError(
            "This process was forked from one that had used polars, which reads text files and "
            "cannot run in it. Start processes with multiprocessing.get_context('spawn') or "
            "'forkserver', or save the table as Parquet."
        )
    _polars_process = os.getpid()


def _responds() -> bool:
    """Only trying tells whether the parent's own code had started the threads."""
    # Parsing and sorting use different pools.
    trial = threading.Thread(target=lambda: pl.read_csv(b"a\n2\n1\n")["a"].sort(), daemon=True)
    trial.start()
    trial.join(PATIENCE_SECONDS)
    return not trial.is_alive()
