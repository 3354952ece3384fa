"""Jobs on this machine's cores, in joblib's worker processes."""

import math
import os
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any

from causal_rl.errors import WorkerLost
from causal_rl.workers.jobs import ALWAYS_DIES, THREAD_SETTINGS, Job, Outcome, attempt_packed, packed

TRIES = 3
"""A job whose worker dies so many times has failed."""


def on_this_machine(jobs: Sequence[Job], workers: int) -> Iterator[tuple[int, Outcome]]:
    """Each worker is a pool of one. In a shared pool, such as ``joblib.Parallel``'s, one death ends every job."""
    from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

    packs, waiting, deaths = packed(jobs), defaultdict[bytes, deque[int]](deque), Counter[int]()
    running: dict[Future, tuple[int, Any]] = {}
    for index, pack in enumerate(packs):
        waiting[pack].append(index)

    def new_worker() -> Any:
        one_thread = dict.fromkeys(THREAD_SETTINGS, "1")
        return ProcessPoolExecutor(1, initializer=_prepare, initargs=(os.getpid(),), env=one_thread)

    def employ(worker: Any, last: bytes | None = None) -> None:
        """A worker stays with the work that it has imported and compiled for, and then takes what has the fewest."""
        busy = Counter(packs[index] for index, _ in running.values())
        choices = [pack for pack, queue in waiting.items() if queue]
        if (pack := min(choices, key=lambda pack: (pack != last, busy[pack]), default=None)) is None:
            worker.shutdown(kill_workers=True)
            return
        try:
            future = worker.submit(attempt_packed, pack, jobs[waiting[pack][0]].arguments)
        except BrokenProcessPool:
            employ(new_worker(), last)
        else:
            running[future] = waiting[pack].popleft(), worker

    try:
        for _ in range(workers):
            employ(new_worker())
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            index, worker = running.pop(future)
            deaths[index] += (died := isinstance(future.exception(), BrokenProcessPool))
            if again := died and deaths[index] < TRIES:
                waiting[packs[index]].appendleft(index)
            employ(worker, packs[index])
            if not again:
                yield index, Outcome(error=WorkerLost(ALWAYS_DIES)) if died else future.result()
    finally:
        for _, worker in running.values():
            worker.shutdown(kill_workers=True)


def _prepare(parent: int) -> None:
    from joblib.externals.loky import process_executor

    # joblib takes growth by 300 MB for a leak, and replaces the worker. Importing torch is enough for that.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    _follow(parent)


def _follow(parent: int) -> None:
    """End with the parent, or an orphan would go on writing checkpoints beside the run that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
