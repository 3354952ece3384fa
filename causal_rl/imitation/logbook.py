"""Spends episodes as a search asks, and keeps the record from which a result can be made at any moment."""

import time
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.demonstrations import Demonstrations
from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.policies import MaskedPolicy
from causal_rl.imitation.results import TRIAL_COLUMNS, MaskDiscovery, Method, Picture
from causal_rl.imitation.targeting import train_targeting
from causal_rl.imitation.trials import RolloutRunner, Trial
from causal_rl.progress import progress


class Search(Protocol):
    """A method of mask discovery."""

    @property
    def inclusion(self) -> np.ndarray: ...

    def prepare(self) -> None:
        """Do what comes before the episodes."""

    def rivals(self) -> Sequence[Actor]:
        """The policies whose disagreement targeting seeks."""

    def episode(self) -> tuple[np.ndarray, Trial]:
        """Run one, and say under which mask."""

    def learn(self, trial: Trial) -> None: ...

    def conclude(self) -> tuple[Actor, np.ndarray, np.ndarray | None]:
        """The final policy, its mask, and its returns beside a plain clone's if those are known."""

    def draws(self) -> np.ndarray: ...

    def remarks(self) -> list[str]: ...


class Logbook:
    """The episodes of one discovery. Times are counted from ``began``."""

    def __init__(
        self,
        demonstrations: Demonstrations,
        examples: Examples,
        search: Search,
        runner: RolloutRunner,
        method: Method,
        began: float,
    ) -> None:
        self._shown, self._examples, self._search, self._runner = demonstrations, examples, search, runner
        self._method, self._began = method, began
        self._history: list[np.ndarray] = []
        self._masks: list[np.ndarray] = []
        self._rows: list[list[float]] = []

    def spend(self, episodes: int, targeted: bool) -> None:
        search, runner, counted = self._search, self._runner, 0
        search.prepare()
        if targeted and episodes:
            runner.targeting = train_targeting(runner, search.rivals(), self._examples)
        with progress("Trying masks", episodes) as advance:
            for _ in range(episodes):
                before = search.inclusion
                mask, trial = search.episode()
                self._history.append(before)
                self._masks.append(mask)
                self._rows.append([trial.total, runner.steps - counted, time.perf_counter() - self._began, trial.seed])
                counted = runner.steps
                search.learn(trial)  # The episode is on record by now, should the expert fail here.
                self._rows[-1][2] = time.perf_counter() - self._began
                advance(1)

    def result(self, planned: int) -> MaskDiscovery:
        search, names = self._search, np.array(list(self._shown.groups), object)
        actor, reads, returns = search.conclude()
        stopped = [f"It was stopped early, with {planned} episodes planned."] * (len(self._rows) < planned)
        frames, owners = self._shown.observations, self._examples.encoder.entry_owners
        return MaskDiscovery(
            MaskedPolicy(self._runner.view, actor, tuple(names[reads])),
            tuple(names),
            self._method,
            np.array([*self._history, search.inclusion]),
            np.array(self._masks, bool).reshape(-1, len(names)),
            np.array(self._rows, float).reshape(-1, len(TRIAL_COLUMNS)),
            search.draws(),
            returns,
            None if frames.ndim == 2 else Picture(frames[len(frames) // 2].copy(), owners.reshape(frames.shape[1:])),
            self._runner.queries,
            (*stopped, *search.remarks()),
        )
