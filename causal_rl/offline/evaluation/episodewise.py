"""Follows each episode backward, so it assumes no Markov state: a confounder may last from step to step.

With target π, true logging probability μ* and any baseline b, the mean of L₀ is the value, where
L = Σ π(a) b(a) + π/μ* (r + γ L' − b). The worst 1/μ* that the strength allows, episode by episode, gives a bound.
It is sharp for one step when b is a quantile. At strength 1 with b a mean, it is the doubly robust estimate.

L falls as the strength rises only if b stands still. A lasting confounder leaves weights whose mean is not 1, and then
b moves the mean of L₀ itself. So baselines are fitted at fixed strengths, and each set gives a bound at every strength.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causal_rl.engine.columns import Columns, take
from causal_rl.errors import NotIdentifiable, QueryError, listing
from causal_rl.offline.evaluation.choices import Choices
from causal_rl.offline.evaluation.coding import Coded, places
from causal_rl.offline.evaluation.features import Basis, action_probabilities, whitening
from causal_rl.offline.evaluation.objectives import Objective
from causal_rl.offline.evaluation.questions import LoggedQuestion
from causal_rl.offline.evaluation.sides import Method, Side, tilt
from causal_rl.scm.outcomes import distinct_rows

LEAST_PROPENSITY = 0.01
"""Below this fitted probability, the logs count as never taking an action in a continuous state."""
FEWEST_EFFECTIVE = 10
"""Episodes are followed only while their weights leave this many."""
TUNINGS = (1.4, 2, 4, 10, math.inf)
"""The strengths at which baselines are fitted, besides 1."""


@dataclass(frozen=True, eq=False)
class Decision:
    """One step of the ``episodes`` that reach it. ``smooth`` says that the context is continuous.

    A cell is a context and an action, or an action alone where the context is continuous.
    """

    episodes: np.ndarray
    context: Coded
    taken: Columns
    choices: Choices
    rewards: np.ndarray
    terminated: np.ndarray
    smooth: bool
    seed: int

    @cached_property
    def cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's group and cell, and the cell of each of the policy's choices, or -1."""
        size = len(self.episodes)
        group = distinct_rows([] if self.smooth else list(self.context.columns.values()), size)[1]
        keys = [group, *self.taken.values()]
        chosen, cell = distinct_rows(keys, size)
        sought = [group[self.choices.origin], *(self.choices.columns[name] for name in self.taken)]
        return group, cell, places([key[chosen] for key in keys], sought)

    @cached_property
    def features(self) -> np.ndarray:
        rows = len(self.episodes) // (self.cells[1].max() + 1)
        return Basis(self.context.columns, self.context.labels, rows, self.seed)(self.context.columns)

    @cached_property
    def propensities(self) -> np.ndarray:
        """How often the logs make each of the policy's choices, with 0 for those that they do not support."""
        group, cell, chosen = self.cells
        origin = self.choices.origin
        if not self.smooth:
            return np.bincount(cell)[chosen] / np.bincount(group)[group[origin]] * (chosen >= 0)
        fitted = action_probabilities(self.features, cell)[origin, chosen]
        return fitted * ((chosen >= 0) & (fitted >= LEAST_PROPENSITY))

    def at_taken(self, values: np.ndarray) -> np.ndarray:
        """For each row, the sum of ``values`` over the choices that are its logged action."""
        _, cell, chosen = self.cells
        return self.by_row(values * (chosen == cell[self.choices.origin]))

    def by_row(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.choices.origin, values, len(self.episodes))

    def ratios(self) -> np.ndarray:
        """π/μ for each row."""
        return self.at_taken(self.choices.probability / np.where(self.propensities > 0, self.propensities, np.inf))

    def backup(self, outcomes: np.ndarray, worst: float, strength: float, baselines: np.ndarray) -> np.ndarray:
        """L from r + γ L'."""
        chance = self.choices.probability
        if math.isinf(strength):
            return worst + self.at_taken(chance) * (outcomes - worst)
        supported = self.propensities > 0
        baselines = np.where(supported, baselines, worst)
        excess = outcomes[self.choices.origin] - baselines
        odds = 1 / np.where(supported, self.propensities, 1) - 1
        weights = supported * (1 + odds * np.where(excess < 0, strength, 1 / strength))
        return self.by_row(chance * baselines) + self.at_taken(chance * weights * excess)

    def baselines(self, outcomes: np.ndarray, worst: float, strength: float) -> np.ndarray:
        """For each choice, the outcome's mean, or under confounding the quantile at which the worst weights turn."""
        if math.isinf(strength):
            return np.array(worst)
        _, cell, chosen = self.cells
        fits, residuals, counts = np.zeros(len(chosen)), outcomes.copy(), np.bincount(cell)
        for index in range(len(counts) if self.smooth else 0):
            features = self.features[cell == index]
            white = whitening(features.T @ features)
            fitted = self.features @ (white @ (white.T @ (features.T @ outcomes[cell == index])))
            residuals[cell == index] -= fitted[cell == index]
            fits[chosen == index] = fitted[self.choices.origin[chosen == index]]
        if strength == 1:
            return fits + (np.bincount(cell, residuals) / counts)[chosen]
        return fits + tilt(cell, 1 / counts[cell], residuals, strength)[1][chosen]


class Episodewise:
    """``dials`` names the actions that are continuous."""

    name = "sequential doubly robust"

    def __init__(self, decisions: Sequence[Decision], objective: Objective, dials: Sequence[str]) -> None:
        self.decisions, self.objective, self.dials = decisions, objective, dials
        self.episodes = len(decisions[0].episodes)
        self._baselines: dict[tuple[int, float], dict[int, np.ndarray]] = {}

    @classmethod
    def of(cls, question: LoggedQuestion) -> "Episodewise":
        if question.forced:
            raise NotIdentifiable(
                f"Logged episodes cannot be followed from a start that `do` has changed, as the state is hidden or "
                f"continuous. Leave out the `do` on {listing(question.forced)}."
            )
        dials = [name for name in question.chooser.actions if name in question.continuous]
        return cls(list(_decisions(question)), question.objective, dials)

    def tunings(self) -> list[Method]:
        """This method, and the same with other baselines. For one discrete step, the quantile beats them all."""
        single = len(self.decisions) == 1 and not self.decisions[0].smooth
        return [self, *(Tuned(self, strength) for strength in ([None] if single else TUNINGS))]

    def side(self, sign: int, strength: float, tuning: float | None = 1) -> Side:
        """With the baselines that suit the strength ``tuning``, or if that is None, ``strength`` itself."""
        if self.dials and not math.isinf(strength):
            raise NotIdentifiable(
                f"{listing(self.dials)} is continuous, so no logged episode did exactly what the policy does. "
                "Round it to a few levels."
            )
        steps, overlap = (len(self.decisions), Side(0, 0)) if math.isinf(strength) else self._followed
        if tuning is None or math.isinf(strength):
            baselines = {}
        elif not (baselines := self._baselines.get((sign, tuning), {})):
            self._values(sign, tuning, steps, baselines)
            self._baselines[sign, tuning] = baselines
        values = self._values(sign, strength, steps, baselines)
        variance = values.var(ddof=1) / self.episodes
        return Side(float(values.mean()), float(variance), overlap.weights, overlap.followed, overlap.gaps, steps)

    def _values(self, sign: int, strength: float, steps: int, baselines: dict[int, np.ndarray]) -> np.ndarray:
        """L₀ for each episode. The steps that ``baselines`` lacks are fitted, and added to it."""
        objective = self.objective
        values = np.full(self.episodes, objective.worst(sign, steps))
        for step, decision in reversed(list(enumerate(self.decisions[:steps]))):
            future = np.where(decision.terminated, 0, values[decision.episodes])
            outcomes, worst = sign * decision.rewards + objective.discount * future, objective.worst(sign, step)
            if step not in baselines:
                baselines[step] = decision.baselines(outcomes, worst, strength)
            values = np.full(self.episodes, worst)
            values[decision.episodes] = decision.backup(outcomes, worst, strength, baselines[step])
        return values

    @cached_property
    def _followed(self) -> tuple[int, Side]:
        """How many steps the weights can carry, and the overlap over those."""
        objective, weights, going = self.objective, np.ones(self.episodes), np.ones(self.episodes, bool)
        followed, steps, gaps = 0.0, 0, list[tuple[Columns, np.ndarray]]()
        for step, decision in enumerate([*self.decisions, None]):
            mass = objective.discount**step * weights * going / self.episodes
            after = weights.copy()
            if decision:
                after[decision.episodes] *= decision.ratios()
            if not decision or (step and after.sum() ** 2 < FEWEST_EFFECTIVE * (after @ after)):
                gaps.append(({}, mass.sum(keepdims=True) * objective.visits(step)))
                break
            rows, lacked = decision.episodes, decision.propensities == 0
            origin, chance = decision.choices.origin[lacked], decision.choices.probability[lacked]
            lacking = take(decision.context.columns, origin) | take(decision.choices.columns, lacked)
            gaps.append((lacking, mass[rows[origin]] * chance * objective.visits(step)))
            gaps.append(({}, np.delete(mass, rows).sum(keepdims=True) * objective.visits(step)))
            followed += mass[rows].sum() - mass[rows[origin]] @ chance
            weights, steps, going = after, step + 1, np.zeros(self.episodes, bool)
            going[rows] = ~decision.terminated
        return steps, Side(0, 0, weights, followed, gaps)


@dataclass(eq=False)
class Tuned:
    method: Episodewise
    tuning: float | None
    name: str = Episodewise.name

    def side(self, sign: int, strength: float) -> Side:
        return self.method.side(sign, strength, self.tuning)


def _decisions(question: LoggedQuestion) -> Iterator[Decision]:
    logs, columns, chooser = question.logs, question.coded.columns, question.chooser
    context = {name: columns[name] for name in question.adjustment.context}
    smooth = not context.keys().isdisjoint(question.continuous)
    rows, last = np.flatnonzero(logs.step == 0), logs.last
    memory = _certain(chooser.first_memories(columns, rows), len(rows))
    for _ in range(min(logs.step.max() + 1, question.objective.horizon or len(logs))):
        yield Decision(
            logs.episode[rows],
            Coded(take(context, rows), question.coded.labels),
            {name: columns[name][rows] for name in chooser.actions},
            chooser.choices(columns, rows, memory),
            columns["reward"][rows],
            logs.terminated[rows],
            smooth,
            question.seed,
        )
        going = ~last[rows]
        rows, memory = rows[going] + 1, _certain(chooser.next_memories(columns, rows, memory), len(rows))[going]


def _certain(law: tuple[np.ndarray, np.ndarray, np.ndarray], size: int) -> np.ndarray:
    """The one value of the memory in each row. It is 0 in episodes that have left the policy, which have no weight."""
    origin, values, _ = law
    memory = np.zeros(size, np.int64)
    memory[origin] = values
    if (memory[origin] != values).any():
        raise QueryError(
            "The policy's memory is random, so it cannot be followed along logged episodes, as hidden or continuous "
            "state requires. Make it a function of what is logged."
        )
    return memory
