"""Families of imitation tasks with known causes. Each maps a seed to a `Task`.

``FAMILIES`` have vector observations, and ``IMAGE_FAMILIES`` have images. ``UNSEEN_FAMILIES`` were written without
sight of the method, to judge it by.

A task's ``causes``, ``confounders`` and ``noise`` hold each group of its demonstrations exactly once. Its ``env`` is
the environment after the expert has gone, which may differ from the one that was demonstrated in.
"""

from collections.abc import Callable
from functools import partial

from causal_rl.errors import QueryError, suggestion
from causal_rl.studies.families import catch, classic, landers, parity, point_mass, robots
from causal_rl.studies.families.extras import is_installed
from causal_rl.studies.families.images import IMAGE_FAMILIES, MINATAR_FAMILIES
from causal_rl.studies.families.random_models import VARIANTS, random_task
from causal_rl.studies.families.unseen_first import FAMILIES as UNSEEN_FAMILIES
from causal_rl.studies.tasks import TASKS, Task

__all__ = [
    "FAMILIES",
    "IMAGE_FAMILIES",
    "UNSEEN_FAMILIES",
    "Task",
    "extra_of",
    "is_available",
    "make_family",
    "random_task",
]

_BY_EXTRA: dict[str | None, dict[str, Callable[[int], Task]]] = {
    "box2d": {
        "lander": landers.plain,
        "lander-brake-lights": landers.brake_lights,
        "lander-sloppy": landers.sloppy,
        "lander-accelerations": landers.accelerations,
        "lander-smooth": landers.smooth,
    },
    "mujoco": {
        "reacher": robots.reacher,
        "inverted-pendulum": robots.inverted_pendulum,
        "double-pendulum": robots.double_pendulum,
    },
    None: {
        "point-mass": point_mass.with_display,
        "duplicate": point_mass.with_duplicate,
        "parity": parity.parity,
        "catch": catch.catch,
        **{name: partial(classic.classic, name) for name in TASKS},
        "mountain-car-3": partial(classic.classic, "mountain-car", features=3),
        **{f"random-{variant}": partial(random_task, variant) for variant in VARIANTS},
    },
}
FAMILIES: dict[str, Callable[[int], Task]] = {
    name: make for families in _BY_EXTRA.values() for name, make in families.items()
}


def extra_of(family: str) -> str | None:
    """The pip extra that ``family`` needs, or None. Raises `QueryError` if there is no such family."""
    if family in IMAGE_FAMILIES:
        return "minatar" if family in MINATAR_FAMILIES else None
    if family not in FAMILIES | UNSEEN_FAMILIES:
        raise QueryError(f"There is no family `{family}`. {suggestion(family, FAMILIES | IMAGE_FAMILIES)}")
    return next((extra for extra, families in _BY_EXTRA.items() if family in families), None)


def make_family(family: str, seed: int) -> Task:
    """A task of any of the three kinds of family."""
    extra_of(family)
    return (FAMILIES | IMAGE_FAMILIES | UNSEEN_FAMILIES)[family](seed)


def is_available(family: str) -> bool:
    """Whether everything that ``family`` needs is installed."""
    extra = extra_of(family)
    return extra is None or is_installed(extra)
