"""The settings of the strategies that plan on a learned model, and their work between stretches of the loop."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from causal_rl.errors import require_choice
from causal_rl.exploration.loop import NO_LIMIT, Schedule
from causal_rl.exploration.tabular.fits import LARGEST_DISCOUNT, Fit
from causal_rl.exploration.tabular.learners import Estimate, Strategy, Task
from causal_rl.exploration.tabular.planning import PLAN, Planner
from causal_rl.exploration.tabular.routes import Router
from causal_rl.exploration.tabular.uncertainty import Members, one_step_variance
from causal_rl.scm.domains import as_count

Uncertainty = Literal["ensemble", "count", "least_tried"]
MEMBERS = 32
MEMORY = 0.6
"""How much of the earlier weights a review keeps. It averages out the members' own noise."""


@dataclass(frozen=True, kw_only=True)
class Planning(Strategy):
    """After a target's action, the greedy policy runs for ``execute`` steps, or with None to the episode's end."""

    uncertainty: Uncertainty = "ensemble"
    execute: int | None = 0
    power: float = 2.0
    reach: float = 0.98

    def __post_init__(self) -> None:
        require_choice(self.uncertainty, "uncertainty", Uncertainty)
        self.require("power", 0.1, 8)
        self.require("reach", 0, LARGEST_DISCOUNT)
        if self.execute is not None:
            as_count(self.execute, "execute")

    def schedule(self, discount: float) -> Schedule:
        return Schedule(horizon=NO_LIMIT if self.execute is None else 1 + int(self.execute), retarget=True)

    def explorer(self, task: Task) -> Planner:
        router, plan = Router.empty(task.states, task.actions, task.edges, task.seed), np.zeros(1, PLAN)
        weights, bonuses = np.zeros((2, task.states, task.actions))
        prospects, greedy = np.zeros(task.states), np.zeros(task.states, np.int64)
        rounds = self.uncertainty == "least_tried"
        return Planner(router, weights, bonuses, prospects, greedy, plan, task.restless, self.power, self.reach, rounds)

    def edges(self, explorer: Planner) -> int:
        return int(explorer.router.model.used[0])

    def review(self, explorer: Planner, task: Task, steps: int) -> None:
        """The prospects lag behind the falling bonuses, so they are worked out afresh."""
        weighing = self.uncertainty == "ensemble" and explorer.refining()
        if weighing or self.execute != 0:
            fit = Fit.of(explorer.router.model, task.states, min(task.discount, LARGEST_DISCOUNT))
            explorer.greedy[: task.states] = fit.policy
        if weighing:
            self._weigh(explorer, fit, np.random.default_rng([task.seed, steps]))
        explorer.prospects[: task.states], explorer.plan["backlog"] = 0, task.states * round(2 / (1 - self.reach))

    def estimate(self, explorer: Planner, task: Task) -> Estimate:
        fit = Fit.of(explorer.router.model, task.states, task.discount)
        return Estimate(fit.q, fit.policy, {name: fit.edges[name] for name in fit.edges.dtype.names or ()})

    def _weigh(self, explorer: Planner, fit: Fit, generator: np.random.Generator) -> None:
        """The largest new weight is 1, whatever the scale of the rewards."""
        states, plan = fit.shape[0], explorer.plan[0]
        fresh = Members.drawn(fit, one_step_variance(fit), MEMBERS, generator).weights(generator).reshape(fit.shape)
        weights = explorer.weights[:states]
        weights[:] = fresh / fresh.max() + MEMORY * weights * plan["weighed"]
        explorer.bonuses[:states] = weights / np.maximum(fit.visits, 1).reshape(fit.shape) ** self.power
        plan["weighed"] = True
