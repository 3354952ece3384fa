"""A point mass in the plane, which a PD controller takes to a new goal in each episode."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.wrappers import TimeLimit

from causal_rl.envs.confounders import Sensor, SensorInput
from causal_rl.studies.families.assembly import assemble
from causal_rl.studies.tasks import Task

STATE = ("x", "y", "velocity_x", "velocity_y", "goal_x", "goal_y")
DISPLAY = ("display[0]", "display[1]")
POSITION, VELOCITY, GOAL = slice(0, 2), slice(2, 4), slice(4, 6)
TIME_STEP = 0.1
TIME_LIMIT = 50


class PointMass(gymnasium.Env):
    """The action is an acceleration, which gusts disturb. A step costs the squared distance to the goal."""

    feature_names = STATE

    def __init__(self) -> None:
        self.observation_space = Box(-np.inf, np.inf, (len(STATE),), np.float64)
        self.action_space = Box(-3, 3, (2,))
        self._state = np.zeros(len(STATE))

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = self.np_random.uniform(-1, 1, len(STATE))
        self._state[VELOCITY] *= 0.5
        return self._state.copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        state = self._state
        state[VELOCITY] += TIME_STEP * (np.clip(action, -3, 3) + self.np_random.normal(0, 0.3, 2))
        state[POSITION] += TIME_STEP * state[VELOCITY]
        return state.copy(), -float(np.sum((state[GOAL] - state[POSITION]) ** 2)), False, False, {}


def pd_control(state: np.ndarray) -> np.ndarray:
    """A spring to the goal, and a damper."""
    return np.clip(4 * (state[GOAL] - state[POSITION]) - 3 * state[VELOCITY], -3, 3).astype(np.float32)


def with_display(seed: int) -> Task:
    """A display of the way to the goal. Outside the demonstrations it points to another goal."""
    demonstrated_in = Sensor(_point_mass(), DISPLAY, lambda step: step.observation[GOAL] - step.observation[POSITION])
    env = Sensor(_point_mass(), DISPLAY, _way_to_another_goal)
    return assemble(env, pd_control, STATE, seed, demonstrated_in=demonstrated_in)


def with_duplicate(seed: int) -> Task:
    """An exact copy of one coordinate of the goal, in the demonstrations and outside them."""
    env = Sensor(_point_mass(), ["goal_x_copy"], lambda step: step.observation[GOAL][0])
    return assemble(env, pd_control, STATE, seed, twins=("goal_x", "goal_x_copy"))


def _point_mass() -> gymnasium.Env:
    return TimeLimit(PointMass(), TIME_LIMIT)


def _way_to_another_goal(step: SensorInput) -> np.ndarray:
    goal = step.reading + step.previous[POSITION] if step.elapsed else step.rng.uniform(-1, 1, 2)
    return goal - step.observation[POSITION]
