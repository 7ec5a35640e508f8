"""One file's bytes, as they were when it was scanned."""

from __future__ import annotations

import bz2
import gzip
import lzma
import os
import re
import stat
import sys
import tempfile
import weakref
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, zipfile.BadZipFile)


class Location:
    """It holds no handle, so it can be pickled, unless it is a private copy."""

    is_copy = False

    def __init__(self, path: str | os.PathLike[str], origin: str | None = None) -> None:
        self.origin, self.path = origin or str(path), os.path.join(os.getcwd(), path)
        self._stamp = self._read_stamp()
        self.is_regular, self.size, _ = self._stamp or (False, 0, 0)

    @staticmethod
    def copy_of(stream: IO[Any], origin: str) -> Location:
        """A temporary file with what can be read only once, or only from front to back."""
        # A file without a name goes even if the process is killed, and Linux can open it again.
        nameless = os.path.isdir("/proc/self/fd")
        if nameless:
            file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 (it lives with the location)
        else:
            file = tempfile.NamedTemporaryFile(delete=False)  # noqa: SIM115
        with ExitStack() as cleanup:
            if not nameless:
                cleanup.callback(os.unlink, file.name)
            cleanup.enter_context(file)
            while data := stream.read(1 << 20):
                file.write(data.encode() if isinstance(data, str) else data)
            file.flush()
            location = Location(f"/proc/self/fd/{file.fileno()}" if nameless else file.name, origin)
            location.is_copy = True
            weakref.finalize(location, cleanup.pop_all().close)
        return location

    def require_unchanged(self) -> None:
        if self._read_stamp() != self._stamp:
            raise ValueError(
                f"{self.origin} has changed since fastlin.scan opened it. "
                "Wait until it is written, then scan it again."
            )

    def _read_stamp(self) -> tuple[bool, int, int] | None:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            return None
        return stat.S_ISREG(status.st_mode), status.st_size, status.st_mtime_ns

    def contents(self) -> bytes:
        """A small file as it is stored, in the fewest system calls."""
        handle = os.open(self.path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        try:
            return os.read(handle, self.size)
        finally:
            os.close(handle)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """The contents, decompressed as they are read. The first bytes tell how, not the name."""
        with self.reporting(*_DAMAGE), open(self.path, "rb") as raw:
            start = raw.peek(10)
            unpack = next((own for magic, own in _UNPACKERS if magic.match(start)), None)
            with unpack(raw) if unpack else raw as stream:
                yield stream

    @contextmanager
    def reporting(self, *faults: type[BaseException]) -> Iterator[None]:
        try:
            yield
        except faults as error:
            self.require_unchanged()
            cause = str(error).partition("\n")[0].rstrip(".")
            raise ValueError(
                f"Cannot read {self.origin}: {cause}. Check that the file is whole and readable."
            ) from error


def _only_member(raw: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(raw)
    names = [name for name in archive.namelist() if not re.search(r"^__MACOSX/|/$", name)]
    if len(names) != 1:
        raise ValueError(
            f"{Path(raw.name).name} is a workbook or an archive of {len(names)} files, not of one. "
            "Unzip it, or save the table as CSV or Parquet."
        )
    return archive.open(names[0])


_UNPACKERS: list[tuple[re.Pattern[bytes], Callable[[IO[bytes]], Any]]] = [
    (re.compile(rb"\x1f\x8b"), gzip.open),
    (re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P)"), bz2.open),
    (re.compile(rb"\xfd7zXZ"), lzma.open),
    (re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"), zstd.open),
    (re.compile(rb"PK(\x03\x04|\x05\x06)"), _only_member),
]
