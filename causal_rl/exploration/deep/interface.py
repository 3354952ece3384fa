"""An environment's observations as arrays, and its actions as numbers from 0."""

import itertools
import math
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from causal_rl.bridges.environment import CausalEnv
from causal_rl.errors import QueryError

MOST_ACTIONS = 1024


@dataclass(frozen=True)
class Interface:
    """All that a learner needs to know of an environment, in terms that JSON can hold.

    Bytes stay bytes, and other numbers become float32. ``cells`` marks MiniGrid's codes for object, colour and state.
    """

    shape: list[int]
    dtype: str
    cells: bool
    actions: list[Any]
    variables: list[str]
    """The names of an observation's entries, if the environment is a model's."""

    def read(self, observations: Any) -> np.ndarray:
        """A copy of one observation, or of a batch. A MiniGrid observation is read for its image."""
        try:
            given = np.asarray(_images(observations))
            array = given.astype(self.dtype, order="C")
        except (KeyError, TypeError, ValueError) as error:
            raise QueryError(
                f"An observation is an array of numbers with the shape {tuple(self.shape)}, and these are not "
                f"({type(error).__name__}: {error}). Of what `reset` or `step` returns, pass only the first item."
            ) from None
        axes = given.ndim - len(self.shape)
        if axes not in (0, 1) or list(given.shape[axes:]) != self.shape:
            raise QueryError(f"An observation has the shape {tuple(self.shape)}, and these have {given.shape}.")
        if self.dtype == "uint8" and given.dtype != np.uint8 and (array != given).any():
            raise QueryError("Observations are whole numbers from 0 to 255, and these are not. Pass them unscaled.")
        if self.dtype != "uint8" and not np.isfinite(array).all():
            raise QueryError("An observation holds NaN or infinity. Clip or replace it before it reaches the learner.")
        return array

    def action(self, number: int) -> Any:
        action = self.actions[number]
        return np.array(action) if isinstance(action, list) else action

    def numbers(self, actions: Any) -> np.ndarray:
        """The number of each of a sequence of actions."""
        known = {tuple(np.ravel(action)): number for number, action in enumerate(self.actions)}
        try:
            return np.array([known[tuple(np.ravel(action).tolist())] for action in actions])
        except KeyError as error:
            raise QueryError(f"{list(error.args[0])} is not one of the environment's actions.") from None


def interface_of(env: gymnasium.Env) -> Interface:
    space = env.observation_space
    if isinstance(space, spaces.Dict) and "image" in space.spaces and _is_minigrid(env):
        if space.spaces.keys() <= {"image", "direction", "mission"}:
            space = space["image"]
    if not isinstance(space, spaces.Box | spaces.MultiDiscrete | spaces.MultiBinary):
        raise QueryError(f"Deep exploration reads arrays, not {space}. Wrap the environment in FlattenObservation.")
    whole = isinstance(space, spaces.Box) and space.dtype.kind in "iub"
    as_bytes = whole and space.low.min() >= 0 and space.high.max() <= 255  # type: ignore[union-attr]
    cells = as_bytes and _is_minigrid(env) and space.shape in _grid_shapes(env)
    model = env.unwrapped if isinstance(env.unwrapped, CausalEnv) else None
    variables = list(model.observed) if model and model.observation_space is space else []
    dtype = "uint8" if as_bytes else "float32"
    return Interface(list(space.shape), dtype, bool(cells), _actions(env.action_space), variables)


def _images(observations: Any) -> Any:
    if isinstance(observations, list | tuple) and observations and isinstance(observations[0], Mapping):
        return [observation["image"] for observation in observations]
    return observations["image"] if isinstance(observations, Mapping) else observations


def _is_minigrid(env: gymnasium.Env) -> bool:
    module = sys.modules.get("minigrid.minigrid_env")
    return module is not None and isinstance(env.unwrapped, module.MiniGridEnv)


def _grid_shapes(env: gymnasium.Env) -> list[tuple[int, int, int]]:
    """The agent's view and the whole grid, as codes. A picture of either has many pixels to a cell."""
    view, width, height = map(env.get_wrapper_attr, ("agent_view_size", "width", "height"))
    return [(view, view, 3), (width, height, 3)]


def _actions(space: spaces.Space) -> list[Any]:
    if not isinstance(space, spaces.Discrete | spaces.MultiDiscrete) or len(shape := space.shape or ()) > 1:
        raise QueryError(f"Q-learning needs discrete actions, not {space}. Wrap the environment in DiscretizeAction.")
    sizes = np.ravel(space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n).tolist()
    if (count := math.prod(sizes)) > MOST_ACTIONS:
        raise QueryError(f"There are {count:,} actions, and a network scores at most {MOST_ACTIONS:,}. Use fewer.")
    joint = np.array(list(itertools.product(*map(range, sizes)))) + space.start
    return joint.reshape(-1, *shape).tolist()
