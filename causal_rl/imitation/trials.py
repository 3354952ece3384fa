"""Runs a policy for one episode in the user's environment, from one of several kinds of start, and asks the expert."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from causal_rl.bridges.time_limits import own_time_limit
from causal_rl.errors import CausalRLError, ModelError, QueryError, listing
from causal_rl.exploration.loop import Episode, Parts, Schedule, play
from causal_rl.imitation.actors import Actor
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.policies import View
from causal_rl.scm.timed import Do

LONGEST_EPISODE = 1000
"""Where an environment has no time limit, an episode is cut after this many steps."""

TARGETING_TRIES = 5


class Trial(NamedTuple):
    """An episode from its switch on. ``total`` is the undiscounted return, and ``seed`` that of its reset."""

    total: float
    seed: int
    observations: Sequence[Any]
    features: np.ndarray
    actions: np.ndarray


class Targeting(NamedTuple):
    """A policy that heads for where the masks disagree, and the test of being there."""

    steer: Callable[[Any], Any]
    arrived: Callable[[Any], bool]


class RolloutRunner:
    """The user's environment and expert. ``steps`` and ``queries`` count all that they were asked for."""

    def __init__(self, env: gymnasium.Env, view: View, seed: int, expert: Callable[[Any], Any] | None) -> None:
        self.env, self.view, self.expert = env, view, expert
        self._seed, self.generator = seed, np.random.default_rng(seed)
        stated: list[Any] = [getattr(env.unwrapped, "time_limit", None), env.spec and env.spec.max_episode_steps]
        self.horizon = min(filter(None, [own_time_limit(env), *stated]), default=LONGEST_EPISODE)
        self.steps = self.queries = 0
        self.options: Callable[[np.random.Generator], dict[str, Any] | None] = lambda _: None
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
            self.options = lambda _: {"do": changes}
            self.env.reset(seed=0, options={"do": changes})  # A mistake in it is refused before the training.
            return
        if unseen := [name for name in model.state if name not in demonstrations.features]:
            raise QueryError(
                f"The demonstrations have no feature {listing(unseen)} to start from. Pass a `do` as `start`."
            )
        firsts: Any = np.unique(demonstrations.episode, return_index=True)[1]
        table = demonstrations.observations[firsts].take(
            [demonstrations.features.index(name) for name in model.state], 1
        )
        self.options = lambda generator: {"do": dict(zip(model.state, generator.choice(table).tolist(), strict=True))}

    def observation(self, features: np.ndarray) -> Any:
        """The observation, as the environment would give it, that has these features."""
        return self.view.observation(features, self.env.observation_space)

    def ask(self, observation: Any) -> np.ndarray:
        """The expert's action, checked as a demonstrated one is."""
        assert self.expert
        self.queries += 1
        answer = self.expert(observation)
        try:
            return Demonstrations([[0.0]], [answer]).check_actions(self.env.action_space)[0]
        except CausalRLError:
            pair = " Give the action alone, as in lambda seen: agent.predict(seen)[0]." * isinstance(answer, tuple)
            raise ModelError(
                f"the expert answered {answer!r:.80}, which is not in {self.env.action_space}.{pair}"
            ) from None

    def paired(self, place: int) -> np.random.Generator:
        """What starts the episode that has this ``place`` among a policy's own, whichever policy that is."""
        return np.random.default_rng([self._seed, 5, place])

    def reset(self, generator: np.random.Generator) -> Any:
        self._reset_seed = int(generator.integers(2**31))
        return self.env.reset(seed=self._reset_seed, options=self.options(generator))[0]

    def run(self, actor: Actor, generator: np.random.Generator) -> Trial:
        """The score starts at the switch, with a fresh horizon. Targeting that ends the episode is tried again."""
        steps: list[tuple[Any, np.ndarray, Any]] = []

        def execute(observation: Any, elapsed: int) -> Any:
            features = self.view(observation)
            steps.append((copy.deepcopy(observation) if self.expert else None, features, actor(features)))
            return copy.copy(steps[-1][2])

        parts = Parts(execute, *self.targeting) if self.targeting else Parts(execute)
        for patience in [self.horizon] * TARGETING_TRIES + [0]:
            schedule = Schedule(patience, self.horizon, fresh_horizon=True)
            episode = play(self.env, parts, schedule, Episode(self.reset(generator)))
            self.steps += episode.steps
            if steps:
                break
        observations, features, actions = zip(*steps, strict=True)
        trial = Trial(episode.total, self._reset_seed, observations, np.array(features), np.array(actions))
        if not (np.isfinite(trial.total) and np.isfinite(trial.features).all()):
            raise ModelError("the environment gave a reward or an observation that is not a finite number")
        return trial
