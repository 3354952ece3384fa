"""Runs a masked policy for one episode in the user's environment, from one of several kinds of start."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from causal_rl.bridges.time_limits import own_time_limit
from causal_rl.errors import ModelError, QueryError, listing
from causal_rl.exploration.loop import Episode, Parts, Schedule, play
from causal_rl.imitation.actors import Actor
from causal_rl.imitation.columns import Origin
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.policies import View
from causal_rl.scm.timed import Do

LONGEST_EPISODE = 1000
"""Where an environment has no time limit, an episode is cut after this many steps."""

TARGETING_TRIES = 5


class Trial(NamedTuple):
    """An episode from its switch on. ``total`` is the undiscounted return."""

    total: float
    observations: Sequence[Any]
    features: np.ndarray
    actions: np.ndarray


class Targeting(NamedTuple):
    """A policy that heads for where the masks disagree, and the test of being there."""

    steer: Callable[[Any], Any]
    arrived: Callable[[Any], bool]


class Arena:
    """The user's environment and expert. ``steps`` counts all that were taken."""

    def __init__(
        self, env: gymnasium.Env, view: View, generator: np.random.Generator, expert: Callable[[Any], Any] | None
    ) -> None:
        self.env, self.view, self.generator, self.expert = env, view, generator, expert
        stated: list[Any] = [getattr(env.unwrapped, "time_limit", None), env.spec and env.spec.max_episode_steps]
        self.horizon = min(filter(None, [own_time_limit(env), *stated]), default=LONGEST_EPISODE)
        self.steps = 0
        self.options: Callable[[], dict[str, Any] | None] = lambda: None
        self.targeting: Targeting | None = None

    def start_from(self, start: Any, demonstrations: Demonstrations) -> None:
        """``start`` is a `do`, or asks for one drawn from the demonstrations' own first states."""
        model: Any = getattr(self.env.unwrapped, "model", None)
        if not hasattr(model, "dynamics"):
            raise QueryError('Only an environment made from a CausalMDP can have its start set. Use start="targeted".')
        if not isinstance(start, str):
            changes = Do.listed(start)
            if forced := {name for change in changes for name, _ in change.items} & set(model.action):
                raise QueryError(
                    f"`start` sets the action {listing(forced)}, which is for the masks to choose. Set state."
                )
            self.options = lambda: {"do": changes}
            self.env.reset(seed=0, options=self.options())  # A mistake in it is refused before the training.
            return
        if unseen := [name for name in model.state if name not in demonstrations.features]:
            raise QueryError(
                f"The demonstrations have no feature {listing(unseen)} to start from. Pass a `do` as `start`."
            )
        firsts: Any = np.unique(demonstrations.episode, return_index=True)[1]
        table = demonstrations.observations[firsts].take(
            [demonstrations.features.index(name) for name in model.state], 1
        )
        self.options = lambda: {"do": dict(zip(model.state, self.generator.choice(table).tolist(), strict=True))}

    def ask(self, trial: Trial, rows: np.ndarray) -> np.ndarray:
        """The expert's actions at these steps, checked as demonstrated ones are."""
        assert self.expert
        answers = [self.expert(trial.observations[row]) for row in rows]
        origin = Origin(subject="the expert's answers")
        return Demonstrations(trial.features[rows], answers, origin=origin).check_actions(self.env.action_space)

    def reset(self) -> Any:
        return self.env.reset(seed=int(self.generator.integers(2**31)), options=self.options())[0]

    def run(self, actor: Actor) -> Trial:
        """The score starts at the switch, with a fresh horizon. Targeting that ends the episode is tried again."""
        steps: list[tuple[Any, np.ndarray, Any]] = []

        def execute(observation: Any, elapsed: int) -> Any:
            features = self.view(observation)
            steps.append((copy.deepcopy(observation) if self.expert else None, features, actor(features)))
            return copy.copy(steps[-1][2])

        parts = Parts(execute, *self.targeting) if self.targeting else Parts(execute)
        for patience in [self.horizon] * TARGETING_TRIES + [0]:
            schedule = Schedule(patience, self.horizon, fresh_horizon=True)
            episode = play(self.env, parts, schedule, Episode(self.reset()))
            self.steps += episode.steps
            if steps:
                break
        observations, features, actions = zip(*steps, strict=True)
        trial = Trial(episode.total, observations, np.array(features), np.array(actions))
        if not (np.isfinite(trial.total) and np.isfinite(trial.features).all()):
            raise ModelError("the environment gave a reward or an observation that is not a finite number")
        return trial
