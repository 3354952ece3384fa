"""Finds the features that only repeat an earlier action. They are effects of the expert's choices, seldom causes."""

import numpy as np

from causal_rl.imitation.demonstrations import Demonstrations

MOST_LAGS, MOST_ROWS = 8, 20_000
EXPLAINED = 0.95


def echoes(demonstrations: Demonstrations) -> np.ndarray:
    """For each group: whether one earlier action explains nearly all of its variance, and more than the present one."""
    features, episode = demonstrations.observations[:MOST_ROWS], demonstrations.episode[:MOST_ROWS]
    actions = demonstrations.actions[:MOST_ROWS].reshape(len(features), -1)
    if actions.dtype.kind == "i":
        actions = np.column_stack([column[:, None] == np.unique(column)[:64] for column in actions.T])
    actions = np.column_stack([actions, np.ones(len(actions))]).astype(float)
    shares = np.zeros((MOST_LAGS + 1, features.shape[1]))
    for lag in range(MOST_LAGS + 1):
        rows = lag + np.flatnonzero(episode[lag:] == episode[: len(episode) - lag])
        if len(rows) > 10 * actions.shape[1]:
            earlier, seen = actions[rows - lag], features[rows] - features[rows].mean(axis=0)
            left = seen - earlier @ np.linalg.lstsq(earlier, seen)[0]
            shares[lag] = 1 - (left.var(axis=0) + 1e-300) / (seen.var(axis=0) + 1e-300)
    best = shares[1:].max(axis=0)
    echoing = dict(zip(demonstrations.features, (best > EXPLAINED) & (1 - best < (1 - shares[0]) / 10), strict=True))
    return np.array([all(echoing[name] for name in members) for members in demonstrations.groups.values()])
