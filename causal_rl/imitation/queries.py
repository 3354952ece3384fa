"""How a budget of questions to the expert is spent: on probes while the mask is in doubt, and the rest on DAgger."""

from collections.abc import Callable

import numpy as np

from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.fits import Fits
from causal_rl.imitation.posterior import Posterior
from causal_rl.imitation.probes import Prober
from causal_rl.imitation.trials import RolloutRunner, Trial

MOST_PROBING, ASKING = 0.8, 0.6
"""The greatest share of the queries that goes on probes, and the share of the episodes that gathers answers."""

RETRAININGS, ROWS_KEPT, FEWEST_ANSWERS = 3, 32, 8
SURPRISING, MOST_EXPLAINED = 0.25, 2


class Queries:
    """Spends ``budget`` queries over the first of ``episodes``, so that the last can try what was learned."""

    def __init__(
        self, runner: RolloutRunner, examples: Examples, budget: int, episodes: int, probe: bool, seed: int
    ) -> None:
        self._runner, self._examples, self._budget = runner, examples, budget
        self._rounds = min(int(np.ceil(ASKING * episodes)), max(episodes - 2, 1))
        self._generator, self.probing = np.random.default_rng([seed, 4]), probe
        self._prober = Prober(self._ask, examples, seed) if probe else None
        self._answers: list[tuple[np.ndarray, np.ndarray]] = []
        self._shortfalls: tuple[object, np.ndarray] | None = None
        self._done = self._probed = 0

    @property
    def probes(self) -> np.ndarray | None:
        return self._prober.counts.copy() if self._prober else None

    @property
    def agreements(self) -> int:
        return self._prober.agreements if self._prober else 0

    @property
    def answered(self) -> int:
        return len(self._answers)

    def over(self, episodes: int) -> bool:
        return episodes >= self._rounds

    def retrains(self, episodes: int) -> bool:
        """Whether the policy learns from the answers so far, after so many episodes."""
        return episodes in {self._rounds * (time + 1) // RETRAININGS for time in range(RETRAININGS)}

    def before_episodes(self, posterior: Callable[[], Posterior], fits: Fits) -> None:
        self._probe(int(self._budget * (MOST_PROBING / 2 if self._rounds else 1)), posterior, fits)

    def after_episode(
        self, trial: Trial, predictions: np.ndarray, posterior: Callable[[], Posterior], fits: Fits
    ) -> None:
        """Probe if doubt is left, and ask about steps of the trial, the more so where the ``predictions`` disagree."""
        if self.over(self._done):
            return
        left, steps = self._rounds - self._done, len(trial.actions)
        self._done += 1
        probing = self._done % 3 == 1 or left == 1  # In batches, so that a bisection can finish.
        if self._prober:
            self._prober.meet(trial.features[self._generator.permutation(steps)[:ROWS_KEPT]])
            if probing:
                self._probe(self._allowance() // (1 if left <= 3 else 2), posterior, fits)
        disagreement = predictions.var(axis=0).sum(axis=1)
        chances = disagreement + disagreement.mean() + 1e-12
        share, surprises = min(steps, (self._budget - self._runner.queries) // left), []
        for row in self._generator.choice(steps, share, replace=False, p=chances / chances.sum()):
            self._answers.append(answer := (trial.features[row], self._runner.ask(trial.observations[row])))
            errors = np.square(predictions[:, row] - self._examples.actions.targets(answer[1][None])).sum(axis=1)
            surprises.append((errors.min(), answer))
        if self._prober and probing:
            worst = [answer for error, answer in sorted(surprises, key=lambda pair: -pair[0]) if error > SURPRISING]
            before = self._runner.queries
            self._prober.explain(self._allowance(), worst[:MOST_EXPLAINED], posterior().inclusion)
            self._probed += self._runner.queries - before

    def examples(self) -> Examples:
        """The demonstrations, with the answers about observations that the trials met."""
        return self._examples.with_answers(*map(np.array, zip(*self._answers, strict=True)))

    def shortfalls(self, fits: Fits) -> np.ndarray | None:
        """How far each clone falls short of the best in predicting those answers, which none was trained on."""
        if len(self._answers) < FEWEST_ANSWERS:
            return None
        key = len(fits.fits), len(self._answers)
        if self._shortfalls is None or self._shortfalls[0] != key:
            features, actions = map(np.array, zip(*self._answers, strict=True))
            columns, targets = self._examples.encoder(features), self._examples.actions.targets(actions)
            self._shortfalls = key, fits.shortfalls_on(columns, targets)
        return self._shortfalls[1]

    def _allowance(self) -> int:
        return min(int(self._budget * MOST_PROBING) - self._probed, self._budget - self._runner.queries)

    def _probe(self, most: int, posterior: Callable[[], Posterior], fits: Fits) -> None:
        if self._prober:
            before = self._runner.queries
            self._prober.spend(min(most, self._budget - before), posterior, fits)
            self._probed += self._runner.queries - before

    def _ask(self, features: np.ndarray, occurred: bool) -> np.ndarray:
        action = self._runner.ask(self._runner.observation(features))
        if occurred:
            self._answers.append((features, action))
        return action
