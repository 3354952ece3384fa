"""A posterior over masks, as a Pyro model and a population of draws from it.

A group of features is a cause, a confounder or idle. Leaving out a cause, or keeping a confounder, destroys some share
of the policy's worth, and the shares multiply: one confounder can ruin a mask that is otherwise right. A return is the
worth that is left, between a floor and a ceiling, with heavy-tailed noise.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch

IDLE, CAUSE, CONFOUNDER = range(3)
DRAWS = 400
THRESHOLD = 2.0
USEFUL_IS_CAUSE, SPARE_IS_CAUSE, ECHO_IS_CAUSE = 0.7, 0.3, 0.08

Draws = dict[str, torch.Tensor]
Fit = Callable[[np.ndarray], np.ndarray]
"""The log likelihood of the expert's answers under each of some masks."""


def prior_from(at_large: np.ndarray, beside_causes: np.ndarray, echoes: np.ndarray) -> np.ndarray:
    """The chance of each kind, from how much a group helps to predict the expert: at large, and beside known causes.

    What helps is a cause or a confounder. It is likelier a confounder if it echoes an action, or if the known causes
    do without it.
    """

    def helps(usefulness: np.ndarray) -> np.ndarray:
        return (1 + np.tanh(1.5 * (usefulness - THRESHOLD))) / 2

    useful = 0.004 + 0.99 * helps(np.maximum(at_large, beside_causes))
    cause = np.where(echoes, ECHO_IS_CAUSE, SPARE_IS_CAUSE + (USEFUL_IS_CAUSE - SPARE_IS_CAUSE) * helps(beside_causes))
    return np.column_stack([1 - useful, cause * useful, (1 - cause) * useful])


def worth(draws: Draws, masks: torch.Tensor) -> torch.Tensor:
    """The share of the best return that each draw expects of each mask."""
    kind, strength = draws["kind"], draws["strength"]
    gains = [
        (strength > 0.94) * (strength - 0.97) / 0.03,  # Noise now and then jolts an imperfect clone, for good or ill.
        1.2 * strength - 0.2,  # A weak cause can even cost a little, when it is cloned from few examples.
        -(((strength - 0.25).clamp_min(0) / 0.75) ** 0.6),  # A confounder mostly costs much, if anything.
    ]
    gain = torch.stack(gains).gather(0, kind[None])[0]
    if_dropped, if_kept = (torch.log1p(-0.999 * side.clamp(0, 1)) for side in (gain, -gain))
    return (if_kept @ masks.T + if_dropped @ (1 - masks).T).exp()


def forecast(draws: Draws, masks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The centre and the spread of the scaled return that each draw expects of each mask."""
    rise, drop, noise = draws["levels"].T[..., None]
    gap, left = 1.8 * rise, worth(draws, masks)
    floor = (1 - gap).clamp_min(0) / 2 + 0.3 * (drop - 0.6)
    return floor + gap * left, 0.08 * 6**noise * (0.5 + left)


def model(prior: torch.Tensor, masks: torch.Tensor, returns: torch.Tensor, fit: Fit | None = None) -> None:
    """``returns`` are scaled to run from 0 to 1. The first dimension is over independent draws."""
    groups = len(prior)
    with pyro.plate("draws", DRAWS):
        draws = {
            "kind": pyro.sample("kind", dist.Categorical(prior, validate_args=False).to_event(1)),
            "strength": pyro.sample("strength", dist.Uniform(torch.zeros(groups), 1, validate_args=False).to_event(1)),
        }
        draws["levels"] = pyro.sample("levels", dist.Uniform(torch.zeros(3), 1, validate_args=False).to_event(1))
        pyro.sample(
            "returns", dist.StudentT(4.0, *forecast(draws, masks), validate_args=False).to_event(1), obs=returns
        )
        if fit:
            pyro.factor("expert", torch.tensor(fit((draws["kind"] == CAUSE).numpy())))


class Population:
    """Sequential Monte Carlo: evidence reweights the draws, and Metropolis moves proposed from the prior renew them."""

    def __init__(self, prior: np.ndarray, generator: np.random.Generator) -> None:
        self.prior, self.generator = prior, generator
        self.draws = self._from_prior()
        self._evidence: tuple[torch.Tensor, torch.Tensor, Fit | None] | None = None

    @property
    def masks(self) -> np.ndarray:
        return (self.draws["kind"] == CAUSE).numpy()

    def update(self, prior: np.ndarray, masks: np.ndarray, returns: np.ndarray, fit: Fit | None) -> np.ndarray:
        """Condition on all the trials so far. Returns each group's probability of being a cause."""
        before = self._log_likelihood(self.draws) if self._evidence else 0.0
        kinds, groups = self.draws["kind"].numpy(), np.arange(len(prior))
        shift = np.log(prior[groups, kinds] / self.prior[groups, kinds]).sum(axis=1)
        scaled = (returns - returns.min()) / (np.ptp(returns) or 1)
        self.prior, self._evidence = prior, (torch.tensor(masks).float(), torch.tensor(scaled).float(), fit)
        current = self._log_likelihood(self.draws)
        weights = np.exp((logs := current - before + shift) - logs.max())
        rows = np.searchsorted(np.cumsum(weights) / weights.sum(), (np.arange(DRAWS) + self.generator.random()) / DRAWS)
        rows = np.minimum(rows, DRAWS - 1)
        self.draws, current = {name: value[rows] for name, value in self.draws.items()}, current[rows]
        shares = []
        for _ in range(8 + len(prior)):
            current = self._move(current)
            shares.append(self.masks.mean(axis=0))
        return np.mean(shares[len(shares) // 2 :], axis=0)

    def next_mask(self, avoided: np.ndarray) -> np.ndarray:
        """The mask whose return the posterior is least sure of, among its own draws and the neighbours of its best."""
        likeliest = self.masks.mean(axis=0) > 0.5
        neighbours = (likeliest ^ np.eye(len(likeliest), dtype=bool))[self.prior[:, IDLE] < 0.9]
        options = np.concatenate([self.masks[self.generator.integers(DRAWS, size=64)], neighbours])
        returns = forecast(self.draws, torch.tensor(options).float())[0].numpy()
        appeal = (
            returns.std(axis=0) * (0.3 + returns.mean(axis=0).clip(0, 1)) * self.generator.uniform(0.8, 1, len(options))
        )
        return options[np.argmax(appeal - (options[:, None] == avoided).all(axis=2).sum(axis=1))]

    def _move(self, current: np.ndarray) -> np.ndarray:
        """Each draw is offered new values for a few of its parts."""
        fresh, groups, random = self._from_prior(), len(self.prior), self.generator.random
        chosen = self.generator.integers(groups + 2, size=(DRAWS, 1))
        changed = torch.tensor((chosen == np.arange(groups)) | (random((DRAWS, groups)) < 0.3 / groups))
        where = {"kind": changed & torch.tensor(random((DRAWS, 1)) < 0.75), "strength": changed}
        where["levels"] = torch.tensor((chosen >= groups) & (random((DRAWS, 3)) < 0.5))
        offered = {name: torch.where(where[name], fresh[name], value) for name, value in self.draws.items()}
        proposed = self._log_likelihood(offered)
        taken = np.log(random(DRAWS)) < proposed - current
        self.draws = {
            name: torch.where(torch.tensor(taken)[:, None], offered[name], value) for name, value in self.draws.items()
        }
        return np.where(taken, proposed, current)

    def _from_prior(self) -> Draws:
        random, groups = self.generator.random, len(self.prior)
        kinds = (random((DRAWS, groups, 1)) > np.cumsum(self.prior, axis=1)[:, :2]).sum(axis=2)
        shapes = {"strength": (DRAWS, groups), "levels": (DRAWS, 3)}
        return {"kind": torch.tensor(kinds)} | {
            name: torch.tensor(random(shape, np.float32)) for name, shape in shapes.items()
        }

    def _log_likelihood(self, draws: Draws) -> np.ndarray:
        assert self._evidence
        trace = pyro.poutine.trace(pyro.condition(model, draws)).get_trace(
            torch.tensor(self.prior).float(), *self._evidence
        )
        sites: Any = (trace.nodes[name] for name in ("returns", "expert") if name in trace.nodes)
        return np.sum([site["fn"].log_prob(site["value"]).double().numpy() for site in sites], axis=0)
