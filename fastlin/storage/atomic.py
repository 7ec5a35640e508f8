"""Writing a file so that it appears whole or not at all."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A draft that takes the place of `path` once it is complete and on disk."""
    given = Path(path).expanduser()
    try:
        if given.exists() and not given.is_file():  # a pipe or device must not be replaced
            with given.open("wb") as stream:
                yield stream
            return
        target = given.resolve()  # a link goes on pointing at the file
        with tempfile.TemporaryDirectory(prefix=".fastlin-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            with draft.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
    except OSError as error:
        cause = f"Cannot write {path}: {error.strerror or error}"
        raise type(error)(
            *([error.errno] if error.errno else []),
            f"{cause}. Name a file in a folder that exists, is writable and has room.",
        ) from error
