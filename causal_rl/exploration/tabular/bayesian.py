"""Section 5.2's variant: target the pair that a posterior is least sure of, execute, and feed it the return."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from causal_rl.errors import QueryError, require_choice
from causal_rl.exploration.loop import NO_LIMIT, Schedule, Transition
from causal_rl.exploration.posterior import QPosterior
from causal_rl.exploration.tabular.fits import LARGEST_DISCOUNT, Fit
from causal_rl.exploration.tabular.learned import LearnedModel
from causal_rl.exploration.tabular.learners import Estimate, Strategy, Task
from causal_rl.exploration.tabular.planned import Planning
from causal_rl.exploration.tabular.planning import Planner
from causal_rl.exploration.tabular.routes import NONE

Criterion = Literal["entropy", "information_gain"]
NEGLIGIBLE = 1e-3
"""The executor stops, and its return is bootstrapped, once the discount has shrunk to this."""

TABLES = ("count", "average", "squares")
"""Those of a posterior's arrays that have a row for each state."""


@dataclass
class Quest:
    """``scores`` are the criterion's for the present round, and ``path`` holds the executor's steps in it."""

    posterior: QPosterior
    executor: Callable[[], int] | None
    settled: bool
    steps: int = 0
    action: int = NONE
    scores: np.ndarray | None = None
    path: list[Transition] = field(default_factory=list)

    def fitted(self, states: int) -> QPosterior:
        """The posterior, with a row for each of so many states."""
        if (missing := states - self.posterior.shape[0]) > 0:
            arrays = self.posterior.to_arrays()
            self.posterior = QPosterior.from_arrays(
                arrays | {name: np.pad(arrays[name], ((0, missing), (0, 0))) for name in TABLES}
            )
        return self.posterior


class Inquirer(NamedTuple):
    """Without an executor, it first tries each pair once, and then settles on the greedy policy for good.

    ``executed`` is a model of the executor's steps alone, which values the state where a return is cut short. A state
    that targeting failed to reach within an episode is ``benched`` until that step.
    """

    planner: Planner
    executed: LearnedModel
    benched: np.ndarray
    quest: Quest
    criterion: Criterion
    discount: float
    horizon: int

    def arrived(self, state: int) -> bool:
        quest, router = self.quest, self.planner.router
        router.enter(state)
        if not quest.settled and not self.planner.refining():
            self.planner.arrived(state)
            quest.action = self.planner.steer(state)
            return False
        if not quest.settled:
            quest.settled, self.planner.greedy[: self.states()] = True, self.fit(router.model).policy
        scores = self.pick() if quest.scores is None else quest.scores
        if (due := router.due(state)) == NONE and (way := router.way(state)) != NONE:
            quest.action = way
            return False
        quest.action = due if due != NONE else int(scores[state].argmax())
        return True

    def steer(self, state: int) -> int:
        return self.quest.action

    def execute(self, state: int, elapsed: int) -> int:
        if elapsed == 0:
            return self.quest.action
        return self.quest.executor() if self.quest.executor else self.planner.greedy[state]

    def learn(self, step: Transition) -> None:
        quest, over = self.quest, step.terminated or step.truncated
        self.planner.learn(step)
        quest.steps += 1
        if step.targeting and step.truncated and quest.settled:
            self.benched[self.planner.router.tally[0]["target"]] = 2 * quest.steps
        if not step.targeting:
            if quest.path:
                self.executed.record(step._replace(action=0))
            quest.path.append(step)
        if over or len(quest.path) == self.horizon:
            self.conclude()

    def pick(self) -> np.ndarray:
        """Owe a try to the pairs with the highest score. Of several, the nearest is taken."""
        states, router = self.states(), self.planner.router
        scores = self.quest.scores = getattr(self.quest.fitted(states), self.criterion)()
        eligible = (router.places["live"][:states] != 0) & (self.benched[:states] <= self.quest.steps)
        router.owe_only(eligible[:, None] & (scores == scores[eligible].max(initial=-np.inf)))
        return scores

    def conclude(self) -> None:
        quest = self.quest
        if quest.path:
            states, actions, rewards, following, terminated, *_ = zip(*quest.path, strict=True)
            ahead = None if terminated[-1] else self.fit(self.executed).values[following[-1]]
            ending: dict[str, Any] = {"discount": self.discount, "terminated": terminated[-1], "bootstrap": ahead}
            quest.fitted(self.states()).add_episode(states, actions, rewards, **ending, target=(states[0], actions[0]))
        quest.path, quest.scores = [], None

    def states(self) -> int:
        return int(self.planner.router.tally[0]["states"]) + 1

    def fit(self, model: LearnedModel) -> Fit:
        return Fit.of(model, self.states(), min(self.discount, LARGEST_DISCOUNT))


@dataclass(frozen=True, kw_only=True)
class Bayesian(Strategy):
    """``executor`` is a fixed policy, and ``optimal`` the caller's word that it is. The rest are `QPosterior`'s."""

    compiled: ClassVar[bool] = False
    executor: Any = None
    optimal: bool = False
    criterion: Criterion = "entropy"
    prior_mean: float = 0.0
    prior_sd: float = math.inf
    noise_sd: float | None = None

    def __post_init__(self) -> None:
        require_choice(self.criterion, "criterion", Criterion)
        if self.optimal and self.executor is None:
            raise QueryError("`optimal` vouches for an `executor`, and none was given. Pass one, or leave it out.")
        if any(map(np.iterable, (self.prior_mean, self.prior_sd, self.noise_sd))):
            raise QueryError("`prior_mean`, `prior_sd` and `noise_sd` are single numbers here, shared by all pairs.")

    def schedule(self, discount: float) -> Schedule:
        horizon = NO_LIMIT if discount == 1 else math.ceil(math.log(NEGLIGIBLE) / math.log(max(discount, NEGLIGIBLE)))
        return Schedule(horizon=horizon, retarget=True)

    def explorer(self, task: Task) -> Inquirer:
        given = self.executor is not None
        posterior = QPosterior(
            1,
            task.actions,
            prior_mean=self.prior_mean,
            prior_sd=self.prior_sd,
            noise_sd=self.noise_sd,
            executor="the executor" if given else "the greedy policy after one try of each pair",
            optimal=self.optimal,
        )
        quest = Quest(posterior, task.agent(self.executor) if given else None, given)
        executed, benched = LearnedModel.empty(task.states, 1, task.edges), np.zeros(task.states, np.int64)
        horizon = self.schedule(task.discount).horizon
        return Inquirer(Planning().explorer(task), executed, benched, quest, self.criterion, task.discount, horizon)

    def edges(self, explorer: Inquirer) -> int:
        return Planning().edges(explorer.planner)

    def estimate(self, explorer: Inquirer, task: Task) -> Estimate:
        """Q* is still the learned model's. The posterior is of the executor's values."""
        evidence = explorer.quest.fitted(task.states).to_arrays()
        return Planning().estimate(explorer.planner, task)._replace(evidence=evidence)
