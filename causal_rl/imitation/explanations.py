"""From fitted clones to the explanations that the model sums over, with the statistics that it reads."""

from collections.abc import Iterable

import numpy as np

from causal_rl.imitation.encoding import Examples
from causal_rl.imitation.fits import LEAST_NOISE, Fits
from causal_rl.imitation.posterior import Explanations

HOPELESS, MOST_PER_SUSPECT = 7.0, 40
"""A clone that falls short by more standard errors than this has no weight to speak of, and is left out of the sum."""

WEAKEST_CAUSE = 0.003
"""A cause's share in what can be predicted of the action is log-uniform from this to 1."""

ALWAYS_MISSED, MOST_SUBTLE = 0.03, 0.2
"""The least chance that the demonstrations hide a cause, and the greatest that a feature is such a hidden cause."""

UNSETTLED = 0.6
"""The chance that a feature is a cause, if the search stopped before it could tell whether a clone needs it."""

CLEAR, COINCIDENCE = 3.5, 0.25
"""A clear difference, in standard errors, and the odds that an expert reads both a feature and its stand-in."""


def explanations_of(fits: Fits, suspects: Iterable[np.ndarray]) -> Explanations:
    """Pair each set of ``suspects``, taken as the unstable features, with the best clones that do without it."""
    masks, (gaps, noise) = fits.masks, fits.comparisons()
    ratios, rows = gaps / noise, []
    for unstable in np.unique(np.array([np.zeros_like(masks[0]), *suspects]), axis=0):
        eligible = np.flatnonzero(~(masks & unstable).any(axis=1))
        best, *_ = eligible = eligible[np.argsort(gaps[eligible, 0], kind="stable")]
        close = eligible[ratios[eligible, best] < HOPELESS]
        lean = np.argsort(ratios[close, best] + masks[close].sum(axis=1), kind="stable")[:MOST_PER_SUSPECT]
        count = _sources(fits.examples, unstable)
        if count > 1.5 and not masks[best].any():  # No clone was sought without all of these, so nothing is known.
            continue
        rows += [(fit, unstable, count, ratios[fit, best]) for fit in close[lean]]
    fit, unstable, sources, shortfall = map(np.array, zip(*rows, strict=True))
    used, place = np.unique(fit, return_inverse=True)
    need = np.array([needs(masks, ratios, index) for index in used])
    explained = explained_share(fits)
    subtle = np.array([_subtle(fits, explained, noise, index) for index in used])
    # A feature that a good clone clearly needs has most of its chance through that clone.
    rivalled = (need[place] > CLEAR)[(shortfall < CLEAR) & ~unstable.any(axis=1)].any(axis=0)
    subtle = subtle[place] * ~unstable * np.where(rivalled, COINCIDENCE, 1)
    unsettled = np.array([_unsettled(masks, index, row) for index, row in zip(used, need, strict=True)])[place]
    chances = np.where(masks[fit], np.where(unsettled, UNSETTLED, 1), subtle)
    return Explanations(masks[fit], unstable, sources, shortfall, need[place], chances, fit)


def needs(masks: np.ndarray, ratios: np.ndarray, fit: int) -> np.ndarray:
    """For each feature of a clone, how much worse the best clone is that has only others of its features."""
    within = ~(masks & ~masks[fit]).any(axis=1)
    return np.where(masks[within], np.inf, ratios[within, fit][:, None]).min(axis=0) * masks[fit]


def explained_share(fits: Fits) -> float:
    """The share of the blind clone's error that the best clone removes, less what chance could remove."""
    gaps, noise = fits.comparisons()
    blind = int(fits.masks.sum(axis=1).argmin())
    return float(-np.expm1(-(gaps - CLEAR * noise)[blind].max().clip(0)))


def _sources(examples: Examples, groups: np.ndarray) -> float:
    """How many independent things these groups measure. Copies of one count once, since they would fail together."""
    covariance, owners = examples.covariance, examples.encoder.owners
    columns = np.flatnonzero(groups[owners])
    spread = np.sqrt(np.bincount(owners, np.diag(covariance)).clip(1e-12))[owners[columns]]
    sizes = np.linalg.eigvalsh(covariance[np.ix_(columns, columns)] / spread / spread[:, None])
    return float(max(sizes.clip(0, 1).sum(), groups.any()))


def _unsettled(masks: np.ndarray, fit: int, need: np.ndarray) -> np.ndarray:
    """The features of a clone that was never fitted without them, or that are idle along with several others.

    The sum over explanations would take these for certain, only because the clones that lack them are missing from it.
    """
    lacking = masks[fit] & ~masks
    tested = lacking[lacking.sum(axis=1) == 1].any(axis=0)
    idle = masks[fit] & (need < CLEAR / 2)
    return (masks[fit] & ~tested) | (idle & (idle.sum() > 2))


def _subtle(fits: Fits, explained: float, noise: np.ndarray, fit: int) -> np.ndarray:
    """The chance that each feature outside a clone is a cause which the demonstrations failed to show.

    A cause is missed if it is too weak to be seen through the noise, counting only the part of it that the clone's
    own features do not predict. The rate of causes follows Laplace's rule, among the features that could have shown.
    """
    mask, error = fits.fits[fit].mask, np.exp(fits.fits[fit].scores.mean())
    visible = 2 * max(np.sort(noise[fit])[1:4].mean(), LEAST_NOISE) * (error - 0.9 * fits.resolution)
    strongest = explained * fits.examples.unpredicted(mask) + 1e-12
    missed = (1 - np.log(strongest / visible) / -np.log(WEAKEST_CAUSE)).clip(ALWAYS_MISSED, 1)
    rate = min((mask.sum() + 1) / (mask.sum() + (1 - missed)[~mask].sum() + 2), 0.5)
    return ~mask * np.minimum(rate * missed / (1 - rate + rate * missed), MOST_SUBTLE)
