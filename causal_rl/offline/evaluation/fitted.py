"""The value for continuous states or actions: least-squares Q evaluation on a smooth basis that grows with the logs.

It is the tabular method with features in place of counts, and has the same variance: Bellman residuals, weighted by the
policy's visits. Its bias is the product of the basis's errors in Q and in those weights. The gap to a fit on a
coarser basis stands for that bias in the interval.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from causal_rl.engine.columns import Columns, take
from causal_rl.errors import NotConverged, QueryError, listing
from causal_rl.offline.evaluation.choices import Choices
from causal_rl.offline.evaluation.coding import places
from causal_rl.offline.evaluation.features import Basis, whitening
from causal_rl.offline.evaluation.questions import LoggedQuestion
from causal_rl.offline.evaluation.sides import Side, censoring_weights
from causal_rl.scm.outcomes import distinct_rows

MOST_ACTIONS, MOST_FEATURES, LONGEST_HORIZON = 100, 1000, 5000
ROWS_AT_ONCE = 2048
MOST_LEVERAGE = 1.0
"""A fit is unsupported where it is less sure than one observation would be, as an empty cell of a table is."""


@dataclass(frozen=True, eq=False)
class Outlook:
    """The policy's mean ``features`` in some states, less the ``lacking`` choices, whose chance is ``missing``."""

    features: np.ndarray
    missing: np.ndarray
    lacking: Choices


class Fitted:
    """Each discrete action has its own block of features. Continuous actions are inputs of the basis."""

    name = "fitted Q"

    def __init__(self, question: LoggedQuestion) -> None:
        self.question, self.objective = question, question.objective
        logs, columns, adjustment = question.logs, question.coded.columns, question.adjustment
        self._check()
        self.dials = [name for name in question.chooser.actions if question.coded.is_continuous(name)]
        self.switches = [name for name in question.chooser.actions if name not in self.dials]
        self.inputs = {name: columns[name] for name in (*adjustment.context, *self.dials)}
        self.arrivals = {name: columns[f"next_{name}"] for name in adjustment.state}
        self.arrivals |= {name: np.roll(columns[name], -1) for name in adjustment.helpers}
        has_next = logs.has_next & ~logs.last if adjustment.helpers else logs.has_next
        weights, blind = censoring_weights(logs.step, logs.terminated, has_next)
        self.roots = np.sqrt(weights * ~blind)

        self.examples, self.block = distinct_rows([columns[name] for name in self.switches], len(logs))
        if len(self.examples) > MOST_ACTIONS:
            raise QueryError(
                f"The logs hold {len(self.examples):,} values of {listing(self.switches)}, and with a continuous state "
                f"there may be {MOST_ACTIONS}. Group them into fewer."
            )
        self.blocks = [np.flatnonzero((self.block == index) & (self.roots > 0)) for index in range(len(self.examples))]
        count = len(self.blocks)
        self.basis = Basis(
            self.inputs, question.coded.labels, len(logs) // count, question.seed, MOST_FEATURES // count, splines=True
        )
        grams = np.zeros((count, self.basis.size, self.basis.size))
        for index, rows in self._pieces():
            grams[index] += (raw := self._raw(rows)).T @ raw
        self.whitenings = [whitening(gram) for gram in grams]

        size = count * self.basis.size
        self.moves, self.rewards, self.missing = np.zeros((size, size)), np.zeros(size), np.zeros(size)
        for rows, span, features, ahead in self.rows():
            weighted = features.T * self.roots[rows]
            self.moves[span] += self.objective.discount * weighted @ ahead.features
            self.missing[span] += self.objective.discount * weighted @ ahead.missing
            self.rewards[span] += weighted @ columns["reward"][rows]
        self.start = np.sum([outlook.features.sum(axis=0) for _, outlook in self.starts()], axis=0) / logs.episodes
        self._biases: dict[int, float] = {}

    def side(self, sign: int, strength: float) -> Side:
        """With no confounder. `TiltedFit` takes other strengths."""
        assert strength == 1
        question, objective = self.question, self.objective
        q, occupancy = self.solve(sign)
        steps = range(len(occupancy))
        later = np.array([[objective.worst(sign, step + 1), objective.visits(step + 1)] for step in steps]).T
        variance, weights, gaps = 0.0, np.zeros(len(question.logs)), []
        for rows, span, features, ahead in self.rows():
            roots = self.roots[rows, None]
            future = ahead.features @ q[1:].T + ahead.missing[:, None] * later[0]
            targets = sign * question.coded.columns["reward"][rows, None] + objective.discount * future
            visits = features @ occupancy[:, span].T
            influence = (visits * (roots * targets - features @ q[:-1, span].T)).sum(axis=1)
            variance += (influence**2 / np.maximum(1 - (features**2).sum(axis=1), 1e-3)).sum()
            weights[rows] = (roots * visits).sum(axis=1)
            lost = objective.discount * np.abs(roots * visits) @ later[1]
            gaps.append(self._gap(self.arrivals, rows, ahead.lacking, lost))
        values = []
        for rows, outlook in self.starts():
            values.append(outlook.features @ q[0] + outlook.missing * objective.worst(sign))
            lost = np.full(len(rows), objective.visits() / question.logs.episodes)
            gaps.append(self._gap(question.start, rows, outlook.lacking, lost))
        at_starts = np.concatenate(values)
        variance += at_starts.var(ddof=1) / len(at_starts)
        return Side(float(at_starts.mean()), self.with_bias(sign, variance), weights, float(weights.sum()), gaps)

    def with_bias(self, sign: int, variance: float) -> float:
        """The variance at which two standard errors reach further by the gap to the coarse fit."""
        if sign not in self._biases:
            coarse = np.flatnonzero(np.arange(len(self.start)) % self.basis.size < self.basis.coarse)
            fine, rough = (self.start[kept] @ self.solve(sign, kept)[0][0] for kept in (slice(None), coarse))
            self._biases[sign] = abs(fine - rough)
        return float((variance**0.5 + self._biases[sign] / 2) ** 2)

    def _check(self) -> None:
        question, cause = self.question, f"{listing(self.question.continuous)} is continuous"
        if question.chooser.memories > 1:
            raise QueryError(f"The policy has memory and {cause}. Keep the memory in a logged state variable.")
        if question.forced and question.adjustment.helpers:
            raise QueryError(f"With {listing(question.adjustment.helpers)} to adjust for, `do` needs `fit`: {cause}.")
        if (self.objective.horizon or 0) > LONGEST_HORIZON:
            raise QueryError(f"The horizon may be at most {LONGEST_HORIZON:,}, as {cause}. Pass a discount instead.")

    def solve(self, sign: int, kept: np.ndarray | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The weights of Q at each step and after the last, and the policy's visits. With no horizon, one step.

        Only the features ``kept`` are used.
        """
        objective, moves, start = self.objective, self.moves[kept][:, kept], self.start[kept]

        def earned(step: int) -> np.ndarray:
            return sign * self.rewards[kept] + self.missing[kept] * objective.worst(sign, step + 1)

        if self._diverges(moves, start):
            raise NotConverged(
                "The fitted values grow without limit, since the policy goes where the logs are thin or never ends. "
                "Shorten the horizon, or lower the discount."
            )
        if not objective.horizon:
            system = np.eye(len(moves)) - moves
            return np.tile(np.linalg.solve(system, earned(0)), (2, 1)), np.linalg.solve(system.T, start)[None]
        q, occupancy = [np.zeros(len(moves))], [start]
        for step in reversed(range(objective.horizon)):
            q.append(earned(step) + moves @ q[-1])
            occupancy.append(occupancy[-1] @ moves)
        return np.array(q[::-1]), np.array(occupancy[:-1])

    def _diverges(self, moves: np.ndarray, visits: np.ndarray) -> bool:
        """Within a horizon, a direction that grows matters only if the policy's ``visits`` go that way.

        They are a mean of supported features, so more leverage than any of those has is the fit's own making.
        """
        growth, horizon = np.abs(np.linalg.eigvals(moves)).max(), self.objective.horizon
        if not horizon:
            return bool(growth > 1 - 1e-9)
        for _ in range(horizon - 1 if growth > 2 ** (1 / horizon) else 0):
            visits = visits @ moves
            if visits @ visits > MOST_LEVERAGE:
                return True
        return False

    def _pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        for index, rows in enumerate(self.blocks):
            for first in range(0, len(rows), ROWS_AT_ONCE):
                yield index, rows[first : first + ROWS_AT_ONCE]

    def _raw(self, rows: np.ndarray) -> np.ndarray:
        return self.basis(take(self.inputs, rows)) * self.roots[rows, None]

    def _span(self, block: int) -> slice:
        return slice(block * self.basis.size, (block + 1) * self.basis.size)

    def rows(self) -> Iterator[tuple[np.ndarray, slice, np.ndarray, Outlook]]:
        """A few rows at a time, with the place and values of their features, and what the policy does next."""
        for index, rows in self._pieces():
            ahead = self._outlook(self.arrivals, rows, np.flatnonzero(~self.question.logs.terminated[rows]))
            yield rows, self._span(index), self._raw(rows) @ self.whitenings[index], ahead

    def starts(self) -> Iterator[tuple[np.ndarray, Outlook]]:
        episodes = np.arange(self.question.logs.episodes)
        for rows in np.array_split(episodes, len(episodes) // ROWS_AT_ONCE + 1):
            yield rows, self._outlook(self.question.start, rows, np.arange(len(rows)))

    def _outlook(self, context: Columns, rows: np.ndarray, going: np.ndarray) -> Outlook:
        """What the policy does at the places ``going`` among ``rows``. Elsewhere the episode is over."""
        law = self.question.chooser.choices(context, rows[going])
        origin, block = going[law.origin], np.zeros(len(law.origin), int)
        if self.switches:
            logged = [self.question.coded.columns[name][self.examples] for name in self.switches]
            block = places(logged, [law.columns[name] for name in self.switches])
        raw = self.basis(take(context, rows[origin]) | law.columns if self.dials else take(context, rows))
        mean, supported = np.zeros((len(rows), len(self.blocks) * self.basis.size)), np.zeros(len(origin), bool)
        for index, white in enumerate(self.whitenings):
            members = np.flatnonzero(block == index)
            features = raw[members if self.dials else origin[members]] @ white
            supported[members] = (features**2).sum(axis=1) <= MOST_LEVERAGE
            chances = ((law.probability * supported)[members], (origin[members], np.arange(len(members))))
            mean[:, self._span(index)] = csr_array(chances, shape=(len(rows), len(members))) @ features
        lacking = Choices(origin[~supported], law.probability[~supported], take(law.columns, ~supported))
        return Outlook(mean, np.bincount(lacking.origin, lacking.probability, len(rows)), lacking)

    def _gap(
        self, context: Columns, rows: np.ndarray, lacking: Choices, lost: np.ndarray
    ) -> tuple[Columns, np.ndarray]:
        return take(context, rows[lacking.origin]) | lacking.columns, lost[lacking.origin] * lacking.probability
