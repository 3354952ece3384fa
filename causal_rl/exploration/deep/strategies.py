"""How each strategy acts, as the parts of the target-then-execute loop. All of them train the same learner."""

from dataclasses import dataclass

import numpy as np
import torch

from causal_rl.exploration.deep.learner import Learner
from causal_rl.exploration.loop import Transition


@dataclass
class Intent:
    """What the explorer remembers between two steps."""

    member: int = 0
    steered: int = 0
    arrived: bool = False


class EnsembleExplorer:
    """Acts at random until the learner has warmed up."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.intent = learner, Intent()

    def arrived(self, observation: np.ndarray) -> bool:
        """Targeting ends with the action whose bonus is as large as the discounted average of those that lie ahead."""
        learner, intent = self.learner, self.intent
        if intent.arrived or not learner.calibrated or learner.settings.strategy != "targeting":
            return True
        _, bonus, worth = learner.targeting(torch.from_numpy(learner.values(observation)))
        intent.steered = action = int(worth.argmax())
        intent.arrived = bool(bonus[action] >= worth[action])
        return False

    def steer(self, observation: np.ndarray) -> int:
        return self.intent.steered

    def execute(self, observation: np.ndarray, elapsed: int) -> int:
        """One member, drawn at the switch, acts greedily. With ε-greedy, it is the members' mean that does."""
        learner, settings, random = self.learner, self.learner.settings, self.learner.random
        dithering = settings.strategy == "epsilon_greedy"
        if elapsed == 0:
            self.intent = Intent(member=int(random.integers(settings.members)))
        if not learner.calibrated or (dithering and random.random() < settings.epsilon):
            return int(random.integers(len(learner.interface.actions)))
        values = learner.values(observation)
        return int((values[:-1].mean(0) if dithering else values[self.intent.member]).argmax())

    def learn(self, step: Transition) -> None:
        learner = self.learner
        learner.add(step)
        if not learner.calibrated and learner.replay.added >= learner.settings.warm_up:
            learner.calibrate()
        if learner.calibrated and learner.replay.added % learner.settings.train_every == 0:
            learner.update()
