"""Every study in one go, each in a folder of its own."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from causal_rl.errors import QueryError
from causal_rl.studies import STUDIES, load_study
from causal_rl.studies.runner import Order, finish


def reproduce(
    out: str | Path, *, quick: bool = False, only: Sequence[str] = (), workers: int = 1, scheduler: Any = None
) -> None:
    """Make the runs that ``out`` lacks. The studies share one queue, so no worker waits for a study's last run.

    A study whose extra is not installed is left out with a warning, unless ``only`` names it.
    """
    orders = []
    for study in map(load_study, dict.fromkeys(only or STUDIES)):
        try:
            config = study.quick if quick else study.desktop or study.config
            orders.append(Order.of(study, config, Path(out, study.name)))
        except QueryError as reason:
            if only:
                raise
            warnings.warn(f"`{study.name}` is left out. {reason}", stacklevel=2)
    finish(orders, workers, scheduler)
