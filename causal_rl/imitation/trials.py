"""Runs a masked policy for one episode in the user's environment, from one of several kinds of start."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np

from causal_rl.errors import QueryError, listing
from causal_rl.imitation.actors import Actor
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.policies import View
from causal_rl.scm.timed import Do

LONGEST_EPISODE = 1000
"""Where an environment has no time limit, an episode is cut after this many steps."""


@dataclass
class Trial:
    """``total`` is the undiscounted return from the switch. ``steps`` counts the targeting too."""

    total: float = 0.0
    steps: int = 0
    observations: list[Any] = field(default_factory=list)


@dataclass(frozen=True)
class Targeting:
    """A policy that heads for where the masks disagree, and the test of being there."""

    steer: Callable[[np.ndarray], Any]
    arrived: Callable[[np.ndarray], bool]


class Arena:
    def __init__(self, env: gymnasium.Env, view: View, generator: np.random.Generator) -> None:
        self.env, self.view, self.generator = env, view, generator
        limits: list[Any] = [getattr(env.unwrapped, "time_limit", None), env.spec and env.spec.max_episode_steps]
        while isinstance(env, gymnasium.Wrapper):
            limits, env = [*limits, vars(env).get("_max_episode_steps")], env.env
        self.horizon = min(filter(None, limits), default=LONGEST_EPISODE)
        self.options: Callable[[], dict[str, Any] | None] = lambda: None
        self.targeting: Targeting | None = None

    def start_from(self, start: Any, demonstrations: Demonstrations) -> None:
        """``start`` is a `do`, or asks for one drawn from the demonstrations' own first states."""
        model: Any = getattr(self.env.unwrapped, "model", None)
        if not hasattr(model, "dynamics"):
            raise QueryError('Only an environment made from a CausalMDP can have its start set. Use start="targeted".')
        if not isinstance(start, str):
            self.options = lambda: {"do": Do.listed(start)}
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

    def reset(self) -> Any:
        return self.env.reset(seed=int(self.generator.integers(2**31)), options=self.options())[0]

    def run(self, actor: Actor) -> Trial:
        """The score starts at the switch, with a fresh horizon. Targeting that ends the episode is tried again."""
        trial, observation = Trial(), self.reset()
        for _ in range(5 if self.targeting else 0):
            assert self.targeting
            for _ in range(self.horizon // 2):
                if self.targeting.arrived(features := self.view(observation)):
                    break
                observation, _, terminated, *_ = self.env.step(self.targeting.steer(features))
                trial.steps += 1
                if terminated:
                    observation = None
                    break
            if observation is not None:
                break
            observation = self.reset()
        late = bool(self.targeting and trial.steps)
        for _ in range(self.horizon):
            trial.observations.append(observation)
            observation, reward, terminated, truncated, _ = self.env.step(actor(self.view(observation)))
            trial.total, trial.steps = trial.total + float(reward), trial.steps + 1
            if terminated or (truncated and not late):
                break
        return trial


def train_targeting(
    arena: Arena, actors: Sequence[Actor], features: np.ndarray, in_play: np.ndarray
) -> tuple[Targeting, int]:
    """A linear policy rewarded by the masks' disagreement, by the cross-entropy method. Also returns the steps spent.

    It has 100 episodes, as in the paper, and has arrived where the disagreement is in the top quarter of what they met.
    """
    actions, generator = actors[0].actions, arena.generator
    centre, scale = features.mean(axis=0), features.std(axis=0) + 1e-12
    seen: list[float] = []
    spent = 0

    def disagreement(features: np.ndarray) -> float:
        return float(np.var([actions.expected(actor.outputs(features)) for actor in actors], axis=0).sum())

    def steering(weights: np.ndarray) -> Callable[[np.ndarray], Any]:
        return lambda features: actions.decode(np.append(((features - centre) / scale)[in_play], 1) @ weights)

    def score(weights: np.ndarray) -> float:
        nonlocal spent
        observation, steer, total = arena.reset(), steering(weights), 0.0
        for step in range(arena.horizon // 2):
            features, spent = arena.view(observation), spent + 1
            if step % 5 == 0:
                seen.append(disagreement(features))
                total += seen[-1]
            observation, _, terminated, truncated, _ = arena.env.step(steer(features))
            if terminated or truncated:
                break
        return total

    mean, spread = np.zeros((in_play.sum() + 1, actions.outputs)), 1.0
    for _ in range(5):
        tried = mean + spread * generator.standard_normal((20, *mean.shape))
        best = tried[np.argsort([score(weights) for weights in tried])[-5:]]
        mean, spread = best.mean(axis=0), best.std(axis=0) + 0.05
    threshold = float(np.quantile(seen, 0.75))
    return Targeting(steering(mean), lambda features: disagreement(features) >= threshold), spent
