"""Spreads independent pieces of work over cores. NumPy and the kernels release the interpreter's lock."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from causal_rl.scm.domains import as_count

T = TypeVar("T")
R = TypeVar("R")


def thread_count(threads: int | None) -> int:
    """By default ``NUMBA_NUM_THREADS``, or else every core that this process may use."""
    if threads is not None:
        return as_count(threads, "threads", 1)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, int(os.environ.get("NUMBA_NUM_THREADS") or cores))


def in_order(work: Callable[[T], R], pieces: Iterable[T], threads: int) -> Iterator[R]:
    """``map``, with a few pieces in flight at a time. The pool lasts for one call, so forking stays safe."""
    if threads == 1:
        yield from map(work, pieces)
        return
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[R]] = deque()
    try:
        for piece in pieces:
            pending.append(pool.submit(work, piece))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
        pool.shutdown()
    finally:  # An error or an interrupt does not wait for the pieces in flight.
        pool.shutdown(wait=False, cancel_futures=True)
