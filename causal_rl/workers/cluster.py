"""Jobs on a Dask cluster. Its scheduler gives a lost worker's jobs to another."""

import queue
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from causal_rl.errors import QueryError, WorkerLost
from causal_rl.workers.jobs import ALWAYS_DIES, Job, Outcome, attempt_packed, packed

CONNECT_SECONDS = 10.0
PATIENCE_SECONDS = 10.0


def on_cluster(jobs: Sequence[Job], scheduler: Any) -> Iterator[tuple[int, Outcome]]:
    packs = packed(jobs)
    with _client(scheduler) as client:
        # Work goes as a task's result: scattered data dies with its worker, and an argument travels every time.
        sent = {pack: client.submit(bytes, pack, pure=False) for pack in set(packs)}
        left, finished = {}, queue.SimpleQueue[int]()
        try:
            for index, (pack, job) in enumerate(zip(packs, jobs, strict=True)):
                left[index] = client.submit(attempt_packed, sent[pack], job.arguments, pure=False, priority=-index)
                left[index].add_done_callback(lambda _, index=index: finished.put(index))
            while left:
                index = _next(finished, client)
                yield index, _outcome(left.pop(index))
        finally:
            for future in [*left.values(), *sent.values()]:
                future.release()


def _next(finished: "queue.SimpleQueue[int]", client: Any) -> int:
    while True:
        try:
            return finished.get(timeout=PATIENCE_SECONDS)
        except queue.Empty:
            if client.status == "running" and not client.nthreads():
                warnings.warn("The cluster has no workers. The work goes on when one joins.", stacklevel=1)


def _outcome(future: Any) -> Outcome:
    from distributed import KilledWorker
    from distributed.client import FutureCancelledError

    try:
        return future.result()
    except KilledWorker:
        return Outcome(error=WorkerLost(ALWAYS_DIES))
    except (FutureCancelledError, OSError) as error:
        raise WorkerLost(f"The scheduler was lost, or it cancelled the work: {error}") from None


@contextmanager
def _client(scheduler: Any) -> Iterator[Any]:
    """A caller's own client is left open."""
    try:
        from distributed import Client
    except ImportError:
        raise QueryError(
            'A cluster needs the `cluster` extra. Install it from the clone of causal_rl: pip install ".[cluster]"'
        ) from None
    if isinstance(scheduler, Client):
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.rpartition(":")[2].isdigit():
        raise QueryError(f"A scheduler is a Dask client, or an address such as tcp://HOST:8786, and not {scheduler!r}.")
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise QueryError(f"No Dask scheduler answers at {scheduler} ({error}). Check the address.") from None
    with client:
        yield client
