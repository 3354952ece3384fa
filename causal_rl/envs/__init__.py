"""Ready models. Each is also registered with Gymnasium: ``mountain_car`` is ``causal_rl/MountainCar-v0``."""

from collections.abc import Callable
from typing import Any

import gymnasium

from causal_rl.bridges.environment import CausalEnv
from causal_rl.envs.car import mountain_car, swing
from causal_rl.envs.confounders import LeakedAction, NoiseFeatures, PreviousActions, Shuffled
from causal_rl.envs.drawn import DrawnAction
from causal_rl.envs.grids import gridworld, one_goal, sutton_barto, two_goals
from causal_rl.envs.inventory import restock, shop
from causal_rl.envs.maze import hard_mdp
from causal_rl.scm.model import CausalMDP

__all__ = [
    "DrawnAction",
    "LeakedAction",
    "NoiseFeatures",
    "PreviousActions",
    "Shuffled",
    "gridworld",
    "hard_mdp",
    "mountain_car",
    "one_goal",
    "restock",
    "shop",
    "sutton_barto",
    "swing",
    "two_goals",
]

MODELS: dict[str, Callable[..., CausalMDP]] = {
    make.__name__: make for make in (shop, gridworld, two_goals, one_goal, sutton_barto, hard_mdp, mountain_car)
}
POLICIES: dict[str, Callable[..., int]] = {"restock": restock, "swing": swing}


def _environment(model: str, render_mode: str | None = None, **settings: Any) -> CausalEnv:
    """Trainers pass a ``render_mode`` as a matter of course. There is nothing to render."""
    return CausalEnv(MODELS[model](**settings))


for _name in MODELS:
    gymnasium.register(
        f"causal_rl/{_name.title().replace('_', '')}-v0", f"{__name__}:_environment", kwargs={"model": _name}
    )
gymnasium.register("causal_rl/Traffic-v0", "causal_rl.envs.traffic:TrafficEnv")
