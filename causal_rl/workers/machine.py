"""Jobs on this machine's cores, in joblib's worker processes."""

import os
import threading
import time
import warnings
from collections import Counter, deque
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

    # joblib replaces a worker that has grown by 300 MB, between jobs and with no harm, and then warns.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="joblib")
    packs, waiting, deaths = packed(jobs), deque(range(len(jobs))), Counter[int]()
    running: dict[Future, tuple[int, Any]] = {}

    def new_worker() -> Any:
        one_thread = dict.fromkeys(THREAD_SETTINGS, "1")
        return ProcessPoolExecutor(1, initializer=_follow, initargs=(os.getpid(),), env=one_thread)

    def employ(worker: Any) -> None:
        if not waiting:
            worker.shutdown(kill_workers=True)
            return
        try:
            future = worker.submit(attempt_packed, packs[waiting[0]], jobs[waiting[0]].arguments)
        except BrokenProcessPool:
            employ(new_worker())
        else:
            running[future] = waiting.popleft(), worker

    try:
        for _ in range(workers):
            employ(new_worker())
        while running:
            future = wait(running, return_when=FIRST_COMPLETED).done.pop()
            index, worker = running.pop(future)
            deaths[index] += (died := isinstance(future.exception(), BrokenProcessPool))
            if again := died and deaths[index] < TRIES:
                waiting.appendleft(index)
            employ(worker)
            if not again:
                yield index, Outcome(error=WorkerLost(ALWAYS_DIES)) if died else future.result()
    finally:
        for _, worker in running.values():
            worker.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """End with the parent, or an orphan would go on writing checkpoints beside the run that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
