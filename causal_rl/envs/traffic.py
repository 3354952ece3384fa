"""``causal_rl/Traffic-v0``: the model of `crossing`, seen through MiniGrid."""

from collections.abc import Mapping
from typing import Any, cast

from minigrid.core.grid import Grid
from minigrid.core.mission import MissionSpace
from minigrid.core.world_object import Ball, Floor, Goal, Wall
from minigrid.minigrid_env import MiniGridEnv

from causal_rl.bridges.environment import CausalEnv
from causal_rl.envs.crossing import CARS, CROSSING, GOAL, Start, traffic

LANE, EAST = 1, 0


def _mission() -> str:
    return "drive to the goal, and stop at a red light"


class TrafficEnv(MiniGridEnv):
    """The actions are 0, to wait, and 1, to drive forward. Cars are blue balls, and yellow while they brake.

    The light is the colour of the crossing's square, so a car on it hides it. ``post`` also shows it beside the road.
    ``model`` holds the rules and takes every step, so its Q* is this environment's. ``reset(options={"do": ...})``
    intervenes on an episode. Other settings are MiniGrid's.
    """

    def __init__(
        self,
        start: Start = "training",
        switch: float = 0.1,
        hesitation: float = 0.3,
        post: bool = False,
        max_steps: int | None = None,
        **settings: Any,
    ) -> None:
        self.model, self.post = traffic(start, switch=switch, hesitation=hesitation), post
        self._rules = CausalEnv(self.model, max_steps)
        limit = cast(int, self._rules.time_limit)
        settings = {"see_through_walls": True, "highlight": False} | settings
        super().__init__(MissionSpace(_mission), width=GOAL + 3, height=3, max_steps=limit, **settings)
        self.action_space, self.reward_range = self._rules.action_space, (-1, 1)

    @property
    def state(self) -> Mapping[str, Any]:
        """The present value of each of the model's state variables."""
        return self._rules.state

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._rules.reset(seed=seed, options=options)
        return super().reset(seed=seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """``info`` says whether the step ``ran_light`` or ``crashed``."""
        _, reward, terminated, truncated, _ = self._rules.step(action)
        self.step_count += 1
        self._lay_out(**self.state)
        if self.render_mode == "human":
            self.render()
        happened = self._rules.last_step
        info = {name: bool(happened[name]) for name in ("ran_light", "crashed")}
        return self.gen_obs(), float(reward), terminated, truncated, info

    def observation_at(self, state: Mapping[str, int]) -> dict[str, Any]:
        """What the agent would see in ``state``. A running episode is left as it is."""
        shown = self.grid, self.agent_pos, self.agent_dir
        try:
            self._gen_grid(self.width, self.height)
            self._lay_out(**state)
            return self.gen_obs()
        finally:
            self.grid, self.agent_pos, self.agent_dir = shown

    def _gen_grid(self, width: int, height: int) -> None:
        self.grid = Grid(width, height)
        self.grid.wall_rect(0, 0, width, height)
        if state := self.state:
            self._lay_out(**state)

    def _lay_out(self, position: int, red: int, leading: int, gap: int, braking: int) -> None:
        light = "red" if red else "green"
        if self.post:
            self.grid.set(CROSSING + 1, LANE - 1, Wall(light))
        road = {CROSSING: Floor(light), GOAL: Goal()}
        for distance in range(gap + 1, gap + 1 + CARS):
            if (cell := position - distance if leading else position + distance) <= CROSSING:
                road[cell] = Ball("yellow" if braking else "blue")
        for cell in range(GOAL + 1):
            self.grid.set(cell + 1, LANE, road.get(cell))
        self.agent_pos, self.agent_dir = (position + 1, LANE), EAST
