"""Jobs on this machine's cores, through joblib."""

import functools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any

from causal_rl.errors import WorkerLost
from causal_rl.workers.jobs import Job, Outcome, attempt_packed, packed

TRIES = 3
"""How many sets of workers in a row may die with nothing finished."""


def on_this_machine(jobs: Sequence[Job], workers: int) -> Iterator[tuple[int, Outcome]]:
    """If a worker dies, new ones take up the jobs that are left."""
    from joblib import Parallel, delayed, parallel_config
    from joblib.externals.loky import BrokenProcessPool

    left, barren = dict(enumerate(packed(jobs))), 0
    while left:
        calls = [delayed(_numbered)(index, pack, jobs[index].arguments, os.getpid()) for index, pack in left.items()]
        with parallel_config("loky", inner_max_num_threads=1):
            parallel = Parallel(workers, return_as="generator_unordered", batch_size=1)
        try:
            for index, outcome in parallel(calls):
                del left[index]
                barren = 0
                yield index, outcome
        except BrokenProcessPool as error:
            if (barren := barren + 1) == TRIES:
                raise WorkerLost(
                    f"A worker died {TRIES} times in a row. The usual cause is a lack of memory: use fewer `workers`."
                ) from error


def _numbered(index: int, pack: bytes, arguments: tuple[Any, ...], parent: int) -> tuple[int, Outcome]:
    if parent != os.getpid():
        _follow(parent)
    return index, attempt_packed(pack, arguments)


@functools.cache
def _follow(parent: int) -> None:
    """End with the parent, or an orphan would go on writing checkpoints beside the run that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
