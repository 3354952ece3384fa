"""Experiments. Each module holds one: its config, one run, its tables and its figures."""

from importlib import import_module
from typing import TYPE_CHECKING

from causal_rl.errors import QueryError, suggestion

if TYPE_CHECKING:
    from causal_rl.studies.study import Study

STUDIES = (
    "mountain-car",
    "mask-suite",
    "mask-unseen",
    "mask-scaling",
    "options",
    "two-goals",
    "one-goal",
    "hard-mdp",
    "linear-coverage",
    "information-gain",
    "noisy-goals",
    "traffic",
    "levels",
    "procgen",
    "confounded-logs",
)


def load_study(name: str) -> "Study":
    """Studies need torch and pandas, so each is imported only when it is asked for."""
    if name not in STUDIES:
        raise QueryError(f"There is no study `{name}`. {suggestion(name, STUDIES)}")
    return import_module(f"{__name__}.{name.replace('-', '_')}").STUDY
