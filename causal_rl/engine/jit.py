"""Numba's `njit`, for installs that may be read-only and processes that may fork."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

from causal_rl.forks import hold_over_forks

hold_over_forks(global_compiler_lock)


class _Cache(FunctionCache):
    def save_overload(self, signature: Any, result: Any) -> None:
        with contextlib.suppress(OSError):  # On a full disk, the next process compiles it again.
            super().save_overload(signature, result)


def njit(function: Callable[..., Any] | None = None, /, *, cache: bool = False, **options: Any) -> Any:
    """With ``cache``, the machine code is kept on disk if there is somewhere to write. Numba's own would raise."""
    if function is None:
        return functools.partial(njit, cache=cache, **options)
    dispatcher = numba.njit(function, **options)
    if cache:
        with contextlib.suppress(RuntimeError):
            dispatcher._cache = _Cache(function)
    return dispatcher
