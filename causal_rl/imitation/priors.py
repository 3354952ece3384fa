"""Each group's chance of being a cause, before any return is looked at, and how far returns can be trusted."""

import numpy as np
from scipy.special import expit

from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.mechanisms import MOST_ROWS, Steps, lost_predictability
from causal_rl.imitation.screening import usefulness

HELPS = 2.0
"""In standard errors of held-out likelihood."""

UNTESTED, STABLE, ESTRANGED, CHANGED = 0.7, 0.96, 0.4, 0.02
"""For a group that the others cannot replace, by how its own mechanism fared once the expert had gone.

A leak and the causes that it reveals are all estranged from each other. Only the leak changes how it follows the past.
"""

LOST = 0.06
INTERCHANGEABLE, SPARE, IDLE = 0.5, 0.15, 0.02
ECHO = 0.03
"""An echo's chance is this share of what it would otherwise be."""

DOUBTS = 0.0, 0.1, 0.3
CAUSE_SERVES, ECHO_SERVES, OTHER_SERVES = (0.98, 0.9, 0.55), (0.03, 0.2, 0.45), (0.02, 0.05, 0.45)
"""The chance that a clone does better with a group than without, where it is in each of these `DOUBTS`."""

UNLEARNED = (0.15, 0.3), (0.0, 0.45)
"""A poor clone can overlook a part of the state. As the doubt rises, so does a slow group's least chance."""


class Prior:
    def __init__(self, clone: Clone, generator: np.random.Generator) -> None:
        self._clone, self._layout = clone, clone.network.layout
        self._helps: dict[bytes, np.ndarray] = {}
        self._trust = np.full(self._layout.groups, UNTESTED)
        self._episodes: list[Steps] = []
        self._rows = self._tested_on = 0
        coins = generator.random((2, self._layout.groups)) < 0.5
        halves = np.vstack([coins, ~coins])
        self.useful = np.max([self._beside(halves), self._beside(halves & ~clone.echoes), clone.related], axis=0)
        """How likely each group is to say something of the expert's action, alone or beside half of the others."""

    @property
    def trusted(self) -> np.ndarray:
        """The groups whose mechanisms have not been seen to change."""
        return self._trust > (ESTRANGED + CHANGED) / 2

    def observe(self, features: np.ndarray, actions: np.ndarray) -> None:
        """Take in a trial. The mechanisms are tested again whenever the rows have grown by a third."""
        if self._tested_on >= MOST_ROWS:
            return
        terms, number = self._clone.network.actions.terms(actions), np.full(len(actions), len(self._episodes))
        self._episodes.append(Steps(features[:, self._layout.places], terms, number))
        self._rows += len(actions)
        if 3 * self._rows >= 4 * self._tested_on:
            self._tested_on = self._rows
            shown = self._clone.steps._replace(features=self._clone.steps.features[:, self._layout.places])
            lost = self._layout.by_group(lost_predictability(shown, Steps.joined(self._episodes), self._layout.owners))
            changed, estranged = expit(4 * (lost / LOST - 1))
            trust = _mixed(_mixed(STABLE, ESTRANGED, estranged), CHANGED, changed)
            self._trust = np.nan_to_num(trust, nan=UNTESTED)

    def cases(self, inclusion: np.ndarray, doubt: float) -> np.ndarray:
        """``[group, is a cause, is in the best stand-in's mask]``."""
        unlearned = self._clone.slow & self.trusted & ~self._clone.echoes
        cause = np.maximum(self._chances(inclusion), unlearned * np.interp(doubt, *UNLEARNED))
        if_cause, if_echo, if_other = (
            np.interp(doubt, DOUBTS, chances) for chances in (CAUSE_SERVES, ECHO_SERVES, OTHER_SERVES)
        )
        lucky = np.where(self._clone.echoes, if_echo, _mixed(0.002, if_other, self.useful))
        serves = np.column_stack([lucky, np.full(len(cause), if_cause)])
        return np.column_stack([1 - cause, cause])[:, :, None] * np.stack([1 - serves, serves], axis=2)

    def _chances(self, inclusion: np.ndarray) -> np.ndarray:
        """A confounder can hide a weak cause, so groups are tested beside those that ``inclusion`` still upholds."""
        suspect = self._clone.echoes | (self._trust < 0.5)
        standing = self.trusted & (inclusion > np.where(suspect, 0.5, 0.1))
        needed = self._beside(standing[None])
        core = standing & (needed > 0.5)
        # A group that the core makes needless is more likely a cause the more the core itself is in doubt.
        spare = min(INTERCHANGEABLE, SPARE + 1 - self._trust[core].min(initial=STABLE))
        chances = _mixed(_mixed(IDLE, spare, self.useful), INTERCHANGEABLE, self._beside(core[None]))
        chances = np.minimum(_mixed(chances, self._trust, needed), self._trust)
        return np.where(self._clone.echoes, ECHO * chances, chances)

    def _beside(self, masks: np.ndarray) -> np.ndarray:
        if (key := masks.tobytes()) not in self._helps:
            self._helps[key] = expit(3 * (usefulness(self._clone.network, self._clone.examples, masks) - HELPS))
        return self._helps[key]


def _mixed(otherwise: np.ndarray | float, value: np.ndarray | float, chance: np.ndarray) -> np.ndarray:
    return otherwise + (value - otherwise) * chance
