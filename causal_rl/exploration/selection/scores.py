"""A candidate's value from its own steps, and how far off that may be.

The steps make a Markov chain, whose values are solved for exactly. A stint that was cut short, by a time-out or
otherwise, thereby goes on with what the candidate did from that state at other times.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import splu
from scipy.special import stdtrit

from causal_rl.errors import NeverEnds
from causal_rl.exploration.tabular.learned import START, LearnedModel

ROUNDING = 1e-9
MOST_EXPOSURE = 1e-3
"""A state's value is withheld if its discounted chance of leading to a state that was never left is above this."""


class Score(NamedTuple):
    """``unsteadiness`` is Satterthwaite's sum, and ``slack`` bounds what lies beyond states that were never left."""

    mean: float
    variance: float
    unsteadiness: float
    slack: float

    def minus(self, other: "Score") -> "Score":
        """Candidates share no steps, so their errors add."""
        return Score(self.mean - other.mean, *np.add(self[1:], other[1:]))

    def interval(self, level: float) -> tuple[float, float]:
        freedom = self.variance**2 / self.unsteadiness if self.unsteadiness else np.inf
        reach = stdtrit(freedom, (1 + level) / 2) * np.sqrt(self.variance) + self.slack
        return (float(self.mean - reach), float(self.mean + reach)) if np.isfinite(reach) else (-np.inf, np.inf)


UNKNOWN = Score(np.nan, 0.0, 0.0, np.inf)


def evaluate(
    runs: LearnedModel, candidate: int, name: str, starts: np.ndarray, discount: float
) -> tuple[Score, np.ndarray]:
    """The candidate's mean value over the states that ``starts`` marks, and its value at each of them."""
    if not starts.any():
        return UNKNOWN, np.zeros(0)
    size, recorded = len(starts), runs.edges[1 : runs.used[0] + 1]
    origins, actors = np.divmod(recorded["pair"], runs.pairs.shape[1])
    edges, origins = recorded[actors == candidate], origins[actors == candidate]
    visits = runs.pairs["visits"][:size, candidate]
    odds = edges["times"] / visits[origins]
    moves = sparse.csr_array((odds, (origins, edges["state"])), (size, size))
    rewards = np.bincount(origins, odds * edges["reward"], size)
    if discount == 1:
        moves = _without_traps(moves, rewards, visits > 0, name)
    system = splu(sparse.csc_array(sparse.eye_array(size) - discount * moves))

    never_left = (visits == 0) & (np.arange(size) != START)
    exposure = system.solve(never_left.astype(float))[starts]
    guess, doubt = _possible_values(recorded["reward"], discount) if exposure.max() > ROUNDING else (0, 0)
    values = system.solve(np.where(never_left, guess, rewards))
    slack = doubt * exposure.mean() + ROUNDING * np.abs(values).max()

    surprises = edges["reward"] + discount * values[edges["state"]] - values[origins]
    squares = np.bincount(origins, edges["times"] * surprises**2 + edges["squares"], size)[visits > 0]
    occupancy, counts = system.solve(starts / starts.sum(), "T")[visits > 0], visits[visits > 0]
    # Each state's noise counts the pooled noise as one more sample, since a few steps can agree by luck.
    shares = (occupancy / counts) ** 2 * (squares + squares.sum() / (counts - 1).sum())
    score = Score(float(values[starts].mean()), shares.sum(), (shares**2 / counts).sum(), slack)
    return score if np.isfinite(slack) else UNKNOWN, np.where(exposure > MOST_EXPOSURE, np.nan, values[starts])


def _possible_values(rewards: np.ndarray, discount: float) -> tuple[float, float]:
    """The middle and half the width of what a state that was never left can be worth, by the rewards seen."""
    if discount == 1:
        return 0.0, np.inf
    low, high = min(rewards.min(), 0) / (1 - discount), max(rewards.max(), 0) / (1 - discount)
    return (low + high) / 2, (high - low) / 2


def _without_traps(moves: sparse.csr_array, rewards: np.ndarray, left: np.ndarray, name: str) -> sparse.csr_array:
    """Without a discount, a loop that never ends and pays nothing is worth 0, and any other has no value."""
    groups, (origins, ends) = connected_components(moves, connection="strong")[1], moves.nonzero()
    trapped = left & ~np.isin(groups, groups[origins[groups[origins] != groups[ends]]])
    if rewards[trapped].any():
        raise NeverEnds(
            f"From some states `{name}` was never seen to end its episode, and its rewards go on. Pass a `discount` "
            "below 1, or more `steps` if it does end."
        )
    return sparse.diags_array(1.0 - trapped) @ moves
