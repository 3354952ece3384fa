"""What a run asks of a tabular strategy, and how its tables grow."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from causal_rl.exploration.inputs import within
from causal_rl.exploration.loop import Schedule


class Task(NamedTuple):
    """``states`` and ``edges`` are the room that tables must have.

    ``agent`` makes a user's policy into a function that gives the number of its action on the latest observation.
    ``restless`` is the port's flag, by which a learner asks to leave an episode.
    """

    states: int
    actions: int
    edges: int
    discount: float
    seed: int
    agent: Callable[[Any], Callable[[], int]]
    restless: np.ndarray


class Estimate(NamedTuple):
    """Q* as ``[state, action]``, the ``best`` action in each state, and what a posterior can be made from."""

    q: np.ndarray
    best: np.ndarray
    evidence: dict[str, np.ndarray]

    @staticmethod
    def greedy(q: np.ndarray) -> "Estimate":
        return Estimate(q, q.argmax(axis=1), {})


@dataclass(frozen=True, kw_only=True)
class Strategy:
    """A strategy's fields are its settings. Its explorer is a named tuple, which holds all that is learned."""

    compiled: ClassVar[bool] = True

    def schedule(self, discount: float) -> Schedule:
        return Schedule()

    def explorer(self, task: Task) -> Any:
        """A fresh one. With more room, its arrays begin as they would with less."""
        raise NotImplementedError

    def edges(self, explorer: Any) -> int:
        """How many are in use."""
        return 0

    def review(self, explorer: Any, task: Task, steps: int) -> None:
        """Work that is done now and then, outside the loop. Here ``task.states`` counts those in use."""

    def estimate(self, explorer: Any, task: Task) -> Estimate:
        raise NotImplementedError

    def require(self, name: str, low: float, high: float = np.inf) -> None:
        """Refuse a setting that is no finite number in this range, and keep it as a float."""
        interval = f"{'[' if np.isfinite(low) else '('}{low!r}, {high!r}{']' if np.isfinite(high) else ')'}"
        object.__setattr__(self, name, within(getattr(self, name), f"`{name}`", interval))


def carry_over(old: Any, new: Any) -> Any:
    """``old`` with each array, however deep among named tuples, copied to the start of its larger twin in ``new``."""
    if isinstance(old, tuple):
        return type(old)(*map(carry_over, old, new))
    if not isinstance(old, np.ndarray) or old.shape == new.shape:
        return old
    new[: len(old)] = old
    return new
