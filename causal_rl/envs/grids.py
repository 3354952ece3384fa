"""Gridworlds. The state is ``row`` and ``col`` from the top left, and ``move`` is up, right, down or left."""

from collections.abc import Iterable

import numpy as np
from gymnasium.spaces import Discrete

from causal_rl.errors import ModelError
from causal_rl.scm.distributions import Categorical, Normal
from causal_rl.scm.domains import as_count
from causal_rl.scm.model import CausalMDP

Cell = tuple[int, int]
UP, RIGHT, DOWN, LEFT = range(4)


def _down(heading: int) -> int:
    return (heading == DOWN) - (heading == UP)


def _across(heading: int) -> int:
    return (heading == RIGHT) - (heading == LEFT)


def gridworld(
    rows: int = 5,
    cols: int | None = None,
    *,
    start: Cell = (0, 0),
    goals: Iterable[Cell] | None = None,
    walls: Iterable[Cell] = (),
    slip: float = 0.0,
    goal_reward: float = 1.0,
    goal_noise: float = 0.0,
    step_reward: float = 0.0,
    discount: float = 0.99,
    time_limit: int | None = 128,
) -> CausalMDP:
    """Entering a goal, by default the bottom right corner, ends the episode, and a start on one earns nothing.

    With probability ``slip`` a move veers to one side or the other. A move into a wall or off the edge stays put.
    ``goal_noise`` is the standard deviation of Gaussian noise on a goal's reward.
    """
    shape = rows, cols = as_count(rows, "rows", 1), as_count(rows if cols is None else cols, "cols", 1)
    goal, wall = (
        _marked([(rows - 1, cols - 1)] if goals is None else goals, shape, "goal"),
        _marked(walls, shape, "wall"),
    )
    if not 0 <= slip <= 1 or (wall & (goal | _marked([start], shape, "start"))).any():
        raise ModelError("`slip` must lie between 0 and 1, and neither the start nor a goal can be a wall.")
    if not 0 <= goal_noise < np.inf:
        raise ModelError(f"`goal_noise` is a standard deviation, so it must be 0 or more, not {goal_noise!r}.")
    step = {
        "veer": Categorical([slip / 2, 1 - slip, slip / 2], start=-1),
        "heading": lambda move, veer: (move + veer) % 4,
        "ahead_row": lambda row, heading: min(max(row + _down(heading), 0), rows - 1),
        "ahead_col": lambda col, heading: min(max(col + _across(heading), 0), cols - 1),
        "at_goal": lambda row, col: goal[row, col],
        "blocked": lambda at_goal, ahead_row, ahead_col: at_goal | wall[ahead_row, ahead_col],
        "next_row": lambda row, ahead_row, blocked: row if blocked else ahead_row,
        "next_col": lambda col, ahead_col, blocked: col if blocked else ahead_col,
        "terminated": lambda next_row, next_col: goal[next_row, next_col],
        "reward": lambda at_goal, terminated, goal_reward, step_reward: (
            (1 - at_goal) * (step_reward + goal_reward * terminated)
        ),
    }
    if not wall.any():
        step["blocked"] = lambda at_goal: at_goal
    if goal_noise:
        step["reward"] = Normal(step["reward"], lambda at_goal, terminated: goal_noise * (1 - at_goal) * terminated)
    return CausalMDP(
        state={"row": Discrete(rows), "col": Discrete(cols)},
        action={"move": Discrete(4)},
        initial={"row": start[0], "col": start[1]},
        step=step,
        params={"goal_reward": float(goal_reward), "step_reward": float(step_reward)},
        discount=discount,
        time_limit=time_limit,
    )


def _marked(cells: Iterable[Cell], shape: Cell, role: str) -> np.ndarray:
    marks = np.zeros(shape, bool)
    for cell in cells:
        if np.shape(cell) != (2,):
            raise ModelError(f"A {role} is a pair (row, col), not {cell!r}.")
        row, col = cell
        if not (0 <= row < shape[0] and 0 <= col < shape[1]):
            raise ModelError(
                f"The {role} {row, col} is off the {shape[0]} × {shape[1]} grid. Cells are (row, col) from 0."
            )
        marks[row, col] = True
    return marks


def two_goals(*, slip: float = 0.0, goal_noise: float = 0.0, discount: float = 0.99) -> CausalMDP:
    """Lyle et al.'s Figure 4. One goal is a step nearer the start, so an agent can succeed and never see the other."""
    return gridworld(15, goals=[(0, 13), (14, 0)], slip=slip, goal_noise=goal_noise, discount=discount)


def one_goal() -> CausalMDP:
    """Lyle et al.'s Figure 12: a 14 × 14 room, from one corner to the other."""
    return gridworld(14)


def sutton_barto() -> CausalMDP:
    """Example 3.5 of Sutton and Barto's book: two cells that pay and teleport, and a penalty for hitting the edge."""
    return CausalMDP(
        state={"row": Discrete(5), "col": Discrete(5)},
        action={"move": Discrete(4)},
        initial={"row": Categorical([0.2] * 5), "col": Categorical([0.2] * 5)},
        step={
            "prize": lambda row, col: (row == 0) * (10 * (col == 1) + 5 * (col == 3)),
            "bumped": lambda row, col, move: not (0 <= row + _down(move) < 5 and 0 <= col + _across(move) < 5),
            "next_row": lambda row, move, prize, bumped: (
                {10: 4, 5: 2}[prize] if prize else row + _down(move) * (not bumped)
            ),
            "next_col": lambda col, move, prize, bumped: col if prize or bumped else col + _across(move),
            "reward": lambda prize, bumped: prize or -bumped,
        },
        discount=0.9,
        time_limit=100,
    )
