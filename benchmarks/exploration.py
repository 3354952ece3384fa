"""The compiled model-free loop against the same rule in Python and NumPy, and planning as the grid grows."""

import subprocess
import sys

import numpy as np

import causal_rl as crl
from benchmarks.timing import best_of, report, require_agreement, seconds

MEMBERS, REACH, THRESHOLD, PRIOR_SD = 5, 0.9, 0.001, 0.1
MOVES = ((-1, 0), (0, 1), (1, 0), (0, -1))
GOALS, SIDE, TIME_LIMIT, DISCOUNT = ((0, 13), (14, 0)), 15, 128, 0.99


def grid_step(state, action):
    """`two_goals`, by hand, so that the peer pays nothing for generality."""
    row, col = divmod(state, SIDE)
    row, col = min(max(row + MOVES[action][0], 0), SIDE - 1), min(max(col + MOVES[action][1], 0), SIDE - 1)
    return row * SIDE + col, float((row, col) in GOALS), (row, col) in GOALS


def numpy_loop(steps, seed=0):
    """The `model_free` strategy: each of six tables backs up the new transition and one from replay, all at once."""
    generator, tables = np.random.default_rng(seed), np.arange(MEMBERS + 1)
    q = generator.normal(0, PRIOR_SD, (SIDE**2, MEMBERS + 1, 4))
    q[:, MEMBERS] = 1 / (1 - REACH)
    discounts, draws = np.array([DISCOUNT] * MEMBERS + [REACH]), generator.random((steps, MEMBERS + 1))
    memory, gains = np.zeros((4, steps), int), np.zeros((steps, MEMBERS + 1))
    state, elapsed, targeting, member = 0, 0, True, 0
    for step in range(steps):
        targeting = targeting and q[state, MEMBERS].max() >= THRESHOLD
        action = int(q[state, MEMBERS if targeting else member].argmax())
        following, gains[step], terminated = grid_step(state, action)
        memory[:, step] = state, action, following, not terminated
        for places in (np.full(MEMBERS + 1, step), (draws[step] * (step + 1)).astype(int)):
            (states, actions, followers, onward), rewards = memory[:, places], gains[places, 0]
            values = q[states[-1], :MEMBERS, actions[-1]]
            gaps = values - values.sum() / MEMBERS
            rewards[-1] = (gaps @ gaps / MEMBERS) ** 0.5
            q[states, tables, actions] = rewards + discounts * onward * q[followers, tables].max(axis=1)
        state, elapsed = following, elapsed + 1
        if terminated or elapsed == TIME_LIMIT:
            state, elapsed, targeting, member = 0, 0, True, generator.integers(MEMBERS)
    return q[:, :MEMBERS].mean(axis=1)


def model_free(steps=100_000):
    model, found = crl.envs.two_goals(), {}
    ours, theirs = best_of(
        lambda: found.update(ours=crl.explore(model, steps=steps, strategy="model_free").q),
        lambda: found.update(theirs=numpy_loop(steps)),
        repeats=3,
    )
    live = ~np.isnan(crl.solve(model, over="reachable").q)
    require_agreement(np.abs(found["ours"] - found["theirs"].reshape(live.shape))[live].max(), 0, 1e-3, "Q")
    report(f"`explore`, model-free, {steps:,} steps", "the same rule in Python and NumPy", ours, theirs, 50)


def planning(side, slip=0.0):
    """The time to take half again as many steps as there are pairs, by when a grid without slip is exact."""
    model, found = crl.envs.gridworld(side, slip=slip, time_limit=None), []
    spent = best_of(lambda: found.append(crl.explore(model, steps=6 * side**2)), repeats=1)[0]
    if not slip:
        require_agreement(crl.causal_error(model, found[-1].q, over="reachable").epsilon, 0, 1e-3, f"side {side}")
    return spent


def cold_start():
    code = "import causal_rl as crl; crl.explore(crl.envs.gridworld(100, time_limit=None), steps=60_000)"
    return seconds(lambda: subprocess.run([sys.executable, "-c", code], check=True))


if __name__ == "__main__":
    model_free()
    small, large = planning(100), planning(316)
    report("`explore` to Q*, a grid of 10^4 states, in a new process", "a minute", cold_start(), 60, 1)
    report("`explore` to Q*, a grid of 10^5 states", "ten times 10^4 states", large, 10 * small, None)
