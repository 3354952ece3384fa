"""A discount of one, where every step that may go on costs at least c. The values then bound how long episodes last.

If max|TV − V| ≤ ε < c/2, both the greedy and the optimal policy end within about max|V| / (c − 2ε) steps, and V errs
by at most ε for each. No search for loops is needed, so this is as fast as a discounted problem.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from causal_rl.engine.solvers.iteration import iterate_loosely
from causal_rl.engine.solvers.problem import Accuracy, Candidate, Flags, Floats, Integers, Problem, size
from causal_rl.engine.solvers.tables import Tables

RESIDUAL = 1e-9
LANES = 64
FLOOR = 128  # Sweeps start from this many times the side of a square grid, in steps: pessimistic, but not absurd.


def solve_by_costs(tables: Tables, accuracy: Accuracy) -> Candidate | None:
    """None if the problem is not of this kind, or sweeps do not settle it."""
    problem = Problem.of(tables, 1.0)
    goes_on = np.diff(tables.transitions.indptr) > 0
    cost = -tables.rewards.max(where=goes_on, initial=-np.inf)
    if not problem.large or not 0 < cost < np.inf:
        return None
    from causal_rl.engine.solvers.sweeps import mix, settle

    prize = tables.rewards.max(initial=0)

    def steps(scale: float) -> float:
        return 2 + 1.01 * (prize + scale) / cost

    def goal(values: Floats) -> float:
        scale = max(size(values[values != floor]), cost)
        return 0.9 * accuracy.wanted(scale, steps(scale)) / steps(scale) - accuracy.slack(scale)

    def proposals() -> Iterator[Floats]:
        if problem.local:
            settle(problem, values := np.full(problem.states, floor), goal, best_first=True)
            yield values
            return
        if not prize:
            yield from mix(problem, floor * (np.diff(tables.transitions.indptr[:: tables.actions]) > 0), goal)
        yield iterate_loosely(problem, goal)

    floor = -FLOOR * cost * problem.states**0.5
    for values in proposals():
        scale = size(values)
        improved, rows = problem.greedy(values, tie := 2 * accuracy.rounding * scale)
        residual = size(improved - values) + accuracy.slack(scale) + tie
        if residual < cost / 400 and residual * steps(scale) <= accuracy.wanted(scale, steps(scale)):
            return Candidate(values, rows, residual * steps(scale), steps(scale))
    return None


def steps_to_each(tables: Tables, allowed: Flags, targets: Integers) -> Iterator[tuple[Floats, Integers] | None]:
    """For each target: the fewest expected steps to it by ``allowed`` rows, and the actions that take them.

    The targets share each pass over the table, a vector of them at a time. Every state with an allowed row must be
    sure to arrive. The steps are right to a relative 1e-9; where sweeps are too slow for that, it gives None.
    """
    from causal_rl.engine.solvers.kernels import sweep_targets
    from causal_rl.engine.solvers.sweeps import stale_blocks

    problem, side, settled = Problem.of(tables, 1.0), tables.states**0.5, True
    blocks = stale_blocks(problem)
    residuals = blocks[-1]
    for first in range(0, len(targets), LANES):
        batch = targets[first : first + LANES]
        shape = tables.states, len(batch)
        steps, actions = np.full(shape, FLOOR * side), np.zeros(shape, np.int32)
        steps[batch, np.arange(len(batch))], residuals[:] = 0, np.inf
        sweep = partial(sweep_targets, problem.arrays, blocks, allowed, batch, steps)
        for turn in range(int(2000 + 8 * side) if settled else 0):  # One slow batch means that the rest are too.
            sweep(actions[:0], RESIDUAL, turn)
            if settled := residuals.max() <= RESIDUAL:
                sweep(actions, -1.0, turn + 1)
                break
        for lane in range(len(batch)):
            yield (steps[:, lane], actions[:, lane]) if settled else None
