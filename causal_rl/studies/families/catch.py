"""Catch in flattened pixels, with the last action drawn under the board."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.wrappers import TimeLimit

from causal_rl.studies.families.assembly import assemble
from causal_rl.studies.tasks import Task

ROWS, COLUMNS = 10, 5
BALLS = 10
PIXELS = tuple(f"pixel_{row}_{column}" for row in range(ROWS + 1) for column in range(COLUMNS))
BOARD, STRIP = PIXELS[:-COLUMNS], PIXELS[-COLUMNS:]


class Catch(gymnasium.Env):
    """Balls fall one at a time, and the paddle in the board's last row goes left, stays or goes right.

    A catch pays 1 and a miss −1. The middle three pixels of an extra row show the last action.
    """

    feature_names = PIXELS

    def __init__(self) -> None:
        self.observation_space = Box(0, 1, (len(PIXELS),), np.float64)
        self.action_space = Discrete(3)
        self._row = self._column = self._paddle = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._row = 0
        self._column, self._paddle = self.np_random.integers(COLUMNS, size=2).tolist()
        return self._frame(int(self.np_random.integers(3))), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._paddle = min(max(self._paddle + int(action) - 1, 0), COLUMNS - 1)
        self._row += 1
        reward = 0.0
        if self._row == ROWS - 1:
            reward = 1.0 if self._paddle == self._column else -1.0
            self._row, self._column = 0, int(self.np_random.integers(COLUMNS))
        return self._frame(int(action)), reward, False, False, {}

    def _frame(self, action: int) -> np.ndarray:
        frame = np.zeros((ROWS + 1, COLUMNS))
        frame[self._row, self._column] = frame[ROWS - 1, self._paddle] = frame[ROWS, 1 + action] = 1
        return frame.ravel()


def catch(seed: int) -> Task:
    """Each pixel is a group of its own. The two corners of the extra row are always dark, and count as noise.

    Any one pixel of the board follows from the others, so all are twins.
    """
    env = TimeLimit(Catch(), BALLS * (ROWS - 1))
    return assemble(env, _follow_ball, BOARD, seed, noise=(STRIP[0], STRIP[-1]), twins=BOARD)


def _follow_ball(pixels: np.ndarray) -> int:
    """Move the paddle's centre of brightness towards the ball's."""
    board = pixels.reshape(ROWS, COLUMNS)
    gap = (board[:-1].sum(axis=0) - board[-1]) @ np.arange(1, COLUMNS + 1)
    return 1 + int(gap > 0.5) - int(gap < -0.5)
