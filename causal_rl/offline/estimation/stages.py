"""One decision of a plan, laid beside the logs, and what an estimator makes of a sequence of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from causal_rl.offline.estimation.columns import Column, cell_codes, cells_of, first_rows
from causal_rl.offline.estimation.results import Overlap

MOST_GAPS_LISTED = 1000


@dataclass(frozen=True, eq=False)
class Stage:
    """In each row, the action that was ``taken`` after ``history``, and the one ``wanted`` by the plan.

    ``wanted`` is a function of ``history``, unless the stage is ``relative``: its rule reads the logged action too.
    """

    history: tuple[Column, ...]
    taken: Column
    wanted: Column
    relative: bool = False

    @property
    def rows(self) -> int:
        return len(self.taken.values)

    def take(self, rows: np.ndarray) -> "Stage":
        history = tuple(column.take(rows) for column in self.history)
        return replace(self, history=history, taken=self.taken.take(rows), wanted=self.wanted.take(rows))

    def cells(self) -> tuple[np.ndarray, np.ndarray, int]:
        """Each row's cell of history and action, as taken and as wanted, and the number of cells."""
        history = np.tile(cells_of(self.history, self.rows), 2)
        both = cell_codes([history, np.append(self.taken.values, self.wanted.values)], 2 * self.rows)
        return both[: self.rows], both[self.rows :], int(both.max()) + 1


@dataclass(frozen=True, eq=False)
class Gap:
    """The share of the plan's visits, row by row, at which the logs never took ``action`` after ``history``."""

    history: tuple[Column, ...]
    action: Column
    shares: np.ndarray

    def records(self) -> list[dict[str, object]]:
        rows = np.flatnonzero(self.shares)
        cells = cells_of((column.take(rows) for column in (*self.history, self.action)), len(rows))
        shares, examples = np.bincount(cells, self.shares[rows]), rows[first_rows(cells)]
        return [
            {
                "treatment": self.action.name,
                "action": self.action.shown(examples[cell]),
                "state": {column.name: column.shown(examples[cell]) for column in self.history},
                "share": shares[cell],
            }
            for cell in np.argsort(-shares, kind="stable")[:MOST_GAPS_LISTED]
        ]


@dataclass(frozen=True, eq=False)
class Scores:
    """An estimate as the mean of one of ``values`` for each row.

    ``lost`` is each row's part in the visits that are unsupported, and ``guessed`` is what its value credits them
    with. ``residuals`` are the outcomes less their fitted values, added up over the stages. ``slack`` is variance that
    a row's value does not show, because its cell's mean was fitted to it.
    """

    values: np.ndarray
    lost: np.ndarray
    guessed: np.ndarray
    weights: Sequence[np.ndarray]
    gaps: Sequence[Gap]
    residuals: np.ndarray
    slack: np.ndarray | float = 0.0

    def if_lost_earn(self, outcome: float) -> np.ndarray:
        return self.values - self.guessed + self.lost * outcome


def overlap(plans: Sequence[Scores]) -> Overlap:
    """That of the worst stage of the worst plan."""
    weights = [stage for plan in plans for stage in plan.weights] or [np.ones(len(plans[0].values))]
    records = [record for plan in plans for gap in plan.gaps for record in gap.records()]
    unsupported = pd.DataFrame(records, columns=["treatment", "action", "state", "share"])
    return Overlap(
        effective_rows=min(float(stage.sum() ** 2 / (stage @ stage)) if stage.any() else 0.0 for stage in weights),
        largest_weight=max(float(stage.max()) for stage in weights),
        unsupported_share=max(float(plan.lost.mean()) for plan in plans),
        unsupported=unsupported.sort_values("share", ascending=False, kind="stable", ignore_index=True),
    )
