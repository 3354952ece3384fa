"""A deep run, which can be advanced by any number of steps. How they are divided makes no difference."""

import math
from collections.abc import Iterator
from typing import Any

import gymnasium
import numpy as np

from causal_rl.exploration import loop
from causal_rl.exploration.deep.episodes import Episodes
from causal_rl.exploration.deep.learner import Learner
from causal_rl.exploration.deep.strategies import EnsembleExplorer, Intent

HISTORY = np.dtype([("steps", int), ("return", float), ("length", int), ("targeting", int), ("disagreement", float)])


class Run:
    """``episode`` is the ``number``-th, and has taken ``actions``, of which ``targeting`` were the targeting head's."""

    def __init__(self, learner: Learner, seed: int) -> None:
        self.learner, self.seed, self.explorer = learner, seed, EnsembleExplorer(learner)
        self.episode, self.number, self.targeting = loop.Episode(None, over=True), 0, 0
        self.actions: list[int] = []
        self.history: list[Any] = []
        self.saves: set[str] = set()
        """The digests of what this run saved or was loaded from, which its checkpoints may replace."""

    def stepping(self, env: gymnasium.Env, steps: int) -> Iterator[None]:
        """Yields after each step, when the run is fit to be saved."""
        learner, schedule = self.learner, self.learner.settings.schedule
        episodes = Episodes(env, learner.interface, self.seed, self.number)
        if steps and not self.episode.over and not episodes.retrace(self.actions, self.episode.observation):
            self.episode, self.targeting, self.explorer.intent = self.episode._replace(over=True), 0, Intent()
        for _ in range(steps):
            if (episode := self.episode).over and self.number and schedule.retarget:
                # The executor's steps carry over. Else, where targeting ends episodes, no good path would be seen.
                episode = loop.Episode(episodes.reset()[0], targeting=False, executed=episode.executed)
            self.episode = episode = loop.run(episodes, self.explorer, schedule, episode, 1)
            self.number, self.actions = episodes.number, episodes.actions
            self.targeting += episode.targeting
            if episode.over:
                spread = learner.typical_spread * learner.scale if learner.updates else math.nan
                self.history.append((learner.replay.added, episodes.total, episode.steps, self.targeting, spread))
                self.targeting = 0
            yield
