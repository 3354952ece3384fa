"""Our method: episodes and the expert's answers decide between the explanations that the demonstrations leave open."""

from collections.abc import Sequence

import numpy as np
from torch import nn

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.cloning import Clone
from causal_rl.imitation.explanations import explained_share
from causal_rl.imitation.finalists import finalists
from causal_rl.imitation.fits import distinct
from causal_rl.imitation.posterior import Evidence, Explanations, Posterior, infer
from causal_rl.imitation.queries import Queries
from causal_rl.imitation.race import Entrant, comparison, keeps_up, returns_of
from causal_rl.imitation.shifts import MOST_ROWS, ROWS_PER_TRIAL, Transitions, shifts
from causal_rl.imitation.trials import RolloutRunner, Trial

DRAWS, UNSURE = 256, 0.1
EPISODES_PER_RIVAL, RIVALS, MODULE_RIVALS, LATE_ENTRIES = 6, 4, 2, (0.4, 0.7)
RIVALS_ENTER = 4
"""The episode at which rivals are chosen, once the first trials have shown what shifts."""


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
        self._tested = 0
        self._table: tuple[object, Explanations] | None = None
        self._examples, self._raced, self._rivals_entered = clone.examples, False, False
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
        self._enter([*self._rival_masks()[: RIVALS - 1], self.inclusion > 0.5])
        return [entrant.actor for entrant in self._entrants]

    def episode(self) -> tuple[np.ndarray, Trial]:
        """Run the policy that is most worth another episode, from its next seed."""
        if self._gathering():  # On seeds of its own, or the race would be run where the expert has helped.
            entrant = self._gatherer()
            return entrant.mask, self._runner.run(entrant.actor, self._runner.generator)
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
            self._queries.after_episode(trial, self._predictions(columns), self._infer, fits)
        self._posterior = self._boundaries.climb(self._infer, None if self._queries else self._posterior)

    def conclude(self) -> tuple[Actor, np.ndarray, np.ndarray]:
        """The policy of least expected regret, its mask, and its returns beside the plain clone's.

        Once any have been compared, only one that kept up with the plain clone is chosen, whatever the model expects.
        """
        if 0 < self._tested < len(self._tried):  # It was stopped between two tests.
            self._test_shifts()
            self._posterior = self._infer()
        self._learn_answers()
        if not (compared := sum(bool(entrant.returns) for entrant in self._entrants) > 1):
            self._enter([self.inclusion > 0.5])
        plain, likeliest = self._entrants[0], self.inclusion > 0.5
        doubted = self.inclusion * (self.inclusion > UNSURE)
        costs = {  # Ties go to the mask, unless it lacks features that are in doubt.
            entrant: regret - 0.01 * np.array_equal(entrant.mask, likeliest) + 0.04 * min(doubted @ ~entrant.knows, 1)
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
        if self._tried and sum(bool(entrant.returns) for entrant in self._entrants) < min(2, len(self._entrants)):
            return ["There were too few episodes to compare the policy with a plain clone."]
        mask, tried = self.inclusion > 0.5, [entrant.mask for entrant in self._entrants[1:] if entrant.returns]
        if self._tried and not mask.all() and not any((other >= mask).all() for other in tried):
            return ["The episodes ran out before this mask had been tried. More may find a better policy."]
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
                queries.agreements if queries else 0,
            )
        )

    def _test_shifts(self) -> None:
        """Tests the features of the likeliest explanations, and seeks a rival without those that shift."""
        examples, table = self._boundaries.fits.examples, self._posterior.evidence.explanations
        self._tested, weight = len(self._tried), self._posterior.weights @ table.evident
        order = np.lexsort([-self._boundaries.promise, -weight])
        shown = Transitions.of(examples.columns, examples.targets, examples.episode, MOST_ROWS)
        tried = Transitions(*map(np.concatenate, zip(*self._tried[:: 1 + len(self._tried) // 40], strict=True)))
        self._shifts = shifts(shown, tried, examples.encoder.owners, order[table.evident.sum(axis=0)[order] > 0])
        sets = distinct([self._shifts > 0, self._shifts > 1])
        self._boundaries.seek_rivals([shifted for shifted in sets if (weight[shifted] > UNSURE).any()])

    def _predictions(self, columns: np.ndarray) -> np.ndarray:
        """``[clone, row, output]``, from every fold of the likeliest explanations' clones."""
        fits = self._boundaries.fits.fits
        return np.concatenate([fits[place].predictions(columns) for place in self._posterior.likeliest_fits(0.01)])

    def _gathering(self) -> bool:
        """Whether episodes are still run for the expert to label, and not yet to compare policies."""
        return bool(self._queries and not self._queries.over(len(self._tried)))

    def _gatherer(self) -> Entrant:
        """The likeliest mask's policy, which now and then learns from the answers so far."""
        if self._queries and self._queries.retrains(len(self._tried)):
            self._learn_answers()
        if len(self._entrants) < 2:
            self._enter([self.inclusion > 0.5])
        return self._entrants[-1]

    def _update_field(self) -> None:
        """Enter the likeliest mask, then its rivals, and at a few set times whatever has become likeliest."""
        self._learn_answers()
        done, likeliest = len(self._tried), self.inclusion > 0.5
        table, top = self._posterior.evidence.explanations, self._posterior.weights.argmax()
        wanted = [likeliest, self._every]
        if done >= RIVALS_ENTER and not self._modules:
            wanted.append(table.evident[top] | (likeliest & ~table.unstable[top]))
        if done >= RIVALS_ENTER and not self._rivals_entered:
            self._rivals_entered = True
            most = 0 if self._queries and self._queries.probing else MODULE_RIVALS if self._modules else RIVALS
            rivals = self._rival_masks()[: min(most, (self._episodes - done) // EPISODES_PER_RIVAL)]
            self._enter([*wanted, self.inclusion > UNSURE, *rivals])
        elif not self._raced or done in [int(share * self._episodes) for share in LATE_ENTRIES[self._modules :]]:
            self._enter(wanted)
        self._raced = True

    def _rival_masks(self) -> list[np.ndarray]:
        return self._boundaries.rival_masks(self._posterior, self._shifts)

    def _learn_answers(self) -> None:
        """Retire the policies that have not learned from all the expert's answers. The plain clone never does."""
        if self._queries and self._queries.answered > self._examples.answers:
            self._examples, self._entrants = self._queries.examples(), self._entrants[:1]

    def _enter(self, masks: Sequence[np.ndarray]) -> None:
        """Train a policy for each mask that has none. The first entrant is always the plain clone."""
        clone, answers = self._clone, self._examples.answers
        if not self._entrants:
            plain = clone.policies([self._every, *masks[: 0 if answers or self._modules else None]], self._network)[0]
            self._entrants.append(Entrant(self._every, self._every, plain, 0))
        entered = {entrant.mask.tobytes() for entrant in self._entrants if entrant.answers == answers}
        new = distinct(masks, entered)
        if answers:
            actors = finalists(self._examples, new, self._network, clone.seed)
        else:
            actors = clone.policies(new, self._network)
        self._entrants += [
            Entrant(mask, self._boundaries.fits.examples.determined(mask), actor, answers)
            for mask, actor in zip(new, actors, strict=True)
        ]
        self._posterior = self._infer()

    def _next_entrant(self) -> Entrant:
        """Episodes go to those of low expected regret, and an entrant never runs two seeds ahead of every other."""
        entrants, regrets = self._entrants, self._posterior.regrets
        counts = np.array([len(entrant.returns) for entrant in entrants])
        worth = np.exp((regrets.min() - regrets) / (0.08 + 0.25 / (counts + 0.25)))
        worth[0] = max(worth[0], 0.3) if counts[0] else np.inf
        ahead = counts > np.sort(counts)[-2] if len(counts) > 1 else counts < 0
        return entrants[np.where(ahead, -1, worth / (counts + 0.25)).argmax()]
