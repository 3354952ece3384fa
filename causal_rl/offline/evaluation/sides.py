"""One end of the range that the logs leave for a value, and what every method shares in finding it.

Each method gives the least that ``sign`` times the value can be. A hidden confounder of ``strength`` Γ moves the odds
of any action by at most the factor Γ: Tan's marginal sensitivity model. At 1 there is none, and at infinity no limit.
"""

import math
from dataclasses import dataclass, field, replace
from statistics import NormalDist
from typing import Protocol

import numpy as np

from causal_rl.engine.columns import Columns
from causal_rl.exploration.inputs import as_level
from causal_rl.offline.estimation.results import Overlap
from causal_rl.offline.evaluation.coding import Coded
from causal_rl.offline.settings import Range


@dataclass(frozen=True, eq=False)
class Side:
    """``weights`` are what the policy makes of each logged row, and ``followed`` is its discounted visits to them.

    Each of ``gaps`` is states and actions that the logs lack, with the visits that are lost at and after each.
    Where a weight is an episode's, it stands for ``steps`` rows.
    """

    value: float
    variance: float
    weights: np.ndarray = field(default_factory=lambda: np.zeros(0))
    followed: float = 0.0
    gaps: list[tuple[Columns, np.ndarray]] = field(default_factory=list)
    steps: int = 1

    def outer(self, reach: float) -> float:
        return self.value - reach * self.variance**0.5

    def allowing_for_unseen(self, sign: int, rewards: Range, reach: float) -> "Side":
        """A rare reward may have come too seldom to show in the variance, which is then raised to make room for it.

        Wilson's interval moves by ``room`` for an outcome that never came. The normal one stands once it reaches twice
        as far, which takes about 15 such outcomes.
        """
        total = self.weights.sum()
        if total <= 0 or self.followed <= 0:
            return self
        rows = self.steps * total**2 / (self.weights @ self.weights)
        least, most = sorted(sign * end for end in rewards)
        usual = min(max(self.value / self.followed, least), most)
        room = self.followed * (usual - least) * reach**2 / (rows + reach**2)
        wilson = room / 2 + math.sqrt(room**2 / 4 + reach**2 * self.variance)
        return replace(self, variance=max(self.variance, float(min(wilson, 2 * room) / reach) ** 2))

    def overlap(self, coded: Coded) -> Overlap:
        import pandas as pd

        total, weights = self.weights.sum(), self.weights
        effective, largest = (total**2 / (weights @ weights), weights.max() / weights.mean()) if total else (0, np.nan)
        gaps = [(columns, lost) for columns, lost in self.gaps if lost.any()]
        if not gaps:
            return Overlap(float(effective), float(largest))
        visits = self.followed + sum(lost.sum() for _, lost in gaps)
        parts = [
            pd.DataFrame(coded.decoded(columns), range(len(lost)))
            .convert_dtypes()
            .assign(share=lost / visits)[lost > 0]
            for columns, lost in gaps
        ]
        table = pd.concat(parts)
        if names := list(table.columns.drop("share")):
            table = table.groupby(names, dropna=False, as_index=False).sum()
        table = table.sort_values("share", ascending=False, ignore_index=True)
        return Overlap(float(effective), float(largest), float(table["share"].sum()), table)


class Method(Protocol):
    name: str

    def side(self, sign: int, strength: float) -> Side: ...


def normal_reach(confidence: object) -> float:
    """How many standard errors a two-sided interval reaches."""
    return NormalDist().inv_cdf((1 + as_level(confidence, "confidence")) / 2)


def tilt(groups: np.ndarray, shares: np.ndarray, values: np.ndarray, strength: float) -> tuple[np.ndarray, np.ndarray]:
    """The ratios from 1/Γ to Γ, of mean 1 in each group, that lower its mean most; and the value at which they turn.

    The lowest 1/(1 + Γ) of a group gets Γ and the rest 1/Γ. ``shares`` sum to 1 in each group, and none is empty.
    """
    order = np.lexsort((values, groups))
    shares, reached, turn = shares[order], np.cumsum(shares[order]), 1 / (1 + strength)
    first = np.flatnonzero(np.diff(groups[order], prepend=-1))
    before = (reached - shares)[first]
    raised = np.clip(turn + before[groups[order]] - (reached - shares), 0, shares) / shares
    ratios = np.empty(len(values))
    ratios[order] = raised * strength + (1 - raised) / strength
    return ratios, values[order[np.maximum(np.searchsorted(reached, before + turn), first)]]


def censoring_weights(
    groups: np.ndarray, terminated: np.ndarray, has_next: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Weights by which the rows whose next state is logged stand for all of their group that go on.

    Merely dropping the others would make termination look too common. Also, whether each row's group has no such row.
    """
    going, known = (np.bincount(groups, rows)[groups] for rows in (~terminated, ~terminated & has_next))
    blind = (known == 0) & (going > 0)
    return np.where(terminated | blind, 1, has_next * going / np.maximum(known, 1)), blind
