"""The fewest steps that could try every reachable pair. This reads the true model, to judge learners by."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from causal_rl.engine.exact.decisions import start_given, stretches_of
from causal_rl.engine.exact.transitions import MOST_CASES, Budget, Transitions, tabulate
from causal_rl.errors import QueryError
from causal_rl.interventions.questions import Question
from causal_rl.interventions.solutions import over_states
from causal_rl.scm.model import CausalMDP
from causal_rl.scm.timed import FOREVER
from causal_rl.scm.world import FREE

MOST_PAIRS = 100_000


@dataclass(frozen=True, eq=False)
class Flows:
    """The reachable states' ``codes``, the chance of starting in each, and their ``moves``."""

    codes: np.ndarray
    start: np.ndarray
    moves: Transitions
    time_limit: int | None

    @classmethod
    def of(cls, model: CausalMDP) -> "Flows":
        question, budget = Question.of(model, FREE, None, None, None, None), Budget(MOST_CASES)
        if model.horizon or question.world.next_change(0) < FOREVER:
            raise QueryError("The bound is for models that do not depend on time. Drop the horizon, or the timed `do`.")
        with over_states(reachable=True):
            starts, mass = start_given(question.world, question.evidence, budget)
            codes = next(stretches_of(question.world, starts, None, budget)).entering
            moves = tabulate(question.world.step(0), codes, budget, tracked=True).onto(codes)
        if len(moves.exits) > MOST_PAIRS:
            raise QueryError(f"There are {len(moves.exits):,} pairs, and the bound takes {MOST_PAIRS:,}. Use fewer.")
        return cls(codes, np.bincount(codes.searchsorted(starts), mass, len(codes)), moves, model.time_limit)

    def cheapest(self, needs: np.ndarray | float, episodes: float = 1) -> np.ndarray:
        """The expected visits to each pair, at least ``needs``, that have the least sum."""
        return self._visits(np.ones(len(self.moves.exits)), needs, episodes, np.inf)

    def richest(self, gains: np.ndarray) -> np.ndarray:
        """The long-run share of steps on each pair that has the most ``gains``."""
        return self._visits(-gains, 0.0, 0, 1.0)

    def _visits(self, costs: np.ndarray, needs: np.ndarray | float, episodes: float, steps: float) -> np.ndarray:
        """No state is left more often than it is entered.

        There are ``episodes`` starts for free, and another for each termination and each time limit's worth of steps.
        """
        from scipy.optimize import Bounds, LinearConstraint, milp

        states, pairs = len(self.codes), len(costs)
        leaving = sparse.kron(sparse.eye_array(states), np.ones((1, pairs // states)))
        endings = self.moves.exits + (1 / self.time_limit if self.time_limit else 0)
        balances = [leaving - self.moves.onward.T, sparse.csr_array(-self.start[:, None])]
        rows = sparse.block_array([balances, [-endings[None], np.ones((1, 1))], [np.ones((1, pairs)), None]])
        found = milp(
            np.append(costs, 0),
            bounds=Bounds(np.append(np.broadcast_to(needs, pairs), 0)),
            constraints=LinearConstraint(rows, ub=np.append(np.zeros(states), [episodes, steps])),
        )
        if not found.success:
            raise QueryError("No run can try every pair, as some moves cannot be undone. Give the model a time limit.")
        return found.x[:-1]


def coverage_bound(model: CausalMDP) -> float:
    """A lower bound on the expected steps to try each reachable pair once, from a linear program over flows."""
    return float(Flows.of(model).cheapest(1.0).sum())
