"""Our search over masks: the demonstrations set the prior, trials update it, and the posterior picks the next."""

import numpy as np
import torch

from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.posterior import CAUSE, Fit, Population, prior_from

ESTABLISHED, UNUSED_IS_CAUSE = 0.9, 0.002
ANSWERS_KEPT = 300
ANSWERS_PER_EPISODE = 12
"""How many independent answers one episode's queries count for, since its states are much alike."""


class PosteriorSearch:
    def __init__(self, clone: Clone, generator: np.random.Generator) -> None:
        self.clone, self.generator, self.in_play = clone, generator, clone.in_play
        self._echoes, coins = clone.echoes[self.in_play], generator.random((12, self.in_play.sum())) < 0.5
        self._at_large = np.maximum(*(clone.usefulness(self._whole(masks)) for masks in (coins, coins & ~self._echoes)))
        self.population = Population(prior_from(self._at_large, self._at_large, self._echoes), generator)
        self._fruitless = coins[:0]
        self._queries: list[tuple[np.ndarray, np.ndarray]] = []
        self._tested_among = np.zeros(self.in_play.sum(), bool)
        self.inclusion = self._reported(self.population.prior[:, CAUSE])

    def next_mask(self) -> np.ndarray:
        return self._whole(self.population.next_mask(self._fruitless))

    def asked(self, features: np.ndarray, answers: np.ndarray) -> None:
        """The expert's actions in states that a trial visited."""
        self._queries.append((features, answers))

    def learn(self, masks: np.ndarray, returns: np.ndarray) -> None:
        prior, causes = self.population.prior, self.inclusion[self.in_play] > ESTABLISHED
        if not np.array_equal(causes, self._tested_among):
            # A confounder can hide a weak cause, so each group is tested again beside those that the trials uphold.
            self._tested_among = causes
            prior = prior_from(self._at_large, self.clone.usefulness(self._whole(causes[None])), self._echoes)
        found = self.population.update(prior, masks[:, self.in_play], returns, self._fit() if self._queries else None)
        # Equal returns steer the search away from the masks tried, but are no evidence about any feature.
        silent = not self._queries and not np.ptp(returns)
        self._fruitless = masks[: silent * len(masks), self.in_play]
        self.inclusion = self._reported(prior[:, CAUSE] if silent else found)

    def draws(self) -> np.ndarray:
        return self._whole(self.population.masks)

    def _whole(self, masks: np.ndarray) -> np.ndarray:
        whole = np.zeros((*masks.shape[:-1], len(self.in_play)), bool)
        whole[..., self.in_play] = masks
        return whole

    def _reported(self, in_play: np.ndarray) -> np.ndarray:
        inclusion = np.full(len(self.in_play), UNUSED_IS_CAUSE)
        inclusion[self.in_play] = in_play
        return inclusion

    def _fit(self) -> Fit:
        network, (features, answers) = self.clone.network, map(np.concatenate, zip(*self._queries, strict=True))
        rows = self.generator.permutation(len(features))[:ANSWERS_KEPT]
        inputs, targets = network.inputs(features[rows]), torch.tensor(network.actions.encode(answers[rows]))
        weight = ANSWERS_PER_EPISODE * len(self._queries) ** 0.75
        known: dict[bytes, float] = {}

        def fit(masks: np.ndarray) -> np.ndarray:
            if new := {mask.tobytes(): mask for mask in masks if mask.tobytes() not in known}:
                scores = network.scores(inputs, targets, self._whole(np.array(list(new.values()))))
                known.update(zip(new, weight * np.maximum(scores, -3).mean(axis=1), strict=True))
            return np.array([known[mask.tobytes()] for mask in masks])

        return fit
