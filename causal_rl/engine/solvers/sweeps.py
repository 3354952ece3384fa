"""Iterative methods for large problems. They only propose values: the caller certifies them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.solvers import kernels
from causal_rl.engine.solvers.problem import Floats, Goal, Integers, Problem
from causal_rl.progress import progress

ROUNDS = 60  # Enough for threefold steps to reach rounding, with as many again for changes of policy.
MOST_GROWTH = 4  # The first sweeps say little of the scale, so one may change it by this factor at most.


def mix(problem: Problem, values: Floats, goal: Goal) -> Iterator[Floats]:
    """Modified policy iteration, in place. It yields the values whenever they seem to meet the goal.

    In a problem that soon forgets where it started, sweeps quickly remove every error but a constant, which decays
    only as γ. Adding the mean residual over 1 − γ after each sweep removes that too. With γ = 1 and only costs, the
    slow error has the shape of V itself, so V is scaled to make the mean residual zero. A round of sweeps goes on until
    the changes have shrunk threefold, and the method gives up if that takes too long. A state chooses again only
    once the values have drifted enough to threaten the lead of its best row.
    """
    arrays, states = problem.arrays, problem.states
    slots = kernels.slot_starts(arrays)
    chain = slots, np.empty(slots[-1], arrays[2].dtype), np.empty(slots[-1]), np.empty(states)
    rows, leads, before = np.full(states, len(problem.rewards), dtype=np.uint64), np.zeros(states), np.empty(states)
    # An early undiscounted policy may never end, so that its values never settle. It is soon replaced.
    patience, stalls = (4, 8) if problem.discount == 1 else (16 if problem.narrow else 128, 1)
    with progress("Solving") as advance:
        for _ in range(ROUNDS):
            before[:] = values
            kernels.improve(arrays, chain, values, np.flatnonzero(leads <= 0), rows, leads)
            ahead, leak, reward = kernels.chain_shares(chain)
            enough = goal(values)
            changes: list[float] = []
            while len(changes) < 3 or not changes[-1] < changes[0] / 3:
                mean, largest = kernels.sweep_chain(chain, values)
                if largest <= enough and not changes:
                    yield values
                    leads[:] = 0
                if largest <= enough:
                    break
                if len(changes) == patience:
                    stalls -= 1
                    break
                if problem.discount < 1:
                    values += mean * ahead / leak
                elif reward < 0:
                    values /= np.clip(1 - mean * (ahead + leak) / reward, 1 / MOST_GROWTH, MOST_GROWTH)
                changes.append(largest)
            if not stalls:
                return
            before -= values
            leads -= np.ptp(before) / 2  # The whole span would be safe, but a backup averages over successors.
            advance(1)


def stale_blocks(problem: Problem) -> tuple[Integers, Integers, Floats]:
    """For each block of states, the blocks that read it, as starts and entries, and a residual that is yet unknown."""
    starts, links = kernels.block_links(problem.arrays)
    total = len(starts) - 1
    readers = csr_array((np.ones(len(links), dtype=bool), links, starts), shape=(total, total)).tocsc()
    return readers.indptr, readers.indices, np.full(total, np.inf)


def settle(problem: Problem, values: Floats, goal: Goal, batch: float = 0, best_first: bool = False) -> bool:
    """Gauss-Seidel in changing directions, in place, skipping settled states. Says whether the goal was met.

    From below, each state prefers the neighbours that have already heard good news, so one sweep carries it a long
    way. With ``best_first``, as in Dijkstra's algorithm, sweeps keep to a window of the highest unsettled blocks,
    which widens to all of them over the first batch. By default a batch costs about as much as factorising a planar
    chain. The work stops after a later batch that does not cut the residual a hundredfold.
    """
    arrays = problem.arrays
    *readers, residuals = stale_blocks(problem)
    total, heights = len(residuals), np.zeros(len(residuals))
    blocks = *readers, residuals, heights
    batch = batch or (4 if problem.narrow else problem.states**0.5 / 3)
    work, batches, residual, enough = 0.0, 1, np.inf, goal(values)
    with progress("Sweeping") as advance:
        for turn in count():
            unsettled = heights[residuals > enough]
            if turn % 16 == 1 or not len(unsettled):
                enough = goal(values)
                if residuals.max() <= enough:
                    return True
            window = int(total * (64 / problem.states**0.5 + (work / batch) ** 3)) + 1
            cutoff = (
                np.partition(unsettled, -window)[-window]
                if best_first and turn >= 4 and len(unsettled) > window
                else -np.inf
            )
            work += kernels.sweep_stale(arrays, blocks, values, enough, cutoff, turn) / total + 0.01
            if work > batches * batch:
                if not residuals.max() < residual / 100:
                    break
                batches, residual = batches + 1, residuals.max()
            advance(1)
    return False


def there_and_back(chain: Problem, right: Floats) -> Floats:
    """A first guess at (I − γP)⁻¹ b that is linear in b: one sweep each way, from zero."""
    arrays, solution = replace(chain, rewards=right).arrays, np.zeros(chain.states)
    for backwards in (False, True):
        kernels.sweep(arrays, solution, 0, chain.states, backwards)
    return solution
