"""Our method: episodes and the expert's answers decide between the explanations that the demonstrations leave open."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.explanations import explained_share, unpredicted
from causal_rl.imitation.finalists import finalists
from causal_rl.imitation.posterior import Evidence, Explanations, Posterior, infer
from causal_rl.imitation.queries import Queries
from causal_rl.imitation.race import Entrant, comparison, keeps_up, returns_of
from causal_rl.imitation.shifts import MOST_ROWS, ROWS_PER_TRIAL, Transitions, shifts
from causal_rl.imitation.trials import RolloutRunner, Trial

DRAWS, UNSURE, PROMISING, DETERMINED = 256, 0.1, 0.2, 0.01
EPISODES_PER_RIVAL, MOST_RIVALS, MOST_MODULE_RIVALS = 6, 4, 2
MOST_LATE_ENTRIES = 3
RIVALS_ENTER = 4
"""The episode at which rivals are chosen, once the first trials have shown what shifts."""

MOST_TESTED_COLUMNS = 128


class MaskSearch:
    """Chooses each episode's policy, and keeps the posterior. ``episodes`` is the budget."""

    def __init__(
        self, clone: Clone, runner: RolloutRunner, queries: Queries | None, network: nn.Module | None, episodes: int
    ) -> None:
        assert clone.boundaries
        self._clone, self._runner, self._queries, self._network = clone, runner, queries, network
        self._episodes, self._boundaries = episodes, clone.boundaries.copy()
        self._modules = network is not None or clone.examples.observations.ndim > 2  # These are trained one by one.
        self._every = np.ones(clone.examples.groups, bool)
        self._entrants: list[Entrant] = []
        self._tried: list[Transitions] = []
        self._shifts: np.ndarray | None = None
        self._table: tuple[object, Explanations] | None = None
        self._examples, self._late_entries, self._rivals_entered = clone.examples, 0, False
        self._posterior = self._infer()

    @property
    def inclusion(self) -> np.ndarray:
        return self._posterior.inclusion

    def prepare(self) -> None:
        """Ask the expert what can be asked before any episode."""
        if self._queries:
            self._queries.before_episodes(self._infer, self._boundaries.fits)
            self._posterior = self._boundaries.climb(self._infer)

    def rivals(self) -> Sequence[Actor]:
        """The policies whose disagreement is worth targeting."""
        self._enter([self._every, self.inclusion > 0.5, *self._rival_masks(MOST_MODULE_RIVALS + 1)])
        return [entrant.actor for entrant in self._entrants]

    def episode(self) -> tuple[np.ndarray, Trial]:
        """Run the policy that is most worth another episode, from its next seed."""
        self._update_field()
        entrant = self._next_entrant()
        trial = self._runner.run(entrant.actor, self._runner.paired(len(entrant.returns)))
        entrant.returns.append(trial.total)
        return entrant.mask, trial

    def learn(self, trial: Trial) -> None:
        examples, fits = self._clone.examples, self._boundaries.fits
        columns, actions = examples.encoder(trial.features), examples.actions.targets(trial.actions)
        self._tried.append(Transitions.of(columns, actions, np.zeros(len(columns)), ROWS_PER_TRIAL))
        done = len(self._tried)
        if done.bit_count() == 1 or done == self._episodes:
            self._test_shifts()
        self._posterior = self._infer()
        if self._queries:
            self._queries.after_episode(trial, self._disagreement(columns), self._infer, fits)
        self._posterior = self._boundaries.climb(self._infer, None if self._queries else self._posterior)

    def conclude(self) -> tuple[Actor, np.ndarray, np.ndarray]:
        """The policy of least expected regret, its mask, and its returns beside the plain clone's.

        Once any have been compared, only one that kept up with the plain clone is chosen, whatever the model expects.
        """
        self._learn_answers()
        if not (compared := sum(bool(entrant.returns) for entrant in self._entrants) > 1):
            self._enter([self._every, self.inclusion > 0.5])
        plain, likeliest = self._entrants[0], self.inclusion > 0.5
        costs = {
            entrant: regret - 0.01 * np.array_equal(entrant.mask, likeliest)
            for entrant, regret in zip(self._entrants, self._infer().regrets, strict=True)
            if entrant is plain or not compared or keeps_up(entrant, plain)
        }
        chosen = min(costs, key=costs.__getitem__)
        return chosen.actor, chosen.mask, comparison(chosen, plain)

    def draws(self) -> np.ndarray:
        return self._posterior.draws(DRAWS, np.random.default_rng([self._clone.seed, 3]))

    def remarks(self) -> list[str]:
        """Why the evidence could not say more, where that is known."""
        if not self._clone.examples.targets.std(axis=0).any():
            return ["The expert takes the same action in every row, so the demonstrations show no cause of it."]
        if explained_share(self._boundaries.fits) < UNSURE / 2:
            return [
                "No clone predicts held-out actions better than one that reads nothing, so the demonstrations show no "
                "cause. The actions may be random, out of step with their rows, or chosen on something that was not "
                "recorded; or there may be too few rows."
            ]
        return []

    def _infer(self) -> Posterior:
        shifted = None if self._shifts is None else self._shifts > 0
        key = self._boundaries.fits.cost, len(self._boundaries.suspects), None if shifted is None else shifted.tobytes()
        if self._table is None or self._table[0] != key:
            self._table = key, self._boundaries.explanations(shifted)
        table, queries = self._table[1], self._queries
        answers = queries.shortfalls(self._boundaries.fits) if queries else None
        return infer(
            Evidence(
                table,
                self._shifts,
                returns_of(self._entrants) if self._entrants else None,
                queries.probes if queries else None,
                None if answers is None else answers[table.fit],
            )
        )

    def _test_shifts(self) -> None:
        """Tests the features of the likeliest explanations, and seeks a rival without those that clearly shift."""
        examples, table = self._boundaries.fits.examples, self._posterior.evidence.explanations
        weight = self._posterior.weights @ table.evident
        order = np.lexsort([-self._boundaries.promise, -weight])
        within = np.cumsum(np.bincount(examples.encoder.owners)[order]) <= MOST_TESTED_COLUMNS
        tested = np.isin(np.arange(len(weight)), order[within]) & table.evident.any(axis=0)
        shown = Transitions.of(examples.columns, examples.targets, examples.episode, MOST_ROWS)
        tried = Transitions(*map(np.concatenate, zip(*self._tried[:: 1 + len(self._tried) // 40], strict=True)))
        self._shifts = shifts(shown, tried, examples.encoder.owners, tested)
        if (weight[shifted := self._shifts > 1] > UNSURE).any():
            self._boundaries.seek_rivals([shifted])

    def _disagreement(self, columns: np.ndarray) -> np.ndarray:
        """For each row, the variance of the action among the folds of the likeliest explanations' clones."""
        fits = self._boundaries.fits.fits
        weights = np.bincount(self._posterior.evidence.explanations.fit, self._posterior.weights)
        likely = [fits[place] for place in np.argsort(-weights)[:3] if weights[place] >= min(0.01, weights.max())]
        return np.concatenate([fit.predictions(columns) for fit in likely]).var(axis=0).sum(axis=1)

    def _update_field(self) -> None:
        """Enter the plain clone and the likeliest mask, then its rivals, and later any mask that becomes likeliest."""
        done, likeliest = len(self._tried), self.inclusion > 0.5
        if self._queries and self._queries.retrains(done):
            self._learn_answers()
        wanted = [self._every, likeliest]
        racing = not self._queries or self._queries.over(done)
        if racing and not self._rivals_entered and done >= RIVALS_ENTER:
            self._rivals_entered = True
            count = min(
                (self._episodes - done) // EPISODES_PER_RIVAL, MOST_MODULE_RIVALS if self._modules else MOST_RIVALS
            )
            probed = self._queries and self._queries.probes is not None
            self._enter([*wanted, self.inclusion > UNSURE, *self._rival_masks(0 if probed else count)])
        elif len(self._entrants) < 2:
            self._enter(wanted)
        elif racing and self._rivals_entered and self._late_entries < (1 if self._modules else MOST_LATE_ENTRIES):
            self._late_entries += self._enter(wanted)

    def _rival_masks(self, count: int) -> list[np.ndarray]:
        """Other likely explanations, and the clones that still fit well without what the best ones rely on."""
        table, likeliest = self._posterior.evidence.explanations, self.inclusion > 0.5
        errors = np.exp([fit.scores.mean() for fit in self._boundaries.fits.fits])
        fitness = (errors.max() - errors[table.fit]) / (np.ptp(errors) + 1e-9)
        worth = 0.1 * (table.unstable @ self._boundaries.promise).clip(0, 2) * fitness**3 * (table.shortfall == 0)
        # A rival keeps all else that has promise, since dropping a cause costs more than keeping a spare. For frames
        # that is every region: a convolutional network needs many that a small clone cannot use.
        promising = (self._boundaries.promise > PROMISING) | (self._examples.observations.ndim > 2)
        masks = table.evident | (promising & ~table.unstable & table.unstable.any(axis=1, keepdims=True))
        ranked = masks[np.argsort(-self._posterior.weights - worth, kind="stable")]
        new = {mask.tobytes(): mask for mask in ranked if 0 < mask.sum() < len(mask) and (mask != likeliest).any()}
        return list(new.values())[:count]

    def _learn_answers(self) -> None:
        """Retire the policies that have not learned from all the expert's answers. The plain clone never does."""
        if self._queries and (examples := self._queries.examples()).answers > self._examples.answers:
            self._examples, self._entrants = examples, self._entrants[:1]

    def _enter(self, masks: Sequence[np.ndarray]) -> bool:
        """Train a policy for each mask that has none. The first entrant is always the plain clone."""
        before, clone, answers = len(self._entrants), self._clone, self._examples.answers
        if answers and not self._entrants:
            self._entrants.append(Entrant(self._every, self._every, clone.policies([self._every], self._network)[0], 0))
        entered = {entrant.mask.tobytes() for entrant in self._entrants if entrant.answers == answers}
        new = [mask for key, mask in {mask.tobytes(): mask for mask in masks}.items() if key not in entered]
        if answers:
            new = [mask for mask in new if not mask.all() or (self.inclusion > UNSURE).all()]
            actors = finalists(self._examples, new, self._network, clone.seed)
        else:
            actors = clone.policies(new, self._network)
        self._entrants += [
            Entrant(mask, mask | (unpredicted(self._boundaries.fits, mask) < DETERMINED), actor, answers)
            for mask, actor in zip(new, actors, strict=True)
        ]
        if len(self._entrants) > before:
            self._posterior = self._infer()
        return len(self._entrants) > before

    def _next_entrant(self) -> Entrant:
        """Episodes go to those of low expected regret, and an entrant never runs two seeds ahead of every other."""
        entrants, regrets = self._entrants, self._posterior.regrets
        counts = np.array([len(entrant.returns) for entrant in entrants])
        if self._queries and not self._queries.over(len(self._tried)):
            return entrants[-1]
        worth = np.exp((regrets.min() - regrets) / (0.08 + 0.25 / (counts + 0.25)))
        worth[0] = max(worth[0], 0.3) if counts[0] else np.inf
        ahead = counts > np.sort(counts)[-2] if len(counts) > 1 else counts < 0
        return entrants[np.where(ahead, -1, worth / (counts + 0.25)).argmax()]
