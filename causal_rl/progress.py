"""The one way to show progress: a bar on a terminal's stderr, for work that turns out to be long."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

QUIET_SECONDS = 1.0


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Yield a function to call with each amount of work done. Quick work shows nothing and imports nothing."""
    started, done = time.monotonic(), 0.0
    bar: Any = None
    wanted = _wanted()

    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal bar, done
            done += amount
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)
            elif wanted and time.monotonic() - started > QUIET_SECONDS:
                bar = stack.enter_context(_bar())
                bar.add_task(description, total=total, completed=done)

        yield advance


def _wanted() -> bool:
    if setting := os.environ.get("CAUSAL_RL_PROGRESS"):
        return setting != "0"
    return sys.stderr is not None and sys.stderr.isatty()


def _bar() -> Any:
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
