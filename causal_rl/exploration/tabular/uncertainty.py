"""How unsure a learned model's Q-values are, and which pairs are to blame.

Each member of an ensemble perturbs every pair's one-step return, r + γV(s′), by its standard error, and carries that
through the model under the greedy policy. To first order that is a bootstrap ensemble, for the price of one linear
solve. The same solve backwards says how much each pair adds to the members' largest errors.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array

from causal_rl.exploration.tabular.fits import LARGEST_DISCOUNT, Fit

PRIOR_TRIES = 3
"""How many tries the variance pooled over pairs is worth, beside a pair's own."""

UNSEEN = 0.1
"""The sd put down to outcomes that a pair has not had yet, after one try, as a share of the range of returns."""

SHARED_BLAME = 0.05
MOST_FACTORED, WIDEST_BAND = 1000, 16


def one_step_variance(fit: Fit) -> np.ndarray:
    """A pair that has varied is shrunk towards the others that have, and one that has not towards all of them."""
    edges, visits = fit.edges, np.maximum(fit.visits, 1)
    returns = edges["reward"] + fit.discount * fit.values[edges["state"]]
    squares = fit.summed(edges["squares"] + edges["times"] * (returns - fit.q.ravel()[edges["pair"]]) ** 2)
    scale = np.ptp(np.append(returns, 0)) or 1.0
    varied = squares > (1e-9 * scale) ** 2
    peers = np.where(varied, np.count_nonzero(varied), np.count_nonzero(visits > 1))
    pooled = np.sum(squares / np.maximum(visits - 1, 1)) / np.maximum(peers, 1)
    prior = PRIOR_TRIES * pooled + (UNSEEN * scale / visits) ** 2
    return (squares + prior) / (visits - 1 + PRIOR_TRIES) * (fit.visits > 0)


@dataclass(frozen=True, eq=False)
class Members:
    """``errors`` is ``[pair, member]``: how far each member's Q-value is from the fit's."""

    variance: np.ndarray
    errors: np.ndarray
    moves: csr_array
    policy: csr_array

    @classmethod
    def drawn(cls, fit: Fit, members: int, generator: np.random.Generator) -> "Members":
        """The policy mixes the members' own best actions, so that near ties all count."""
        (states, actions), variance = fit.shape, one_step_variance(fit)
        nudges = generator.standard_normal((len(variance), members))
        nudges *= np.sqrt(variance / np.maximum(fit.visits, 1))[:, None]
        guesses = np.where(fit.tried[..., None], fit.q[..., None] + nudges.reshape(states, actions, -1), -np.inf)
        chosen = guesses.argmax(axis=1) + actions * np.arange(states)[:, None]
        places = np.arange(states).repeat(members), chosen.ravel()
        policy = csr_array((np.full(chosen.size, 1 / members), places), (states, len(variance)))
        moves = min(fit.discount, LARGEST_DISCOUNT) * fit.tables.transitions
        return cls(variance, nudges + moves @ _accumulated(policy @ moves, policy @ nudges), moves, policy)

    def weights(self, generator: np.random.Generator) -> np.ndarray:
        """Over a pair's visits squared, this is what one more try takes off the members' largest squared errors.

        Each member spreads one unit of stress over its Q-values, by the fourth power of their errors.
        """
        stress = np.square(self.errors / np.abs(self.errors).max(axis=0)) ** 2
        stress = np.mean(stress / stress.sum(axis=0), axis=1)
        probes = np.sqrt(stress)[:, None] * generator.choice([-1.0, 1.0], self.errors.shape)
        reached = _accumulated((self.policy @ self.moves).T.tocsr(), self.moves.T @ probes)
        blame = np.mean(np.square(probes + self.policy.T @ reached), axis=1)
        return (blame + SHARED_BLAME * blame.mean()) * self.variance


def _accumulated(chain: csr_array, gains: np.ndarray) -> np.ndarray:
    """The sum over t of chainᵗ gains. A large chain that would have dense factors is summed, to about two digits."""
    from scipy.sparse.linalg import splu

    if chain.shape[0] <= MOST_FACTORED or _bandwidth(chain) ** 2 <= WIDEST_BAND * chain.shape[0]:
        return splu((eye_array(chain.shape[0]) - chain).tocsc()).solve(gains)
    total, term, terms = gains.copy(), gains, 1
    while terms * np.vdot(term, term) ** 0.5 > 0.01 * np.vdot(total, total) ** 0.5:
        term, terms = chain @ term, terms + 1
        total += term
    return total


def _bandwidth(chain: csr_array) -> int:
    """How far apart a move's ends can be in a good order of the states. On a map it is about √states."""
    from scipy.sparse.csgraph import reverse_cuthill_mckee

    places, moves = np.argsort(reverse_cuthill_mckee(chain)), chain.tocoo()
    return int(np.abs(places[moves.row] - places[moves.col]).max(initial=0))
