"""Tests whether a feature follows from the last step in the trials as it did in the demonstrations.

An environment's mechanisms do not depend on who acts in it. So one regression should serve both kinds of episode,
unless the feature owes something to the expert's presence.
"""

from typing import NamedTuple

import numpy as np

LEVELS = (0.03, 0.08)
"""What a slight and a clear shift gain in the logarithm of the error, from a regression for each kind of episode.
These are sizes of effect, and not a test's p-values, because with enough rows any imperfect regression is rejected."""

FLOOR = 0.25
"""This share of a feature's variance is added to its errors, so that a change in a small one counts for little."""

WILD, RIDGE = 6.0, 1e-3
MOST_ROWS, ROWS_PER_TRIAL, ROWS_PER_TERM = 4000, 150, 4


class Transitions(NamedTuple):
    """The columns before a step, its action, and the columns after it."""

    before: np.ndarray
    actions: np.ndarray
    after: np.ndarray

    @classmethod
    def of(cls, columns: np.ndarray, actions: np.ndarray, episode: np.ndarray, most: int) -> "Transitions":
        rows = np.flatnonzero(episode[1:] == episode[:-1])
        rows = rows[np.linspace(0, len(rows) - 1, min(most, len(rows))).astype(int)]
        return cls(columns[rows], actions[rows], columns[rows + 1])


def shifts(shown: Transitions, tried: Transitions, owners: np.ndarray, tested: np.ndarray) -> np.ndarray:
    """For each group: 0, 1 or 2 for no shift, a slight or a clear one, and -1 if it is not ``tested`` or cannot be."""
    columns, levels = np.flatnonzero(tested[owners]), np.full(len(tested), -1)
    rows, terms = min(len(shown.after), len(tried.after)), len(columns) + shown.actions.shape[1] + 1
    if rows < ROWS_PER_TERM * terms:
        return levels
    parts = [np.bincount(owners[columns], part, len(tested)) for part in _errors(shown, tried, columns)]
    variance, pooled, *separate = parts
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = np.log(pooled + FLOOR * variance) - np.log(np.array(separate) + FLOOR * variance).mean(axis=0)
    return np.where(variance > 1e-9, np.digitize(gain - terms / rows, LEVELS), levels)


def _errors(shown: Transitions, tried: Transitions, columns: np.ndarray) -> list[np.ndarray]:
    """Each column's variance, its error under one regression for both kinds of episode, and under one for each.

    Each kind has half of the weight. Errors are those of leaving one row out, with the wildest cut down to size.
    """
    terms = [
        np.hstack([part.before[:, columns], part.actions, np.ones((len(part.after), 1))]) for part in (shown, tried)
    ]
    targets = [part.after[:, columns].astype(float) for part in (shown, tried)]
    weights = [np.full(len(part), 1 / len(part)) for part in targets]
    both, half = np.concatenate(targets), np.concatenate(weights) / 2
    variance = half @ (both - half @ both) ** 2

    def error(terms: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
        weighted = terms * weights[:, None]
        solver = weighted @ np.linalg.inv(terms.T @ weighted + RIDGE * np.eye(terms.shape[1]))
        leverage = (solver * terms).sum(axis=1, keepdims=True)
        return weights @ np.minimum(((targets - terms @ (solver.T @ targets)) / (1 - leverage)) ** 2, WILD * variance)

    return [variance, error(np.concatenate(terms), both, half), *map(error, terms, targets, weights)]
