"""Imitation from images: MiniGrid and MinAtar, with an action drawn below the frame.

Each expert is a function of one frame. It also returns an action for a frame patched together from several.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit
from minigrid.core.constants import DIR_TO_VEC
from minigrid.core.grid import Grid
from minigrid.core.world_object import Goal
from minigrid.envs import EmptyEnv

from causal_rl.envs.drawn import DrawnAction
from causal_rl.imitation.recording import record
from causal_rl.studies.families.extras import require_extra
from causal_rl.studies.tasks import Task

TRANSITIONS = 4000

ROOM, TILE, ROOM_STEPS = 8, 6, 40
"""With the strip a frame is 54 × 48, and each cell of the default grid is one tile."""
TURN_LEFT, TURN_RIGHT, FORWARD = range(3)

MINATAR_STEPS = 150
STAY, LEFT, RIGHT = range(3)
UP, DOWN = 1, 2
PADDLE, BALL, TRAIL = range(3)
CHICKEN, CAR, SPEEDS = 0, 1, slice(2, None)
CROSSING = 4
"""The column in which the chicken crosses."""


class GoalRoom(EmptyEnv):
    """MiniGrid's empty room in RGB, from above. The start is random, and the goal is in a random corner."""

    def __init__(self) -> None:
        super().__init__(size=ROOM, agent_start_pos=None, max_steps=ROOM_STEPS)
        self.action_space = Discrete(3)
        self.observation_space = Box(0, 255, (ROOM * TILE, ROOM * TILE, 3), np.uint8)

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        self.put_obj(Goal(), *self.np_random.choice([1, ROOM - 2], 2))
        self.place_agent()
        self._background = self.grid.render(TILE, (-1, -1))

    def gen_obs(self) -> np.ndarray:
        """The frame that MiniGrid renders without highlights. Only the agent's tile is drawn again."""
        frame, (x, y) = self._background.copy(), self.agent_pos
        tile = Grid.render_tile(self.grid.get(x, y), self.agent_dir, tile_size=TILE)
        frame[y * TILE : (y + 1) * TILE, x * TILE : (x + 1) * TILE] = tile
        return frame


class MinAtar(gymnasium.Env):
    """A MinAtar game with its minimal actions. As in MinAtar, one action in ten is replaced by the one before.

    MinAtar's own environment carries that action across ``reset``, so there a seed does not fix the episode.
    """

    def __init__(self, game: str) -> None:
        require_extra("minatar")
        from minatar import Environment

        self._game = Environment(game)
        self._actions = self._game.minimal_action_set()
        self.action_space = Discrete(len(self._actions))
        self.observation_space = Box(0, 1, self._game.state_shape(), np.uint8)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._game.seed(int(self.np_random.integers(2**32)))
        self._game.last_action = 0
        self._game.reset()
        return self._game.state().astype(np.uint8), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward, terminated = self._game.act(self._actions[action])
        return self._game.state().astype(np.uint8), float(reward), bool(terminated), False, {}


def walk_to_goal(frame: np.ndarray) -> int:
    """Go forward if that nears the goal, or turn to it. The agent is the reddest tile, and the goal the greenest."""
    floor = frame[TILE : (ROOM - 1) * TILE, TILE : (ROOM - 1) * TILE].astype(np.int64)
    tiles = floor.reshape(ROOM - 2, TILE, ROOM - 2, TILE, 3).transpose(2, 0, 1, 3, 4)
    redness = (tiles[..., 0] - tiles[..., 1]).sum(axis=(2, 3))
    agent, goal = _brightest(redness), _brightest(-redness)
    heading = int(np.abs(_agent_tiles() - tiles[agent]).sum(axis=(1, 2, 3)).argmin())
    way = np.subtract(goal, agent)
    if way @ DIR_TO_VEC[heading] > 0:
        return FORWARD
    return TURN_LEFT if way @ DIR_TO_VEC[heading - 1] > 0 else TURN_RIGHT


def return_ball(frame: np.ndarray) -> int:
    """Breakout: move to where a falling ball will come down, and to the middle while it rises."""
    paddle = int(frame[9, :, PADDLE].argmax())
    (y, x), (last_y, last_x) = _brightest(frame[:10, :, BALL]), _brightest(frame[:10, :, TRAIL])
    if y > last_y or y == last_y < 8:
        rightwards = x > last_x or x == last_x == 0
        unfolded = (x + (8 - y) * (1 if rightwards else -1)) % 20
        target = min(unfolded, 19 - unfolded)
    else:
        target = 4
    return STAY if target == paddle else LEFT if target < paddle else RIGHT


def cross_road(frame: np.ndarray) -> int:
    """Freeway: go up if the next lane is clear. Otherwise wait, or step back from a car that is about to hit."""
    lane = int(frame[:10, CROSSING, CHICKEN].argmax())
    if not _car_is_near(frame, lane - 1):
        return UP
    return DOWN if _car_is_near(frame, lane) and not _car_is_near(frame, lane + 1) else STAY


def _car_is_near(frame: np.ndarray, lane: int) -> bool:
    """Whether a car could be on the crossing within three steps. The channel of its trail shows how slow it is."""
    if not 1 <= lane <= 8:
        return False
    cars, trails = frame[lane, :, CAR], frame[lane, :, SPEEDS]
    return bool(cars[CROSSING]) or any(
        (cars[CROSSING + side] and trails[CROSSING + 2 * side].any())
        or (cars[CROSSING + 2 * side] and trails[CROSSING + 3 * side, 0])
        for side in (-1, 1)
    )


def _brightest(plane: np.ndarray) -> tuple[int, int]:
    """The place of the first greatest entry."""
    return divmod(int(plane.argmax()), plane.shape[1])


@cache
def _agent_tiles() -> np.ndarray:
    """The agent on the floor, in each of its four headings."""
    return np.array([Grid.render_tile(None, heading, tile_size=TILE) for heading in range(4)]).astype(np.int64)


def _minatar(game: str) -> gymnasium.Env:
    return TimeLimit(MinAtar(game), MINATAR_STEPS)


@dataclass(frozen=True)
class _Game:
    """An environment, its expert, and indices of the bytes that the expert reads, which never include the strip."""

    env: Callable[[], gymnasium.Env]
    expert: Callable[[np.ndarray], int]
    reads: tuple[Any, ...]


_ROOM = _Game(GoalRoom, walk_to_goal, (np.s_[TILE : (ROOM - 1) * TILE, TILE : (ROOM - 1) * TILE],))
_BREAKOUT = _Game(partial(_minatar, "breakout"), return_ball, (np.s_[9, :, PADDLE], np.s_[:10, :, [BALL, TRAIL]]))
_FREEWAY = _Game(
    partial(_minatar, "freeway"),
    cross_road,
    (
        np.s_[:10, CROSSING, CHICKEN],
        np.s_[1:9, CROSSING - 2 : CROSSING + 3],
        np.s_[1:9, [CROSSING - 3, CROSSING + 3], SPEEDS.start],
    ),
)


def _task(games: Sequence[_Game], seed: int, *, leak: bool) -> Task:
    """The games take turns by ``seed``. The strip shows the previous action, or with ``leak`` the present one."""
    game = games[seed % len(games)]
    env = DrawnAction(game.env(), game.expert if leak else None)
    demonstrations = record(env, game.expert, transitions=TRANSITIONS, seed=seed)
    env.expert = None
    features, regions = demonstrations.features, demonstrations.regions
    assert regions is not None
    read = np.zeros(regions.shape, bool)
    for index in game.reads:
        read[index] = True
    varies = np.ptp(demonstrations.observations, axis=0) > 0
    causes, confounders = (
        tuple(features[at] for at in np.unique(regions[part])) for part in (read & varies, env.drawn)
    )
    noise = tuple(name for name in features if name not in causes + confounders)
    return Task(env, demonstrations, game.expert, features, causes, needed=(), confounders=confounders, noise=noise)


MINATAR_FAMILIES: dict[str, Callable[[int], Task]] = {
    "minatar-action": partial(_task, [_BREAKOUT, _FREEWAY], leak=False),
    "minatar-leak": partial(_task, [_BREAKOUT, _FREEWAY], leak=True),
}
IMAGE_FAMILIES: dict[str, Callable[[int], Task]] = {
    "minigrid-action": partial(_task, [_ROOM], leak=False),
    "minigrid-leak": partial(_task, [_ROOM], leak=True),
    **MINATAR_FAMILIES,
}
