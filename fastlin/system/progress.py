"""The progress bar of a sweep."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def progress_bar(n_rows: int | None, label: str) -> Iterator[Callable[[int], Any]]:
    """A bar on standard error, advanced by calling what this yields with a number of rows."""
    from tqdm.auto import tqdm

    with tqdm(total=n_rows, desc=label, unit=" rows", unit_scale=True, leave=False) as bar:
        yield bar.update
