"""Target-then-execute on a learned model: first each pair that was never tried, then those whose noise matters."""

from typing import NamedTuple

import numpy as np

from causal_rl.exploration.loop import Transition
from causal_rl.exploration.tabular.learned import START
from causal_rl.exploration.tabular.routes import NONE, Router

PLAN = np.dtype([(name, np.int64) for name in ("action", "idle", "cursor", "backlog", "weighed")])
BACKUPS = 24
"""How many states have their prospects backed up at each step, once no pair is owed a try."""

STRANDED = 1000
"""The planner asks for a fresh episode where that has this many times the prospects of going on."""


class Planner(NamedTuple):
    """A pair's bonus is its weight over its visits to the ``power``. ``prospects`` is the targeting policy's value.

    That is the sum of bonuses to come, discounted by ``reach``. With ``rounds``, every least-tried pair is owed a try.
    ``greedy`` is the executor. It and the ``weights`` are set from outside, as the run goes on. A pair that is first
    tried in between has a weight of 1.
    """

    router: Router
    weights: np.ndarray
    bonuses: np.ndarray
    prospects: np.ndarray
    greedy: np.ndarray
    plan: np.ndarray
    restless: np.ndarray
    power: float
    reach: float
    rounds: bool

    def arrived(self, state: int) -> bool:
        plan, router = self.plan[0], self.router
        router.enter(state)
        if self.rounds and router.tally[0]["owed"] == 0:
            self.begin_round()
        plan["action"] = router.due(state)
        if plan["action"] != NONE:
            plan["idle"] = 0
            return True
        plan["idle"] += 1
        # An owed pair may lie past the time limit, or behind a rare event. Vain spells get ever rarer.
        spell = plan["idle"] // (4 * router.tally[0]["states"] + 64)
        if spell & (spell - 1) == 0:
            plan["action"] = router.way(state)
        if plan["action"] != NONE:
            return False
        self.sweep()
        plan["action"] = self.back_up(state)
        self.restless[0] = self.prospects[START] > STRANDED * self.prospects[state]
        return self.bonuses[state, plan["action"]] >= (1 - self.reach) * self.prospects[state]

    def steer(self, state: int) -> int:
        return self.plan[0]["action"]

    def execute(self, state: int, elapsed: int) -> int:
        """After the target's action it is greedy, and optimistic about actions that it has never tried."""
        if elapsed == 0:
            return self.plan[0]["action"]
        due = self.router.due(state)
        return self.greedy[state] if due == NONE else due

    def learn(self, step: Transition) -> None:
        self.router.follow(step)
        pair = step.observation, step.action
        visits = self.router.model.pairs[pair]["visits"]
        if visits == 1:
            self.weights[pair] = 1.0
        self.bonuses[pair] = self.weights[pair] / float(visits) ** self.power

    def refining(self) -> bool:
        """Whether every pair has been tried, or the search for the rest has ever been set aside."""
        return self.router.tally[0]["owed"] == 0 or self.plan[0]["cursor"] != 0

    def begin_round(self) -> None:
        """One pass finds the fewest visits, and a second the pairs that have them."""
        router, least = self.router, 2**62
        for owing in (False, True):
            for state in range(1, router.tally[0]["states"] + 1):
                for action in range(len(router.order) * router.places[state]["live"]):
                    visits = router.model.pairs[state, action]["visits"]
                    least = min(least, visits)
                    if owing and visits == least:
                        router.owe(state, action)

    def sweep(self) -> None:
        """Back up the next few states in turn, forwards and then backwards, and any backlog."""
        plan, states = self.plan[0], self.router.tally[0]["states"] + 1
        for _ in range(min(BACKUPS, states) + plan["backlog"]):
            plan["cursor"] = plan["cursor"] + 1 if plan["cursor"] + 1 < states else 1 - states
            self.back_up(abs(plan["cursor"]))
        plan["backlog"] = 0

    def back_up(self, state: int) -> int:
        """Returns the best action."""
        best, most, reach = 0, -1.0, 1.0 if state == START else self.reach
        for action in self.router.order:
            value = self.bonuses[state, action] + reach * self.router.model.expect(state, action, self.prospects)
            if value > most:
                best, most = action, value
        self.prospects[state] = most
        return best
