"""The compiled inner loops. Only large problems import this module, and with it Numba.

``problem`` is always ``Problem.arrays``. A ``chain`` is one policy's rows copied side by side: slot starts,
successors, discounted probabilities and rewards.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import njit, uint64

from causal_rl.engine.solvers.problem import Floats, Integers

Arrays = tuple[Any, ...]
BLOCK = 64  # States that are swept, or skipped, together.

compiled = cache(njit(cache=True, nogil=True, error_model="numpy"))
inlined = njit(inline="always")


@inlined
def _expectation(starts: Integers, successors: Integers, weights: Floats, row: int, values: Floats) -> float:
    total = 0.0
    for entry in range(starts[row], starts[row + uint64(1)]):
        total += weights[entry] * values[successors[entry]]
    return total


@compiled
def greedy(problem: Arrays, values: Floats, tie: float, highest: Floats, rows: Integers) -> None:
    first, starts, successors, odds, rewards, discount = problem
    for state in range(len(values)):
        best, chosen, choice = -np.inf, -np.inf, first[state]
        for row in range(first[state], first[state + 1]):
            score = rewards[row] + discount * _expectation(starts, successors, odds, row, values)
            best = max(best, score)
            if score > chosen + tie:
                chosen, choice = score, row
        highest[state], rows[state] = best, choice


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
def sweep_stale(problem: Arrays, readers: Arrays, values: Floats, stale: Floats, goal: float, turn: int) -> int:
    """Sweep the blocks whose residual may exceed the goal, and count them. ``stale`` bounds those residuals.

    The order of the blocks and the order within them turn separately, which on a grid gives all four diagonals.
    """
    reader_starts, reader_blocks = readers
    swept = 0
    for step in range(len(stale)):
        block = len(stale) - 1 - step if turn & 1 else step
        if stale[block] > goal:
            stop = min((block + 1) * BLOCK, len(values))
            change = sweep(problem, values, block * BLOCK, stop, (turn + 1) & 2 != 0)
            stale[block] = 0.0
            for reader in reader_blocks[reader_starts[block] : reader_starts[block + 1]]:
                stale[reader] += change
            swept += 1
    return swept


@compiled
def slot_starts(problem: Arrays) -> Integers:
    """Room, for each state, for the longest of its rows."""
    first, starts = problem[:2]
    slots = np.zeros(len(first), starts.dtype)
    for state in range(len(first) - 1):
        longest = 0
        for row in range(first[state], first[state + 1]):
            longest = max(longest, np.int64(starts[row + uint64(1)] - starts[row]))
        slots[state + 1] = slots[state] + longest
    return slots


@compiled
def improve(problem: Arrays, chain: Arrays, values: Floats, rows: Integers, leads: Floats, drift: float) -> None:
    """Make the chain greedy. A state is skipped while its best row's lead exceeds the drift of the values since."""
    first, starts, successors, odds, rewards, discount = problem
    slots, chain_successors, chain_weights, chain_rewards = chain
    for state in range(len(values)):
        leads[state] -= drift
        if leads[state] > 0:
            continue
        best, second, choice = -np.inf, -np.inf, first[state]
        for row in range(first[state], first[state + 1]):
            score = rewards[row]
            if drift < np.inf:
                score += discount * _expectation(starts, successors, odds, row, values)
            choice = row if score > best else choice
            best, second = max(best, score), max(second, min(best, score))
        leads[state] = best - second
        if choice != rows[state]:
            rows[state], chain_rewards[state] = choice, rewards[choice]
            entry = uint64(starts[choice])
            for slot in range(slots[state], slots[state + 1]):
                used = entry < starts[choice + uint64(1)]
                chain_successors[slot] = successors[entry] if used else 0
                chain_weights[slot] = discount * odds[entry] if used else 0.0
                entry += uint64(1)


@compiled
def chain_shares(chain: Arrays) -> tuple[float, float]:
    """The average weight that a row puts on states not yet swept, and on no state at all, from a sample of rows."""
    slots, successors, weights, rewards = chain
    ahead, total, sample = 0.0, 0.0, range(0, len(rewards), 1 + len(rewards) // 20_000)
    for state in sample:
        for slot in range(slots[state], slots[state + 1]):
            total += weights[slot]
            ahead += weights[slot] * (successors[slot] >= state)
    return ahead / len(sample), 1 - total / len(sample)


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
