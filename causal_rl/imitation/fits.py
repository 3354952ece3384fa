"""How well the network, under any mask, fits actions: the demonstrated ones, a trial's, or an expert's answers."""

from collections.abc import Callable

import numpy as np
import torch

from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.network import MaskedNetwork
from causal_rl.imitation.screening import LEAST_GAIN, WORST_SCORE

SHOWN_ROWS = 400


def bounded(scores: np.ndarray) -> np.ndarray:
    return scores.clip(WORST_SCORE)


def departure(scores: np.ndarray) -> np.ndarray:
    """The chance of another action than the one taken."""
    return -np.expm1(scores)


class Scores:
    """Blocks of rows, and the mean of a function of their log likelihoods under any mask. Each is worked out once."""

    def __init__(self, network: MaskedNetwork, function: Callable[[np.ndarray], np.ndarray]) -> None:
        self._network, self._function = network, function
        self._blocks: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._known: dict[bytes, np.ndarray] = {}

    def add(self, observations: np.ndarray, targets: np.ndarray) -> None:
        """Both are ``[member, row, ...]``, with as many rows as every other block."""
        self._blocks.append((self._network.layout.inputs(observations), torch.tensor(targets)))

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        """``[mask, block]``."""
        keys = [mask.tobytes() for mask in masks]
        done = np.array([len(self._known.setdefault(key, np.empty(0))) for key in keys])
        for first in np.unique(done[done < len(self._blocks)]):
            places, blocks = np.flatnonzero(done == first), self._blocks[first:]
            inputs, targets = (torch.cat(parts, dim=1) for parts in zip(*blocks, strict=True))
            scores = self._function(self._network.scores(inputs, targets, masks[places]))
            means = scores.reshape(len(places), len(inputs), len(blocks), -1).mean(axis=(1, 3))
            for place, mean in zip(places, means, strict=True):
                self._known[keys[place]] = np.append(self._known[keys[place]][:first], mean)
        return np.array([self._known[key] for key in keys])


class Explanation:
    """How much of the demonstrations the network explains, beside what it can explain from the ``trusted`` groups."""

    def __init__(self, clone: Clone) -> None:
        self._held_out, self._trained = Scores(clone.network, bounded), Scores(clone.network, bounded)
        examples, self._echoes = clone.examples, clone.echoes
        rows = examples.held_out[:, :: -(-examples.held_out.size // SHOWN_ROWS)]
        for scores, own in (self._held_out, rows), (self._trained, np.roll(rows, 1, axis=0)):
            scores.add(examples.observations[own], examples.targets[own])
        self._blind = self._held_out(np.zeros_like(clone.echoes)[None]).item()

    def overfit(self, trusted: np.ndarray) -> float:
        """The share of what it explains of its training rows that it loses on held-out ones."""
        held_out, trained = (self._gains(scores, trusted) for scores in (self._held_out, self._trained))
        best = held_out.argmax()
        return float(np.clip(1 - held_out[best] / trained[best], 0, 1))

    def shortfall(self, trusted: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """The share that each mask leaves out, beyond what overfitting excuses."""
        shares = (self._held_out(masks)[:, 0] - self._blind) / self._gains(self._held_out, trusted).max()
        return (1 - self.overfit(trusted) - shares).clip(0, 1)

    def _gains(self, scores: Scores, trusted: np.ndarray) -> np.ndarray:
        return (scores(np.array([trusted, trusted & ~self._echoes]))[:, 0] - self._blind).clip(LEAST_GAIN)
