"""A discount below one. T contracts, so max|V − V*| ≤ max|TV − V| / (1 − γ), however V was found."""

from collections.abc import Iterator

import numpy as np

from causal_rl.engine.solvers.iteration import Goal, iterate_policies
from causal_rl.engine.solvers.problem import Accuracy, Floats, Problem, Solution, size
from causal_rl.engine.solvers.tables import Tables


def solve_discounted(tables: Tables, discount: float, accuracy: Accuracy) -> Solution:
    """The first candidate whose bound meets the tolerance, or else the last."""
    problem = Problem.of(tables, discount)
    margin = 1 - discount - discount * accuracy.relative
    if margin <= 0:
        return Solution(np.zeros(problem.states), problem.first[:-1], np.inf, np.inf)

    def tie(scale: float) -> float:
        return 2 * accuracy.rounding * scale

    def goal(values: Floats) -> float:
        """The residual to aim for. A small problem goes down to rounding, which costs it almost nothing."""
        scale = size(values)
        allowed = accuracy.wanted(scale, 1 / margin) * margin - accuracy.slack(scale) - tie(scale)
        return max(0.9 * allowed if problem.large else 0, tie(scale))

    for values in _candidates(problem, goal):
        scale = size(values)
        improved, rows = problem.greedy(values, tie(scale))
        bound = (size(improved - values) + accuracy.slack(scale) + tie(scale)) / margin
        if bound <= accuracy.wanted(scale, 1 / margin):
            break
    return Solution(values, rows, bound, 1 / margin)


def _candidates(problem: Problem, goal: Goal) -> Iterator[Floats]:
    """Answers from the cheapest method to the surest. One that does not suit the problem gives up early."""
    if problem.large:
        from causal_rl.engine.solvers.sweeps import mix, settle

        if (mixed := mix(problem, goal)) is not None:
            yield mixed
    # No state is worth less than the worst of the best rewards, repeated for ever or until the episode ends.
    worst = np.maximum.reduceat(problem.rewards, problem.first[:-1]).min()
    values = np.full(problem.states, (min(worst, 0) if problem.ends.any() else worst) / (1 - problem.discount))
    if problem.large and settle(problem, values, goal):
        yield values
    yield iterate_policies(problem, problem.greedy(values)[1], values, goal)[0]
