"""A discount below one. T contracts, so max|V − V*| ≤ max|TV − V| / (1 − γ), however V was found."""

from collections.abc import Iterator

import numpy as np

from causal_rl.engine.solvers.iteration import iterate_policies
from causal_rl.engine.solvers.problem import Accuracy, Candidate, Floats, Goal, Problem, size
from causal_rl.engine.solvers.tables import Tables


def solve_discounted(tables: Tables, discount: float, accuracy: Accuracy, q: Floats) -> Candidate:
    """The first candidate whose bound meets the tolerance, or else the last. Its backup is left in ``q``."""
    problem = Problem.of(tables, discount)
    margin = 1 - discount - discount * accuracy.relative
    if margin <= 0:
        return Candidate(np.zeros(problem.states), problem.first[:-1], np.inf, np.inf)

    def tie(scale: float) -> float:
        return 2 * accuracy.rounding * scale

    def goal(values: Floats) -> float:
        """The residual to aim for. A small problem goes down to rounding, which costs it almost nothing."""
        scale = size(values)
        allowed = accuracy.wanted(scale, 1 / margin) * margin - accuracy.slack(scale) - tie(scale)
        return max(0.9 * allowed if problem.large else 0, tie(scale))

    for values in _candidates(problem, goal):
        scale = size(values)
        improved, rows = problem.greedy(values, tie(scale), q)
        bound = (size(improved - values) + accuracy.slack(scale) + tie(scale)) / margin
        if bound <= accuracy.wanted(scale, 1 / margin):
            break
    return Candidate(values, rows, bound, 1 / margin)


def _candidates(problem: Problem, goal: Goal) -> Iterator[Floats]:
    """Answers from the cheapest method to the surest. One that does not suit the problem gives up early."""
    discount, ends, best_rewards = problem.discount, problem.ends.any(), problem.best_rewards()
    worst = min(best_rewards.min(), 0 if ends else np.inf)
    values = best_rewards + (0 if ends else best_rewards.mean() * discount / (1 - discount))
    if problem.large:
        from causal_rl.engine.solvers.sweeps import mix, settle

        # Where most states have nothing to offer, value spreads out from the few that do.
        has_goal = np.mean(best_rewards <= (0 if ends else worst)) > 0.5
        if not (has_goal and problem.local):
            yield from mix(problem, values, goal)
        if (has_goal or not np.isfinite(size(values))) and settle(
            problem, values := np.full(problem.states, worst / (1 - discount)), goal, best_first=True
        ):
            yield values
    yield iterate_policies(problem, problem.greedy(values)[1], values, goal)[0]
