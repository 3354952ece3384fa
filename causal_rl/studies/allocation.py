"""How much a learner could gain over even coverage, if it were told the true model and spent its steps by that.

To first order, the error in Q(x) is Σ_y D[x, y] e_y. D holds the discounted visits to pair y after pair x under the
optimal policy, and e_y is the error in y's mean one-step return, whose variance is σ²_y over its visits.
"""

import numpy as np

from causal_rl.exploration.tabular.bounds import Flows
from causal_rl.studies.convergence import Case

DRAWS, ROUNDS, FOCUS = 2000, 60, 3
SIZES = (0, 0.003, 0.01, 0.03, 0.1, 0.3, 0.6)


def headroom(case: Case) -> dict[str, float]:
    """The steps at which the largest error's median meets the threshold, under two ways to share them among pairs.

    ``even`` is the cheapest tour of every pair, over and over. ``informed`` is the best that a search finds among tours
    that can be walked. A move's reward must follow from where it leads, and an ending must pay 0 or 1.
    """
    flows = Flows.of(case.model)
    effects, variance = _linearised(flows, case.truth.q[flows.codes], case.model.discount)
    squared, draws = effects**2, np.random.default_rng(0).standard_normal((len(variance), DRAWS))

    def tour(needs: np.ndarray | float) -> np.ndarray:
        visits = flows.cheapest(needs, episodes=0)
        return visits / visits.sum()

    def steps(shares: np.ndarray) -> float:
        errors = effects @ (np.sqrt(variance / shares)[:, None] * draws)
        return float(np.median(np.abs(errors).max(axis=0)) / case.threshold) ** 2

    def strain(shares: np.ndarray) -> float:
        """A smooth stand-in for the largest variance of a Q-value."""
        return float(np.linalg.norm(squared @ (variance / shares), FOCUS + 1))

    shares = tour(1.0)
    even = steps(shares)
    for _ in range(ROUNDS):  # Conditional gradient, with a tour in proportion to need as a second direction.
        spreads = squared @ (variance / shares)
        blame = (spreads / spreads.max()) ** FOCUS @ squared * variance
        slopes = blame / shares**2
        directions = flows.richest(slopes / slopes.max()), tour(np.sqrt(blame / blame.max()) + 1e-4)
        shares = min((shares + size * (towards - shares) for towards in directions for size in SIZES), key=strain)
    return {"even": even, "informed": steps(shares)}


def _linearised(flows: Flows, q: np.ndarray, discount: float) -> tuple[np.ndarray, np.ndarray]:
    """D and σ²."""
    moves, values = flows.moves, q.max(axis=1)
    assert moves.gains is not None and moves.exit_gains is not None
    chances = np.column_stack([moves.onward.toarray(), moves.exits])
    gains = np.column_stack([moves.gains.toarray(), moves.exit_gains])
    returns = np.divide(gains, chances, out=np.zeros_like(gains), where=chances > 0) + discount * np.append(values, 0)
    best = np.isclose(q, values[:, None])
    policy = np.eye(len(q)).repeat(q.shape[1], axis=1) * (best / best.sum(axis=1, keepdims=True)).ravel()
    effects = np.linalg.inv(np.eye(q.size) - discount * chances[:, :-1] @ policy)
    among_endings = moves.exit_gains * np.maximum(1 - returns[:, -1], 0)
    return effects, np.sum(chances * (returns - q.reshape(-1, 1)) ** 2, axis=1) + among_endings
