"""The search for Markov boundaries: the small sets of features from which a clone predicts the expert as well as any.

It only chooses which clones to fit. The posterior weighs them, and a mask that is never fitted has no weight.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.explanations import explanations_of, needs
from causal_rl.imitation.fits import FAINT, Fits, distinct
from causal_rl.imitation.posterior import Evidence, Explanations, Posterior, infer

STRENGTHS = (0.06, 0.15, 0.3)
"""Of the group lasso. Rivals are sought with the middle one."""

WORTH_A_LOOK, IDLE = 0.05, 2.0
"""An explanation's neighbours are fitted if it has this probability. A feature needed by less than that is idle."""

MOST_ADDED, MOST_DROPPED, MOST_RIVALS, LONGEST_CHAIN, MOST_ROUNDS = 6, 24, 12, 3, 6
ALLOWANCE = 90
"""What climbing may spend at first, in trainings of a small clone."""

STRONG, MANY, MOST_RECONSIDERED = 0.2, 10, 6
RECENT_ACTIONS, UNCLEAR = 5, (0.7, 4.0)


@dataclass(eq=False)
class Boundaries:
    """``suspects`` are the sets of features that a rival was sought without. ``promise`` ranks groups to add.

    Climbing stops when the cost of the fits reaches ``limit``, which rises when a new set of suspects takes the lead.
    """

    fits: Fits
    promise: np.ndarray
    suspects: list[np.ndarray] = field(default_factory=list)
    limit: float = ALLOWANCE
    _leaders: frozenset[bytes] = frozenset()

    @classmethod
    def of(cls, fits: Fits) -> "Boundaries":
        """All that the demonstrations alone can do: a lasso, steps to the best clone nearby, and then its rivals."""
        every = np.ones(fits.examples.groups, bool)
        weights = fits.select([every] * len(STRENGTHS), STRENGTHS)
        fits.add([~every, every, *(weights > FAINT), *_leaner(weights[1])])
        found = cls(fits, weights.mean(axis=0))
        best = found.climb(found._from_demonstrations)
        excluded = found._challenges(best.evidence.explanations.fit[best.weights.argmax()])
        for _ in range(LONGEST_CHAIN):
            excluded = found._replacements(excluded, found.seek_rivals(excluded), best.inclusion > 0.5)
        found.limit = fits.cost + ALLOWANCE / 2
        found.climb(found._from_demonstrations)
        found.limit = fits.cost + ALLOWANCE / 3
        return found

    def copy(self) -> "Boundaries":
        return replace(self, fits=self.fits.copy(), suspects=list(self.suspects))

    def explanations(self, shifted: np.ndarray | None = None) -> Explanations:
        """Any one feature of a good clone may be unstable, or a set of suspects, with or without the ``shifted``."""
        gaps, noise = self.fits.comparisons()
        best = gaps[:, 0].argmin()
        good = self.fits.masks[gaps[:, best] <= IDLE * noise[:, best]]
        relied_on = good[good.sum(axis=1).argmin()]
        suspects = [*self.suspects, *_singles(_first(relied_on, -self.promise, MOST_DROPPED))]
        if shifted is not None and shifted.any():
            suspects += [
                shifted,
                *(shifted | other for other in suspects),
                *(shifted ^ _singles(shifted)[:MOST_RIVALS]),
            ]
        return explanations_of(self.fits, suspects)

    def climb(self, posterior: Callable[[], Posterior], found: Posterior | None = None) -> Posterior:
        """Fit the likely explanations' neighbours, and then reconsider close calls. ``found`` is the posterior."""
        found = found or posterior()
        for _ in range(MOST_ROUNDS):
            likely = found.likeliest_fits(WORTH_A_LOOK)
            top = found.evidence.explanations.unstable[found.weights.argmax()]
            if top.any() and top.tobytes() not in self._leaders and len(self._leaders) < 3:
                self._leaders |= {top.tobytes()}
                self.limit = max(self.limit, self.fits.cost + ALLOWANCE / 3)
            near = [mask for fit in likely for mask in self._smaller(fit)]
            wanted = self.fits.missing([*near, *self._larger(likely[0], top), found.inclusion > 0.5])
            before, costs = self.fits.cost, np.cumsum([self.fits.cost_of(mask) for mask in wanted])
            self.fits.add(
                wanted[: min(MOST_DROPPED + MOST_ADDED + 4, int(np.searchsorted(costs, self.limit - before)))]
            )
            if not wanted and before < self.limit:
                self.fits.reconsider(*self._close_calls(found))
            if self.fits.cost == before:
                break
            found = posterior()
        return found

    def seek_rivals(self, excluded: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Fit and return what the lasso chooses without each of these sets, unless that was done before."""
        known = {suspect.tobytes() for suspect in self.suspects}
        if not (excluded := [item for item in excluded if item.tobytes() not in known]):
            return []
        weights = self.fits.select([~item for item in excluded], STRENGTHS[1:2] * len(excluded))
        self.promise = np.maximum(self.promise, 0.5 * weights.max(axis=0))
        self.suspects += excluded
        several = [row for row, item in zip(weights, excluded, strict=True) if item.sum() > 1 or len(excluded) < 4]
        self.fits.add([*(weights > FAINT), *(mask for row in several for mask in _leaner(row))])
        return list(weights > FAINT)

    def rival_masks(self, posterior: Posterior, shifts: np.ndarray | None) -> list[np.ndarray]:
        """What is worth racing, best first: likely explanations, and good clones that lack what others rely on."""
        table, likeliest = posterior.evidence.explanations, posterior.inclusion > 0.5
        errors = np.exp([fit.scores.mean() for fit in self.fits.fits])
        fitness = (errors.max() - errors[table.fit]) / (np.ptp(errors) + 1e-9)
        sets, same = np.unique(table.unstable, axis=0, return_inverse=True)
        plausible = np.bincount(same, posterior.weights)[same] ** 0.2
        sound = fitness**3 * (table.shortfall == 0)
        worth = boldness = (table.unstable @ self.promise).clip(0, 2) * sound
        # A rival keeps all else that has promise, since dropping a cause costs more than keeping a spare.
        promising = self.promise > STRONG
        if self.fits.examples.observations.ndim > 2:
            # A convolutional network gets every other region, so what those give away is not really left out.
            promising[:] = True
            lost = [self.promise @ self.fits.examples.unpredicted(~suspects) for suspects in sets]
            boldness = np.array(lost)[same] * sound
        promising &= True if shifts is None else shifts < 1
        masks = table.evident | (promising & ~table.unstable & table.unstable.any(axis=1, keepdims=True))
        # The boldest comes first, or copies of one feature could take every place and all fail alike.
        ranked = masks[[boldness.argmax(), *np.argsort(-posterior.weights - 0.2 * plausible * worth, kind="stable")]]
        return distinct(mask for mask in ranked if 0 < mask.mean() < 1 and any(mask != likeliest))

    def _from_demonstrations(self) -> Posterior:
        return infer(Evidence(explanations_of(self.fits, [])))

    def _close_calls(self, posterior: Posterior) -> tuple[int, list[int]]:
        """The likeliest clone, and those one feature away from it where that feature's worth is unclear."""
        table, masks = posterior.evidence.explanations, self.fits.masks
        best, ratios = table.fit[posterior.weights.argmax()], np.divide(*self.fits.comparisons())
        apart = (masks != masks[best]).sum(axis=1) == 1
        apart &= ~(masks & table.unstable[posterior.weights.argmax()]).any(axis=1)
        need = np.where(masks.sum(axis=1) < masks[best].sum(), 1, -1) * ratios[:, best]
        close = np.flatnonzero(apart & (need > UNCLEAR[0]) & (need < UNCLEAR[1]))
        return best, close[np.argsort(np.abs(need[close] - IDLE))][:MOST_RECONSIDERED].tolist()

    def _need(self, fit: int) -> np.ndarray:
        return needs(self.fits.masks, np.divide(*self.fits.comparisons()), fit)

    def _smaller(self, fit: int) -> list[np.ndarray]:
        """Without several idle features if there are any, or several faint ones if there are many, or else one."""
        mask, need = self.fits.fits[fit].mask, self._need(fit)
        idle, count = mask & (need < IDLE), mask.sum()
        without_idle = [mask & ~_first(idle, need, -(-idle.sum() * share // 4)) for share in (2, 3, 4)]
        without_faint = [mask & ~_first(mask, self.promise, count * share // 4) for share in (1, 2, 3) if count > MANY]
        singles = mask & ~_singles(_first(mask, self.promise, MOST_DROPPED))
        return self.fits.missing([*without_idle, *without_faint]) or self.fits.missing(singles)

    def _larger(self, fit: int, unstable: np.ndarray) -> np.ndarray:
        """With one more feature: those with promise, and those that clearly better clones have."""
        mask, masks, ratios = self.fits.fits[fit].mask, self.fits.masks, np.divide(*self.fits.comparisons())[fit]
        better = masks[(ratios > IDLE) & ~(masks & unstable).any(axis=1)]
        promise = self.promise + (better.mean(axis=0) if len(better) else 0)
        return mask | _singles(_first(~mask & ~unstable, -promise, MOST_ADDED))

    def _challenges(self, fit: int) -> list[np.ndarray]:
        """What to seek rivals without: each feature of a clone, its strongest two, and what actions may have caused."""
        mask, order = self.fits.fits[fit].mask, -self._need(fit) - self.promise
        count = MOST_RIVALS if mask.sum() <= MOST_DROPPED else 2  # One among very many is not worth the time.
        effects = [suspects for suspects in _action_driven(self.fits.examples) if (suspects & mask).any()]
        sets = [*_singles(_first(mask, order, count)), _first(mask, order, 2), *effects]
        return distinct(item for item in sets if item.any())

    def _replacements(self, excluded: list[np.ndarray], rivals: list[np.ndarray], best: np.ndarray) -> list[np.ndarray]:
        """Where a rival does as well by leaning on one or two other features, the next is sought without those too."""
        gaps, noise = self.fits.comparisons()
        close, place = (
            (gaps < IDLE * noise).all(axis=1),
            {fit.mask.tobytes(): i for i, fit in enumerate(self.fits.fits)},
        )
        return [
            without | (rival & ~best)
            for without, rival in zip(excluded, rivals, strict=False)
            if close[place[rival.tobytes()]] and 0 < (rival & ~best).sum() <= 2
        ][:3]


def _action_driven(examples: Examples) -> list[np.ndarray]:
    """The groups that the latest actions best predict, cut off at each of the widest gaps in their ranking.

    Effects of the action stand in for each other, so that no rival is found by leaving them out one at a time.
    """
    lagged = [np.roll(examples.targets, lag, axis=0) for lag in range(RECENT_ACTIONS)]
    terms, columns = np.column_stack([*lagged, np.ones(len(examples))]), examples.columns
    left = (columns - terms @ np.linalg.lstsq(terms, columns)[0]).var(axis=0)
    whole = np.bincount(examples.encoder.owners, columns.var(axis=0))
    shares = (whole - np.bincount(examples.encoder.owners, left)) / whole.clip(1e-12)
    ranked = np.append(np.sort(shares)[::-1], 0)
    gaps = -np.diff(ranked) * ranked[:-1]
    return [shares >= ranked[cut] for cut in np.argsort(-gaps)[:3] if gaps[cut] > 0.02]


def _leaner(weights: np.ndarray) -> list[np.ndarray]:
    """Stricter choices than the lasso's own, which keeps noise where only a few rows are hard to predict."""
    strong, alive = weights > STRONG, weights > FAINT
    counts = [strong.sum() // 2, strong.sum() // 3] if alive.sum() > MANY else []
    return [strong, *(_first(strong, -weights, count) for count in counts)]


def _singles(mask: np.ndarray) -> np.ndarray:
    """A row for each feature of ``mask``, with that one alone."""
    return np.flatnonzero(mask)[:, None] == np.arange(len(mask))


def _first(mask: np.ndarray, order: np.ndarray, count: int) -> np.ndarray:
    """The ``count`` features of ``mask`` that are lowest in ``order``."""
    places = np.flatnonzero(mask)
    return np.isin(np.arange(len(mask)), places[np.argsort(order[places], kind="stable")[:count]])
