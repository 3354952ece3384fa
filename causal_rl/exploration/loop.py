"""Target, then execute: the one loop of the tabular learners, the deep ones, mask discovery and model selection.

An episode begins by steering towards what is uncertain. On arrival it switches to the executor, whose return is
counted from there. Numba compiles this same source for tabular learners, so it keeps to what Numba takes.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

NO_LIMIT = 2**62


class Transition(NamedTuple):
    """``truncated`` says that the episode was cut here, so ``next_observation`` still has a value to bootstrap from."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    targeting: bool


class Environment(Protocol):
    """A Gymnasium environment is one as it stands. Seed it with a first ``reset`` of your own."""

    def reset(self) -> tuple[Any, Any]: ...

    def step(self, action: Any, /) -> tuple[Any, Any, bool, bool, Any]: ...


class Explorer(Protocol):
    """The four parts. Write a class with these methods, or put functions together with `Parts`."""

    def steer(self, observation: Any, /) -> Any:
        """The targeting policy."""

    def arrived(self, observation: Any, /) -> bool:
        """The switch. It is asked before each targeting step."""

    def execute(self, observation: Any, elapsed: int, /) -> Any:
        """The executor. ``elapsed`` counts the steps since the switch, from 0."""

    def learn(self, transition: Transition, /) -> None:
        """The uncertainty, and whatever else learns, is told of every step."""


@dataclass(frozen=True)
class Parts:
    """An `Explorer` from separate functions. With only an executor, it never targets and never learns."""

    execute: Callable[[Any, int], Any]
    steer: Callable[[Any], Any] = lambda observation: None
    arrived: Callable[[Any], bool] = lambda observation: True
    learn: Callable[[Transition], None] = lambda transition: None


class Schedule(NamedTuple):
    """Targeting gives up and switches after ``patience`` steps, and the executor then has ``horizon`` steps.

    After those the episode is cut, or with ``retarget`` it goes back to targeting. With ``fresh_horizon``, an episode
    that has spent steps on targeting runs past the environment's time limit, so that the executor is not short of them.
    """

    patience: int = NO_LIMIT
    horizon: int = NO_LIMIT
    retarget: bool = False
    fresh_horizon: bool = False


class Episode(NamedTuple):
    """How far an episode has come. ``Episode(observation)`` is one that has just been reset.

    ``targeted`` and ``executed`` count the steps of the latest round's two phases, and ``total`` is the undiscounted
    return since its switch. An episode that is ``over`` while still ``targeting`` never ran the executor.
    """

    observation: Any
    steps: int = 0
    targeting: bool = True
    targeted: int = 0
    executed: int = 0
    total: float = 0.0
    over: bool = False


def play(env: Environment, explorer: Explorer, schedule: Schedule, episode: Episode, budget: int = NO_LIMIT) -> Episode:
    """Go on with one episode until it is over, or until ``budget`` more steps are spent. It can then be resumed."""
    observation, steps, targeting, targeted, executed, total, over = episode
    last = steps + budget
    while steps < last and not over:
        if executed >= schedule.horizon:
            targeting, targeted, executed, total = True, 0, 0, 0.0
        if targeting and (targeted >= schedule.patience or explorer.arrived(observation)):
            targeting = False
        action = explorer.steer(observation) if targeting else explorer.execute(observation, executed)
        following, reward, terminated, truncated, _ = env.step(action)
        steps += 1
        if targeting:
            targeted += 1
        else:
            executed, total = executed + 1, total + float(reward)
        timed_out = truncated and not (schedule.fresh_horizon and targeted > 0)
        over = bool(terminated or timed_out or (executed >= schedule.horizon and not schedule.retarget))
        ended = bool(terminated)
        explorer.learn(Transition(observation, action, float(reward), following, ended, over and not ended, targeting))
        observation = following
    return Episode(observation, steps, targeting, targeted, executed, total, over)


def run(env: Environment, explorer: Explorer, schedule: Schedule, episode: Episode, budget: int) -> Episode:
    """Spend exactly ``budget`` steps, resetting as episodes end. Pass the result back in to go on."""
    while budget > 0:
        if episode.over:
            episode = Episode(env.reset()[0], 0, True, 0, 0, 0.0, False)
        before = episode.steps
        episode = play(env, explorer, schedule, episode, budget)
        budget -= episode.steps - before
    return episode
