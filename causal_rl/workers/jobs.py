"""A piece of work, how it travels to another process, and how it is done there."""

import functools
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle

from causal_rl.errors import CausalRLError, QueryError

THREAD_SETTINGS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
ALWAYS_DIES = "Each worker that took this job died: it crashes the process, or memory ran out and fewer workers may do."

_one_at_a_time = threading.Lock()
"""Pyro's handlers and the thread limits belong to the process, so a worker's threads take turns."""


@dataclass(frozen=True)
class Job:
    """Jobs with the same ``work`` share it in each worker, along with whatever it has compiled or cached."""

    work: Callable[..., Any]
    arguments: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    error: Exception | None = None

    def result(self) -> Any:
        if self.error:
            raise self.error
        return self.value


def packed(jobs: Sequence[Job]) -> list[bytes]:
    """Each job's work, pickled once for all the jobs that share it."""
    try:
        packs = {key: cloudpickle.dumps(work) for key, work in {id(job.work): job.work for job in jobs}.items()}
    except Exception as error:
        raise QueryError(
            f"The work cannot be sent to another process: {error}. Open files, locks and connections inside the "
            "function that uses them, or run in this process alone."
        ) from error
    return [packs[id(job.work)] for job in jobs]


def attempt(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Outcome:
    try:
        with _one_thread():
            return Outcome(work(*arguments))
    except Exception as error:
        return Outcome(error=error)


def attempt_packed(pack: bytes, arguments: tuple[Any, ...]) -> Outcome:
    """`attempt`, in a worker. An error in a user's code takes its traceback along as a note."""
    with _one_at_a_time:
        outcome = attempt(_unpacked, (pack,))
        outcome = outcome if outcome.error else attempt(outcome.value, arguments)
    if not (error := outcome.error):
        return outcome
    account = "".join(traceback.format_exception(error))
    try:
        error = cloudpickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, CausalRLError):
        error.add_note(f"In the worker:\n{account}")
    return Outcome(error=error)


@functools.lru_cache(maxsize=4)
def _unpacked(pack: bytes) -> Callable[..., Any]:
    return cloudpickle.loads(pack)


@contextmanager
def _one_thread() -> Iterator[None]:
    """The settings reach libraries that have yet to load, and the rest is for those that have."""
    with ExitStack() as undo:
        if torch := sys.modules.get("torch"):
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        undo.enter_context(_thread_pools(len(sys.modules)).limit(limits=1))
        for name in THREAD_SETTINGS:
            before = os.environ.get(name)
            undo.callback(os.environ.pop, name) if before is None else undo.callback(os.environ.update, {name: before})
            os.environ[name] = "1"
        yield


@functools.lru_cache(maxsize=1)
def _thread_pools(modules_loaded: int) -> Any:
    """Finding them takes milliseconds, and there are new ones only after an import."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
