"""The posterior of a tabular run, from the evidence that its result keeps.

A learned model's Q is off for three reasons: the noise in what was seen, maxima over that noise, and outcomes that a
pair has yet to have. The posterior is Gaussian about Q, with the squared error that they add up to.
"""

from collections.abc import Callable, Mapping

import numpy as np

from causal_rl.exploration.posterior import QPosterior
from causal_rl.exploration.tabular.bayesian import TABLES
from causal_rl.exploration.tabular.fits import Fit
from causal_rl.exploration.tabular.learned import EDGE
from causal_rl.exploration.tabular.uncertainty import Members, one_step_variance

EXECUTOR = "the learned model's best policy"
BATCHES, MEMBERS, RESAMPLES = 8, 32, 24
NEARLY_ONE = 1 - 1e-6
"""The highest discount that errors are carried under, since a perturbed model may have loops that never end."""

FAR = 0.1
"""A pair's new outcome is mostly like one from its own state. Those from anywhere in the model have this weight."""


def posterior_from(
    evidence: Mapping[str, np.ndarray],
    shape: tuple[int, ...],
    discount: float,
    placed: Callable[[np.ndarray], np.ndarray],
) -> QPosterior:
    """``shape`` is that of the seen states' Q table, and ``placed`` puts its rows where the result has them."""
    if "times" not in evidence:
        return QPosterior.from_arrays({**evidence, **{name: placed(evidence[name][1:]) for name in TABLES}})
    edges = np.zeros(len(evidence["times"]), EDGE)
    for name, column in evidence.items():
        edges[name] = column
    fit = Fit(edges, (shape[0] + 1, shape[1]), discount)
    visits = placed(fit.visits.reshape(fit.shape)[1:])
    if not (edges["reward"].any() or edges["squares"].any()):  # Nothing says how large a reward might be.
        return QPosterior(*visits.shape, executor=EXECUTOR)
    squared_error = _squared_error(fit if discount <= NEARLY_ONE else Fit(edges, fit.shape, NEARLY_ONE))
    # Each try counts as one return, as noisy as gives the pair that squared error.
    noise = np.where(visits > 0, np.sqrt(placed(squared_error.reshape(fit.shape)[1:]) * visits), 1.0)
    arrays = QPosterior(*visits.shape, noise_sd=noise, executor=EXECUTOR).to_arrays()
    returns = {"count": visits, "average": placed(fit.q[1:]), "bootstrapped": visits.sum()}
    return QPosterior.from_arrays(arrays | returns)


def _squared_error(fit: Fit) -> np.ndarray:
    """The two biases add, as the maximum favours the very pairs that have yet to show their worse outcomes."""
    generator, (shift, unseen), spread = np.random.default_rng(0), _unseen(fit), 0.0
    variance = one_step_variance(fit) + unseen * fit.visits
    for _ in range(BATCHES):
        members = Members.drawn(fit, variance, MEMBERS, generator)
        spread += np.square(members.errors).mean(axis=1) / BATCHES
    return spread + (np.abs(_optimism(fit, generator)) + np.abs(members.carried(shift))) ** 2


def _unseen(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the mean square of what the outcomes that a pair has not had would add to its one-step return.

    Under a Dirichlet process of concentration α, their chance after n tries is Beta(α, n).
    """
    edges, (states, actions), q = fit.edges, fit.shape, fit.q.ravel()
    returns, origins = edges["reward"] + fit.discount * fit.values[edges["state"]], edges["pair"] // actions
    counts = np.maximum(np.bincount(origins, minlength=states), 1)
    means = np.bincount(origins, returns, states) / counts
    variances = np.bincount(origins, (returns - means[origins]) ** 2, states) / counts
    gaps = means.repeat(actions) - q
    near, far = gaps**2 + variances.repeat(actions), (returns.mean() - q) ** 2 + returns.var()
    concentration = _concentration(fit)
    chance = concentration / (fit.visits + concentration) * (fit.visits > 0)
    return chance * gaps, chance / (fit.visits + concentration + 1) * (near + FAR * far)


def _concentration(fit: Fit) -> float:
    """The α at which the pairs would have had as many new outcomes as they did, and one more so that it is never 0."""
    from scipy.optimize import brentq
    from scipy.special import digamma

    tries = fit.visits[fit.visits > 0]
    new = len(fit.edges) - len(tries) + 1
    return float(brentq(lambda a: a * (1 + np.sum(digamma(a + tries) - digamma(a + 1))) - new, 0, new + 1))


def _optimism(fit: Fit, generator: np.random.Generator) -> np.ndarray:
    """How far Q is lifted by taking maxima over noisy values, from a Bayesian bootstrap of the steps.

    Among tied actions the lift is in proportion to the noise, and a resample has √2 times the noise of the data.
    """
    edges, total = fit.edges, 0.0
    drawn = edges.astype([(name, float if name == "times" else EDGE[name]) for name in edges.dtype.fields or ()])
    for _ in range(RESAMPLES):
        drawn["times"] = generator.gamma(edges["times"])
        drawn["reward"] = generator.normal(edges["reward"], np.sqrt(edges["squares"]) / edges["times"])
        total += Fit(drawn, fit.shape, fit.discount).q
    return (total / RESAMPLES - fit.q).ravel() / (np.sqrt(2) - 1)
