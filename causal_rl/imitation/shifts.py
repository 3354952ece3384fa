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

WILD, RIDGE, TREES, LEAVES = 6.0, 1e-3, 8, 1000
MOST_ROWS, ROWS_PER_TRIAL, ROWS_PER_TERM, MOST_COLUMNS = 4000, 150, 8, 128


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


def shifts(shown: Transitions, tried: Transitions, owners: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group: 0, 1 or 2 for no shift, a slight or a clear one, and -1 if it is not tested.

    As many of ``groups`` are tested, from the first, as there are rows for.
    """
    rows, widths = min(len(shown.after), len(tried.after)), np.bincount(owners)
    room = min(rows // ROWS_PER_TERM - shown.actions.shape[1] - 1, MOST_COLUMNS)
    columns = np.flatnonzero(np.isin(owners, groups[widths[groups].cumsum() <= room]))
    levels, terms = np.full(len(widths), -1), len(columns) + shown.actions.shape[1] + 1
    if not len(columns):
        return levels
    parts = [np.bincount(owners[columns], part, len(widths)) for part in _errors(shown, tried, columns)]
    variance, pooled, *separate = parts
    with np.errstate(divide="ignore", invalid="ignore"):
        gain = np.log(pooled + FLOOR * variance) - np.log(np.array(separate) + FLOOR * variance).mean(axis=0)
    levels = np.where(variance > 1e-9, np.digitize(gain - terms / rows, LEVELS), levels)
    if len(flagged := np.flatnonzero(levels[owners] > 0)):
        left = np.bincount(owners[flagged], _forest_errors(shown, tried, columns, flagged), len(widths))
        levels[(levels > 0) & (left < FLOOR * variance)] = 0
    return levels


def _forest_errors(shown: Transitions, tried: Transitions, columns: np.ndarray, flagged: np.ndarray) -> np.ndarray:
    """The error of one random forest for both kinds of episode, on held-out rows of the kind where it is worse.

    A line cannot follow a move on a grid, and then seems to shift with the policy. A forest that predicts a feature
    well in both clears it.
    """
    from sklearn.ensemble import RandomForestRegressor

    past = np.concatenate([np.hstack([part.before[:, columns], part.actions]) for part in (shown, tried)])
    after = np.concatenate([part.after[:, flagged] for part in (shown, tried)])
    trial, held_out = np.arange(len(past)) >= len(shown.after), np.arange(len(past)) % 4 == 0
    forest = RandomForestRegressor(TREES, max_features=0.4, max_leaf_nodes=LEAVES, random_state=0)
    forest.fit(past[~held_out], after[~held_out].squeeze())
    errors = np.square(forest.predict(past[held_out]).reshape(-1, len(flagged)) - after[held_out])
    return np.maximum(errors[trial[held_out]].mean(axis=0), errors[~trial[held_out]].mean(axis=0))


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
