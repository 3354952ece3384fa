"""Keeps a forked process from waiting for threads that it did not inherit."""

import os
import sys
import threading
from typing import Any

_locks: list[Any] = []
_held: list[Any] = []


def hold_over_forks(lock: Any) -> None:
    """Make every fork wait for ``lock``. Whoever holds it may go on to take only locks that were named here later."""
    _locks.append(lock)


def fork_safe_lock() -> "threading.Lock":
    """A lock for the life of the process, which is never held at a fork."""
    hold_over_forks(lock := threading.Lock())
    return lock


def _acquire() -> None:
    for lock in _locks:
        lock.acquire()
        _held.append(lock)


def _release() -> None:
    for _ in range(len(_held)):
        _held.pop().release()


def _enter_child() -> None:
    """OpenMP's pool does not survive a fork, and torch would wait on it for ever. Its own loaders do the same."""
    _release()
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        set_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire, after_in_parent=_release, after_in_child=_enter_child)
