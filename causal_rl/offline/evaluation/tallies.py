"""Discrete logs as counts, pooled over steps, and a policy's chances of making each logged move."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.columns import Columns, take
from causal_rl.errors import QueryError
from causal_rl.offline.evaluation.coding import places
from causal_rl.offline.evaluation.questions import LoggedQuestion
from causal_rl.offline.evaluation.sides import censoring_weights
from causal_rl.scm.outcomes import distinct_rows

MOST_MOVES = 2**25


@dataclass(frozen=True, eq=False)
class Level:
    """Distinct rows, each of which refines one of the level above: its ``parent``.

    ``row`` is an example of each, ``count`` how often it was logged, and ``share`` its chance within its parent.
    """

    row: np.ndarray
    parent: np.ndarray
    count: np.ndarray
    share: np.ndarray
    summing: csr_array

    @classmethod
    def of(
        cls, parents: np.ndarray, size: int, keys: list[np.ndarray], weights: np.ndarray | None = None
    ) -> tuple["Level", np.ndarray]:
        """The level, and each row's place in it. Rows of no weight are left out."""
        rows = np.arange(len(parents)) if weights is None else np.flatnonzero(weights)
        if len(rows) < len(parents) and weights is not None:
            parents, keys, weights = parents[rows], [key[rows] for key in keys], weights[rows]
        chosen, groups = distinct_rows([parents, *keys], len(rows))
        parent, mass, members = parents[chosen], np.bincount(groups, weights), np.arange(len(chosen))
        summing = csr_array((np.ones(len(chosen)), (parent, members)), shape=(size, len(chosen)))
        return cls(rows[chosen], parent, np.bincount(groups), mass / (summing @ mass)[parent], summing), groups

    def mean(self, values: np.ndarray) -> np.ndarray:
        """For each parent, the mean of its members' rows of ``values``."""
        return self.summing @ (self.share[:, None] * values)

    def deviations(self, values: np.ndarray) -> np.ndarray:
        return values - self.mean(values)[self.parent]

    def variance(self, influence: np.ndarray) -> float:
        """What the sampling of the shares adds, given the effect of each on the value, as a deviation."""
        return float(((self.share * influence) ** 2 / self.count).sum())

    def __len__(self) -> int:
        return len(self.row)


@dataclass(frozen=True, eq=False)
class Tally:
    """A state leads to a context, where an action makes a cell, which leads to a move: a reward and a next state.

    A context is a state with what else is seen before acting. The last state stands for one that was not logged.
    What depends on the policy has a column for each value of its memory: ``choice`` is its chance of each cell, and
    ``missing`` that of an action never taken in a context. ``entering`` takes starts, and ``following`` moves, to
    states with memory. ``lacking`` lists the missing actions, by context with memory, with their chances.
    """

    states: Columns
    starts: Level
    contexts: Level
    cells: Level
    moves: Level
    choice: np.ndarray
    missing: np.ndarray
    entering: csr_array
    following: csr_array
    lacking: tuple[np.ndarray, np.ndarray, Columns]

    @property
    def unvisited(self) -> np.ndarray:
        """Whether no action was logged in each state."""
        return np.diff(self.contexts.summing.indptr) == 0


def tally(question: LoggedQuestion) -> Tally:
    import pandas as pd

    logs, columns, chooser, names = question.logs, question.coded.columns, question.chooser, question.adjustment.state
    size, memories = len(logs), chooser.memories
    every = {name: np.concatenate([columns[name], columns[f"next_{name}"], question.start[name]]) for name in names}
    chosen, numbers = distinct_rows(list(every.values()), 2 * size + logs.episodes)
    (state, arrival, start), states = np.split(numbers, [size, 2 * size]), len(chosen) + 1
    arrival = np.where(logs.terminated, -1, np.where(logs.has_next, arrival, states - 1))

    starts, _ = Level.of(np.zeros(logs.episodes, np.int64), 1, [start])
    contexts, context = Level.of(state, states, [columns[name] for name in question.adjustment.helpers])
    cells, cell = Level.of(context, len(contexts), [columns[name] for name in chooser.actions])
    weights = None if logs.has_next.all() else censoring_weights(cell, logs.terminated, logs.has_next)[0]
    moves, _ = Level.of(cell, len(cells), [arrival, pd.factorize(columns["reward"])[0]], weights)
    if len(moves) * memories > MOST_MOVES:
        raise QueryError(
            f"The logs have {len(moves):,} distinct steps and the policy {memories:,} values of memory. "
            f"Their product may be at most {MOST_MOVES:,}: use a smaller memory, or round the rewards."
        )

    def with_memory(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return rows.repeat(memories), np.tile(np.arange(memories), len(rows))

    law = chooser.choices(columns, *with_memory(contexts.row))
    logged = [cells.parent, *(columns[name][cells.row] for name in chooser.actions)]
    found = places(logged, [law.origin // memories, *law.columns.values()])
    taken, lacked = found >= 0, found < 0
    place = found[taken] * memories + law.origin[taken] % memories
    choice = np.bincount(place, law.probability[taken], len(cells) * memories)
    missing = np.bincount(law.origin[lacked], law.probability[lacked], len(contexts) * memories)

    origin, memory, chance = chooser.first_memories(question.start, starts.row)
    entered = start[starts.row[origin]] * memories + memory
    entering = csr_array((chance, (origin, entered)), shape=(len(starts), states * memories))
    origin, memory, chance = chooser.next_memories(columns, *with_memory(moves.row))
    reached = arrival[moves.row[origin // memories]]
    on = reached >= 0
    links = (chance[on], (origin[on], reached[on] * memories + memory[on]))
    return Tally(
        take(every, chosen),
        starts,
        contexts,
        cells,
        moves,
        choice.reshape(-1, memories),
        missing.reshape(-1, memories),
        entering,
        csr_array(links, shape=(len(moves) * memories, states * memories)),
        (law.origin[lacked], law.probability[lacked], take(law.columns, lacked)),
    )
