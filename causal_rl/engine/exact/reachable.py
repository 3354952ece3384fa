"""The part of a model that some states lead to, found breadth first."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.exact.codes import Codes
from causal_rl.engine.exact.transitions import Budget, Transitions, free_actions, stack, tabulate
from causal_rl.engine.matrices import reached
from causal_rl.errors import MechanismError, NotEnumerable
from causal_rl.progress import progress
from causal_rl.scm.evidence import Condition
from causal_rl.scm.outcomes import spread
from causal_rl.scm.programs import Program

CASES_PER_LEVEL = 4000
"""What one more level of the search costs however few its states, in cases."""

FEW_STATES, FEW_MOVES, MOST_KEPT = 16, 256, 128


class Crossing(NamedTuple):
    """One step of `Transitions`, as matrices that carry a law forward to one over ``codes``."""

    codes: np.ndarray
    onward: Any
    gains: Any
    exits: np.ndarray
    exit_gains: Any


@dataclass(frozen=True, eq=False)
class Chain:
    """Transitions among the sorted ``codes``. A state on the ``fringe`` came too late to matter, and has none."""

    codes: np.ndarray
    transitions: Transitions
    fringe: np.ndarray
    solved: dict[tuple[float, int | None], Any] = field(default_factory=dict)
    _near: dict[bytes, Crossing] = field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return self.transitions.nbytes + sum(2 * item.onward.nbytes for item in list(self._near.values()))

    @cached_property
    def crossing(self) -> Crossing:
        """From every state."""
        moves = self.transitions
        gains = None if moves.gains is None else moves.gains.T
        return Crossing(self.codes, moves.onward.T, gains, moves.exits, moves.exit_gains)

    def crossing_from(self, codes: np.ndarray) -> Crossing | None:
        """From these states alone, if they and their moves are few, as when a log pins down most of the state."""
        if len(codes) > FEW_STATES:
            return None
        if known := self._near.get(key := codes.tobytes()):
            return known
        moves, rows = self.transitions, self.places(codes)
        assert moves.gains is not None and moves.exit_gains is not None
        sources, entries = spread(moves.onward.indptr, rows)
        if len(entries) > FEW_MOVES:
            return None
        following, targets = np.unique(moves.onward.indices[entries], return_inverse=True)
        dense = np.zeros((2, len(following), len(codes)))
        for block, matrix in zip(dense, (moves.onward, moves.gains), strict=True):
            np.add.at(block, (targets, sources), matrix.data[entries])
        found = Crossing(self.codes[following], dense[0], dense[1], moves.exits[rows], moves.exit_gains[rows])
        if len(self._near) == MOST_KEPT:
            self._near.clear()
        return self._near.setdefault(key, found)

    def places(self, codes: np.ndarray) -> np.ndarray:
        return self.codes.searchsorted(codes)

    def holds(self, codes: np.ndarray) -> bool:
        return bool((self.codes.take(self.places(codes), mode="clip") == codes).all())

    def reachable_from(self, seeds: np.ndarray) -> "Chain":
        size, onward = len(self.codes), self.transitions.onward
        actions = onward.shape[0] // size
        kept = np.flatnonzero(reached(onward.indptr[::actions], onward.indices, self.places(seeds)))
        if len(kept) == size:
            return self
        rows = (kept[:, None] * actions + np.arange(actions)).ravel()
        codes = self.codes[kept]
        return Chain(
            codes, self.transitions.mapped(lambda item: item[rows]).onto(kept), np.intersect1d(self.fringe, codes)
        )


def chain_from(
    program: Program,
    seeds: np.ndarray,
    depth: int,
    budget: Budget,
    conditions: tuple[Condition, ...] = (),
    tracked: bool = False,
) -> Chain:
    """A chain that is right for ``depth`` steps from ``seeds``. It may hold further states."""
    key = ("chain", conditions, tracked)
    known = program.cache.get(key)
    if known and known.holds(seeds) and (not len(known.fringe) or _served(program, key, seeds) >= depth):
        return known
    search = _Search(program, budget, conditions, tracked)
    attempt = key, seeds.tobytes(), depth, budget.cases
    if refusal := program.cache.get(attempt):  # Finding out that it is too large took seconds the first time.
        raise NotEnumerable(refusal)
    try:
        program.cache[key] = chain = search.run(seeds, depth)
    except NotEnumerable as error:
        if search.spent_before < budget.cases / 100:
            program.cache[attempt] = str(error)
        raise
    program.cache[key, "from"] = seeds.tobytes(), depth
    return chain


def _served(program: Program, key: Any, seeds: np.ndarray) -> int:
    start, depth = program.cache[key, "from"]
    return depth if start == seeds.tobytes() else 0


class _Search:
    def __init__(self, program: Program, budget: Budget, conditions: tuple[Condition, ...], tracked: bool) -> None:
        self.program, self.budget, self.options = program, budget, (conditions, tracked)
        self.size, self.actions = Codes(program.state).size, free_actions(program).size
        self.marked = np.zeros(self.size, bool) if self.size <= 2**28 else None
        self.spent_before = budget.spent
        self.listed: set[int] = set()

    def unseen(self, codes: np.ndarray) -> np.ndarray:
        if self.marked is None:
            fresh = set(codes.tolist()) - self.listed
            self.listed |= fresh
            return np.array(sorted(fresh), np.int64)
        new = np.sort(codes[~self.marked[codes]]).astype(np.int64)
        self.marked[new] = True
        return new[np.diff(new, prepend=-1) > 0]

    def run(self, seeds: np.ndarray, depth: int) -> Chain:
        budget, frontier, parts = self.budget, self.unseen(seeds), []
        levels: list[np.ndarray] = []
        states, per_state, may_list_all = 0, 1.0, True
        with progress("Finding reachable states") as advance:
            while len(frontier) and len(levels) < depth:
                # Once the search has cost a fair share of listing every state at once, that is the better buy.
                if may_list_all and per_state * self.size <= min(
                    4 * (budget.spent - self.spent_before) + 2048, budget.cases / 2
                ):
                    if whole := self.whole():
                        return whole
                    may_list_all = False
                budget.require(
                    CASES_PER_LEVEL + per_state * len(frontier),
                    f"following {states + len(frontier):,} reachable states",
                )
                spent = budget.spent
                levels.append(frontier)
                parts.append(tabulate(self.program, frontier, budget, *self.options))
                states, per_state = states + len(frontier), (budget.spent - spent) / len(frontier)
                budget.spent += CASES_PER_LEVEL + 3 * len(frontier)
                advance(len(frontier))
                frontier = self.unseen(parts[-1].onward.indices)
        rows = len(frontier) * self.actions
        parts.append(parts[0].mapped(lambda _: np.zeros(rows), lambda _: csr_array((rows, self.size))))
        codes = np.concatenate([*levels, frontier])
        order = np.argsort(codes)
        sorted_rows = (order[:, None] * self.actions + np.arange(self.actions)).ravel()
        codes = codes[order]
        return Chain(codes, stack(parts, len(sorted_rows)).onto(codes).mapped(lambda item: item[sorted_rows]), frontier)

    def whole(self) -> Chain | None:
        """Every declared state, unless a mechanism fails on one: that is no error where the state is never reached."""
        codes, trial = np.arange(self.size), Budget(self.budget.cases / 2, self.budget.threads)
        try:
            return Chain(codes, tabulate(self.program, codes, trial, *self.options), codes[:0])
        except (MechanismError, NotEnumerable):
            return None
