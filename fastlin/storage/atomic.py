"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from fastlin.system.drafts import draft_of


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A draft that takes the place of `path` once it is complete and on disk."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():  # a pipe or device must not be replaced
            with given.open("wb") as stream:
                yield stream
            return
        with draft_of(given.resolve()) as stream:  # a link goes on pointing at the file
            yield stream
    except OSError as error:
        cause = f"Cannot write {path}: {error.strerror or error}"
        raise type(error)(
            *([error.errno] if error.errno else []),
            f"{cause}. Name a file in a folder that exists, is writable and has room.",
        ) from error
