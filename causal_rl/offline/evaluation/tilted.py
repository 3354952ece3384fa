"""Fitted Q evaluation under a confounder that is new at each step.

Episodes that took another action would have earned at least the mean of q + λ (Y − q), where Y is the logged outcome,
and λ is Γ below q and 1/Γ above it. Any q gives a valid bound, and the 1/(1 + Γ) quantile gives the sharp one.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from causal_rl.errors import NotConverged, NotIdentifiable, QueryError, listing
from causal_rl.offline.evaluation.features import action_probabilities
from causal_rl.offline.evaluation.fitted import Fitted
from causal_rl.offline.evaluation.questions import LoggedQuestion
from causal_rl.offline.evaluation.sides import Side

MOST_ENTRIES = 2**26
MOST_ROUNDS = 50
SETTLED = 1e-4
"""Of the largest weight in Q. Quantiles jump from row to row, so the rounds stop short of rounding error."""


@dataclass(frozen=True, eq=False)
class Targets:
    """What Q is fitted to in each row, its ``slopes`` in the next value, and what confounding takes from it."""

    values: np.ndarray
    slopes: np.ndarray
    losses: np.ndarray


class TiltedFit:
    name = Fitted.name

    def __init__(self, question: LoggedQuestion) -> None:
        self.question, self.objective = question, question.objective

    @cached_property
    def fit(self) -> Fitted:
        return Fitted(self.question)

    def side(self, sign: int, strength: float) -> Side:
        fit, objective = self.fit, self.objective
        if strength == 1:
            return fit.side(sign, strength)
        features, ahead, _ = self._matrices
        futures = [np.zeros(len(fit.start))] if objective.horizon else [self._settled(sign, strength)]
        for step in range((objective.horizon or 1) - 1, 0, -1):
            futures.append(features.T @ (fit.roots * self._targets(futures[-1], sign, strength, step).values))
        occupancy, influence, from_propensity, first = fit.start, 0.0, 0.0, None
        weights = np.zeros(len(features))
        for step, future in enumerate(reversed(futures)):
            targets = self._targets(future, sign, strength, step)
            if not objective.horizon:
                occupancy = np.linalg.solve(self._system(targets).T, occupancy)
            q, visits = features.T @ (fit.roots * targets.values), features @ occupancy
            first = q if first is None else first
            weights += fit.roots * visits
            influence += visits * (fit.roots * targets.values - features @ q)
            from_propensity += visits * (features @ (features.T @ (fit.roots * targets.losses)))
            occupancy = objective.discount * ahead.T @ (visits * fit.roots * targets.slopes)
        starts = np.concatenate([at.features @ first + at.missing * objective.worst(sign) for _, at in fit.starts()])
        logged = self._propensities
        variance = np.sum(influence**2 + (from_propensity * logged) ** 2 * (1 - logged))
        variance += starts.var(ddof=1) / len(starts)
        return Side(float(starts.mean()), fit.with_bias(sign, variance), weights, float(weights.sum()))

    @cached_property
    def _matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each row's features, the policy's mean features in its next state, and its chance of leaving the logs."""
        fit = self.fit
        shape = len(fit.roots), len(fit.start)
        if fit.dials:
            raise NotIdentifiable(
                f"{listing(fit.dials)} is continuous, and a strength limits the odds of discrete actions. "
                "Round it to a few levels, or leave out the strength."
            )
        if shape[0] * shape[1] > MOST_ENTRIES:
            raise QueryError(
                f"With a continuous state, a strength takes at most {MOST_ENTRIES // shape[1]:,} rows of these logs, "
                f"and they have {shape[0]:,}. Pass a sample of the episodes."
            )
        features, ahead, missing = np.zeros(shape), np.zeros(shape), np.zeros(shape[0])
        for rows, span, own, outlook in fit.rows():
            features[rows, span], ahead[rows], missing[rows] = own, outlook.features, outlook.missing
        return features, ahead, missing

    @cached_property
    def _propensities(self) -> np.ndarray:
        fit = self.fit
        return action_probabilities(fit.basis(fit.inputs), fit.block)[np.arange(len(fit.block)), fit.block]

    def _targets(self, future: np.ndarray, sign: int, strength: float, step: int) -> Targets:
        fit, (features, ahead, missing) = self.fit, self._matrices
        worst, best = self.objective.worst(sign, step + 1), -self.objective.worst(-sign, step + 1)
        fitted = ahead @ future + missing * worst
        later = np.where(self.question.logs.terminated, 0, np.clip(fitted, worst, best))
        outcomes = sign * self.question.coded.columns["reward"] + self.objective.discount * later
        excess = outcomes - features @ (features.T @ (fit.roots * outcomes)) / np.maximum(fit.roots, 1)
        for rows in filter(len, fit.blocks):
            excess[rows] -= np.quantile(excess[rows], 1 / (1 + strength))
        change = np.where(excess < 0, strength, 1 / strength) - 1
        others = 1 - self._propensities
        return Targets(outcomes + others * change * excess, (1 + others * change) * (later == fitted), -change * excess)

    def _system(self, targets: Targets) -> np.ndarray:
        """The derivative of Q less its backup. The quantile's own effect vanishes, since the bound is flat in it."""
        features, ahead, _ = self._matrices
        moves = (features.T * (self.fit.roots * targets.slopes)) @ ahead
        return np.eye(len(moves)) - self.objective.discount * moves

    def _settled(self, sign: int, strength: float) -> np.ndarray:
        """The fixed point of the backup, by Newton's method from the Q of no confounding."""
        features, q = self._matrices[0], self.fit.solve(sign)[0][0]
        for _ in range(MOST_ROUNDS):
            targets = self._targets(q, sign, strength, 0)
            change = np.linalg.solve(self._system(targets), features.T @ (self.fit.roots * targets.values) - q)
            q = q + change
            if np.abs(change).max() <= SETTLED * np.abs(q).max():
                return q
        raise NotConverged(f"The worst case at strength {strength:g} did not settle.")
