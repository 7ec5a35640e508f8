"""Replacing a file by a draft that is written beside it."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

_ACL = "system.posix_acl_access"


@contextmanager
def draft_of(target: Path) -> Iterator[IO[bytes]]:
    """A file that takes the place of `target` once it is complete and on disk.

    A new file gets its folder's group and default ACL, or the umask, like any other. The draft of
    an existing file is private until it takes on that file's permissions.
    """
    old = target.stat() if target.exists() else None
    mode = old.st_mode & 0o600 if old else 0o666
    draft = target.with_name(f".fastlin-{os.urandom(8).hex()}")
    try:
        with open(draft, "xb", opener=lambda path, flags: os.open(path, flags, mode)) as stream:
            yield stream
            stream.flush()
            if old and os.name == "posix":
                _copy_permissions(target, old, stream.fileno())
            os.fsync(stream.fileno())
        os.replace(draft, target)
    except BaseException:
        with suppress(OSError):
            draft.unlink()
        raise


def _copy_permissions(target: Path, old: os.stat_result, draft: int) -> None:
    for owner, group in (-1, old.st_gid), (old.st_uid, -1):
        with suppress(OSError):  # only members may choose a group, and only root an owner
            os.fchown(draft, owner, group)
    mode = stat.S_IMODE(old.st_mode)
    if os.fstat(draft).st_gid != old.st_gid:  # the new group gets only what everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    elif hasattr(os, "getxattr"):
        _copy_acl(target, draft)
    os.fchmod(draft, mode)


def _copy_acl(target: Path, draft: int) -> None:
    with suppress(OSError):  # the file system has no ACLs
        try:
            os.setxattr(draft, _ACL, os.getxattr(target, _ACL))
        except OSError as error:
            if error.errno == errno.ENODATA:  # the folder's default would let more people in
                os.removexattr(draft, _ACL)
