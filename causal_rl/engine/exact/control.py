"""Optimal values and policies: a stationary solution once nothing changes, and backward induction before that."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.decisions import (
    Decisions,
    axes,
    decisions_in,
    require_room,
    sight_of,
    start_given,
    stretches_of,
)
from causal_rl.engine.exact.sights import Sight
from causal_rl.engine.exact.transitions import Budget, free_actions
from causal_rl.engine.solvers import Optimum, optimise, step_error
from causal_rl.progress import progress
from causal_rl.scm.evidence import Evidence
from causal_rl.scm.timed import FOREVER
from causal_rl.scm.world import World


@dataclass(frozen=True)
class Control:
    """``q`` is ``[step, decision, action]``, and NaN where a decision cannot come up. Its last step holds on."""

    levels: dict[str, Sequence[float]]
    cut: tuple[str, ...]
    actions: Codes
    q: np.ndarray
    v: np.ndarray
    policy: np.ndarray
    start_value: float
    error_bound: float


def optimal_control(
    world: World,
    evidence: Evidence,
    horizon: int | None,
    discount: float,
    tolerance: float | None,
    reachable: bool,
    budget: Budget,
) -> Control:
    states, actions = Codes(world.dynamics.state), free_actions(world.step(0))
    steps = horizon or world.settles + 1
    require_room(steps * states.size * actions.size)
    start, mass = start_given(world, evidence, budget)
    stretches = list(stretches_of(world, start if reachable else None, horizon, budget))
    sight = sight_of(world, stretches, budget)
    require_room(steps * states.size * sight.size * actions.size)

    q = np.empty((steps, states.size * sight.size, actions.size))  # It takes no memory until the solver is done.
    v, policy = np.empty(q.shape[:2]), np.zeros(q.shape[:2], np.int64)
    ahead, bound = np.zeros(states.size), 0.0
    with progress("Solving", steps) as advance:
        for stretch in reversed(stretches):
            problem = decisions_in(world, stretch, sight.telling, budget)
            index, source, _ = sight.places(world.step(stretch.steps.start), problem.decisions, budget)
            rows = slice(None) if len(index) == q.shape[1] and isinstance(source, slice) else index
            endless = stretch.steps.stop == FOREVER
            for step in [stretch.steps.start] if endless else reversed(stretch.steps):
                if endless:
                    optimum = _stationary(problem, stretch.entering, discount, tolerance, states, sight)
                else:
                    optimum = _backed_up(problem, ahead, discount, bound)
                when, values, bound = slice(step, None if endless else step + 1), optimum.values, optimum.error_bound
                if rows is index:
                    q[when], v[when] = np.nan, np.nan
                assert optimum.q is not None
                q[when, rows], v[when, rows] = optimum.q[source], values[source]
                policy[when, rows] = optimum.policy[source]
                ahead = np.full(states.size, np.nan)
                ahead[stretch.entering] = values if problem.entry is None else problem.entry @ values
                advance(1)
    if horizon is None and all(np.array_equal(q[step], q[-1], equal_nan=True) for step in range(steps - 1)):
        q, v, policy = q[-1:], v[-1:], policy[-1:]
    return Control(axes(states, sight.levels), sight.cut, actions, q, v, policy, float(mass @ ahead[start]), bound)


def _stationary(
    problem: Decisions, entering: np.ndarray, discount: float, tolerance: float | None, states: Codes, sight: Sight
) -> Optimum:
    def describe(place: int) -> str:
        return states.describe(sight.states(problem.decisions[place]))

    return optimise(problem.square(entering), discount, tolerance, describe, with_q=True)


def _backed_up(problem: Decisions, ahead: np.ndarray, discount: float, bound: float) -> Optimum:
    """One step of backward induction. Ties, to within rounding, go to the lowest action."""
    tables = problem.moves.tables(problem.actions)
    gains = tables.backup(ahead, discount)
    values = gains.max(axis=1)
    slack = step_error(tables, np.nan_to_num(np.concatenate([ahead, values])))
    return Optimum(values, (gains >= values[:, None] - slack).argmax(axis=1), slack + discount * bound, gains)
