"""The surest way to a set of states and, among those, the shortest.

Steps are counted over the episodes that arrive. Conditioning on arrival turns P(s'|s, a) into P(s'|s, a) p(s') / p(s),
with p the chance of arriving, and under those odds it is an ordinary shortest-path problem.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.matrices import only_rows, reached
from causal_rl.engine.solvers import Optimum, Tables, expected_visits, lasting_sets, optimise, steps_to_each
from causal_rl.errors import NotConverged

WORTH_SHARING, FEWEST_SHARING = 20_000, 8
"""Targets share their sweeps from this many entries, and targets. Sweeps that fail to settle cost some ten routes."""

IMPATIENCE = 1e-9
"""Where the best chance cannot be certified, one step is worth this share of it."""


@dataclass(frozen=True, eq=False)
class Route:
    """For each decision: the action, the chance of arriving, and the expected steps if it does (NaN if it cannot)."""

    actions: np.ndarray
    chances: np.ndarray
    steps: np.ndarray

    def from_start(self, start: np.ndarray) -> tuple[float, float]:
        """The chance of arriving from this law, and the expected steps if it does."""
        held = np.flatnonzero(start)
        arriving = start[held] * self.chances[held]
        chance = float(arriving.sum() / start[held].sum())
        return chance, float(arriving @ np.nan_to_num(self.steps[held]) / arriving.sum()) if chance else np.nan


@dataclass(frozen=True, eq=False)
class Terrain:
    """A stationary decision problem. Decision i is made in state ``codes[i]``; ``final`` leads to states.

    An episode that terminates on entering the goal has arrived.
    """

    tables: Tables
    codes: np.ndarray
    final: csr_array

    def route(self, goal: np.ndarray) -> Route:
        """``goal`` marks state codes."""
        there, (arrives, fails) = goal[self.codes], self._endings(goal)
        hopeful, allowed = self._hopeful(there, arrives, fails)
        if allowed is not None:
            return self._shortest(self.tables.transitions, allowed, there, hopeful.astype(float))
        moves, away = self.tables.transitions, self._rows(hopeful & ~there)
        prizes = np.where(self._rows(there), 1.0, arrives * away)
        arriving = Tables(only_rows(moves, away), prizes, self.tables.ends | ~away, self.tables.actions)
        try:
            best = optimise(arriving, 1.0)
            return self._among_surest(best, there, arrives, ties=True)
        except NotConverged:  # Some policy can dawdle in near safety for longer than float64 can count.
            policy = optimise(arriving, 1 - IMPATIENCE).policy
            rows = self._chosen(policy)
            kept = optimise(Tables(arriving.transitions[rows], prizes[rows], arriving.ends[rows], 1), 1.0)
            return self._among_surest(replace(kept, policy=policy), there, arrives, ties=False)

    def _among_surest(self, best: Optimum, there: np.ndarray, arrives: np.ndarray, ties: bool) -> Route:
        """``best`` holds the chances of arriving. With ``ties``, any action that keeps them may replace its own."""
        moves = self.tables.transitions
        chances = np.where(best.values > 1e3 * best.error_bound, np.minimum(best.values, 1.0), 0.0)
        odds = moves @ chances + arrives
        allowed = ties & (odds > 0) & (odds >= self._rows(chances * (1 - 1e-12) - 4 * best.error_bound))
        allowed[self._chosen(best.policy)] = True
        given_arrival = moves.data * chances[moves.indices] / np.repeat(np.maximum(odds, 1e-300), np.diff(moves.indptr))
        conditioned = csr_array((given_arrival, moves.indices.copy(), moves.indptr.copy()), moves.shape)
        conditioned.eliminate_zeros()
        route = self._shortest(
            conditioned, allowed & self._rows(chances > 0), there, chances, (arrives > 0) | (odds == 0)
        )
        return Route(np.where(chances > 0, route.actions, best.policy), route.chances, route.steps)

    def routes(self, targets: np.ndarray) -> Iterator[tuple[int, Route]]:
        """A route to each of these states, with its place among them. They come in no particular order."""
        left = np.ones(len(targets), bool)
        many = len(targets) >= max(WORTH_SHARING / len(self.codes), FEWEST_SHARING)
        if many and np.all(np.diff(self.codes) > 0):
            for group in self._groups(targets):
                places = self.codes.searchsorted(targets[group])
                there = np.isin(np.arange(len(self.codes)), places[:1])
                sure, allowed = self._hopeful(there, np.zeros(len(self.tables.ends)), self.tables.ends)
                if allowed is None:
                    continue
                for index, found in zip(group, steps_to_each(self.tables, allowed, places), strict=True):
                    if found:
                        left[index] = False
                        yield int(index), Route(found[1], sure.astype(float), np.where(sure, found[0], np.nan))
        for index in np.flatnonzero(left):
            yield int(index), self.route(np.arange(self.final.shape[1]) == targets[index])

    def arrivals(self, route: Route, goal: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The states in which a route from ``start`` arrives, and their law given that it does."""
        if goal.sum() == 1:
            return np.flatnonzero(goal), np.ones(1)
        rows, there = self._chosen(route.actions), goal[self.codes]
        moving = ~there & (route.chances > 0)
        visits = expected_visits(only_rows(self.tables.transitions[rows], moving), start)
        mass = np.bincount(self.codes, visits * there, len(goal))
        mass += goal * (self.final[rows].T @ (visits * moving))
        return np.flatnonzero(mass > 1e-15 * mass.sum()), mass[mass > 1e-15 * mass.sum()] / mass.sum()

    def terminal(self, start: np.ndarray) -> np.ndarray:
        """The decisions in states where an episode is over.

        Either every action there ends it on the spot and earns nothing, or only terminating steps lead there.
        """
        tables, final = self.tables, self.final
        if not final.nnz:
            return np.zeros(len(start), bool)
        rows = np.repeat(np.arange(final.shape[0]), np.diff(final.indptr))
        idle = (np.diff(tables.transitions.indptr) == 0) & (tables.rewards == 0)
        idle[rows[final.indices != self.codes[rows // tables.actions]]] = False
        entered = start > 0
        entered[tables.transitions.indices] = True
        return idle.reshape(-1, tables.actions).all(axis=1) | (np.isin(self.codes, final.indices) & ~entered)

    def _rows(self, by_decision: np.ndarray) -> np.ndarray:
        return np.repeat(by_decision, self.tables.actions)

    def _chosen(self, actions: np.ndarray) -> np.ndarray:
        return np.arange(len(actions)) * self.tables.actions + actions

    def _endings(self, goal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's chance of terminating in the goal, and whether it can terminate elsewhere."""
        return self.final @ goal.astype(float), self.final @ (~goal).astype(float) > 0

    @cached_property
    def _backwards(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each decision, the rows that can lead to it: where they start, the rows, and their own decisions."""
        moves = self.tables.transitions
        sources = csr_array((np.ones(moves.nnz, bool), moves.indices, moves.indptr), moves.shape).tocsc()
        return sources.indptr, sources.indices, sources.indices // self.tables.actions

    def _can_reach(self, there: np.ndarray, arrives: np.ndarray, allowed: np.ndarray) -> np.ndarray:
        starts, rows, owners = self._backwards
        seeds = np.concatenate([np.flatnonzero(there), np.flatnonzero(allowed & (arrives > 0)) // self.tables.actions])
        return reached(starts, owners if allowed.all() else np.where(allowed[rows], owners, len(there)), seeds)

    def _hopeful(
        self, there: np.ndarray, arrives: np.ndarray, fails: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """The decisions that may arrive. If all of them can make sure of it, also the rows that keep it sure."""
        hopeful = self._can_reach(there, arrives, np.ones(len(fails), bool))
        allowed = self._rows(hopeful) & ~fails
        if not hopeful.all():
            allowed &= self.tables.transitions @ (~hopeful).astype(float) == 0
        sure = allowed.all() or np.array_equal(self._can_reach(there, arrives, allowed), hopeful)
        return hopeful, allowed if sure else None

    def _shortest(
        self,
        moves: csr_array,
        allowed: np.ndarray,
        there: np.ndarray,
        chances: np.ndarray,
        ends: np.ndarray | None = None,
    ) -> Route:
        count, moving = self.tables.actions, self._rows(~there & (chances > 0))
        rows, ends = np.arange(len(allowed)), self.tables.ends if ends is None else ends
        if not allowed[moving].all():  # A row that is not allowed is replaced by one of its state's that is.
            rows = np.where(allowed, rows, self._rows(self._chosen(allowed.reshape(-1, count).argmax(axis=1))))
            moves, ends = moves[rows], ends[rows]
        best = optimise(Tables(only_rows(moves, moving), -1.0 * moving, ends | ~moving, count), 1.0)
        return Route(
            rows[self._chosen(best.policy)] % count, chances, np.where(chances > 0, np.abs(best.values), np.nan)
        )

    def _groups(self, targets: np.ndarray) -> Iterator[np.ndarray]:
        """Targets that can each be reached from the others for sure, and so from the same states by the same rows."""
        labels, staying = lasting_sets(self.tables)
        places = np.minimum(self.codes.searchsorted(targets), len(self.codes) - 1)
        fits = (self.codes[places] == targets) & staying[places] & ~np.isin(targets, self.final.indices)
        for label in np.unique(labels[places[fits]]):
            yield np.flatnonzero(fits & (labels[places] == label))
