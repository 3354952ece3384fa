"""Policies compared on paired seeds: each one's n-th episode starts from the n-th seed."""

from dataclasses import dataclass, field

import numpy as np

from causal_rl.imitation.actors import Actor
from causal_rl.imitation.posterior import Returns

GUESSED_NOISE = 0.3
"""The sd of one episode on the scale of regrets, until repeats show it. The guess counts as one repeat."""


@dataclass(eq=False)
class Entrant:
    """A policy on the groups of ``mask``, which learned from so many ``answers`` of the expert, and its ``returns``.

    It ``knows`` the groups that its own determine.
    """

    mask: np.ndarray
    knows: np.ndarray
    actor: Actor
    answers: int
    returns: list[float] = field(default_factory=list)


def returns_of(entrants: list[Entrant]) -> Returns:
    """Each entrant's effect in an additive model of entrant and seed, from the seeds that two or more have run.

    A return counts by how far it is behind the best on its seed, from 0 to -1. The unit is twice the usual swing of
    those best returns, and all that is further behind is failure alike, or one wreck would hide every other gap.
    """
    table = np.full((len(entrants), max((len(entrant.returns) for entrant in entrants), default=0)), np.nan)
    for row, entrant in zip(table, entrants, strict=True):
        row[: len(entrant.returns)] = entrant.returns
    table = table[:, np.isfinite(table).sum(axis=0) > 1]
    masks, knows, answers = map(
        np.array, zip(*((item.mask, item.knows, item.answers) for item in entrants), strict=True)
    )
    if not table.size:
        return Returns(masks, knows, np.zeros(len(masks)), np.full(len(masks), np.inf), answers < answers.max())
    best = np.nanmax(table, axis=0)
    regrets = ((table - best) / (2 * (best.std() + 0.1 * abs(best.mean())) + 1e-12)).clip(-1)
    who, seed = np.nonzero(np.isfinite(table))
    design = np.hstack([np.eye(len(table))[who], np.eye(table.shape[1])[seed, 1:]])
    weights, _, rank, _ = np.linalg.lstsq(design, regrets[who, seed])
    squares = np.square(design @ weights - regrets[who, seed]).sum()
    counts = np.bincount(who, minlength=len(table))
    with np.errstate(divide="ignore"):
        errors = np.sqrt((squares + GUESSED_NOISE**2) / (len(who) - rank + 1) / counts)
    means = (weights[: len(table)] - weights[: len(table)][counts > 0].max()).clip(-1) * (counts > 0)
    return Returns(masks, knows, means, errors, answers < answers.max())


def comparison(policy: Entrant, plain: Entrant) -> np.ndarray:
    """The mean return of each and of their difference, its standard error, and the count of seeds that both ran."""
    count = min(len(policy.returns), len(plain.returns))
    ours, theirs = np.array(policy.returns[:count]), np.array(plain.returns[:count])
    return np.array(
        [
            [row.mean() if count else np.nan, row.std(ddof=1) / count**0.5 if count > 1 else np.nan, count]
            for row in (ours, theirs, ours - theirs)
        ]
    )


def keeps_up(entrant: Entrant, plain: Entrant) -> bool:
    """Whether an entrant has met the plain clone on some seed, and is not behind it by more than a trifle."""
    _, (earned, _, count), (gain, error, _) = comparison(entrant, plain)
    return bool(count and gain >= -max(0.5 * np.nan_to_num(error), 0.005 * abs(earned)))
