"""Iterative methods for large problems. They only propose values: the caller certifies them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.solvers import kernels
from causal_rl.engine.solvers.problem import Floats, Problem
from causal_rl.progress import progress


def mix(problem: Problem, goal: Callable[[Floats], float]) -> Floats | None:
    """Modified policy iteration for problems that soon forget where they started. None if this is not one of them.

    There, sweeps quickly remove every error but a constant, which decays only as γ. Adding the mean residual over
    1 − γ after each sweep removes that too.
    """
    arrays, states = problem.arrays, problem.states
    slots = kernels.slot_starts(arrays)
    chain = slots, np.empty(slots[-1], arrays[2].dtype), np.empty(slots[-1]), np.empty(states)
    values, before, leads = np.zeros(states), np.empty(states), np.zeros(states)
    rows = np.full(states, len(problem.rewards), dtype=np.uint64)
    drift, least, setbacks = np.inf, np.inf, 0
    with progress("Solving") as advance:
        while setbacks < 2:
            kernels.improve(arrays, chain, values, rows, leads, drift)
            ahead, leak = kernels.chain_shares(chain)
            before[:] = values
            enough = goal(values)
            for done in range(2 if drift == np.inf else 3):
                mean, largest = kernels.sweep_chain(chain, values)
                if largest <= enough and done == 0:
                    return values
                values += mean * ahead / leak
                if largest <= enough:
                    break
            before -= values
            drift = float(np.ptp(before))
            setbacks += not largest < 0.7 * least
            least = min(least, largest)
            advance(1)
    return None


def settle(problem: Problem, values: Floats, goal: Callable[[Floats], float], batch: float | None = None) -> bool:
    """Gauss-Seidel in changing directions, in place, skipping settled states. Says whether the goal was met.

    From below, each state prefers the neighbours that have already heard good news, so one sweep carries it a long
    way. The work goes in batches of sweeps, by default about the cost of factorising a planar chain, and stops
    after one that does not cut the residual a hundredfold.
    """
    arrays = problem.arrays
    starts, links = kernels.block_links(arrays)
    blocks = len(starts) - 1
    readers = csr_array((np.ones(len(links), dtype=bool), links, starts), shape=(blocks, blocks)).tocsc()
    batch = batch or (8 if problem.narrow else problem.states**0.5 / 3)
    stale, work, residual = np.full(blocks, np.inf), 0.0, np.inf
    with progress("Sweeping") as advance:
        for turn in count():
            if turn % 4 == 0:
                enough = goal(values)
            swept = kernels.sweep_stale(arrays, (readers.indptr, readers.indices), values, stale, enough, turn)
            if not swept and enough <= goal(values):
                return True
            work += swept / blocks + 0.01
            if turn == 1:
                residual = stale.max()
            if work > batch:
                if not stale.max() < residual / 100:
                    break
                work, residual = 0.0, stale.max()
            advance(1)
    return False


def there_and_back(chain: Problem, right: Floats) -> Floats:
    """A first guess at (I − γP)⁻¹ b that is linear in b: one sweep each way, from zero."""
    arrays, solution = replace(chain, rewards=right).arrays, np.zeros(chain.states)
    for backwards in (False, True):
        kernels.sweep(arrays, solution, 0, chain.states, backwards)
    return solution
