"""The fewest steps in which any learner could try every reachable pair. This reads the true model, to judge learners."""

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
        """The expected visits to each pair, at least ``needs``, that have the least sum.

        No state is left more often than it is entered. There are ``episodes`` starts for free, and another for each
        termination and for each time limit's worth of steps.
        """
        from scipy.optimize import linprog

        states, pairs = len(self.codes), len(self.moves.exits)
        leaving = sparse.kron(sparse.eye_array(states), np.ones((1, pairs // states)))
        endings = self.moves.exits + (1 / self.time_limit if self.time_limit else 0)
        rows = sparse.block_array([[leaving - self.moves.onward.T, -self.start[:, None]], [-endings[None], [[1.0]]]])
        least = np.append(np.broadcast_to(needs, pairs), 0)
        limits = np.column_stack([least, np.full(pairs + 1, np.inf)])
        found = linprog(np.append(np.ones(pairs), 0), rows, np.append(np.zeros(states), episodes), bounds=limits)
        if not found.success:
            raise QueryError(
                "No one run can try every pair, as some moves cannot be undone. Give the model a time limit."
            )
        return found.x[:-1]


def coverage_bound(model: CausalMDP) -> float:
    """A lower bound on the expected steps to try each reachable pair once, from a linear program over flows."""
    return float(Flows.of(model).cheapest(1.0).sum())
