"""The value in the Markov model that the counts give, and its worst case under a confounder that is new at each step.

The variance is the delta method's. Each logged step adds its Bellman residual, weighted by how often the policy comes
to its state and action. No weights are multiplied along an episode, so it does not explode with the horizon.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array

from causal_rl.engine.columns import Columns, take
from causal_rl.engine.solvers import Tables, expected_visits, lasting_sets, optimise
from causal_rl.errors import NotConverged, QueryError
from causal_rl.offline.evaluation.questions import LoggedQuestion
from causal_rl.offline.evaluation.sides import Side, tilt
from causal_rl.offline.evaluation.tallies import tally

MOST_BACKUPS = 10**10
MOST_ROUNDS = 100
SETTLED = 1e-7


@dataclass(frozen=True, eq=False)
class Backup:
    """One step of the recursion, with a column for each value of the policy's memory.

    ``outcomes`` is each move's reward and discounted future. Episodes that took another action would have made that
    move ``ratios`` times as often, and the mean of ``pseudo`` is what they would have earned.
    """

    outcomes: np.ndarray
    ratios: np.ndarray | float
    pseudo: np.ndarray
    context_values: np.ndarray
    values: np.ndarray


class Tabular:
    name = "tabular"

    def __init__(self, question: LoggedQuestion) -> None:
        self.question, self.objective, self.tally = question, question.objective, tally(question)
        counts = self.tally
        if (self.objective.horizon or 0) * (counts.following.shape[0] + 10**4) > MOST_BACKUPS:
            raise QueryError(
                f"A horizon of {self.objective.horizon:,} is too long for {len(counts.moves):,} distinct steps. "
                "Shorten it, or leave it out and pass a discount."
            )
        self.rewards = question.coded.columns["reward"][counts.moves.row, None]
        self.propensity = counts.cells.share[counts.moves.parent, None]
        self.shape = (len(counts.unvisited), question.chooser.memories)
        self.start = (counts.entering.T @ counts.starts.share).reshape(self.shape)

    def side(self, sign: int, strength: float) -> Side:
        counts = self.tally
        contexts, cells, moves = counts.contexts, counts.cells, counts.moves
        effects = [np.zeros(len(level)) for level in (contexts, cells, moves)]
        visits, lost, values = np.zeros(len(cells)), np.zeros(self.shape), None
        steps = self._steps(sign, strength) if self.objective.horizon else self._for_ever(sign, strength)
        for step, (backup, occupancy) in enumerate(steps):
            values = backup.values if values is None else values
            in_contexts, in_cells = self._spread(occupancy)
            scores = backup.pseudo + self.propensity * (backup.outcomes - backup.pseudo)
            gains = counts.choice * moves.mean(backup.outcomes - backup.pseudo)
            effects[0] += (occupancy[contexts.parent] * contexts.deviations(backup.context_values)).sum(axis=1)
            effects[1] += (in_contexts[cells.parent] * cells.deviations(gains)).sum(axis=1)
            effects[2] += (in_cells[moves.parent] * moves.deviations(scores)).sum(axis=1)
            visits += in_cells.sum(axis=1)
            lost += occupancy * self.objective.visits(step)
        assert values is not None
        at_starts, episodes = counts.entering @ values.ravel(), self.question.logs.episodes
        value = float(counts.starts.share @ at_starts)
        variance = counts.starts.variance(at_starts - value) * episodes / (episodes - 1)
        variance += contexts.variance(effects[0]) + cells.variance(effects[1])
        variance += _allowing_for_small_cells(moves.variance(effects[2]), visits, cells.count)
        return Side(value, float(variance), (visits / cells.count).repeat(cells.count), visits.sum(), self._gaps(lost))

    def _backup(self, values: np.ndarray, sign: int, strength: float, step: int) -> Backup:
        counts, worst, memories = self.tally, self.objective.worst(sign, step), self.shape[1]
        moves = counts.moves
        future = (counts.following @ values.ravel()).reshape(-1, memories)
        outcomes = sign * self.rewards + self.objective.discount * future
        ratios: np.ndarray | float
        if strength == 1:
            ratios, pseudo = 1.0, outcomes
        elif math.isinf(strength):
            ratios, pseudo = 0.0, np.full(outcomes.shape, worst)
        else:
            groups = moves.parent[:, None] * memories + np.arange(memories)
            ratios, turns = tilt(groups.ravel(), moves.share.repeat(memories), outcomes.ravel(), strength)
            ratios = ratios.reshape(outcomes.shape)
            pseudo = turns[groups] + ratios * (outcomes - turns[groups])
        q = moves.mean(pseudo + self.propensity * (outcomes - pseudo))
        context_values = counts.cells.summing @ (counts.choice * q) + counts.missing * worst
        values = counts.contexts.mean(context_values) + counts.unvisited[:, None] * worst
        return Backup(outcomes, ratios, pseudo, context_values, values)

    def _spread(self, occupancy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Visits to states, as visits to contexts and to cells."""
        counts = self.tally
        in_contexts = occupancy[counts.contexts.parent] * counts.contexts.share[:, None]
        return in_contexts, in_contexts[counts.cells.parent] * counts.choice

    def _flow(self, occupancy: np.ndarray, backup: Backup) -> np.ndarray:
        """Visits to states, as the number of times that each move is made."""
        moves = self.tally.moves
        chances = moves.share[:, None] * (self.propensity + (1 - self.propensity) * backup.ratios)
        return (self._spread(occupancy)[1][moves.parent] * chances).ravel()

    def _steps(self, sign: int, strength: float) -> Iterator[tuple[Backup, np.ndarray]]:
        """Each step's backup and discounted visits. Backups are as large as the logs, so only values are kept."""
        assert self.objective.horizon
        futures, occupancy = [np.zeros(self.shape)], self.start
        for step in range(self.objective.horizon - 1, 0, -1):
            futures.append(self._backup(futures[-1], sign, strength, step).values)
        for step in range(self.objective.horizon):
            backup = self._backup(futures.pop(), sign, strength, step)
            yield backup, occupancy
            arrivals = self.tally.following.T @ self._flow(occupancy, backup)
            occupancy = self.objective.discount * arrivals.reshape(self.shape)

    def _for_ever(self, sign: int, strength: float) -> Iterator[tuple[Backup, np.ndarray]]:
        """All steps as one. The confounder improves its ratios as policy iteration would, until they settle."""
        discount, values = self.objective.discount, np.zeros(self.shape)
        backup = self._backup(values, sign, strength, 0)
        for _ in range(MOST_ROUNDS):
            tables = self._chain(backup, values)
            values = optimise(tables, discount, describe=self._describe).values.reshape(self.shape)
            backup = self._backup(values, sign, strength, 0)
            reached = (tables.transitions.sum(axis=0) + self.start.ravel()) > 0
            if np.abs(backup.values - values).ravel()[reached].max() <= SETTLED * np.abs(values).max():
                break
        else:
            raise NotConverged(f"The worst case did not settle in {MOST_ROUNDS} rounds. Pass a horizon.")
        chain = tables.transitions
        if discount == 1:  # Loops that never end earn nothing, or they would have been refused.
            chain = diags_array(1.0 - lasting_sets(tables)[1]) @ chain
        yield (
            backup,
            expected_visits(discount * chain, self.start.ravel()).reshape(self.shape) * reached.reshape(self.shape),
        )

    def _chain(self, backup: Backup, values: np.ndarray) -> Tables:
        """The Markov chain that makes this backup from ``values``. States that it cannot reach end at once."""
        from scipy.sparse.csgraph import dijkstra

        counts, memories = self.tally, self.shape[1]
        state = counts.contexts.parent[counts.cells.parent[counts.moves.parent]]
        sources = (state[:, None] * memories + np.arange(memories)).ravel()
        flow = self._flow(np.ones(self.shape), backup)
        chain = csr_array((flow, (sources, np.arange(len(flow)))), shape=(values.size, len(flow))) @ counts.following
        chain.eliminate_zeros()
        chain = csr_array((chain.data, chain.indices.astype(np.int32), chain.indptr.astype(np.int32)), chain.shape)
        reached = np.isfinite(dijkstra(chain, indices=np.flatnonzero(self.start), unweighted=True, min_only=True))
        rewards = backup.values.ravel() - self.objective.discount * (chain @ values.ravel())
        rewards[np.abs(rewards) <= 1e-12 * np.abs(values).max()] = 0
        chain = csr_array(diags_array(reached.astype(float)) @ chain)
        return Tables(chain, rewards * reached, chain.sum(axis=1) < 1 - 1e-12)

    def _describe(self, index: int) -> str:
        state = self.question.coded.decoded(take(self.tally.states, np.array([index // self.shape[1]])))
        return "the logs' " + ", ".join(f"{name}={value[0]}" for name, value in state.items())

    def _gaps(self, lost: np.ndarray) -> list[tuple[Columns, np.ndarray]]:
        """Actions never taken in a context, states never acted in, and next states that were not logged."""
        counts, question = self.tally, self.question
        origin, chance, actions = counts.lacking
        context = {name: question.coded.columns[name] for name in question.adjustment.context}
        context = take(context, counts.contexts.row[origin // self.shape[1]])
        stranded = lost.sum(axis=1) * counts.unvisited
        return [
            (context | actions, self._spread(lost)[0].ravel()[origin] * chance),
            (counts.states, stranded[:-1]),
            ({}, stranded[-1:]),
        ]


def _allowing_for_small_cells(variance: float, visits: np.ndarray, counts: np.ndarray) -> float:
    """A cell's mean uses up a row, so one row shows no spread. Each cell is lent a row of the usual spread."""
    squares = (visits / counts) ** 2
    spare = squares @ (counts - 1)
    return variance * (squares @ counts) / spare if spare else math.inf if squares.any() else 0.0
