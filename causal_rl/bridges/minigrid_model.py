"""MiniGrid's rules as mechanisms over one layout."""

from typing import Any

import numpy as np
from gymnasium.spaces import Discrete
from minigrid.core.actions import Actions
from minigrid.core.constants import DIR_TO_VEC, OBJECT_TO_IDX, STATE_TO_IDX, TILE_PIXELS

from causal_rl.bridges.minigrid_layout import Layout, Thing, read_layout
from causal_rl.errors import ModelError, suggestion
from causal_rl.scm.domains import as_count, as_number
from causal_rl.scm.mechanisms import Mechanism
from causal_rl.scm.model import CausalMDP

LEFT, RIGHT, FORWARD, PICKUP, DROP, TOGGLE = (
    int(Actions[name]) for name in ("left", "right", "forward", "pickup", "drop", "toggle")
)
EMPTY, WALL, GOAL, LAVA = (OBJECT_TO_IDX[name] for name in ("empty", "wall", "goal", "lava"))
OPEN, CLOSED, LOCKED = (STATE_TO_IDX[name] for name in ("open", "closed", "locked"))
NOTHING = 0
EAST, SOUTH = np.transpose(DIR_TO_VEC)


class MiniGridModel(CausalMDP):
    """A model of one MiniGrid layout, which can draw its states.

    The helper ``ahead`` is the kind of cell in front of the agent, and ``within_reach`` numbers the object lying there.
    """

    layout: Layout

    def __init__(self, env: Any, seed: int, discount: float, time_limit: int | None, timed_reward: bool) -> None:
        layout = read_layout(env, as_count(seed, "seed"))
        width, height, _ = layout.cells.shape
        sizes = {"x": width, "y": height, "direction": 4}
        step = _walking(layout)
        if layout.objects:
            sizes["carrying"] = len(layout.objects) + 1
            step |= _handling(layout.objects)
        for door in layout.doors:
            sizes[door.name] = len(STATE_TO_IDX)
            step[f"next_{door.name}"] = _toggling(door, layout.objects)
        for item in layout.objects:
            sizes |= {f"{item.name}_x": width, f"{item.name}_y": height}
        if timed_reward:
            sizes["step_count"] = layout.max_steps + 1
            step |= _timing(layout.max_steps)
        super().__init__(
            state={name: Discrete(size) for name, size in sizes.items()},
            action={"action": Discrete(len(Actions))},
            initial={name: layout.start[name] for name in sizes},
            step=step,
            discount=discount,
            time_limit=min(time_limit or layout.max_steps, layout.max_steps),
        )
        vars(self).update(layout=layout)

    @property
    def objects(self) -> tuple[str, ...]:
        """What can be carried, in order: ``carrying`` is 1 for the first, and 0 for none."""
        return tuple(item.name for item in self.layout.objects)

    def render(self, state: Any = None, /, *, tile_size: int = TILE_PIXELS, **values: int) -> np.ndarray:
        """MiniGrid's RGB picture of a state: a dict, a row of a rollout, or keywords. The rest is as it starts."""
        given = {} if state is None else dict(state)
        if given.keys() >= self.state.keys():
            given = {name: given[name] for name in self.state if name in given}
        shown = dict(self.layout.start)
        for name, value in (given | values).items():
            if (domain := self.dynamics.state.get(name)) is None:
                raise ModelError(f"`{name}` is not a state variable. {suggestion(name, self.state)}")
            if (number := as_number(value)) is None or domain.accept(number) is None:
                raise ModelError(f"`{name}` cannot be drawn at {value!r}. Pick a value in its range {domain}.")
            shown[name] = int(number)
        return self.layout.picture(shown, as_count(tile_size, "tile_size", 1))


def _walking(layout: Layout) -> dict[str, Any]:
    """A `do` can put the agent on the grid's edge, so all beyond it counts as wall."""
    kinds = np.pad(layout.cells[:, :, 0].astype(np.int64), 1, constant_values=WALL)
    places = [(door.x, door.y) for door in layout.doors]

    def shut(front_x: int, front_y: int, *doors: int) -> int:
        return sum((front_x == x) & (front_y == y) & (door != OPEN) for (x, y), door in zip(places, doors, strict=True))

    obstacles = ["shut"] * bool(layout.doors) + ["within_reach"] * bool(layout.objects)
    doors = {"shut": Mechanism(shut, parents=["front_x", "front_y", *(door.name for door in layout.doors)])}
    return (doors if layout.doors else {}) | {
        "front_x": lambda x, direction: x + EAST[direction],
        "front_y": lambda y, direction: y + SOUTH[direction],
        "ahead": lambda front_x, front_y: kinds[front_x + 1, front_y + 1],
        "moves": Mechanism(
            lambda action, ahead, *obstacles: action == FORWARD and ahead != WALL and sum(obstacles) == 0,
            parents=["action", "ahead", *obstacles],
        ),
        "next_x": lambda x, front_x, moves: front_x if moves else x,
        "next_y": lambda y, front_y, moves: front_y if moves else y,
        "next_direction": lambda direction, action: (direction + (action == RIGHT) - (action == LEFT)) % 4,
        "success": lambda moves, ahead: moves and ahead == GOAL,
        "terminated": lambda moves, ahead: moves and ahead in (GOAL, LAVA),
        "reward": lambda success: success,
    }


def _handling(objects: tuple[Thing, ...]) -> dict[str, Any]:
    def within_reach(front_x: int, front_y: int, carrying: int, *places: int) -> int:
        lying = enumerate(zip(places[::2], places[1::2], strict=True), 1)
        return max(
            NOTHING, *(number * ((x == front_x) & (y == front_y) & (carrying != number)) for number, (x, y) in lying)
        )

    def next_carrying(carrying: int, action: int, ahead: int, within_reach: int) -> int:
        if action == PICKUP and carrying == NOTHING:
            return within_reach
        return NOTHING if action == DROP and ahead == EMPTY and within_reach == NOTHING else carrying

    def following(number: int, name: str, axis: str) -> Mechanism:
        """An object in hand is where the agent is, and a dropped one lands in front."""

        def place(old: int, agent: int, front: int, carrying: int, next_carrying: int) -> int:
            return agent if next_carrying == number else front if carrying == number else old

        return Mechanism(
            place, parents=[f"{name}_{axis}", f"next_{axis}", f"front_{axis}", "carrying", "next_carrying"]
        )

    places = [(number, item.name, axis) for number, item in enumerate(objects, 1) for axis in "xy"]
    return {
        "within_reach": Mechanism(
            within_reach, parents=["front_x", "front_y", "carrying", *(f"{name}_{axis}" for _, name, axis in places)]
        ),
        "next_carrying": next_carrying,
        **{f"next_{name}_{axis}": following(number, name, axis) for number, name, axis in places},
    }


def _toggling(door: Thing, objects: tuple[Thing, ...]) -> Mechanism:
    keys = [number for number, item in enumerate(objects, 1) if (item.kind, item.color) == ("key", door.color)]
    x, y = door.x, door.y

    def toggled(state: int, action: int, front_x: int, front_y: int, *carrying: int) -> int:
        if action != TOGGLE or front_x != x or front_y != y:
            return state
        if state == LOCKED:
            return OPEN if any(held in keys for held in carrying) else LOCKED
        return CLOSED if state == OPEN else OPEN

    return Mechanism(toggled, parents=[door.name, "action", "front_x", "front_y", *["carrying"] * bool(keys)])


def _timing(max_steps: int) -> dict[str, Any]:
    return {
        "next_step_count": lambda step_count: min(step_count + 1, max_steps),
        "reward": lambda success, next_step_count: 1 - 0.9 * (next_step_count / max_steps) if success else 0.0,
    }
