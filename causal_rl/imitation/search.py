"""Our search over masks: the demonstrations set the prior, trials update it, and the posterior picks the next."""

from collections.abc import Callable
from functools import partial

import numpy as np

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.fits import Explanation, Scores, bounded, departure
from causal_rl.imitation.posterior import Evidence, Population
from causal_rl.imitation.priors import Prior
from causal_rl.imitation.training import Examples
from causal_rl.imitation.trials import Trial

ROWS_PER_EPISODE = 32
ANSWERS_PER_EPISODE = 12
"""How many independent answers one episode's queries count for, since its states are much alike."""

SHARED_LUCK = 0.5
"""The correlation between the surprises in two returns under one mask: they come from the same imperfect clone."""

OFFERS = 12


class PosteriorSearch:
    """Its masks are over the groups that the clone has in play."""

    def __init__(
        self, clone: Clone, ask: Callable[[Trial, np.ndarray], np.ndarray] | None, generator: np.random.Generator
    ) -> None:
        self._clone, self._ask, self._generator = clone, ask, generator
        self._explanation = Explanation(clone)
        self._prior = Prior(clone, generator)
        self._departures, self._answers = Scores(clone.network, departure), Scores(clone.network, bounded)
        self._masks, self._returns = np.empty((0, len(clone.echoes)), bool), np.empty(0)
        self._spread = 0.0
        self._asked: list[tuple[np.ndarray, np.ndarray]] = []
        self.inclusion = self._prior.useful * ~clone.echoes
        self._population = Population(self._cases(), generator)
        self._update()

    def next_mask(self) -> np.ndarray:
        """The least tried of the present mask and some draws from the posterior, each with a doubtful group flipped."""
        draws = self._generator.choice(self._population.best, OFFERS)
        doubt = (self.inclusion * (1 - self.inclusion)) ** 0.5 + 0.1 * self._prior.useful + 1e-9
        flips = self._generator.multinomial(1, doubt / doubt.sum(), OFFERS).astype(bool)
        offers = np.concatenate([[self.inclusion > 0.5], draws ^ flips])
        return offers[np.argmin(self._times_tried(offers))]

    def learn(self, mask: np.ndarray, trial: Trial) -> None:
        network = self._clone.network
        rows = np.linspace(0, len(trial.actions) - 1, ROWS_PER_EPISODE).astype(int).reshape(-1, network.members).T
        if self._ask:
            asked, which = np.unique(rows, return_inverse=True)
            answers = network.actions.encode(self._ask(trial, asked))
            self._answers.add(trial.features[rows], answers[which])
            self._asked.append((trial.features[asked], answers))
        if trial.total > self._returns.max(initial=-np.inf):
            self._spread = network.spread(trial.features[rows.ravel()], self._prior.trusted & ~self._clone.echoes)
        self._departures.add(trial.features[rows], network.actions.encode(trial.actions)[rows])
        self._masks, self._returns = np.vstack([self._masks, mask]), np.append(self._returns, trial.total)
        self._prior.observe(trial.features, trial.actions)
        self._update()

    def draws(self) -> np.ndarray:
        return self._population.causes

    def actor(self, inclusion: np.ndarray) -> Actor:
        """The final policy learns from the expert's answers too."""
        shown = self._clone.examples
        observations, targets = map(np.concatenate, zip((shown.observations, shown.targets), *self._asked, strict=True))
        return self._clone.refined(Examples(observations, targets), inclusion, self._generator)

    def _update(self) -> None:
        weights = 1 / (1 + SHARED_LUCK * (self._times_tried(self._masks) - 1))
        shortfall = partial(self._explanation.shortfall, self._prior.trusted)
        evidence = Evidence(self._cases(), shortfall, self._agreement, self._departures, self._returns, weights)
        self.inclusion = self._population.update(evidence)

    def _cases(self) -> np.ndarray:
        """A clone is in doubt if it overfits, or if its members disagree even where the best trial went."""
        return self._prior.cases(self.inclusion, max(self._explanation.overfit(self._prior.trusted), self._spread))

    def _agreement(self, masks: np.ndarray) -> np.ndarray:
        return self._answers(masks).sum(axis=1) * ANSWERS_PER_EPISODE / max(len(self._asked), 1) ** 0.25

    def _times_tried(self, masks: np.ndarray) -> np.ndarray:
        """Masks count as the same if they differ only in groups that the network hardly uses."""
        return ((masks[:, None] == self._masks) | (self._prior.useful < 0.5)).all(axis=2).sum(axis=1)
