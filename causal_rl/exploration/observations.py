"""Which environments have a table, and how their observations and actions are numbered in it."""

import importlib
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from causal_rl.bridges.environment import CausalEnv
from causal_rl.bridges.time_limits import own_time_limit
from causal_rl.errors import ModelError, QueryError, listing
from causal_rl.interventions.episodes import unused
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.policies import as_step
from causal_rl.scm.timed import FOREVER
from causal_rl.scm.world import World

MOST_ACTIONS = 10_000
MOST_VALUES = 2**24
"""A Q table with more entries than this has rows for the states that were seen, and not for all that were declared."""

_AGENT = 10
"""MiniGrid's code for the agent's cell, which the whole grid has and the agent's own view lacks."""

_DISCRETE = spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary
Levels = dict[str, range]


@dataclass(frozen=True)
class Layout:
    """The values along each axis of a Q table. The first of ``levels`` is the step if the task is ``timed``.

    A MiniGrid picture has no ``levels``. ``named`` says that the names are a model's own. ``action_form`` is the
    shape of the environment's action space.
    """

    levels: Levels
    actions: Levels
    timed: bool = False
    named: bool = False
    action_form: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.levels.values()))

    @property
    def observed(self) -> Levels:
        """The ``levels`` but for the step."""
        return dict(list(self.levels.items())[self.timed :])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def action_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.actions.values()))

    @property
    def choices(self) -> np.ndarray:
        """The value of each action variable, in a row for each joint action."""
        return np.stack(np.meshgrid(*self.actions.values(), indexing="ij"), -1).reshape(-1, len(self.actions))

    @property
    def listed(self) -> bool:
        return bool(self.levels) and math.prod(self.shape + self.action_shape) <= MOST_VALUES

    def key(self, observation: Any, step: int = 0) -> tuple[int, ...]:
        """An observation as whole numbers, one for each axis."""
        clock = (min(step, self.shape[0] - 1),) if self.timed else ()
        return (*clock, *_numbers(observation))

    def read(self, observation: Any, step: int | None, width: int) -> tuple[int, ...]:
        """The `key` of an observation from a user, which must have ``width`` numbers. On a model it may be by name."""
        names = list(self.observed)
        if self.named and isinstance(observation, Mapping):
            if observation.keys() != set(names):
                raise QueryError(
                    f"An observation holds {listing(names)}, not {listing(observation)}. Give each a value."
                )
            observation = [observation[name] for name in names]
        key = self.key(observation, as_step(step) if self.timed else 0)
        if self.levels and len(key) != width:
            raise QueryError(
                f"The observation {observation!r} does not fit. Give a value for each of {listing(names)}."
            )
        if not self.levels and (len(key) != width or not _shows_agent(observation)):
            raise QueryError(
                "This observation is not a whole grid like those that were explored. Use the same task and wrappers. "
                "A MiniGrid id is explored under minigrid.wrappers.FullyObsWrapper."
            )
        return key

    def action(self, choice: np.ndarray) -> Any:
        """A row of `choices`, as a member of the environment's action space."""
        return choice.reshape(self.action_form) if self.action_form else choice.item()

    def places(self, keys: np.ndarray) -> np.ndarray:
        """Where each row of keys lies in the flattened table."""
        lows = [levels.start for levels in self.levels.values()]
        return np.ravel_multi_index(tuple((keys - lows).T), self.shape)

    def spread(self, keys: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The rows of the seen states, in a table with one for every state. The others are 0."""
        table = np.zeros((self.size, *rows.shape[1:]), rows.dtype)
        table[self.places(keys)] = rows
        return table


def _numbers(observation: Any) -> list[int]:
    if isinstance(observation, int | np.integer):
        return [int(observation)]
    if isinstance(observation, str):  # MiniGrid's mission.
        return [zlib.crc32(observation.encode())]
    if isinstance(observation, Mapping):
        observation = [observation[name] for name in sorted(observation)]
    if isinstance(observation, tuple | list):
        return [number for part in observation for number in _numbers(part)]
    return np.ravel(observation).tolist()


def _shows_agent(observation: Any) -> bool:
    picture = observation.get("image") if isinstance(observation, Mapping) else observation
    return bool(np.any(np.atleast_1d(np.asarray(picture))[..., 0] == _AGENT))


def as_environment(env: Any, time_limit: int | None = None) -> gymnasium.Env:
    """A model, a Gymnasium environment or the id of one. A MiniGrid id gives the fully observed environment.

    ``time_limit`` takes the place of the limit that a model or an id comes with. An environment's own stays.
    """
    if isinstance(env, CausalMDP):
        return CausalEnv(env, time_limit)
    if isinstance(env, str):
        grid = env.startswith(("MiniGrid-", "BabyAI-"))
        wrap = importlib.import_module("minigrid.wrappers").FullyObsWrapper if grid else lambda made: made
        settings: dict[str, Any] = {"max_steps": time_limit} if grid and time_limit else {}
        try:
            return wrap(gymnasium.make(env, max_episode_steps=time_limit, **settings))
        except (gymnasium.error.Error, ModuleNotFoundError) as error:
            raise ModelError(f"Gymnasium cannot make `{env}`. {error}") from None
    if not isinstance(env, gymnasium.Env):
        hint = "Call it first." if callable(env) else "From a vector environment, pass one copy."
        raise ModelError(f"Expected a CausalMDP, a Gymnasium environment or its id, not {env!r}. {hint}")
    if time_limit and (own := own_time_limit(env)) and own < time_limit:
        raise QueryError(
            f"This environment cuts episodes after {own:,} steps, and time_limit={time_limit:,} cannot lift that. "
            "Make it with the longer limit, or pass its id or its model."
        )
    return env


def is_full_grid(env: gymnasium.Env) -> bool:
    """Whether this is MiniGrid's whole grid, as its cells' codes."""
    while isinstance(env, gymnasium.Wrapper):
        if type(env).__name__ == "FullyObsWrapper":
            return True
        if isinstance(env, gymnasium.ObservationWrapper) and type(env).__name__ != "ImgObsWrapper":
            return False
        env = env.env
    return False


def is_rich(env: gymnasium.Env) -> bool:
    """Whether the observations call for a network: a `Box`, or a picture in a `Dict`."""
    space = env.observation_space
    picture = space.spaces.get("image") if isinstance(space, spaces.Dict) else space
    return isinstance(picture, spaces.Box) and not is_full_grid(env)


def layout_of(env: gymnasium.Env) -> Layout:
    if not isinstance(env.action_space, spaces.Discrete | spaces.MultiDiscrete):
        raise QueryError(
            f"`explore` needs Discrete or MultiDiscrete actions, not {env.action_space}. Declare them as Discrete, or "
            "wrap the environment in gymnasium.wrappers.DiscretizeAction."
        )
    actions, form = _levels(env.action_space, "action"), env.action_space.shape or ()
    if (count := math.prod(map(len, actions.values()))) > MOST_ACTIONS:
        raise QueryError(f"There are {count:,} joint actions, and a table takes {MOST_ACTIONS:,}. Declare fewer.")
    if is_full_grid(env):
        return Layout({}, actions, action_form=form)
    levels, core = _levels(env.observation_space, "state"), env.unwrapped
    if not isinstance(core, CausalEnv):
        return Layout(levels, actions, action_form=form)
    model, world = core.model, World(core.model)
    same_spaces = (env.observation_space, env.action_space) == (core.observation_space, core.action_space)
    if named := same_spaces and bool(model.observe):
        levels = dict(zip(model.observe, levels.values(), strict=True))
        actions = dict(zip(model.action, actions.values(), strict=True))
    steps = model.horizon or (world.settles + 1 if world.next_change(0) < FOREVER else 0)
    clock = {unused("step", levels): range(steps)} if steps else {}
    return Layout(clock | levels, actions, bool(steps), named, form)


def _levels(space: spaces.Space, name: str, prefix: str = "") -> Levels:
    """An axis for each number in a member of ``space``. The keys of an inner `Dict` take the ``prefix`` of its own."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = (
            {f"{prefix}{key}": space[key] for key in sorted(space.spaces)}
            if isinstance(space, spaces.Dict)
            else {f"{name}_{index}": part for index, part in enumerate(space)}
        )
        axes: Levels = {}
        for label, part in parts.items():
            for key, levels in _levels(part, label, f"{label}_").items():
                axes[unused(key, axes)] = levels
        return axes
    if not isinstance(space, _DISCRETE):
        raise QueryError(
            f"`explore` cannot tabulate the observation `{name}`, a {space}. Make it Discrete, or flatten the whole "
            "observation to a Box with gymnasium.wrappers.FlattenObservation, which a network then learns from."
        )
    if isinstance(space, spaces.Discrete):
        return {name: range(int(space.start), int(space.start + space.n))}
    starts, sizes = (space.start, space.nvec) if isinstance(space, spaces.MultiDiscrete) else (0, 2)
    pairs = zip(*(np.broadcast_to(part, space.shape).ravel().tolist() for part in (starts, sizes)), strict=True)
    return {f"{name}_{index}": range(start, start + size) for index, (start, size) in enumerate(pairs)}
