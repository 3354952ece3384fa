"""The plug-in estimate on a discrete table, with its influence function.

With a mean for every cell, the g-formula, inverse weighting and the doubly robust estimator are one number.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causal_rl.offline.estimation.columns import FEW_CELLS, Column, cells_of, first_rows, most_cells
from causal_rl.offline.estimation.stages import Gap, Scores, Stage


def countable(history: Sequence[Column], action: Column) -> bool:
    """Whether the columns are discrete, and their cells are few or well filled."""
    rows = len(action.values)
    if not all(column.discrete for column in (*history, action)):
        return False
    histories, actions = (cells_of(columns, rows).max() + 1 for columns in (history, [action]))
    return histories <= most_cells(rows) and histories * actions <= max(FEW_CELLS**2, rows)


def sequential(stages: Sequence[Stage], outcome: np.ndarray) -> Scores:
    """Carries the plan's law forward as weights on the rows, then the outcome backward as cell means."""
    rows = len(outcome)
    arriving, lost = np.ones(rows), np.zeros(rows)
    weights, gaps, cells = [], [], []
    for stage in stages:
        taken, wanted, size = stage.cells()
        counts = np.bincount(taken, minlength=size)
        missed = arriving * (counts[wanted] == 0)
        arriving = np.bincount(wanted, arriving, size)[taken] / counts[taken]
        lost += missed
        weights.append(arriving)
        gaps.append(Gap(stage.history, stage.wanted, missed / rows))
        cells.append((taken, wanted, counts))

    target, values, slack = outcome, np.zeros(rows), np.zeros(rows)
    residuals = np.zeros(rows) if stages else outcome - outcome.mean()
    for (taken, wanted, counts), weight in zip(cells[::-1], weights[::-1], strict=True):
        means, hidden_variance = _cell_means(taken, counts, target, outcome.mean())
        values += weight * (target - means[taken])
        residuals += target - means[taken]
        slack += weight**2 * hidden_variance
        target = means[wanted]
    return Scores(values + target, lost, lost * outcome.mean(), weights, gaps, residuals, slack)


def front_door(stage: Stage, mediators: Sequence[Column], outcome: np.ndarray) -> Scores:
    """Σ_c P(c) Σ_m P(m | c, wanted) Σ_x P(x | c) E[Y | c, m, x], for strata c, mediators m and actions x.

    A route is a pair (c, m). Tables below have a row for each stratum or route, and a column for each action.
    """
    rows = len(outcome)
    stratum, route, action = (
        cells_of(columns, rows) for columns in (stage.history, [*stage.history, *mediators], [stage.taken])
    )
    route_rows, action_rows = first_rows(route), first_rows(action)
    home, actions = stratum[route_rows], len(action_rows)

    def by_stratum(table: np.ndarray) -> np.ndarray:
        sums = np.zeros((home.max() + 1, *table.shape[1:]))
        np.add.at(sums, home, table)
        return sums

    cell = route * actions + action
    counts = np.bincount(cell, minlength=len(home) * actions)
    means, hidden_variance = _cell_means(cell, counts, outcome, outcome.mean())
    counts, means = counts.reshape(-1, actions), means.reshape(-1, actions)
    totals = by_stratum(counts)
    action_law = totals / totals.sum(axis=1, keepdims=True)
    follows = stage.taken.values == stage.wanted.values
    followers = np.bincount(stratum, follows)
    route_law = np.bincount(route, follows) / np.maximum(followers, 1)[home]

    route_value = (action_law[home] * means).sum(axis=1)
    first_weight = follows / action_law[stratum, action]
    second_weight = route_law[route] * totals[stratum, action] / counts[route, action]
    never_followed = followers[stratum] == 0
    residuals = outcome - means[route, action]
    values = (
        by_stratum(route_law[:, None] * means)[stratum, action]
        + first_weight * (route_value[route] - by_stratum(route_law * route_value)[stratum])
        + second_weight * residuals
        + never_followed * outcome.mean()
    )

    empty = route_law[:, None] * (counts == 0)
    lost = by_stratum(empty)[stratum, action] + never_followed
    empty_routes, empty_actions = np.nonzero(empty)
    gaps = [
        Gap(stage.history, stage.wanted, never_followed / rows),
        Gap(
            tuple(column.take(route_rows[empty_routes]) for column in (*stage.history, *mediators)),
            replace(stage.taken, values=stage.taken.values[action_rows[empty_actions]]),
            (empty * totals[home] / rows)[empty_routes, empty_actions],
        ),
    ]
    slack = second_weight**2 * hidden_variance
    return Scores(values, lost, lost * outcome.mean(), [first_weight, second_weight], gaps, residuals, slack)


def _cell_means(
    cells: np.ndarray, counts: np.ndarray, target: np.ndarray, empty: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's mean, and for each row the variance that its residual leaves out.

    A cell's residuals are one degree of freedom short. The pooled variance makes it up, so that a cell of one row, or
    of a few equal ones, does not pass for certain.
    """
    means = np.where(counts, np.bincount(cells, target, len(counts)) / np.maximum(counts, 1), empty)
    spare = len(target) - np.count_nonzero(counts)
    pooled = np.sum((target - means[cells]) ** 2) / spare if spare else target.var()
    return means, pooled / counts[cells]
