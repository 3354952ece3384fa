"""How unsure a learned model's Q-values are, and which pairs are to blame.

Each member of an ensemble perturbs every pair's one-step return, r + γV(s′), by its standard error, and carries that
through the model under the greedy policy. To first order that is a bootstrap ensemble, for the price of one linear
solve. The same solve backwards says how much each pair adds to the members' largest errors.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from causal_rl.exploration.tabular.chains import Chain
from causal_rl.exploration.tabular.fits import Fit

PRIOR_TRIES = 3
"""How many tries the variance pooled over pairs is worth, beside a pair's own."""

UNSEEN = 0.1
"""The sd put down to outcomes that a pair has not had yet, after one try, as a share of the range of returns."""

SHARED_BLAME = 0.05
NUMBERS_AT_ONCE = 2**17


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
    """``nudges`` is ``[pair, member]``. The fit's discount must be below 1."""

    variance: np.ndarray
    nudges: np.ndarray
    moves: csr_array
    policy: csr_array

    @classmethod
    def drawn(cls, fit: Fit, variance: np.ndarray, members: int, generator: np.random.Generator) -> "Members":
        """``variance`` is that of one try. The policy mixes the members' best actions, so that near ties all count."""
        states, actions = fit.shape
        nudges = generator.standard_normal((len(variance), members))
        nudges *= np.sqrt(variance / np.maximum(fit.visits, 1))[:, None]
        q, parts = np.where(fit.tried, fit.q, -np.inf)[..., None], nudges.size // NUMBERS_AT_ONCE + 1
        blocks = zip(*(np.array_split(table, parts) for table in (q, nudges.reshape(states, actions, -1))), strict=True)
        chosen = np.concatenate([np.add(*block).argmax(axis=1) for block in blocks])
        chosen += actions * np.arange(states)[:, None]
        places = np.arange(states).repeat(members), chosen.ravel()
        policy = csr_array((np.full(chosen.size, 1 / members), places), (states, len(variance)))
        return cls(variance, nudges, fit.discount * fit.tables.transitions, policy)

    @property
    def errors(self) -> np.ndarray:
        """``[pair, member]``: how far each member's Q-value is from the fit's."""
        return self.carried(self.nudges)

    def carried(self, nudges: np.ndarray) -> np.ndarray:
        """What these changes to the pairs' one-step returns do to their Q-values."""
        changes = self.moves @ self._chain.total(self.policy @ nudges)
        changes += nudges
        return changes

    def weights(self, generator: np.random.Generator) -> np.ndarray:
        """Over a pair's visits squared, this is what one more try takes off the members' largest squared errors.

        Each member spreads one unit of stress over its Q-values, by the fourth power of their errors.
        """
        stress = self.errors
        stress *= stress
        stress /= stress.max(axis=0)
        stress *= stress
        probes = generator.choice([-1.0, 1.0], stress.shape)
        probes *= np.sqrt(stress @ (1 / stress.sum(axis=0)))[:, None]
        probes += self.policy.T @ self._chain.total(self.moves.T @ probes, backwards=True)
        blame = np.einsum("pm,pm->p", probes, probes) / stress.shape[1] ** 2
        return (blame + SHARED_BLAME * blame.mean()) * self.variance

    @cached_property
    def _chain(self) -> Chain:
        return Chain(self.policy @ self.moves)
