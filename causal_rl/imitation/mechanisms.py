"""What a feature's own mechanism says about it, whatever the returns.

Linear regressions in time pick out two kinds of feature that predict an expert and seldom drive it: an echo of earlier
actions, and a leak that loses its meaning once the expert has gone.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

MOST_LAGS, MOST_ROWS, ROWS_PER_TERM = 8, 5000, 5
LEAST_ECHO, ECHO_SHARE = 0.15, 0.95
LEAST_DEPENDENCE, QUANTILES = 0.05, (0.05, 0.2, 0.5, 0.8, 0.95)
KEPT_SHARE = 1 / 3
"""Poor play can make any feature somewhat harder to predict. A leak keeps less than this of its predictability."""


class Steps(NamedTuple):
    """Rows in order of time. ``actions`` are as `Actions.terms` gives them."""

    features: np.ndarray
    actions: np.ndarray
    episode: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Steps"]) -> "Steps":
        return cls(*(np.concatenate(arrays)[:MOST_ROWS] for arrays in zip(*parts, strict=True)))

    def later(self, lag: int) -> np.ndarray:
        """The rows that come ``lag`` steps or more into their episode."""
        return lag + np.flatnonzero(self.episode[lag:] == self.episode[:-lag])


def echoes(steps: Steps) -> np.ndarray:
    """For each feature: whether one earlier action explains nearly as much of it as its own past and the actions do."""
    features, actions = steps.features, steps.actions
    lagged = [
        _explained(features[steps.later(lag)], actions[steps.later(lag) - lag]) for lag in range(1, MOST_LAGS + 1)
    ]
    best, rows = np.nan_to_num(lagged).max(axis=0), steps.later(1)
    found = best > LEAST_ECHO
    for place in np.flatnonzero(found):
        now, before = features[rows, place, None], features[rows - 1, place]
        found[place] = best[place] > ECHO_SHARE * _explained(now, before, actions[rows], actions[rows - 1]).item()
    return found


def persists(steps: Steps) -> np.ndarray:
    """For each feature: whether it changes slowly, as a part of the state does."""
    rows, features = steps.later(1), _standard(steps.features)
    return features.any(axis=0) & (((features[rows] - features[rows - 1]) ** 2).sum(axis=0) < len(rows))


def follows_action(steps: Steps) -> np.ndarray:
    """For each feature: whether its mean plainly differs with the present action."""
    reals = [column for column in steps.actions.T if len(np.unique(column)) > 2]
    bins = [column[:, None] > np.quantile(column, QUANTILES) for column in reals]
    return _explained(steps.features, steps.actions, *bins) > max(LEAST_DEPENDENCE, 30 / len(steps.actions))


def lost_predictability(shown: Steps, tried: Steps, owners: np.ndarray) -> np.ndarray:
    """How much of a feature's variance could be predicted beside the expert, and cannot be in trials, or not alike.

    The first row predicts from the last step alone, and the second from the other groups' present values too. An entry
    is NaN where the feature has not varied, or the rows are too few.
    """
    tables = [
        _standard(np.column_stack([steps.features[rows], steps.features[rows - 1], steps.actions[rows - 1]]))
        for steps in (shown, tried)
        if len(rows := steps.later(1)) > ROWS_PER_TERM * (steps.features.shape[1] + steps.actions.shape[1] + 1)
    ]
    lost = np.full((2, len(owners)), np.nan)
    if len(tables) < 2:
        return lost
    before, after = (table.T @ table / len(table) for table in tables)
    past, sizes = np.arange(len(owners), len(before)), [len(table) for table in tables]
    for group in np.unique(owners):
        own = np.flatnonzero(owners == group)
        for kind, terms in enumerate([past, np.append(np.flatnonzero(owners != group), past)]):
            kept = np.minimum(_share(after, own, terms, sizes[1]), _share((before + after) / 2, own, terms, sum(sizes)))
            lost[kind, own] = _share(before, own, terms, sizes[0]) - kept.clip(0) / KEPT_SHARE
    return lost


def _explained(targets: np.ndarray, *terms: np.ndarray) -> np.ndarray:
    design, rows = np.column_stack(terms).astype(float), len(targets)
    if rows <= ROWS_PER_TERM * (design.shape[1] + 1):
        return np.full(targets.shape[1], np.nan)
    design, targets = _standard(design), _standard(targets)
    return _adjusted(design.T @ design / rows, design.T @ targets / rows, np.ptp(targets, axis=0) > 0, rows)


def _share(correlations: np.ndarray, targets: np.ndarray, terms: np.ndarray, rows: int) -> np.ndarray:
    among, between = correlations[np.ix_(terms, terms)], correlations[np.ix_(terms, targets)]
    return _adjusted(among, between, correlations.diagonal()[targets] > 0, rows)


def _adjusted(among: np.ndarray, between: np.ndarray, varies: np.ndarray, rows: int) -> np.ndarray:
    """Adjusted R² of each target, from correlations among the terms and between them and the targets."""
    explained = (between * np.linalg.solve(among + 1e-8 * np.eye(len(among)), between)).sum(axis=0)
    return np.where(varies, 1 - (1 - explained) * (rows - 1) / (rows - len(among) - 1), np.nan)


def _standard(table: np.ndarray) -> np.ndarray:
    return (table - table.mean(axis=0)) / np.where(np.ptp(table, axis=0) > 0, table.std(axis=0), np.inf)
