"""Letting one thread at a time add rows to a model."""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

# By the model's id, and only while in use, so that models hold no lock to pickle or copy.
_locks: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_guard = threading.Lock()


def lock_of(model: object) -> threading.RLock:
    with _guard:
        return _locks.setdefault(id(model), threading.RLock())


def _after_fork() -> None:
    """The threads that hold locks do not exist in the child."""
    global _guard, _locks
    _guard, _locks = threading.Lock(), weakref.WeakValueDictionary()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
