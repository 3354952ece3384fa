"""Empty rooms with the two oracles that the paper's theory assumes: the optimal policy, and a route to every state."""

import functools
from dataclasses import dataclass

import numpy as np

from causal_rl.envs.grids import Cell, gridworld
from causal_rl.exploration.loop import Episode, Explorer, Schedule, run
from causal_rl.interventions.options import target
from causal_rl.interventions.solutions import solve
from causal_rl.scm.model import CausalMDP

MOVES = 4
OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))


@dataclass(frozen=True)
class Room:
    """Each step costs 1 until the exit. ``cells`` holds the row and column of each cell's number.

    ``following[cell, move]`` is where a move leads, and ``routes[goal, cell]`` is the move to make towards a goal.
    """

    model: CausalMDP
    shape: Cell
    start: int
    exit: int
    cells: np.ndarray
    following: np.ndarray
    q: np.ndarray
    policy: np.ndarray
    routes: np.ndarray


@functools.cache
def room(shape: Cell, start: Cell, exit: Cell) -> Room:
    model = gridworld(*shape, start=start, goals=[exit], goal_reward=0, step_reward=-1, discount=1, time_limit=None)
    cells, q = np.array(list(np.ndindex(shape))), solve(model).q.reshape(-1, MOVES).round()
    routes = np.array([np.ravel(target(model, {"row": row, "col": col}).policy) for row, col in cells])
    following = np.ravel_multi_index(tuple((cells[:, None] + OFFSETS).T), shape, mode="clip").T
    first, last = (int(np.ravel_multi_index(cell, shape)) for cell in (start, exit))
    return Room(model, shape, first, last, cells, following, q, q.argmax(axis=1), routes)


class Visit:
    """A room as an environment whose observation is the cell's number. ``noise[cell, move]`` is a reward's sd."""

    def __init__(self, place: Room, noise: np.ndarray, generator: np.random.Generator) -> None:
        self.place, self._noise, self._generator = place, noise, generator
        self._cell, self._episode, self._steps = place.start, Episode(None, over=True), 0

    def reset(self) -> tuple[int, None]:
        self._cell = self.place.start
        return self._cell, None

    def step(self, move: int, /) -> tuple[int, float, bool, bool, None]:
        reward = -1 + self._noise[self._cell, move] * self._generator.standard_normal()
        self._cell = self.place.following[self._cell, move]
        return self._cell, reward, self._cell == self.place.exit, False, None

    def go_on(self, explorer: Explorer, until: int) -> None:
        """Target and execute until so many steps have been taken in all."""
        self._episode, self._steps = run(self, explorer, Schedule(), self._episode, until - self._steps), until
