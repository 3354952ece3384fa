"""The one way to spread work over processes: joblib's on this machine, or a Dask cluster's."""

from collections.abc import Generator, Sequence
from typing import Any

from causal_rl.errors import QueryError
from causal_rl.workers.cluster import on_cluster
from causal_rl.workers.jobs import Job, Outcome, attempt
from causal_rl.workers.machine import on_this_machine

__all__ = ["Job", "Outcome", "as_finished"]


def as_finished(
    jobs: Sequence[Job], workers: int = 1, scheduler: Any = None
) -> Generator[tuple[int, Outcome], None, None]:
    """Each job's index and outcome, as soon as it is there. A job that raises stops no other.

    ``scheduler`` is a Dask scheduler's address, or a client. Wherever a job runs it has one thread, so that its sums
    are made in the same order. One worker is this process itself.
    """
    if scheduler is not None and workers != 1:
        raise QueryError("A cluster has its own workers. Give either `workers` or `scheduler`.")
    if scheduler is not None and jobs:
        yield from on_cluster(jobs, scheduler)
    elif min(workers, len(jobs)) > 1:
        yield from on_this_machine(jobs, min(workers, len(jobs)))
    else:
        yield from enumerate(attempt(job.work, job.arguments) for job in jobs)
