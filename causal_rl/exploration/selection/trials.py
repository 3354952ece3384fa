"""The explorer of model selection: go to where the candidates disagree, and let each act from there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from causal_rl.exploration.candidates import Candidate
from causal_rl.exploration.loop import Schedule, Transition
from causal_rl.exploration.tabular.chance import Chance
from causal_rl.exploration.tabular.learned import LearnedModel
from causal_rl.exploration.tabular.learners import Strategy, Task
from causal_rl.exploration.tabular.routes import NONE, Router

STINT = 10
"""The steps that a candidate executes before targeting resumes. Stints are joined up, so any length is fair."""

POLLS = 8
"""How often each candidate is asked for its action at a new state, since it may choose at random."""

PLAN = np.dtype([(name, np.int64) for name in ("candidate", "action", "idle")])


class Trials(NamedTuple):
    """``runs`` is a model whose actions are the candidates.

    In each round, a candidate is ``owed`` a step from every disputed state, and from every state that it has come to
    from one. The router meanwhile tries every action once, which finds the states off the candidates' own paths.
    """

    candidates: list[Candidate]
    router: Router
    runs: LearnedModel
    habits: np.ndarray
    disputed: np.ndarray
    owed: np.ndarray
    plan: np.ndarray
    chance: Chance

    def arrived(self, state: int) -> bool:
        router, plan = self.router, self.plan[0]
        router.enter(state)
        self._poll(state)
        # A debt may lie past the time limit or behind a rare event, and must not hold up the next round for ever.
        if router.tally[0]["owed"] == 0 or plan["idle"] > 4 * router.tally[0]["states"] + 64:
            self._begin_round()
        if self.owed[state].any():
            plan["candidate"], plan["idle"] = self.chance.best(self.owed[state]), 0
            return True
        plan["action"] = router.due(state)
        plan["idle"] = plan["idle"] + 1 if plan["action"] == NONE else 0
        return False

    def steer(self, state: int) -> int:
        due = self.plan[0]["action"]
        action = self.router.way(state) if due == NONE else due
        return self.chance.below(len(self.router.order)) if action == NONE else action

    def execute(self, state: int, elapsed: int) -> int:
        return self.candidates[self.plan[0]["candidate"]]()

    def learn(self, step: Transition) -> None:
        self.router.follow(step)
        if not step.terminated:
            self._poll(step.next_observation)
        if not step.targeting:
            candidate = self.plan[0]["candidate"]
            self.runs.record(step._replace(action=candidate))
            self.owed[step.observation, candidate] = False
            if not step.terminated and self.runs.pairs[step.next_observation, candidate]["visits"] == 0:
                self.owed[step.next_observation, candidate] = True
                self._call_for(step.next_observation)
        self._call_for(step.observation)

    def _poll(self, state: int) -> None:
        if self.habits[state, 0] == NONE:
            actions = np.array([[candidate() for candidate in self.candidates] for _ in range(POLLS)])
            self.habits[state], self.disputed[state] = actions[0], np.ptp(actions) > 0
            self.owed[state] = self.disputed[state]
            self._call_for(state)

    def _begin_round(self) -> None:
        self.plan[0]["idle"] = 0
        seen = slice(self.router.tally[0]["states"] + 1)
        self.owed[seen] |= self.disputed[seen, None] | (self.runs.pairs["visits"][seen] > 0)
        for state in np.flatnonzero(self.owed[seen].any(axis=1)).tolist():
            self._call_for(state)

    def _call_for(self, state: int) -> None:
        """The router leads to pairs, so it is given the action that each owed candidate is likely to take."""
        for action in self.habits[state, self.owed[state]]:
            self.router.owe(state, action)


@dataclass(frozen=True, kw_only=True)
class Contest(Strategy):
    candidates: Sequence[Candidate]
    compiled: ClassVar[bool] = False

    def schedule(self, discount: float) -> Schedule:
        return Schedule(horizon=STINT, retarget=True)

    def explorer(self, task: Task) -> Trials:
        shape = task.states, len(self.candidates)
        router = Router.empty(task.states, task.actions, task.edges, task.seed)
        tables = np.full(shape, NONE), np.zeros(task.states, bool), np.zeros(shape, bool), np.zeros(1, PLAN)
        return Trials(
            list(self.candidates), router, LearnedModel.empty(*shape, task.edges), *tables, Chance.seeded(task.seed)
        )

    def edges(self, explorer: Trials) -> int:
        return int(max(explorer.router.model.used[0], explorer.runs.used[0]))
