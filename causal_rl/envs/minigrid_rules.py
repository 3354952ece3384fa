"""MiniGrid's own step and view, compiled, for many copies at once. Cells are its (object, colour, state) codes."""

import numpy as np

from causal_rl.engine.jit import njit

UNSEEN, EMPTY, WALL, FLOOR, DOOR, KEY, BALL, BOX, GOAL, LAVA = range(10)
OPEN, CLOSED, LOCKED = range(3)
LEFT, RIGHT, FORWARD, PICK_UP, DROP, TOGGLE = range(6)
GREY = 5
EAST, SOUTH = (1, 0, -1, 0), (0, 1, 0, -1)
"""How far a step forward goes east and south, by direction."""

X, Y, DIRECTION, HELD, HELD_COLOUR, STEPS, MOST_STEPS, SEES_THROUGH = range(8)
"""The entries of an agent. With empty hands it holds `EMPTY`."""


@njit(cache=True)
def advance(
    grids: np.ndarray, agents: np.ndarray, actions: np.ndarray, views: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Step every copy in place. A grid has a border of walls as deep as the view, so no index leaves it."""
    copies = len(actions)
    rewards, terminated, truncated = np.zeros(copies), np.zeros(copies, np.bool_), np.zeros(copies, np.bool_)
    for copy in range(copies):
        agent = agents[copy]
        agent[STEPS] += 1
        entered = _act(grids[copy], agent, actions[copy])
        if entered == GOAL:
            rewards[copy] = 1 - 0.9 * (agent[STEPS] / agent[MOST_STEPS])
        terminated[copy] = entered in (GOAL, LAVA)
        truncated[copy] = agent[STEPS] >= agent[MOST_STEPS]
        _look(grids[copy], agent, views[copy])
    return rewards, terminated, truncated


@njit(cache=True)
def _act(grid: np.ndarray, agent: np.ndarray, action: int) -> int:
    """Return the kind of cell that the agent stepped into, or `UNSEEN` if it stayed."""
    x, y = agent[X] + EAST[agent[DIRECTION]], agent[Y] + SOUTH[agent[DIRECTION]]
    cell = grid[x, y]
    kind, colour, state = cell[0], cell[1], cell[2]
    if action in (LEFT, RIGHT):
        agent[DIRECTION] = (agent[DIRECTION] + (1 if action == RIGHT else 3)) % 4
    elif action == FORWARD and (state == OPEN if kind == DOOR else kind in (EMPTY, FLOOR, GOAL, LAVA)):
        agent[X], agent[Y] = x, y
        return kind
    elif (action == PICK_UP and kind in (KEY, BALL, BOX) and agent[HELD] == EMPTY) or (
        action == DROP and kind == EMPTY
    ):
        cell[0], cell[1] = agent[HELD], agent[HELD_COLOUR]
        agent[HELD], agent[HELD_COLOUR] = kind, colour
    elif action == TOGGLE and kind == BOX:
        cell[0], cell[1] = EMPTY, 0
    elif (
        action == TOGGLE and kind == DOOR and (state != LOCKED or (agent[HELD] == KEY and agent[HELD_COLOUR] == colour))
    ):
        cell[2] = CLOSED if state == OPEN else OPEN
    return UNSEEN


@njit(cache=True)
def _look(grid: np.ndarray, agent: np.ndarray, view: np.ndarray) -> None:
    """The agent is in the middle of the view's last row. Light spreads from it sideways, and then to the next row.

    A set of cells in a row is a whole number, with a bit for each column.
    """
    size = len(view)
    east, south = EAST[agent[DIRECTION]], SOUTH[agent[DIRECTION]]
    lit = -1 if agent[SEES_THROUGH] else 1 << (size // 2)
    for row in range(size - 1, -1, -1):
        clear = 0
        for column in range(size):
            ahead, aside = size - 1 - row, column - size // 2
            x, y = agent[X] + ahead * east - aside * south, agent[Y] + ahead * south + aside * east
            for code in range(3):
                view[column, row, code] = grid[x, y, code]
            if agent[SEES_THROUGH] or (grid[x, y, 0] != WALL and grid[x, y, 2] == OPEN):
                clear |= 1 << column
        for _ in range(size):
            beyond = (lit & clear) | (lit & clear) << 1 | (lit & clear) >> 1
            lit |= beyond
        for column in range(size):
            if not lit >> column & 1:
                for code in range(3):
                    view[column, row, code] = UNSEEN
        lit = beyond
    view[size // 2, size - 1, 0], view[size // 2, size - 1, 1] = agent[HELD], agent[HELD_COLOUR]
