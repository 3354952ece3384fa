"""A posterior over masks, as a Pyro model and a population of draws from it.

The expert's ``causes`` must explain most of the demonstrations, and its answers. Returns test a clone and not the
expert, so they speak of another mask, ``best``, under which the network makes the best stand-in. That is mostly the
same as the causes, but a poor clone may gain from a confounder or stumble over a cause. An episode should earn less the
further its actions depart from the stand-in's, so each is evidence about every mask, whichever one it ran under.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from scipy.special import softmax

SHORTFALL_COST = 20.0
MISHAP = 0.25
"""The chance that an episode goes worse than its departures say."""

CURVES = torch.quasirandom.SobolEngine(4, scramble=True, seed=0).draw(64)
"""Evenly spread draws of the curve from departures to returns, over which the likelihood is averaged."""

FEWEST_DRAWS, MOST_DRAWS, WORK = 24, 256, 2**14
SWEEPS = 2

OfMasks = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Evidence:
    prior: np.ndarray
    """``[group, is a cause, is in the best mask]``: the chance of each of the four cases."""
    shortfall: OfMasks
    """The share of what can be explained of the demonstrations that each mask leaves out."""
    answers: OfMasks
    """The log likelihood of the expert's answers."""
    departures: OfMasks
    """``[mask, episode]``: how often the network would not have acted as the episode did."""
    returns: np.ndarray
    weights: np.ndarray
    """An episode counts for less than 1 if others ran under the same mask."""


def expert_model(evidence: Evidence, causes: np.ndarray) -> None:
    """What the expert's own actions say of each of some ``causes``."""
    with pyro.plate("masks", len(causes), dim=-3):
        pyro.factor("demonstrations", torch.tensor(-SHORTFALL_COST * evidence.shortfall(causes) ** 2).view(-1, 1, 1))
        pyro.factor("answers", torch.tensor(evidence.answers(causes)).view(-1, 1, 1))


def return_model(evidence: Evidence, best: np.ndarray) -> None:
    """What the returns, scaled to 0..1, say of each of some ``best`` masks. They fall from a ceiling to a floor."""
    returns = torch.tensor((evidence.returns - evidence.returns.min()) / np.ptp(evidence.returns)).float()
    departures = torch.tensor(evidence.departures(best)).float()[:, None]
    curve = pyro.sample("curve", dist.Uniform(torch.zeros(4), 1, validate_args=False).to_event(1)).unbind(dim=-1)
    ceiling, floor = 1.1 - 0.7 * curve[0] ** 2, 0.4 * curve[1] ** 2 - 0.05
    tolerance, noise = 0.02 * 25 ** curve[2], 0.08 * 4 ** curve[3]
    worth = 1 / (1 + ((departures - departures.amin(dim=-1, keepdim=True)) / tolerance).square())
    gap = (ceiling - floor) * worth

    def density(centre: torch.Tensor, spread: torch.Tensor) -> torch.Tensor:
        return (-0.5 * ((returns - centre) / spread).square()).clamp_min(-20).exp() / spread

    usual, mishap = density(floor + gap, noise * (0.6 + 0.6 * worth)), density(floor + gap / 3, noise + 0.15)
    with pyro.poutine.scale(scale=torch.tensor(evidence.weights).float()):
        pyro.factor("returns", ((1 - MISHAP) * usual + MISHAP * mishap + 0.05).log())


def log_likelihood(model: Callable[[Evidence, np.ndarray], None], evidence: Evidence, masks: np.ndarray) -> np.ndarray:
    """Of each mask, up to a constant. A model's dimensions are mask, curve and episode."""
    if model is return_model and len(set(evidence.returns)) < 2:  # Equal returns are no evidence.
        return np.zeros(len(masks))
    trace = pyro.poutine.trace(pyro.condition(model, {"curve": CURVES[:, None]})).get_trace(evidence, masks)
    sites: Any = (trace.nodes[name] for name in trace.observation_nodes)
    terms = [(site["scale"] * site["fn"].log_prob(site["value"])).sum(dim=-1) for site in sites]
    return reduce(torch.add, terms).logsumexp(dim=-1).numpy()


class Population:
    """Sequential Monte Carlo: new evidence reweights the draws, and Gibbs sweeps renew them."""

    def __init__(self, prior: np.ndarray, generator: np.random.Generator) -> None:
        self.generator, count = generator, np.clip(WORK // len(prior) ** 2, FEWEST_DRAWS, MOST_DRAWS)
        self.causes, self.best = self._drawn(np.broadcast_to(prior, (count, *prior.shape)))
        self._logs = self._log_prior(prior)

    def update(self, evidence: Evidence) -> np.ndarray:
        """Condition on all the evidence so far. Returns each group's probability of being a cause."""
        of_causes, of_best = (_once(partial(log_likelihood, model, evidence)) for model in (expert_model, return_model))

        def logs() -> np.ndarray:
            return self._log_prior(evidence.prior) + of_causes(self.causes) + of_best(self.best)

        count, groups = self.causes.shape
        bounds = np.cumsum(softmax(logs() - self._logs))[:-1]
        survivors = np.searchsorted(bounds, (np.arange(count) + self.generator.random()) / count)
        self.causes, self.best = self.causes[survivors], self.best[survivors]
        inclusion = np.zeros(groups)
        for _, group in np.ndindex(SWEEPS, groups):
            cases = (
                of_causes(_both_ways(self.causes, group))[:, :, None] + of_best(_both_ways(self.best, group))[:, None]
            )
            chances = softmax(cases + np.log(evidence.prior[group]), axis=(1, 2))
            self.causes[:, group], self.best[:, group] = self._drawn(chances)
            inclusion[group] += chances[:, 1].sum() / count / SWEEPS
        self._logs = logs()
        return inclusion.clip(0, 1)

    def _drawn(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        bounds = chances.reshape(*chances.shape[:-2], 4).cumsum(axis=-1)[..., :-1]
        cases = (self.generator.random((*bounds.shape[:-1], 1)) > bounds).sum(axis=-1)
        return cases >= 2, cases % 2 == 1

    def _log_prior(self, prior: np.ndarray) -> np.ndarray:
        return np.log(prior[np.arange(len(prior)), self.causes.astype(int), self.best.astype(int)]).sum(axis=1)


def _both_ways(masks: np.ndarray, group: int) -> np.ndarray:
    pairs = np.repeat(masks[:, None], 2, axis=1)
    pairs[:, :, group] = False, True
    return pairs


def _once(function: OfMasks) -> OfMasks:
    """The same function, called only for masks that it has not seen."""
    known: dict[bytes, float] = {}

    def remembered(masks: np.ndarray) -> np.ndarray:
        groups = masks.shape[-1]
        keys = np.ascontiguousarray(masks).view(f"V{groups}").ravel().tolist()
        if new := [key for key in dict.fromkeys(keys) if key not in known]:
            known.update(zip(new, function(np.frombuffer(b"".join(new), bool).reshape(-1, groups)), strict=True))
        return np.reshape([known[key] for key in keys], masks.shape[:-1])

    return remembered
