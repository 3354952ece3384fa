"""A discount of one. T no longer contracts, so the bound rests on how long episodes last.

Each set of states in which an episode can wander for ever at no reward is merged into one state, which may stop for
a reward of 0. After that, a policy that does not end must meet rewards for ever, and the values are finite only if
all such policies lose without limit. Policy iteration from a policy that ends then finds them.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.solvers.graph import approach, distances, end_components
from causal_rl.engine.solvers.iteration import Evaluator, iterate_policies
from causal_rl.engine.solvers.problem import Accuracy, Candidate, Flags, Floats, Goal, Integers, Problem, size
from causal_rl.engine.solvers.tables import Tables
from causal_rl.errors import NeverEnds

STOP = -1  # The origin of the row with which a merged state stays where it is for ever.
LONG_RUN = "For a long-run average, divide the value at discount=1 over a long horizon by that horizon."
WAY_OUT = f"Use a discount below 1 or a horizon, or make `terminated` true where the episode should end. {LONG_RUN}"


def solve_undiscounted(tables: Tables, accuracy: Accuracy, describe: Callable[[int], str]) -> Candidate:
    whole = Problem.of(tables, 1.0)
    labels, inside = end_components(whole, (whole.rewards == 0) & ~whole.ends)
    merged, origins = _merge(whole, labels, inside)

    def refuse(endless: Flags, cause: str) -> None:
        if endless.any():
            raise NeverEnds(f"From {describe(int(endless[labels].argmax()))}, {cause}. {WAY_OUT}")

    def check(chain: Problem) -> None:
        endless = np.isinf(distances(chain, np.ones_like(chain.ends), np.flatnonzero(chain.ends)))
        refuse(endless, "a policy can go on for ever at no loss while rewards keep arriving, so they have no total")

    # Stopping is only for states that cannot terminate, until it proves strictly better.
    everything = np.ones_like(merged.ends)
    can_end, rows = approach(merged, everything, merged.ends & (origins != STOP))
    if not can_end.all():
        can_stop, stopping = approach(merged, everything, origins == STOP)
        refuse(~can_end & ~can_stop, "the episode never ends and rewards keep arriving, so they have no total")
        rows = np.where(can_end, rows, stopping)

    values = np.zeros(merged.states)
    # Chasing gains of the size of rounding can lead to policies that dawdle, so it is kept for a second attempt.
    for precision in (256 * accuracy.rounding, 2 * accuracy.rounding):
        values, rows = iterate_policies(merged, rows, values, _relative(precision), check)
        horizon = _expected_steps(merged.following(rows), accuracy)
        shortfall = size(merged.following(rows).backup(values) - values) + accuracy.slack(size(values))
        excess, longest = _excess(merged, rows, values, accuracy, check, horizon)
        bound, horizon = max(shortfall * horizon, excess), max(horizon, longest)
        if bound <= accuracy.wanted(size(values), horizon):
            break
    return Candidate(values[labels], _unmerge(whole, labels, inside, origins[rows]), bound, horizon)


def _relative(precision: float) -> Goal:
    return lambda values: precision * size(values)


def _merge(whole: Problem, labels: Integers, inside: Flags) -> tuple[Problem, Integers]:
    """The problem with one state for each label, and the row of ``whole`` that each of its rows came from."""
    if not inside.any():
        return whole, np.arange(len(inside))
    owners = labels[whole.owners]
    stoppers = np.unique(owners[inside])
    owners = np.concatenate([owners[~inside], stoppers])
    origins = np.concatenate([np.flatnonzero(~inside), np.full(len(stoppers), STOP)])[np.argsort(owners, kind="stable")]
    first = np.concatenate([[0], np.cumsum(np.bincount(owners))])
    stops = origins == STOP
    transitions = _spread(whole.transitions[origins[~stops]], ~stops, labels)
    return Problem(
        transitions, np.where(stops, 0, whole.rewards[origins]), stops | whole.ends[origins], first, 1.0
    ), origins


def _spread(transitions: csr_array, filled: Flags, labels: Integers) -> csr_array:
    """Put the rows at the places marked ``filled``, with empty rows between them, and relabel their successors."""
    starts = transitions.indptr[np.concatenate([[0], np.cumsum(filled)])]
    return csr_array((transitions.data, labels[transitions.indices], starts), shape=(len(filled), labels.max() + 1))


def _unmerge(whole: Problem, labels: Integers, inside: Flags, chosen: Integers) -> Integers:
    """Members of a merged state walk, at no reward, to the one that owns its chosen row, or stay if it stops."""
    if not inside.any():
        return chosen
    exits = np.zeros_like(inside)
    exits[chosen[chosen != STOP]] = True
    _, walking = approach(whole, inside, exits)
    _, staying = whole.best(inside.astype(float))
    return np.where(chosen[labels] == STOP, staying, walking)


def _expected_steps(chain: Problem, accuracy: Accuracy) -> float:
    """A bound on the expected length of an episode from any state: max h / c, given h − Ph ≥ c > 0."""
    steps = Evaluator()(replace(chain, rewards=np.ones(chain.states)), np.zeros(chain.states), lambda _: 0.1)
    margin = (steps - chain.transitions @ steps).min() - accuracy.relative * size(steps)
    return size(steps) / margin if margin > 0 else np.inf


def _excess(
    problem: Problem,
    rows: Integers,
    values: Floats,
    accuracy: Accuracy,
    check: Callable[[Problem], None],
    horizon: float,
) -> tuple[float, float]:
    """A bound on V* − V, and the number of steps that it reflects.

    Any W with T(V + W) ≤ V + W is such a bound. One solves the problem whose rewards are the advantages Q − V plus a
    bonus ε for each step, which makes W about ε times the longest expected time among near-greedy policies.
    """
    slack = accuracy.slack(size(values))
    advantages = problem.backup(values) - values[problem.owners] + slack
    bonus = max(advantages.max(), slack) / 8
    if bonus == 0 or horizon == np.inf:
        return 0.0, horizon
    gains = replace(problem, rewards=advantages + bonus)

    # Where V is already at the ceiling, nothing needs proving, and tied policies may last astronomically long.
    headroom = _ceiling(problem, accuracy) - values
    capped = (headroom < accuracy.wanted(size(values), horizon) / 4)[problem.owners]
    if capped.any():
        transitions = _spread(problem.transitions[~capped], ~capped, np.arange(problem.states, dtype=np.int32))
        rewards = np.where(capped, headroom[problem.owners] + slack + bonus, gains.rewards)
        gains = replace(gains, transitions=transitions, rewards=rewards, ends=problem.ends | capped)

    excess, _ = iterate_policies(gains, rows, np.zeros(problem.states), lambda _: bonus / 2, check)
    holds = (gains.greedy(excess)[0] - excess).max() + 2 * accuracy.relative * size(excess) <= bonus
    return (max(excess.max(), 0.0) if holds else np.inf), horizon if capped.any() else size(excess) / (9 * bonus)


def _ceiling(problem: Problem, accuracy: Accuracy) -> float:
    """A constant c ≥ V*. If only rows that can end pay, c is the most that one pays per unit chance of ending."""
    paying = problem.rewards > 0
    chance = 1 - problem.transitions[paying] @ np.ones(problem.states) - accuracy.rounding
    if accuracy.truncation or not (problem.ends[paying] & (chance > 0)).all():
        return np.inf
    return float((problem.rewards[paying] / chance).max(initial=0))
