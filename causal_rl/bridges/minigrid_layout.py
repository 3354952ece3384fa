"""What one seed of a MiniGrid environment lays out, and its picture in any state."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX
from minigrid.core.grid import Grid
from minigrid.core.world_object import Ball, Door, Floor, Goal, Key, Lava, Wall
from minigrid.minigrid_env import MiniGridEnv

from causal_rl.errors import ModelError

_RULES = ("step", "_reward", "front_pos", "dir_vec")
_FIXED, _MOVABLE = (Wall, Floor, Goal, Lava), (Key, Ball)


@dataclass(frozen=True)
class Thing:
    """A door, a key or a ball, and where it starts."""

    name: str
    kind: str
    color: str
    x: int
    y: int


@dataclass(frozen=True, eq=False)
class Layout:
    """``cells`` is MiniGrid's ``[x, y, 3]`` encoding of all but the ``objects``, which can be carried.

    ``start`` holds the first value of every variable that a model of the layout may have.
    """

    cells: np.ndarray
    doors: tuple[Thing, ...]
    objects: tuple[Thing, ...]
    start: dict[str, int]
    max_steps: int

    def picture(self, state: Mapping[str, int], tile_size: int) -> np.ndarray:
        cells = self.cells.copy()
        for door in self.doors:
            cells[door.x, door.y, 2] = state[door.name]
        for number, item in enumerate(self.objects, 1):
            if state["carrying"] != number:
                place = state[f"{item.name}_x"], state[f"{item.name}_y"]
                cells[place] = OBJECT_TO_IDX[item.kind], COLOR_TO_IDX[item.color], 0
        return Grid.decode(cells)[0].render(tile_size, (state["x"], state["y"]), state["direction"])


def read_layout(env: MiniGridEnv, seed: int) -> Layout:
    """The layout that ``env.reset(seed=seed)`` would make. ``env`` is left as it is."""
    name = type(env).__name__
    for rule in _RULES:
        if rule in vars(env) or getattr(type(env), rule) is not getattr(MiniGridEnv, rule):
            raise ModelError(
                f"{name} has its own `{rule}`, whose rules a model cannot read. Declare it as a CausalMDP."
            )
    env = _after_reset(env, seed)
    doors, objects = _things(env, (Door,)), _things(env, _MOVABLE)
    for cell in env.grid.grid:
        if cell is not None and type(cell) not in (*_FIXED, *_MOVABLE, Door):
            raise ModelError(
                f"{name} has a {type(cell).__name__}, and a model knows only walls, floors, goals, lava, doors, keys "
                "and balls. Declare it as a CausalMDP."
            )
    if env.carrying is not None or env.step_count:
        raise ModelError(f"{name} does not start empty-handed at step 0. Declare it as a CausalMDP.")
    start = {"x": env.agent_pos[0], "y": env.agent_pos[1], "direction": env.agent_dir, "carrying": 0, "step_count": 0}
    for item in objects:
        start |= {f"{item.name}_x": item.x, f"{item.name}_y": item.y}
        env.grid.set(item.x, item.y, None)
    cells = env.grid.encode()
    start |= {door.name: cells[door.x, door.y, 2] for door in doors}
    return Layout(cells, doors, objects, {name: int(value) for name, value in start.items()}, env.max_steps)


def _after_reset(env: MiniGridEnv, seed: int) -> MiniGridEnv:
    twin = copy.copy(env)
    twin.render_mode = twin.window = twin.clock = None  # A window cannot be copied.
    twin = copy.deepcopy(twin)
    twin.reset(seed=seed)
    return twin


def _things(env: MiniGridEnv, types: tuple[type, ...]) -> tuple[Thing, ...]:
    """Row by row, each under the shortest name that tells it apart: `key`, `red_key` or `red_key_2`."""
    cells = [(x, y, env.grid.get(x, y)) for y in range(env.grid.height) for x in range(env.grid.width)]
    things = [Thing(cell.type, cell.type, cell.color, x, y) for x, y, cell in cells if cell and type(cell) in types]
    for form in ("{0.color}_{0.name}", "{0.name}_{1}"):
        names = [thing.name for thing in things]
        things = [
            replace(thing, name=form.format(thing, names[: index + 1].count(thing.name)))
            if names.count(thing.name) > 1
            else thing
            for index, thing in enumerate(things)
        ]
    return tuple(things)
