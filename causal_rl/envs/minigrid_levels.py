"""Procedurally generated MiniGrid as a level family. MiniGrid lays each level out, and a compiled kernel plays it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, TransformObservation
from minigrid.core import world_object as objects
from minigrid.envs import MultiRoomEnv
from minigrid.minigrid_env import MiniGridEnv

from causal_rl.envs import minigrid_rules as rules
from causal_rl.envs.level_family import LevelFamily, Outcome
from causal_rl.errors import QueryError, suggestion
from causal_rl.scm.domains import as_count

Source = str | Callable[[], gymnasium.Env]
"""A name in `ROOMS`, the id of a MiniGrid environment, or a function that makes one."""
ROOMS = {"rooms-1-4": (1, 4), "rooms-2-6": (2, 6)}
"""MultiRoom with the number of rooms drawn from a range, so that some levels are far harder than others."""
LARGEST_ROOM = 7
LAYOUTS_KEPT = 20_000
MOST_TRIES = 20
WIDEST_VIEW = 61
HIGHEST_CODES = (rules.LAVA, rules.GREY, rules.LOCKED)
_RULES = ("step", "reset", "_reward", "front_pos", "dir_vec", "gen_obs", "gen_obs_grid", "get_view_exts")
_OBJECTS = {
    objects.Wall,
    objects.Floor,
    objects.Door,
    objects.Key,
    objects.Ball,
    objects.Box,
    objects.Goal,
    objects.Lava,
}
_WAY_OUT = "which the compiled kernel does not know. Use `stock_minigrid_levels`."


@dataclass(frozen=True, eq=False)
class _Level:
    cells: np.ndarray
    agent: np.ndarray
    view: np.ndarray


class MiniGridLevels(LevelFamily):
    """``copies`` of a MiniGrid environment that has the standard rules and objects. An observation is its ``image``.

    Steps match MiniGrid's exactly. A level is laid out when it is first played, and the latest 20,000 are kept.
    """

    def __init__(self, source: Source, copies: int = 64) -> None:
        env = _make(source)
        while isinstance(env, OrderEnforcing | PassiveEnvChecker):
            env = env.env
        if isinstance(env, gymnasium.Wrapper):
            raise QueryError(f"The environment has a {type(env).__name__} around it, {_WAY_OUT}")
        for rule in _RULES:
            if rule in vars(env) or getattr(type(env), rule) is not getattr(MiniGridEnv, rule):
                raise QueryError(f"{type(env).__name__} has its own `{rule}`, {_WAY_OUT}")
        if env.agent_view_size > WIDEST_VIEW:
            raise QueryError(f"The view is over {WIDEST_VIEW} cells wide, {_WAY_OUT}")
        super().__init__(copies, _view_space(env), env.action_space)
        self._level = lru_cache(LAYOUTS_KEPT)(partial(_lay_out, env))
        border = env.agent_view_size
        self._grids = np.empty((self.num_envs, env.width + 2 * border, env.height + 2 * border, 3), np.uint8)
        self._grids[:] = rules.WALL, rules.GREY, 0
        self._insides = self._grids[:, border:-border, border:-border]
        self._agents = np.zeros((self.num_envs, rules.SEES_THROUGH + 1), np.int64)

    def unseen(self, training: Sequence[int], count: int) -> list[int]:
        """The first ``count`` levels after ``training`` whose layouts are not among its own. Seeds can share one."""
        seen, first = set(map(self._layout, training)), max(training) + 1
        tried = range(first, first + MOST_TRIES * as_count(count, "count", 1))
        found = list(islice((level for level in tried if self._layout(level) not in seen), count))
        if len(found) < count:
            raise QueryError(
                f"Only {len(found):,} of the next {len(tried):,} levels have a layout that the training levels lack. "
                "Train on fewer levels, or pick an environment with more layouts."
            )
        return found

    def _layout(self, level: int) -> tuple:
        """Equal for two levels that differ only by a shift and a turn, and so look the same to the agent."""
        cells, agent = (laid := self._level(level)).cells.copy(), laid.agent
        border = self._observations.shape[1]
        cells[agent[rules.X] - border, agent[rules.Y] - border, 2] = 255
        turned = np.rot90(cells, -agent[rules.DIRECTION])
        xs, ys, _ = np.nonzero(turned != (rules.EMPTY, 0, 0))
        cropped = turned[xs.min() : xs.max() + 1, ys.min() : ys.max() + 1]
        return cropped.shape, cropped.tobytes()

    def _start(self, copy: int, level: int) -> int:
        laid = self._level(level)
        self._insides[copy], self._agents[copy], self._observations[copy] = laid.cells, laid.agent, laid.view
        return level

    def _advance(self, actions: np.ndarray) -> Outcome:
        return rules.advance(self._grids, self._agents, actions.astype(np.int64), self._observations)


def stock_minigrid_levels(source: Source, copies: int = 64) -> SyncVectorEnv:
    """The same family with MiniGrid itself taking the steps. It is slower, and takes any rules and wrappers."""
    makers = [partial(stock_minigrid, source)] * as_count(copies, "copies", 1)
    return SyncVectorEnv(makers, autoreset_mode=AutoresetMode.DISABLED)


def stock_minigrid(source: Source) -> gymnasium.Env:
    """One environment whose observation is MiniGrid's ``image``, with the codes' true bounds."""
    env = _make(source)
    return TransformObservation(env, lambda observation: observation["image"], _view_space(env.unwrapped))


def _make(source: Source) -> Any:
    """A `MiniGridEnv`, perhaps in wrappers."""
    if isinstance(source, str) and source in ROOMS:
        return MultiRoomEnv(*ROOMS[source], LARGEST_ROOM)
    if isinstance(source, str) and source not in gymnasium.registry:
        known = [*ROOMS, *(name for name in gymnasium.registry if name.startswith("MiniGrid-"))]
        raise QueryError(f"There is no MiniGrid environment `{source}`. {suggestion(source, known)}")
    env = gymnasium.make(source, disable_env_checker=True) if isinstance(source, str) else source()
    if not isinstance(env.unwrapped, MiniGridEnv):
        raise QueryError(f"{type(env.unwrapped).__name__} is not a MiniGrid environment.")
    return env


def _view_space(env: MiniGridEnv) -> Box:
    size = env.agent_view_size
    return Box(0, np.tile(np.array(HIGHEST_CODES, np.uint8), (size, size, 1)), dtype=np.uint8)


def _lay_out(env: MiniGridEnv, level: int) -> _Level:
    view = env.reset(seed=level)[0]["image"]
    for cell in filter(None, env.grid.grid):
        if type(cell) not in _OBJECTS or cell.contains:
            what = "a box with something in it" if cell.contains else f"a {type(cell).__name__}"
            raise QueryError(f"Level {level} has {what}, {_WAY_OUT}")
    x, y = np.add(env.agent_pos, env.agent_view_size)
    agent = np.array([x, y, env.agent_dir, rules.EMPTY, 0, 0, env.max_steps, env.see_through_walls], np.int64)
    return _Level(env.grid.encode(), agent, view)
