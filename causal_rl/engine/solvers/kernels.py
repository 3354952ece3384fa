"""The compiled inner loops. Only large problems import this module, and with it Numba.

``problem`` is always ``Problem.arrays``. A ``chain`` is one policy's rows copied side by side: slot starts,
successors, discounted probabilities and rewards.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import uint64

from causal_rl.engine.jit import njit
from causal_rl.engine.solvers.costs import LANES
from causal_rl.engine.solvers.problem import Floats, Integers
from causal_rl.engine.stack import floats_on_stack

Arrays = tuple[Any, ...]
NEVER = 1e300
BLOCK = 16  # States that are swept, or skipped, together.

compiled = cache(njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract", "nnan", "nsz"}))
inlined = njit(forceinline=True, fastmath={"contract"}, _nrt=False)  # No reference counts in an inner loop.


@inlined
def _expectation(starts: Integers, successors: Integers, weights: Floats, row: int, values: Floats) -> float:
    """Four entries at a time where it can, since the fewer the instructions, the more reads of memory overlap."""
    entry, stop, total = uint64(starts[row]), uint64(starts[row + uint64(1)]), 0.0
    while entry + uint64(4) <= stop:
        for offset in range(uint64(4)):
            total += weights[entry + offset] * values[successors[entry + offset]]
        entry += uint64(4)
    for _ in range(3):
        if entry == stop:
            break
        total += weights[entry] * values[successors[entry]]
        entry += uint64(1)
    return total


@compiled
def greedy(problem: Arrays, values: Floats, tie: float, highest: Floats, rows: Integers, scores: Floats) -> None:
    """It fills ``scores`` with each row's Q, if it is not empty."""
    first, starts, successors, odds, rewards, discount = problem
    for state in range(len(values)):
        best, chosen, choice = -np.inf, -np.inf, first[state]
        for row in range(first[state], first[state + 1]):
            score = rewards[row] + discount * _expectation(starts, successors, odds, row, values)
            if len(scores):
                scores[row] = score
            better = score > chosen + tie
            best, chosen, choice = max(best, score), score if better else chosen, row if better else choice
        highest[state], rows[state] = best, choice


@compiled
def best_rewards(problem: Arrays) -> Floats:
    first, rewards = problem[0], problem[4]
    highest = np.full(len(first) - 1, -NEVER)
    for state in range(len(highest)):
        for row in range(first[state], first[state + 1]):
            highest[state] = max(highest[state], rewards[row])
    return highest


@compiled
def within_band(problem: Arrays, width: int) -> bool:
    first, starts, successors = problem[:3]
    for state in range(len(first) - 1):
        for entry in range(starts[first[state]], starts[first[state + 1]]):
            if abs(np.int64(successors[entry]) - state) > width:
                return False
    return True


@compiled
def sweep(problem: Arrays, values: Floats, start: int, stop: int, backwards: bool) -> float:
    """Gauss-Seidel with self-loops solved out: V(s) ← max_a (r + γ Σ_{t≠s} P V(t)) / (1 − γ P(s)).

    Returns the largest change.
    """
    first, starts, successors, odds, rewards, discount = problem
    change = 0.0
    for step in range(stop - start):
        state = uint64(stop - 1 - step if backwards else start + step)
        best = -np.inf
        for row in range(first[state], first[state + uint64(1)]):
            onward, staying = 0.0, 0.0
            for entry in range(starts[row], starts[row + uint64(1)]):
                if successors[entry] == state:
                    staying += odds[entry]
                else:
                    onward += odds[entry] * values[successors[entry]]
            score = rewards[row] + discount * onward
            if staying:
                free = 1 - discount * staying
                score = score / free if free > 1e-12 else score + discount * staying * values[state]
            best = max(best, score)
        change = max(change, abs(best - values[state]))
        values[state] = best
    return change


@compiled
def block_links(problem: Arrays) -> tuple[Integers, Integers]:
    """For each block, the blocks whose values it reads, as starts and entries of a sparse matrix."""
    first, starts, successors = problem[:3]
    states = len(first) - 1
    blocks = -(-states // BLOCK)
    link_starts, links = np.zeros(blocks + 1, np.int64), np.empty(len(successors), np.int32)
    last_reader, count = np.full(blocks, -1), 0
    for block in range(blocks):
        for entry in range(starts[first[block * BLOCK]], starts[first[min((block + 1) * BLOCK, states)]]):
            read = successors[entry] // uint64(BLOCK)
            if last_reader[read] != block:
                last_reader[read], links[count] = block, read
                count += 1
        link_starts[block + 1] = count
    return link_starts, links[:count]


@compiled
def sweep_stale(problem: Arrays, blocks: Arrays, values: Floats, goal: float, cutoff: float, turn: int) -> int:
    """Sweep the blocks that reach the cutoff and whose residual may exceed the goal, and count them.

    The order of the blocks and the order within them turn separately, which on a grid gives all four diagonals.
    """
    reader_starts, readers, residuals, heights = blocks
    swept = 0
    for step in range(len(residuals)):
        block = len(residuals) - 1 - step if turn & 1 else step
        if residuals[block] > goal and heights[block] >= cutoff:
            start, stop = block * BLOCK, min((block + 1) * BLOCK, len(values))
            change = sweep(problem, values, start, stop, (turn + 1) & 2 != 0)
            residuals[block], heights[block] = 0.0, max(values[start], values[stop - 1])
            for link in range(reader_starts[block], reader_starts[block + 1]):
                residuals[readers[link]] += change
            swept += 1
    return swept


@compiled
def slot_starts(problem: Arrays) -> Integers:
    """Room, for each state, for the longest of its rows."""
    first, starts = problem[:2]
    slots = np.zeros(len(first), starts.dtype)
    for state in range(len(first) - 1):
        longest = uint64(0)
        for row in range(first[state], first[state + 1]):
            longest = max(longest, int(starts[row + uint64(1)] - starts[row]))
        slots[state + 1] = slots[state] + longest
    return slots


@compiled
def improve(problem: Arrays, chain: Arrays, values: Floats, states: Integers, rows: Integers, leads: Floats) -> None:
    """Back up ``states`` in place, note each best row's lead over the next, and copy new choices into the chain.

    Choosing and copying take turns in batches, since a branch among the backups would stall their reads of memory.
    """
    first, starts, successors, odds, rewards, discount = problem
    slots, chain_successors, chain_weights, chain_rewards = chain
    switched = np.empty(256, states.dtype)
    for start in range(0, len(states), len(switched)):
        count = 0
        for state in states[start : start + len(switched)]:
            best, second, choice = -np.inf, -np.inf, first[state]
            for row in range(first[state], first[state + 1]):
                score = rewards[row] + discount * _expectation(starts, successors, odds, row, values)
                choice += (row - choice) * uint64(score > best)
                best, second = max(best, score), max(second, min(best, score))
            switched[count] = state
            count += choice != rows[state]
            values[state], leads[state], rows[state] = best, best - second, choice
        for state in switched[:count]:
            entry, chain_rewards[state] = uint64(starts[rows[state]]), rewards[rows[state]]
            for slot in range(slots[state], slots[state + 1]):
                used = entry < starts[rows[state] + uint64(1)]
                chain_successors[slot] = successors[entry] if used else 0
                chain_weights[slot] = discount * odds[entry] if used else 0.0
                entry += uint64(1)


@compiled
def chain_shares(chain: Arrays) -> tuple[float, float, float]:
    """A row's average weight on states not yet swept, its weight on no state at all, and its reward, from a sample."""
    slots, successors, weights, rewards = chain
    ahead, total, earned, sample = 0.0, 0.0, 0.0, range(0, len(rewards), 1 + len(rewards) // 5000)
    for state in sample:
        earned += rewards[state]
        for slot in range(slots[state], slots[state + 1]):
            total += weights[slot]
            ahead += weights[slot] * (successors[slot] >= state)
    return ahead / len(sample), 1 - total / len(sample), earned / len(sample)


@compiled
def sweep_chain(chain: Arrays, values: Floats) -> tuple[float, float]:
    """One Gauss-Seidel sweep of the chain. Returns the mean change and the largest."""
    slots, successors, weights, rewards = chain
    total, largest = 0.0, 0.0
    for state in range(uint64(len(values))):
        value = rewards[state] + _expectation(slots, successors, weights, state, values)
        total += value - values[state]
        largest = max(largest, abs(value - values[state]))
        values[state] = value
    return total / len(values), largest


@compiled
def sweep_targets(
    problem: Arrays,
    blocks: Arrays,
    allowed: Any,
    targets: Integers,
    steps: Floats,
    actions: Integers,
    goal: float,
    turn: int,
) -> None:
    """`sweep_stale` for h = 1 + min_a P h, with a lane for each target. It fills ``actions``, if not empty."""
    first, starts, successors, odds = problem[:4]
    reader_starts, readers, residuals = blocks
    total, best, change = floats_on_stack(LANES), floats_on_stack(LANES), floats_on_stack(LANES)
    flat, lanes = steps.reshape(-1), len(targets)  # Loops of a length that LLVM knew would be unrolled, not vectorised.
    for step in range(len(residuals)):
        block = len(residuals) - 1 - step if turn & 1 else step
        if residuals[block] <= goal:
            continue
        start, stop = block * BLOCK, min((block + 1) * BLOCK, len(steps))
        change[:] = 0.0
        for place in range(stop - start):
            state = stop - 1 - place if (turn + 1) & 2 else start + place
            for lane in range(lanes):
                best[lane] = NEVER
            for row in range(first[state], first[state + 1]):
                if not allowed[row]:
                    continue
                for lane in range(lanes):
                    total[lane] = 1.0
                for entry in range(starts[row], starts[row + uint64(1)]):
                    there, chance = uint64(successors[entry]) * uint64(lanes), odds[entry]
                    for lane in range(uint64(lanes)):
                        total[lane] += chance * flat[there + lane]
                for lane in range(lanes if len(actions) else 0):
                    if total[lane] < best[lane] - 1e-12:
                        actions[state, lane] = row - first[state]
                for lane in range(lanes):
                    best[lane] = min(best[lane], total[lane])
            here = uint64(state * lanes)
            for lane in range(uint64(lanes)):
                best[lane] = 0.0 if (targets[lane] == state) | (best[lane] == NEVER) else best[lane]
                change[lane] = max(change[lane], abs(best[lane] - flat[here + lane]))
            for lane in range(uint64(lanes)):
                flat[here + lane] = best[lane]
        residuals[block], largest = 0.0, change.max()
        for link in range(reader_starts[block], reader_starts[block + 1]):
            residuals[readers[link]] += largest
