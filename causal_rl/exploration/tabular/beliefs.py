"""The posterior of a tabular run, from the evidence that its result keeps."""

from collections.abc import Callable, Mapping

import numpy as np

from causal_rl.exploration.posterior import QPosterior
from causal_rl.exploration.tabular.bayesian import TABLES
from causal_rl.exploration.tabular.fits import LARGEST_DISCOUNT, Fit
from causal_rl.exploration.tabular.learned import EDGE
from causal_rl.exploration.tabular.uncertainty import Members

BATCHES, MEMBERS, RESAMPLES = 8, 32, 24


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
    fit, generator = Fit(edges, (shape[0] + 1, shape[1]), discount), np.random.default_rng(0)
    squares = [np.square(Members.drawn(fit, MEMBERS, generator).errors).mean(axis=1) for _ in range(BATCHES)]
    squared_error = np.mean(squares, axis=0) + _optimism(fit, generator).ravel() ** 2
    visits, variance = (placed(column.reshape(fit.shape)[1:]) for column in (fit.visits, squared_error))
    # Each try counts as one return, as noisy as gives the pair that squared error.
    noise = np.where(visits > 0, np.sqrt(variance * visits), 1.0)
    arrays = QPosterior(*visits.shape, noise_sd=noise, executor="the learned model's best policy").to_arrays()
    returns = {"count": visits, "average": placed(fit.q[1:]), "bootstrapped": visits.sum()}
    return QPosterior.from_arrays(arrays | returns)


def _optimism(fit: Fit, generator: np.random.Generator) -> np.ndarray:
    """How far Q is lifted by taking maxima over noisy values, from a Bayesian bootstrap of the steps.

    Among tied actions the lift is in proportion to the noise, and a resample has √2 times the noise of the data.
    """
    edges, discount = fit.edges, min(fit.discount, LARGEST_DISCOUNT)
    drawn, total = (
        edges.astype([(name, float if name == "times" else EDGE[name]) for name in edges.dtype.fields or ()]),
        0.0,
    )
    for _ in range(RESAMPLES):
        drawn["times"] = generator.gamma(edges["times"])
        drawn["reward"] = generator.normal(edges["reward"], np.sqrt(edges["squares"]) / edges["times"])
        total += Fit(drawn, fit.shape, discount).q
    return (total / RESAMPLES - Fit(edges, fit.shape, discount).q) / (np.sqrt(2) - 1)
