"""Interventions on the expert's input: change some features of an observation, and see whether the answer changes."""

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np

from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.fits import Fits
from causal_rl.imitation.posterior import Posterior

SETTLED, LIKELY = 0.02, 0.3
"""Probing stops when this little doubt is left. A feature that is this likely to be a cause is first probed alone."""

SAME = 1e-6
"""Two real answers that are this close, in standard deviations of the action, are the same."""

OFFERS, DONORS, TRIES_ALONE, BATCH, VARIANTS = 48, 8, 2, 24, 4
CHANGED, NOISE, UNCHANGED = range(3)


class OutOfQueries(Exception):
    """Ends a probe that the budget cannot finish."""


class Prober:
    """Asks the expert about observations with features taken from other rows, and counts what comes of it.

    A comparison asks twice about an observation and once about its variant. If the changed feature is no cause, each
    of the three answers is as likely to be the odd one out, whatever noise the expert draws. Until the expert has been
    seen to draw any, many features are changed at once, and a changed answer is traced to one of them by bisection.
    """

    def __init__(self, ask: Callable[[np.ndarray, bool], np.ndarray], examples: Examples, seed: int) -> None:
        """``ask(features, occurred)`` gives the expert's action, and is told whether a trial met that observation."""
        self._ask, self._examples, self._generator = ask, examples, np.random.default_rng([seed, 2])
        self._owners = examples.encoder.entry_owners.reshape(examples.observations.shape[1:])
        self._alone = np.zeros(examples.groups, int)
        self._left, self._noisy = 0, False
        self._met = examples.observations[:0]
        self.counts, self.agreements = np.zeros((examples.groups, 3)), 0

    def meet(self, observations: np.ndarray) -> None:
        """Take these observations from a trial as further ones to vary, and to take values from."""
        self._met = np.concatenate([self._met, observations])

    def spend(self, queries: int, posterior: Callable[[], Posterior], fits: Fits) -> None:
        """Probe until ``queries`` are spent or the ``posterior`` is settled."""
        self._left = queries
        with suppress(OutOfQueries):
            while self._round(posterior(), fits):
                pass

    def explain(self, queries: int, surprises: Iterable[tuple[np.ndarray, np.ndarray]], inclusion: np.ndarray) -> None:
        """Sweep at observations where the expert's action surprised the clones, however settled the posterior is.

        That is where a cause shows which the demonstrations never brought out.
        """
        self._left = queries
        with suppress(OutOfQueries):
            for base, action in surprises:
                self._sweep(base, self._examples.actions.targets(action[None])[0], inclusion, VARIANTS // 2)

    def _round(self, posterior: Posterior, fits: Fits) -> bool:
        """Make a few probes on one posterior, and say whether any was worth making."""
        inclusion, before = posterior.inclusion, self._left
        if self._noisy:
            doubt = np.minimum(inclusion, 1 - inclusion)
            for group in np.tile(np.argsort(-doubt / (1 + self._alone) ** 0.5)[:VARIANTS], 2).tolist():
                if doubt[group] > SETTLED / 2 and (pair := self._telling_pair(group, fits)):
                    self.counts[group, self._compare(*pair)] += 1
            return self._left < before
        unproven = self.counts[:, CHANGED] == 0
        for group in np.flatnonzero(unproven & (inclusion > LIKELY) & (self._alone < TRIES_ALONE)).tolist():
            if not self._noisy and (pair := self._telling_pair(group, fits)):
                self._trace(pair[0], pair[1], np.array([group]), self._answer(pair[0]))
        doubtful = inclusion[unproven & self._varying()].sum() > SETTLED
        if self._left == before and doubtful:
            for _ in range(BATCH // VARIANTS):
                base, occurred = self._base()
                self._sweep(base, self._answer(base, occurred), inclusion, VARIANTS)
        return self._left < before

    def _sweep(self, base: np.ndarray, answer: np.ndarray, inclusion: np.ndarray, variants: int) -> None:
        """Change every feature not yet shown to be a cause, in several ways on one observation."""
        for _ in range(variants):
            variant = self._variant(base, self.counts[:, CHANGED] == 0)
            groups = np.unique(self._owners[variant != base])
            if len(groups) and not self._noisy:
                self._trace(base, variant, groups[np.argsort(-inclusion[groups], kind="stable")], answer)

    def _trace(self, base: np.ndarray, variant: np.ndarray, groups: np.ndarray, answer: np.ndarray) -> None:
        """Find one of ``groups`` that changes the answer, on the way from ``base`` to its ``variant``."""
        if self._distance(answer, other := self._answer(variant)) == 0:
            self.counts[groups, UNCHANGED] += 1
            return
        while len(groups) > 1:
            first, rest = np.array_split(groups, 2)
            between = np.where(np.isin(self._owners, first), variant, base)
            if self._distance(answer, middle := self._answer(between)):
                variant, other, groups = between, middle, first
            else:
                base, groups = between, rest
        if self._distance(answer, self._answer(base)) or self._distance(other, self._answer(variant)):
            # What was counted took the answers to be fixed.
            self._noisy, self._alone[:], self.counts[:], self.agreements = True, 0, 0, 0
            self.counts[groups, NOISE] = 1
        else:
            self.counts[groups, CHANGED] += 2  # It was seen twice.
            self.agreements += 2

    def _compare(self, base: np.ndarray, variant: np.ndarray, expected: np.ndarray) -> int:
        """Most variants get the choice that is ``expected`` without them, and then one query is enough."""
        if (
            self._examples.actions.counts
            and expected @ self._answer(variant) > len(self._examples.actions.counts) - 0.5
        ):
            return UNCHANGED
        first, second, changed = self._answer(base), self._answer(base), self._answer(variant)
        gaps = np.array([self._distance(*pair) for pair in ((first, second), (first, changed), (second, changed))])
        closest = self._generator.choice(np.flatnonzero(gaps == gaps.min()))
        return UNCHANGED if not gaps.any() else NOISE if closest else CHANGED

    def _telling_pair(self, group: int, fits: Fits) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """An observation, its variant in one group, and what the best clone that reads the group does on the first.

        They are chosen where that clone is moved most.
        """
        self._alone[group] += 1
        alone = np.arange(self._examples.groups) == group
        bases = np.array([self._base()[0] for _ in range(OFFERS)])
        variants = np.array([self._variant(base, alone) for base in bases])
        differ = (bases != variants).reshape(OFFERS, -1).any(axis=1)
        reader = min((fit for fit in fits.fits if fit.mask[group]), key=lambda fit: fit.scores.mean())
        before, after = (reader.predictions(self._examples.encoder(rows)).mean(axis=0) for rows in (bases, variants))
        best = np.where(differ, np.square(before - after).sum(axis=1), -1).argmax()
        actions = self._examples.actions
        expected = actions.targets(np.array([actions.decode(before[best])]))[0]
        return (bases[best], variants[best], expected) if differ.any() else None

    def _base(self) -> tuple[np.ndarray, bool]:
        occurred = len(self._met) > 0 and self._generator.random() < 0.6
        rows = self._met if occurred else self._examples.observations
        return rows[self._generator.integers(len(rows))], occurred

    def _variant(self, base: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Each of ``groups`` gets its values from the first of a few other rows in which they differ."""
        variant, waiting = base.copy(), groups.copy()
        for _ in range(DONORS):
            donor = self._base()[0]
            taken = waiting & (np.bincount(self._owners[donor != base], minlength=len(groups)) > 0)
            variant, waiting = np.where(taken[self._owners], donor, variant), waiting & ~taken
            if not waiting.any():
                break
        return variant

    def _varying(self) -> np.ndarray:
        shown = self._examples.observations
        rows = np.concatenate([shown[:: 1 + len(shown) // 500], self._met[-500:]])
        return np.bincount(self._owners[(rows != rows[0]).any(axis=0)], minlength=self._examples.groups) > 0

    def _answer(self, observation: np.ndarray, occurred: bool = False) -> np.ndarray:
        if self._left <= 0:
            raise OutOfQueries
        self._left -= 1
        return self._examples.actions.targets(self._ask(observation, occurred)[None])[0]

    @staticmethod
    def _distance(first: np.ndarray, second: np.ndarray) -> float:
        return distance if (distance := float(np.linalg.norm(first - second))) > SAME else 0.0
