"""Optimal values and policies: a stationary solution once nothing changes, and backward induction before that.

A decision is made knowing the state and the observed step variables, so it is those that values are indexed by.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.evaluation import start_law
from causal_rl.engine.exact.reachable import explore
from causal_rl.engine.exact.transitions import Budget, Levels, Transitions, free_actions, levels_of, sparse, tabulate
from causal_rl.engine.solvers import Optimum, optimise, step_error
from causal_rl.errors import NotEnumerable
from causal_rl.progress import progress
from causal_rl.scm.evidence import Evidence
from causal_rl.scm.programs import Program
from causal_rl.scm.timed import FOREVER
from causal_rl.scm.world import World

MOST_VALUES = 2**27


@dataclass(frozen=True)
class Control:
    """``q`` is ``[step, decision, action]``, and NaN where a decision cannot come up. Its last step holds on."""

    levels: dict[str, Sequence[float]]
    actions: Codes
    q: np.ndarray
    v: np.ndarray
    policy: np.ndarray
    start_value: float
    error_bound: float


@dataclass(frozen=True)
class _Stretch:
    """Steps that share their interventions. ``entering`` states arrive, and become the ``present`` ones."""

    steps: range
    entering: np.ndarray
    arrival: csr_array | None
    present: np.ndarray


@dataclass(frozen=True)
class _Problem:
    """``moves`` has a row for each of ``decisions`` and each action. ``entry`` takes entering states to them."""

    decisions: np.ndarray
    moves: Transitions
    entry: csr_array | None

    @property
    def actions(self) -> int:
        return len(self.moves.rewards) // len(self.decisions)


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
    _require_room(steps * states.size * actions.size)
    start, mass, _ = start_law(world.start, budget, evidence.at((0, False)))
    if not len(start):
        raise evidence.impossible((0, False))
    stretches = list(_stretches(world, start if reachable else None, horizon, budget))
    seen = _seen_levels(world, stretches, budget)
    groups = math.prod(map(len, seen.values()))
    _require_room(steps * states.size * groups * actions.size)

    q = np.full((steps, states.size * groups, actions.size), np.nan)
    v, policy = np.full(q.shape[:2], np.nan), np.zeros(q.shape[:2], np.int64)
    ahead, bound = np.zeros(states.size), 0.0
    with progress("Solving", steps) as advance:
        for stretch in reversed(stretches):
            problem = _problem(world, stretch, seen, budget)
            rows = slice(None) if len(problem.decisions) == q.shape[1] else problem.decisions
            endless = stretch.steps.stop == FOREVER
            for step in [stretch.steps.start] if endless else reversed(stretch.steps):
                if endless:
                    gains, optimum = _stationary(problem, stretch.entering, discount, tolerance, states, groups)
                else:
                    gains, optimum = _backed_up(problem, ahead, discount, bound)
                when, values, bound = slice(step, None if endless else step + 1), optimum.values, optimum.error_bound
                q[when, rows], v[when, rows], policy[when, rows] = gains, values, optimum.policy
                ahead = np.full(states.size, np.nan)
                ahead[stretch.entering] = values if problem.entry is None else problem.entry @ values
                advance(1)
    if horizon is None and all(np.array_equal(q[step], q[-1], equal_nan=True) for step in range(steps - 1)):
        q, v, policy = q[-1:], v[-1:], policy[-1:]
    levels: dict[str, Sequence[float]] = {
        name: range(int(item.low), int(item.high) + 1) for name, item in states.domains.items()
    }
    levels |= {name: _as_range(values.tolist()) for name, values in seen.items()}
    return Control(levels, actions, q, v, policy, float(mass @ ahead[start] / mass.sum()), bound)


def _stationary(
    problem: _Problem, entering: np.ndarray, discount: float, tolerance: float | None, states: Codes, groups: int
) -> tuple[np.ndarray, Optimum]:
    tables = problem.moves.onto(entering).tables(problem.actions)
    if problem.entry is not None:
        tables = replace(tables, transitions=tables.transitions @ problem.entry)
    optimum = optimise(tables, discount, tolerance, lambda place: states.describe(problem.decisions[place] // groups))
    return tables.backup(optimum.values, discount), optimum


def _backed_up(problem: _Problem, ahead: np.ndarray, discount: float, bound: float) -> tuple[np.ndarray, Optimum]:
    """One step of backward induction. Ties, to within rounding, go to the lowest action."""
    tables = problem.moves.tables(problem.actions)
    gains, slack = tables.backup(ahead, discount), step_error(tables, np.nan_to_num(ahead))
    values = gains.max(axis=1)
    return gains, Optimum(values, (gains >= values[:, None] - slack).argmax(axis=1), slack + discount * bound)


def _stretches(world: World, start: np.ndarray | None, horizon: int | None, budget: Budget) -> Iterator[_Stretch]:
    """With no ``start``, every stretch covers every state."""
    step, end = 0, horizon or FOREVER
    codes = np.arange(Codes(world.dynamics.state).size) if start is None else start
    while step < end:
        stop, program, entering = min(world.next_change(step), end), world.whole_step(step), codes
        while stop < end and world.whole_step(stop) is program and not world.sets_state(stop):
            stop = min(world.next_change(stop), end)
        if start is not None:
            chain = explore(program, codes, stop - step, budget).reachable_from(codes)
            codes, entering = chain.codes, np.setdiff1d(chain.codes, chain.fringe)
        arrival = tabulate(world.arrival(step), entering, budget) if step and world.sets_state(step) else None
        present = entering if arrival is None or start is None else np.unique(arrival.onward.indices).astype(np.int64)
        yield _Stretch(range(step, stop), entering, arrival and arrival.onto(present).onward, present)
        step = stop


def _seen_levels(world: World, stretches: list[_Stretch], budget: Budget) -> Levels:
    names = [name for name in world.model.observe if name not in world.dynamics.state]
    if not names:
        return {}
    found = [levels_of(world.step(stretch.steps.start), stretch.present, names, budget) for stretch in stretches]
    return {name: np.unique(np.concatenate([levels[name] for levels in found])) for name in names}


def _problem(world: World, stretch: _Stretch, seen: Levels, budget: Budget) -> _Problem:
    program, present = world.step(stretch.steps.start), stretch.present
    if not seen:
        if len(present) < Codes(program.state).size:
            return _Problem(present, tabulate(program, present, budget), stretch.arrival)
        return _Problem(present, all_transitions(program, budget), stretch.arrival)
    groups, actions = math.prod(map(len, seen.values())), free_actions(program).size
    split = tabulate(program, present, budget, by=seen)
    chances = split.onward.sum(axis=1) + split.exits
    order = np.arange(len(chances)).reshape(len(present), actions, groups).transpose(0, 2, 1)
    possible = chances[order[:, :, 0]] > 0
    rows = order[possible].ravel()
    state, group = np.nonzero(possible)
    moves = split.mapped(
        lambda vector: vector[rows] / chances[rows], lambda matrix: diags_array(1 / chances[rows]) @ matrix[rows]
    )
    starts = np.concatenate([[0], np.cumsum(possible.sum(axis=1))])
    entry = sparse(chances[rows[::actions]], np.arange(len(state)), starts, len(state))
    return _Problem(
        present[state] * groups + group, moves, entry if stretch.arrival is None else stretch.arrival @ entry
    )


def all_transitions(program: Program, budget: Budget) -> Transitions:
    """The transitions from every declared state, which are kept for the next question."""
    return program.recall("whole", lambda: tabulate(program, np.arange(Codes(program.state).size), budget))


def _as_range(values: list[float]) -> Sequence[float]:
    whole = isinstance(values[0], int) and values[-1] - values[0] == len(values) - 1
    return range(int(values[0]), int(values[-1]) + 1) if whole else tuple(values)


def _require_room(values: int) -> None:
    if values > MOST_VALUES:
        raise NotEnumerable(f"its Q table would have {values:,} entries, and the limit is {MOST_VALUES:,}.")
