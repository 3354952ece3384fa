"""Spends episodes on the masks that a search asks for, and keeps the record from which a result is made."""

import time
from typing import Any

import numpy as np

from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.de_haan import LinearEnergy
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.policies import MaskedPolicy
from causal_rl.imitation.results import TRIAL_COLUMNS, MaskDiscovery, Method
from causal_rl.imitation.search import PosteriorSearch
from causal_rl.imitation.targeting import train_targeting
from causal_rl.imitation.trials import Arena
from causal_rl.progress import progress

SET_ASIDE = 0.005
"""The probability that is reported for a group for which the network found no use."""

COMPARED_MASKS = 8


class Inquiry:
    """Times are counted from ``began``."""

    def __init__(
        self,
        demonstrations: Demonstrations,
        clone: Clone,
        arena: Arena,
        method: Method,
        began: float,
    ) -> None:
        self._shown, self._clone, self._arena, self._method, self._began = demonstrations, clone, arena, method, began
        self._search = (
            PosteriorSearch(clone, arena.ask if arena.expert else None, arena.generator)
            if method == "posterior"
            else LinearEnergy(clone, arena.generator)
        )
        self._first = self._search.inclusion
        self._rounds: list[tuple[np.ndarray, np.ndarray, tuple[float, int, float]]] = []

    def spend(self, episodes: int, targeted: bool) -> None:
        arena, network, counted = self._arena, self._clone.network, 0
        if targeted and episodes:
            masks = arena.generator.random((COMPARED_MASKS, network.layout.groups)) < 0.5
            layout = network.layout.scaled_to(self._shown.observations)
            arena.targeting = train_targeting(arena, list(map(network.actor, masks)), layout)
        with progress("Trying masks", episodes) as advance:
            for _ in range(episodes):
                mask = self._search.next_mask()
                trial = arena.run(network.actor(mask))
                self._search.learn(mask, trial)
                row = trial.total, arena.steps - counted, time.perf_counter() - self._began
                self._rounds.append((mask, self._search.inclusion, row))
                counted = arena.steps
                advance(1)

    def result(self) -> MaskDiscovery:
        masks, history, rows = zip(*self._rounds, strict=True) if self._rounds else ((), (), ())
        history = self._first, *history
        return MaskDiscovery(
            MaskedPolicy(self._arena.view, self._search.actor(history[-1])),
            tuple(self._shown.groups),
            self._method,
            self._over_all_groups(history, SET_ASIDE),
            self._over_all_groups(masks, False),
            np.array(rows, float).reshape(-1, len(TRIAL_COLUMNS)),
            self._over_all_groups(self._search.draws(), False),
        )

    def _over_all_groups(self, rows: Any, otherwise: float | bool) -> np.ndarray:
        in_play = self._clone.in_play
        table = np.full((len(rows), len(in_play)), otherwise)
        table[:, in_play] = np.reshape(rows, (-1, in_play.sum()))
        return table
