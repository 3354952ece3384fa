"""Gymnasium's LunarLander, flown by its own ``heuristic``, which reads all eight features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium
import numpy as np

from causal_rl.envs.confounders import PreviousActions, Sensor, SensorInput
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.studies.families.assembly import Named, assemble, expert_generator
from causal_rl.studies.families.extras import require_extra
from causal_rl.studies.tasks import Task

STATE = ("x", "y", "velocity_x", "velocity_y", "angle", "spin", "left_leg", "right_leg")
ACCELERATIONS = ("acceleration_x", "acceleration_y")
STEPS = 4000
LEFT_ENGINE, MAIN_ENGINE, RIGHT_ENGINE = 1, 2, 3


@dataclass(frozen=True)
class EpsilonGreedy:
    """A policy whose action is, with probability ``epsilon``, uniform over the ``actions``."""

    policy: Callable[[np.ndarray], int]
    actions: int
    epsilon: float
    generator: np.random.Generator

    def __call__(self, observation: np.ndarray) -> int:
        draw, random_action = self.generator.random(), int(self.generator.integers(self.actions))
        return random_action if draw < self.epsilon else self.policy(observation)


def plain(seed: int) -> Task:
    """Nothing is added, so the right mask keeps everything."""
    return assemble(_lander(), _heuristic(), STATE, seed, steps=STEPS)


def brake_lights(seed: int) -> Task:
    """Two noisy, nonlinear signs of the last action."""
    return assemble(_lit_lander(), _heuristic(), STATE, seed, steps=STEPS)


def sloppy(seed: int) -> Task:
    """As `brake_lights`, and a fifth of the expert's actions are random."""
    env = _lit_lander()
    return assemble(env, EpsilonGreedy(_heuristic(), 4, 0.2, expert_generator(seed)), STATE, seed, steps=STEPS)


def accelerations(seed: int) -> Task:
    """Two accelerations, which the demonstrations log a step early, so that they show the action of their own row."""
    env = Sensor(_lander(), ACCELERATIONS, lambda step: step.observation[2:4] - step.previous[2:4])
    task = assemble(env, _heuristic(), STATE, seed, steps=STEPS)
    return replace(task, demonstrations=_logged_early(task.demonstrations, ACCELERATIONS))


def smooth(seed: int) -> Task:
    """The continuous lander. The expert averages the heuristic with its last action, which is thus a true cause."""
    env, heuristic = PreviousActions(_lander(continuous=True)), _heuristic(continuous=True)

    def policy(features: np.ndarray) -> np.ndarray:
        return ((heuristic(features[:-2]) + features[-2:]) / 2).astype(np.float32)

    return assemble(env, policy, env.feature_names, seed, steps=STEPS)


def _lander(continuous: bool = False) -> gymnasium.Env:
    require_extra("box2d")
    return Named(gymnasium.make("LunarLander-v3", continuous=continuous), STATE)


def _heuristic(continuous: bool = False) -> Callable[[np.ndarray], Any]:
    """Gymnasium's heuristic takes an environment, only to ask whether it is continuous."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return partial(heuristic, SimpleNamespace(unwrapped=SimpleNamespace(continuous=continuous)))


def _lit_lander() -> gymnasium.Env:
    return Sensor(_lander(), ("main_light", "side_light"), _lights)


def _lights(step: SensorInput) -> np.ndarray:
    """Each light saturates, and keeps a little of its last glow."""
    action = step.action[0]
    firing = np.array([action == MAIN_ENGINE, float(action == RIGHT_ENGINE) - float(action == LEFT_ENGINE)])
    return np.tanh(1.5 * firing + 0.3 * step.reading) + step.rng.normal(0, 0.1, 2)


def _logged_early(demonstrations: Demonstrations, names: tuple[str, ...]) -> Demonstrations:
    """The features ``names`` come from the next row. The last row of an episode has none, and is left out."""
    rows = np.flatnonzero(np.diff(demonstrations.episode) == 0)
    early = np.isin(demonstrations.features, names)
    observations = np.where(early, demonstrations.observations[rows + 1], demonstrations.observations[rows])
    actions, episode = demonstrations.actions[rows], demonstrations.episode[rows]
    return Demonstrations(observations, actions, episode, demonstrations.features)
