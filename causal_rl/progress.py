"""The one way to show progress: bars on a terminal's stderr, for work that turns out to be long."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

QUIET_SECONDS = 1.0


@dataclass(eq=False)
class _Task:
    description: str
    total: float | None
    done: float = 0.0

    def advance(self, amount: float) -> None:
        self.done += amount


_tasks: list[_Task] = []
_lock = threading.Lock()


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each amount of work done. Quick work shows nothing and imports nothing."""
    task = _Task(description, total)
    if not _wanted():
        yield task.advance
        return
    finished = threading.Event()
    with _lock:
        painter = None if _tasks else threading.Thread(target=_paint, args=[finished], daemon=True)
        _tasks.append(task)
    if painter:
        painter.start()
    try:
        yield task.advance
    finally:
        with _lock:
            _tasks.remove(task)
        if painter:
            finished.set()
            painter.join()


def _wanted() -> bool:
    if setting := os.environ.get("CAUSAL_RL_PROGRESS"):
        return setting != "0"
    return sys.stderr is not None and sys.stderr.isatty()


def _paint(finished: threading.Event) -> None:
    """Show the outermost tasks until the first of them is finished, whether or not any advances."""
    if finished.wait(QUIET_SECONDS):
        return
    shown: dict[_Task, Any] = {}
    with _bars() as bars:
        while True:
            tasks = _tasks[:2]
            for task in [task for task in shown if task not in tasks and tasks]:
                bars.remove_task(shown.pop(task))
            for task in tasks:
                if task not in shown:
                    shown[task] = bars.add_task(task.description, total=task.total)
            for task, bar in shown.items():
                bars.update(bar, completed=task.done)
            if finished.is_set():
                return
            finished.wait(0.1)


def _bars() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(text_format_no_percentage="{task.completed:,.0f}"),
        TimeElapsedColumn(),
        console=console,
        transient=console.is_terminal,
        redirect_stdout=False,
    )
