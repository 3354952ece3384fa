"""Two laws that share one noise: what a draw from the first says about a draw from the second."""

from typing import Any, Literal

import numpy as np

from causal_rl.scm.distributions import Distribution, Normal, Uniform
from causal_rl.scm.outcomes import Floats, Integers, Outcomes, distinct_rows
from causal_rl.scm.scipy_laws import ScipyLaw

Noise = Literal["inverse_cdf", "gumbel_max"]

ROUNDING = 4e-16
LOWEST, HIGHEST = np.finfo(float).tiny, 1 - np.finfo(float).epsneg


def noise_interval(law: Distribution, values: np.ndarray, parameters: list[Any]) -> tuple[Floats, Floats]:
    """The uniform noises that give each value. Under a continuous law, both ends are the same."""
    size, share = len(values), 0.0
    if isinstance(law, Normal):
        from scipy.special import ndtr

        top = ndtr((values - parameters[0]) / parameters[1])
    elif isinstance(law, Uniform):
        top = (values - parameters[0]) / (parameters[1] - parameters[0])
    elif isinstance(law, ScipyLaw):
        top, share = law.frozen.cdf(values), 0 if law.continuous else law.density(values)
    else:
        table, laws = law.outcomes(size, *parameters)
        source, places = table.spread(laws)
        weights, outcomes = table.probabilities[places], table.values[places]
        top = np.bincount(source, weights * (outcomes <= values[source]), size)
        share = np.bincount(source, weights * (outcomes == values[source]), size)  # type: ignore[assignment]
    return np.clip(top - share, LOWEST, HIGHEST), np.clip(top, LOWEST, HIGHEST)


def given_draw(
    seen: np.ndarray, first: tuple[Outcomes, Integers], second: tuple[Outcomes, Integers], noise: Noise
) -> tuple[Outcomes, Integers]:
    """In each row, the law of the second draw given that the first was ``seen``."""
    chosen, rows = distinct_rows([seen, np.asarray(first[1]), np.asarray(second[1])], len(seen))
    seen = seen[chosen]
    (ours, p), (theirs, q) = (_padded(table, laws[chosen]) for table, laws in (first, second))
    chance = (p * (ours == seen[:, None])).sum(axis=1)
    weights = (_overlaps if noise == "inverse_cdf" else _gumbel_odds)(seen, ours, p, theirs, q)
    # Where the laws agree so do the draws, even far out in a tail. So they do if it is too far out to tell.
    width = min(p.shape[1], q.shape[1])
    same = np.all(
        (p[:, :width] == q[:, :width]) & ((ours[:, :width] == theirs[:, :width]) | (p[:, :width] == 0)), axis=1
    )
    nearest = np.where(q > 0, np.abs(theirs - seen[:, None]), np.inf).argmin(axis=1)
    stuck = same | (chance == 0) | ~(weights.sum(axis=1) > 0)
    weights[stuck] = np.arange(q.shape[1]) == nearest[stuck, None]
    theirs[same, nearest[same]] = seen[same]
    return Outcomes.dense(theirs, weights, second[0].cut), rows


def _padded(table: Outcomes, laws: Integers) -> tuple[np.ndarray, Floats]:
    distinct, rows = np.unique(laws, return_inverse=True)
    source, places = table.spread(distinct)
    where, shape = (source, places - table.starts[distinct][source]), (len(distinct), int(table.counts[distinct].max()))
    values, probabilities = np.zeros(shape, table.values.dtype), np.zeros(shape)
    values[where], probabilities[where] = table.values[places], table.probabilities[places]
    return values[rows], probabilities[rows]


def _overlaps(seen: np.ndarray, ours: np.ndarray, p: Floats, theirs: np.ndarray, q: Floats) -> Floats:
    """Inverse CDF: how much of the seen value's interval each outcome covers, measured from the nearer end."""
    below, share, above = (
        (p * test(ours, seen[:, None])).sum(axis=1, keepdims=True) for test in (np.less, np.equal, np.greater)
    )
    upper = above < below
    start = np.where(upper, above, below)
    # Both edges are sums, since a difference would lose a tiny edge beside a large probability.
    edges = np.zeros((len(q), q.shape[1] + 1))
    np.cumsum(np.where(upper, q[:, ::-1], q), axis=1, out=edges[:, 1:])
    begins, ends = edges[:, :-1], edges[:, 1:]
    overlap = np.minimum(ends, start + share) - np.maximum(begins, start)
    overlap *= overlap > 4 * ROUNDING * (start + share)
    return np.where(upper, overlap[:, ::-1], overlap)


def _gumbel_odds(seen: np.ndarray, ours: np.ndarray, p: Floats, theirs: np.ndarray, q: Floats) -> Floats:
    """Gumbel-max: P(second = j | first = i), where each value has one Gumbel that both laws add to their logits.

    With S(r) = Σₖ max(pₖ, r qₖ) and ρ = p / q, it is 1 / S(ρᵢ) for j = i, and qⱼ ∫ dr / S(r)² from ρⱼ up to ρᵢ
    otherwise. S is linear between the sorted ρ, so the integral over a piece is its length over S at both ends.
    """
    shared = np.einsum("rk,rjk->rj", p, theirs[:, :, None] == ours[:, None, :]) * (q > 0)
    ratios = np.where(q > 0, shared / np.maximum(q, LOWEST), 0.0)
    order = np.argsort(ratios, axis=1)
    rising, p_sorted, q_sorted = (np.take_along_axis(item, order, 1) for item in (ratios, shared, q))
    sums = 1 - np.cumsum(p_sorted, axis=1) + rising * np.cumsum(q_sorted, axis=1)
    pieces = np.diff(rising, axis=1) / (sums[:, 1:] * sums[:, :-1])
    areas = np.pad(np.cumsum(pieces, axis=1), ((0, 0), (1, 0)))
    beyond = areas[:, -1:] + 1 / sums[:, -1:]
    areas, sums = (np.take_along_axis(item, np.argsort(order, axis=1), 1) for item in (areas, sums))
    kept = (theirs == seen[:, None]) & (q > 0)
    reach = np.where(kept.any(axis=1, keepdims=True), (areas * kept).sum(axis=1, keepdims=True), beyond)
    return np.where(kept, 1 / sums, q * np.maximum(reach - areas, 0))
