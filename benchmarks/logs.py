"""Values from logs against the same estimate in plain pandas, and their growth with the number of rows."""

import tracemalloc

import numpy as np
import pandas as pd

import causal_rl as crl
from benchmarks.timing import best_of, report, require_agreement

STATES, ACTIONS, STEPS, DISCOUNT = 200, 4, 20, 0.95
RESAMPLES = 50
POLICY = np.arange(STATES) % ACTIONS


def long_form(**columns):
    """From arrays of ``[episode, step]``."""
    episode, step = np.indices(columns["reward"].shape)
    return pd.DataFrame({name: part.ravel() for name, part in (columns | {"episode": episode, "step": step}).items()})


def discrete_logs(rows):
    generator, shape = np.random.default_rng(1000), (rows // STEPS, STEPS)
    actions, moves = generator.integers(ACTIONS, size=shape), generator.integers(-5, 3, size=shape)
    states = np.column_stack([generator.integers(STATES, size=len(moves)), actions + moves]).cumsum(axis=1) % STATES
    rewards = (generator.random(shape) < states[:, 1:] / STATES).astype(float)
    return long_form(state=states[:, :-1], action=actions, reward=rewards, next_state=states[:, 1:])


def continuous_logs(rows):
    generator, shape = np.random.default_rng(1000), (rows // STEPS, STEPS)
    actions, states = generator.integers(2, size=shape), generator.normal(size=(shape[0], STEPS + 1))
    for step in range(STEPS):
        states[:, step + 1] = 0.7 * states[:, step] + actions[:, step] - 0.5 + 0.4 * states[:, step + 1]
    return long_form(x=states[:, :-1], action=actions, reward=np.cos(states[:, 1:]), next_x=states[:, 1:])


def in_pandas(logs):
    """Count the steps that follow the policy, and solve. It checks nothing, and gives no interval."""
    kept = logs[logs.action.to_numpy() == POLICY[logs.state]]
    counts = kept.groupby(["state", "next_state"]).size().unstack(fill_value=0).to_numpy()
    chain = counts / counts.sum(axis=1, keepdims=True)
    values = np.linalg.solve(np.eye(STATES) - DISCOUNT * chain, kept.groupby("state").reward.mean())
    return values[logs.state[logs.step == 0]].mean()


def bootstrap_in_pandas(logs):
    generator, rows = np.random.default_rng(0), np.arange(len(logs)).reshape(-1, STEPS)
    return np.std([in_pandas(logs.take(generator.choice(rows, len(rows)).ravel())) for _ in range(RESAMPLES)], ddof=1)


def estimated(logs):
    return crl.value_from_logs(logs, POLICY, discount=DISCOUNT)


def bounded(logs):
    return crl.bounds(logs, POLICY, discount=DISCOUNT, strength=2)


def fitted(logs):
    return crl.value_from_logs(logs, lambda x: int(x < 0), discount=DISCOUNT)


def beside_pandas(logs, size):
    found = estimated(logs)
    require_agreement(found.mean, in_pandas(logs), 1e-6, "the value")
    require_agreement(found.stderr, bootstrap_in_pandas(logs), 0.4 * found.stderr, "its standard error")
    works = (lambda work=work: work(logs) for work in (estimated, bootstrap_in_pandas, in_pandas))
    ours, resampled, bare = best_of(*works, repeats=2)
    work = f"`value_from_logs` with its interval, {size} rows"
    report(work, f"pandas, {RESAMPLES} bootstrap resamples", ours, resampled, 2)
    report(work, "pandas, with no interval or checks", ours, bare, None)


def peak_megabytes(work, logs):
    tracemalloc.start()
    work(logs)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def growth(name, work, small, large):
    many, few = best_of(lambda: work(large), lambda: work(small), repeats=1 if work is fitted else 3)
    note = f"peak memory {peak_megabytes(work, large):.0f} MB against {peak_megabytes(work, small):.0f} MB"
    report(f"{name}, 10^6 rows", "ten times 10^5 rows", many, 10 * few, 0.7, note)


if __name__ == "__main__":
    small, large = discrete_logs(10**5), discrete_logs(10**6)
    beside_pandas(small, "10^5")
    beside_pandas(large, "10^6")
    growth("`value_from_logs`", estimated, small, large)
    growth("`bounds` at strength 2", bounded, small, large)
    growth("`value_from_logs`, continuous state", fitted, continuous_logs(10**5), continuous_logs(10**6))
