"""A finite model as a decision problem.

A decision is made knowing the state and the observed step variables, so it is those that tables are indexed by.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import csr_array, diags_array

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.evaluation import start_law
from causal_rl.engine.exact.reachable import chain_from
from causal_rl.engine.exact.sights import Sight
from causal_rl.engine.exact.transitions import Budget, Levels, Transitions, free_actions, tabulate
from causal_rl.engine.matrices import sparse
from causal_rl.engine.solvers import Tables
from causal_rl.errors import NotEnumerable
from causal_rl.scm.evidence import Evidence
from causal_rl.scm.programs import Program
from causal_rl.scm.timed import FOREVER
from causal_rl.scm.world import World

MOST_VALUES = 2**27


@dataclass(frozen=True)
class Stretch:
    """Steps that share their interventions. ``entering`` states arrive, and become the ``present`` ones."""

    steps: range
    entering: np.ndarray
    arrival: csr_array | None
    present: np.ndarray


@dataclass(frozen=True)
class Decisions:
    """``moves`` has a row for each of ``decisions`` and each action. ``entry`` takes entering states to them."""

    decisions: np.ndarray
    moves: Transitions
    entry: csr_array | None

    @property
    def actions(self) -> int:
        return len(self.moves.rewards) // len(self.decisions)

    def square(self, entering: np.ndarray) -> Tables:
        """From decisions to decisions, for a problem that repeats for ever."""
        tables = self.moves.onto(entering).tables(self.actions)
        return tables if self.entry is None else replace(tables, transitions=tables.transitions @ self.entry)


def stretches_of(world: World, start: np.ndarray | None, horizon: int | None, budget: Budget) -> Iterator[Stretch]:
    """With no ``start``, every stretch covers every state."""
    step, end = 0, horizon or FOREVER
    codes = np.arange(Codes(world.dynamics.state).size) if start is None else start
    while step < end:
        stop, program, entering = min(world.next_change(step), end), world.whole_step(step), codes
        while stop < end and world.whole_step(stop) is program and not world.sets_state(stop):
            stop = min(world.next_change(stop), end)
        if start is not None:
            chain = chain_from(program, codes, stop - step, budget).reachable_from(codes)
            codes, entering = chain.codes, np.setdiff1d(chain.codes, chain.fringe)
        arrival = tabulate(world.arrival(step), entering, budget) if step and world.sets_state(step) else None
        present = entering if arrival is None or start is None else np.unique(arrival.onward.indices).astype(np.int64)
        yield Stretch(range(step, stop), entering, arrival and arrival.onto(present).onward, present)
        step = stop


def sight_of(world: World, stretches: list[Stretch], budget: Budget, ignored: Collection[str] = ()) -> Sight:
    names = [name for name in world.model.observe if name not in world.dynamics.state and name not in ignored]
    programs = [world.step(stretch.steps.start) for stretch in stretches]
    return Sight.of(names, programs, [stretch.present for stretch in stretches], budget)


def decisions_in(world: World, stretch: Stretch, seen: Levels, budget: Budget) -> Decisions:
    program, present = world.step(stretch.steps.start), stretch.present
    if not seen:
        if len(present) < Codes(program.state).size:
            return Decisions(present, tabulate(program, present, budget), stretch.arrival)
        return Decisions(present, all_transitions(program, budget), stretch.arrival)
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
    return Decisions(
        present[state] * groups + group, moves, entry if stretch.arrival is None else stretch.arrival @ entry
    )


def all_transitions(program: Program, budget: Budget) -> Transitions:
    """The transitions from every declared state, which are kept for the next question."""
    return program.recall("whole", lambda: tabulate(program, np.arange(Codes(program.state).size), budget))


def start_given(world: World, evidence: Evidence, budget: Budget) -> tuple[np.ndarray, np.ndarray]:
    """The start states and their probabilities, given the evidence on them."""
    codes, mass, _ = start_law(world.start, budget, evidence.at((0, False)))
    if not len(codes):
        raise evidence.impossible((0, False))
    return codes, mass / mass.sum()


def axes(states: Codes, seen: Levels) -> dict[str, Sequence[float]]:
    """The values along each axis of a table over decisions."""
    declared = {name: range(int(item.low), int(item.high) + 1) for name, item in states.domains.items()}
    return {**declared, **{name: _as_range(values.tolist()) for name, values in seen.items()}}


def _as_range(values: list[float]) -> Sequence[float]:
    whole = isinstance(values[0], int) and values[-1] - values[0] == len(values) - 1
    return range(int(values[0]), int(values[-1]) + 1) if whole else tuple(values)


def require_room(values: int) -> None:
    if values > MOST_VALUES:
        raise NotEnumerable(f"its Q table would have {values:,} entries, and the limit is {MOST_VALUES:,}.")
