"""The Q posteriors as Pyro models, and variational inference for the one that is not conjugate.

Nothing here calls ``pyro.param`` or draws from torch's generator: the guide's parameters and noise are its arguments.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.optimize import minimize

from causal_rl.errors import NotConverged
from causal_rl.exploration.posterior.laws import GUESS_WEIGHT

DRAWS = 16
MOST_ITERATIONS = 200
TOLERANCE = 0.01
"""The steepest slope of the ELBO that counts as flat, in nats for each sd of the guide."""

LOG_BOUNDS = np.array([(-25, 10), (-25, 10), (-12, 1), (-12, 1)])
INTERCEPT_SD = 10.0
LEAST_DEVIATION = 1e-6
"""Keeps the likelihood finite where the features fit noiseless returns exactly."""

NUMBERS_AT_ONCE = 2_000_000


def separate_pairs(tables: Sequence[np.ndarray], known: bool) -> None:
    """Each pair's returns are Normal(q, σ²), and enter through their count, average and sum of squares."""
    count, average, squares, prior_mean, prior_sd, noise = (torch.tensor(table).double() for table in tables)
    with pyro.plate("pairs", len(count)):
        sd = noise
        if not known:
            precision = pyro.sample("precision", dist.Gamma(GUESS_WEIGHT / 2, GUESS_WEIGHT / 2 * noise**2))
            pyro.factor("squares", ((count - 1) * precision.log() - precision * squares) / 2)
            sd = precision.rsqrt()
        proper = prior_sd.isfinite()
        q = pyro.sample("q", dist.Normal(prior_mean, prior_sd.where(proper, noise) * sd / noise).mask(proper))
        pyro.sample("average", dist.Normal(q, sd / count.sqrt()), obs=average)


class Regression(NamedTuple):
    """Standardised average returns, with their sampling ``variance``. A row stands for ``repeats`` rows like it."""

    design: Any
    average: Any
    variance: Any
    repeats: Any


def shared_features(noise: torch.Tensor, data: Regression) -> None:
    """Q = design · weights + deviation, with the deviations integrated out. The design begins with an intercept."""
    columns = data.design.shape[1]
    with pyro.plate("draws", len(noise)):
        sds = pyro.sample("sds", dist.HalfCauchy(torch.tensor([columns**-0.5, 1], dtype=torch.double)).to_event(1))
        weight_sds, average_sds = _spreads(sds, data)
        weights = pyro.sample("weights", dist.Normal(0, weight_sds).to_event(1))
        fit = dist.Normal(weights @ data.design.T, average_sds).log_prob(data.average)
        pyro.factor("averages", fit @ data.repeats)


def guide(parameters: torch.Tensor, noise: torch.Tensor, data: Regression) -> None:
    """Log-normal sds, and given them the weights' exact posterior. Its mean then scores as any draw from it would."""
    law, sds = _guided(parameters, noise)
    mean, root = _weights_given(sds, data)
    at_mean = root.diagonal(dim1=1, dim2=2).abs().log().sum(dim=1) - mean.shape[1] * np.log(2 * np.pi) / 2
    with pyro.plate("draws", len(noise)):
        pyro.sample("sds", dist.Delta(sds, law.log_prob(sds), event_dim=1))
        pyro.sample("weights", dist.Delta(mean, at_mean, event_dim=1))


@torch.enable_grad()
def fit_guide(regression: Regression, generator: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray, float]]:
    """For each draw of the sds: the weights' mean, a square root of their covariance, and the deviation's sd.

    The ELBO is estimated on one fixed sample of noise. It is then a smooth function, whose optimum can be certified.
    """
    data, columns = Regression(*map(torch.tensor, regression)), regression.design.shape[1]
    batches = _balanced_noise(generator).split(max(1, NUMBERS_AT_ONCE // ((len(data.design) + columns) * columns)))
    # The search runs in units of the sds that the guide is expected to have, so that it is well scaled.
    expected = np.array([columns, regression.repeats.sum()]) ** -0.5
    units = np.append(expected, [1, 1])

    def loss_and_slope(point: np.ndarray) -> tuple[float, np.ndarray]:
        parameters, total = torch.tensor(point * units, requires_grad=True), 0.0
        for batch in batches:
            loss = pyro.infer.Trace_ELBO().differentiable_loss(shared_features, partial(guide, parameters), batch, data)
            loss.backward()
            total += loss.item()
        return total / DRAWS, parameters.grad.numpy() * units / DRAWS

    start, bounds = np.log([expected[0] / 2, 0.5, *expected]) / units, LOG_BOUNDS / units[:, None]
    options = {"maxiter": MOST_ITERATIONS, "gtol": TOLERANCE / 100, "ftol": 0}
    found = minimize(loss_and_slope, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    slope = np.abs(found.jac / units * np.append(np.exp(found.x[2:]), [1, 1])).max()
    if not slope <= TOLERANCE:
        raise NotConverged(
            f"Variational inference stopped after {found.nit} iterations with the ELBO's slope at {slope:.2g}, above "
            f"{TOLERANCE}. Try another seed, or use the posterior without sharing."
        )
    draws: list[tuple[np.ndarray, np.ndarray, float]] = []
    for batch in batches:
        sds = _guided(torch.tensor(found.x * units), batch)[1]
        mean, root = _weights_given(sds, data)
        draws += zip(mean.numpy(), root.inverse().numpy(), (sds[:, 1] + LEAST_DEVIATION).tolist(), strict=True)
    return draws


def _guided(parameters: torch.Tensor, noise: torch.Tensor) -> tuple[Any, torch.Tensor]:
    """The guide's law for the two sds, and its draws from standard ``noise``."""
    centre, spread = parameters[:2], parameters[2:].exp()
    return dist.LogNormal(centre, spread).to_event(1), (centre + spread * noise).exp()


def _spreads(sds: torch.Tensor, data: Regression) -> tuple[torch.Tensor, torch.Tensor]:
    """For each draw, the prior sd of every weight, and the sd of every average about its linear part."""
    weight, deviation = sds.split(1, dim=1)
    weight_sds = torch.cat([torch.full_like(weight, INTERCEPT_SD), weight.expand(-1, data.design.shape[1] - 1)], dim=1)
    return weight_sds, (data.variance + (deviation + LEAST_DEVIATION) ** 2).sqrt()


def _weights_given(sds: torch.Tensor, data: Regression) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights' posterior mean, and a triangular root of their precision. QR bears collinear features."""
    weight_sds, average_sds = _spreads(sds, data)
    axes, root = torch.linalg.qr(torch.cat([data.design / average_sds[..., None], (1 / weight_sds).diag_embed()], 1))
    projected = axes[:, : len(data.design)].mT @ (data.average / average_sds)[..., None]
    return torch.linalg.solve_triangular(root, projected, upper=True)[..., 0], root


def _balanced_noise(generator: np.random.Generator) -> torch.Tensor:
    """Mirrored and whitened, so that the sample's first three moments are exactly the Normal's."""
    half = np.linalg.qr(generator.standard_normal((DRAWS // 2, 2)))[0] * np.sqrt(DRAWS // 2)
    return torch.tensor(np.concatenate([half, -half]))
