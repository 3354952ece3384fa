"""What is believed of each Q-value, and the conjugate update that gives it (Lyle et al., section 5.2).

A pair's returns are Normal(Q, σ²). Where σ is known, Q is Normal before and after. Where it is not, 1/σ² is Gamma and
Q given σ is Normal, so that Q is Student's t. A Normal is held as a t with infinitely many degrees of freedom.
"""

from dataclasses import dataclass

import numpy as np

GUESS_WEIGHT = 3.0
"""How many returns a guess at the noise is worth: the fewest that leave Q a finite variance."""


@dataclass(frozen=True)
class Returns:
    """Sufficient statistics of each pair's returns. ``squares`` sums their squared distances from ``average``."""

    count: np.ndarray
    average: np.ndarray
    squares: np.ndarray

    def add(self, places: np.ndarray, returns: np.ndarray) -> None:
        """Merge a batch by Chan's formula, which loses no digits to a large mean. ``places`` are flat indices."""
        if len(places) < self.count.size:
            places, groups, added = np.unique(places, return_inverse=True, return_counts=True)
        else:  # Counting is quicker than sorting.
            counts = np.bincount(places)
            places, groups, added = np.flatnonzero(counts), (np.cumsum(counts > 0) - 1)[places], counts[counts > 0]
        average = np.bincount(groups, returns) / added
        before, shift = self.count.flat[places], average - self.average.flat[places]
        share = added / (before + added)
        self.squares.flat[places] += np.bincount(groups, (returns - average[groups]) ** 2) + before * share * shift**2
        self.average.flat[places] += share * shift
        self.count.flat[places] += added

    def pooled_noise(self) -> float:
        """The sd of returns within pairs, with their spread between pairs as one more sample, so that it is never 0."""
        averages = self.average[self.count > 0]
        if not len(averages):
            return 1.0
        scale = (averages - averages[0]).std() or (0.0 if self.squares.any() else abs(averages[0]) or 1.0)
        return float(np.sqrt((self.squares.sum() + scale**2) / (self.count.sum() - len(averages) + (scale > 0))))


@dataclass(frozen=True)
class Belief:
    """Q is ``centre`` + ``scale`` × t(``freedom``), on evidence worth ``weight`` returns of sd ``noise``."""

    centre: np.ndarray
    noise: np.ndarray
    weight: np.ndarray
    freedom: np.ndarray

    @property
    def scale(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return self.noise / np.sqrt(self.weight)

    @property
    def sd(self) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return self.scale / np.sqrt(1 - 2 / self.freedom)

    def reach(self, level: float) -> np.ndarray:
        """Half the width of the central interval."""
        from scipy.special import stdtrit

        freedoms, where = np.unique(self.freedom, return_inverse=True)
        return self.scale * stdtrit(freedoms, (1 + level) / 2)[where]

    def sample(self, draws: int, generator: np.random.Generator) -> np.ndarray:
        shape = (draws, *self.centre.shape)
        if np.isinf(self.freedom).all():
            return self.centre + self.scale * generator.standard_normal(shape)
        return self.centre + self.scale * generator.standard_t(self.freedom, shape)

    def entropy(self) -> np.ndarray:
        return np.log(self.scale) + _standard_entropy(self.freedom)

    def information_gain(self) -> np.ndarray:
        """H(return) − H(return | Q). Knowing Q would be worth one more degree of freedom for the noise."""
        from scipy.special import digamma

        with np.errstate(divide="ignore"):
            gain = np.log1p(1 / self.weight) / 2
        if np.isinf(freedom := self.freedom).all():
            return gain
        log_ratio = np.log(freedom / (freedom + 1)) + digamma((freedom + 1) / 2) - digamma(freedom / 2)
        return gain + _standard_entropy(freedom) - _standard_entropy(freedom + 1) - log_ratio / 2


def conjugate(returns: Returns, mean: np.ndarray, sd: np.ndarray, noise: np.ndarray, known: bool) -> Belief:
    """The posterior from a prior of this ``mean`` and ``sd``. ``noise`` is σ if it is ``known``, and else a guess."""
    prior_weight, surprise = (noise / sd) ** 2, returns.average - mean
    weight = prior_weight + returns.count
    with np.errstate(invalid="ignore"):
        centre = returns.average - surprise * prior_weight / weight
    if known:
        return Belief(centre, np.broadcast_to(noise, weight.shape), weight, np.full(weight.shape, np.inf))
    # Under a flat prior the first return only locates Q, and says nothing of the noise.
    freedom = GUESS_WEIGHT + returns.count - (np.isinf(sd) & (returns.count > 0))
    conflict = returns.count * surprise * np.nan_to_num(returns.average - centre)
    return Belief(centre, np.sqrt((GUESS_WEIGHT * noise**2 + returns.squares + conflict) / freedom), weight, freedom)


def _standard_entropy(freedom: np.ndarray) -> np.ndarray:
    from scipy.special import betaln, digamma

    if np.isinf(freedom).all():
        return np.full(freedom.shape, np.log(2 * np.pi * np.e) / 2)
    freedoms, where = np.unique(freedom, return_inverse=True)
    half = freedoms / 2
    return ((half + 0.5) * (digamma(half + 0.5) - digamma(half)) + np.log(freedoms) / 2 + betaln(half, 0.5))[where]
